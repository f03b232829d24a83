//! Makes the changes that `plan` decides on, and writes a policy's status.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::core::error_boundary::InvalidObject;
use kube::core::{PartialObjectMeta, SelectorExt};
use kube::{Api, Resource, ResourceExt};
use pg_api::condition::{READY, Statement};
use pg_api::policy::{Member, PolicyStatus};
use pg_api::run::status_patch;
use pg_api::{BackupPolicy, Object, PostgresConnection, names};
use pg_core::Failure;
use serde_json::json;

use super::member;
use super::plan::{Change, Tenant};
use crate::context::{Context, apply_params};
use crate::error::{ReconcileError, Result};
use crate::unreadable;

/// Returns false if a request has failed, and must be tried again.
pub async fn policy(
    policy: &BackupPolicy,
    namespaces: &[Arc<PartialObjectMeta<Namespace>>],
    context: &Context,
) -> Result<bool> {
    if policy.metadata.deletion_timestamp.is_some() {
        return Ok(true);
    }
    // What an earlier version of it has made goes on as it is.
    let selector = match policy.validate().and_then(|()| policy.selector()) {
        Ok(selector) => selector,
        Err(failure) => {
            let status = member::status_of_invalid(policy, &failure, Timestamp::now());
            return write_status(policy, &status, context).await.map(|()| true);
        }
    };
    let caches = &context.caches;
    let connections = caches.connections.all();
    let stores = caches.stores.all();
    let schedules = caches.schedules.all();
    let archives = caches.archives.all();
    let clusters = caches.clusters.all();
    let backups = caches.backups.all();
    let mut tenants = Tenants::default();
    tenants.add(&connections, |tenant| &mut tenant.connections);
    tenants.add(&stores, |tenant| &mut tenant.stores);
    tenants.add(&schedules, |tenant| &mut tenant.schedules);
    tenants.add(&archives, |tenant| &mut tenant.archives);
    tenants.add(&clusters, |tenant| &mut tenant.clusters);
    tenants.add(&backups, |tenant| &mut tenant.backups);

    let mut pass = Pass {
        policy,
        context,
        members: Vec::new(),
        is_settled: true,
    };
    let mut matching = 0;
    for namespace in namespaces
        .iter()
        .filter(|one| one.metadata.deletion_timestamp.is_none())
    {
        let name = namespace.name_any();
        let matches = selector.matches(namespace.labels());
        if let Some(tenant) = tenants.0.get(name.as_str()) {
            pass.remove_leftovers(tenant, matches).await;
            if matches {
                pass.enroll(tenant, &name).await;
            }
        }
        matching += usize::from(matches);
    }
    let status = member::status(policy, matching, pass.members, Timestamp::now());
    write_status(policy, &status, context).await?;
    Ok(pass.is_settled)
}

/// By namespace.
#[derive(Default)]
struct Tenants<'a>(BTreeMap<&'a str, Tenant<'a>>);

impl<'a> Tenants<'a> {
    fn add<K: Object>(
        &mut self,
        objects: &'a [Arc<K>],
        list: for<'t> fn(&'t mut Tenant<'a>) -> &'t mut Vec<&'a K>,
    ) {
        for object in objects {
            let namespace = object.meta().namespace.as_deref().unwrap_or_default();
            list(self.0.entry(namespace).or_default()).push(object);
        }
    }
}

/// One namespace's trouble never holds up the others.
struct Pass<'a> {
    policy: &'a BackupPolicy,
    context: &'a Context,
    members: Vec<Member>,
    is_settled: bool,
}

impl Pass<'_> {
    async fn enroll(&mut self, tenant: &Tenant<'_>, namespace: &str) {
        let stores = self.apply_stores(tenant, namespace).await;
        let has_stores = stores.is_ok();
        let problem_of_stores = self.problem(stores);
        for connection in &tenant.connections {
            let mut problem = problem_of_stores.clone();
            if has_stores && connection.spec.opt_out.is_none() {
                let applied = self.apply_to(tenant, connection).await;
                problem = self.problem(applied);
            }
            self.members
                .push(member::of(self.policy, tenant, connection, problem));
        }
    }

    async fn apply_stores(
        &self,
        tenant: &Tenant<'_>,
        namespace: &str,
    ) -> Result<(), ReconcileError> {
        for change in tenant.stores(self.policy, namespace)? {
            apply(change, self.context).await?;
        }
        Ok(())
    }

    async fn apply_to(
        &self,
        tenant: &Tenant<'_>,
        connection: &PostgresConnection,
    ) -> Result<(), ReconcileError> {
        let changes = tenant.changes(self.policy, connection)?;
        if let Some(change) = changes.schedule {
            apply(change, self.context).await?;
        }
        if let Some(backup) = changes.first_backup {
            self.context.create_if_absent(connection, &backup).await?;
        }
        if let Some(change) = changes.archive {
            apply(change, self.context).await?;
        }
        Ok(())
    }

    async fn remove_leftovers(&mut self, tenant: &Tenant<'_>, matches: bool) {
        let (schedules, archives) = tenant.leftovers(self.policy, matches);
        for schedule in schedules {
            let deleted = self.context.delete(schedule).await;
            self.problem(deleted.map_err(Into::into));
        }
        for archive in archives {
            let deleted = self.context.delete(archive).await;
            self.problem(deleted.map_err(Into::into));
        }
    }

    /// What the status should say of a result.
    fn problem(&mut self, result: Result<(), ReconcileError>) -> Option<Failure> {
        let error = result.err()?;
        self.is_settled = false;
        match error {
            ReconcileError::Problem(failure) => Some(failure),
            ReconcileError::Api(kube::Error::Api(status)) if status.is_conflict() => None,
            ReconcileError::Api(error) => {
                tracing::warn!(policy = self.policy.name_any(), "will retry: {error}");
                None
            }
        }
    }
}

async fn apply<K: Object>(change: Change<K>, context: &Context) -> Result {
    let wanted = match change {
        Change::Create(wanted) => return context.create_if_absent(&wanted, &wanted).await,
        Change::Reset(wanted) => wanted,
    };
    let set = |path: &str, value| json!({"op": "add", "path": path, "value": value});
    let mut operations = vec![
        // With another version, the API server answers with a conflict.
        set(
            "/metadata/resourceVersion",
            json!(wanted.resource_version()),
        ),
        set("/spec", json!(wanted)["spec"].take()),
    ];
    if !wanted.owner_references().is_empty() {
        operations.push(set(
            "/metadata/ownerReferences",
            json!(wanted.owner_references()),
        ));
    }
    let patch = serde_json::from_value(operations.into()).map_err(kube::Error::SerdeError)?;
    let params = PatchParams {
        field_manager: Some(names::CONTROLLER.into()),
        ..Default::default()
    };
    let api = context.api::<K>(&wanted);
    api.patch(&wanted.name_any(), &params, &Patch::<()>::Json(patch))
        .await?;
    Ok(())
}

async fn write_status(policy: &BackupPolicy, status: &PolicyStatus, context: &Context) -> Result {
    if policy.status.as_ref() == Some(status) {
        return Ok(());
    }
    let patch = Patch::Apply(status_patch(policy, status));
    let api = Api::<BackupPolicy>::all(context.client.clone());
    api.patch_status(&policy.name_any(), &apply_params(""), &patch)
        .await?;
    Ok(())
}

/// The time in the condition is fixed, so that writing it again changes nothing.
pub async fn unreadable(name: &str, invalid: &InvalidObject, context: &Context) -> Result {
    let metadata = &invalid.metadata;
    let since = metadata
        .creation_timestamp
        .as_ref()
        .map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let statement = Statement::denied(READY, &unreadable::failure::<BackupPolicy>(invalid));
    let patch = json!({
        "apiVersion": BackupPolicy::api_version(&()),
        "kind": BackupPolicy::kind(&()),
        "status": {"conditions": [statement.condition(&[], metadata.generation, since)]},
    });
    let resource = ApiResource::erase::<BackupPolicy>(&());
    let api = Api::<DynamicObject>::all_with(context.client.clone(), &resource);
    api.patch_status(name, &apply_params(""), &Patch::Apply(patch))
        .await?;
    Ok(())
}
