//! The Secrets with a cluster's passwords and certificate. The controller may create and delete
//! Secrets, but has no permission to read them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use pg_api::cluster::names::{APP_ROLE, REPLICATION_PASSWORD, RESTORE_ROLE, restore_secret};
use pg_api::{PostgresCluster, names};
use pg_core::Failure;
use rand::distr::{Alphanumeric, SampleString};

use super::metadata::{self, suffix};
use super::template::POSTGRES_PORT;
use super::{certificate, drift, instance};
use crate::context::Context;
use crate::error::{ReconcileError, Result};

const PASSWORD_LENGTH: usize = 32;

/// Creates the Secrets that are missing. An error in `database` matters only if a Secret needs it.
pub async fn ensure(
    cluster: &PostgresCluster,
    database: Result<String, Failure>,
    has_volumes: bool,
    context: &Context,
) -> Result<(), ReconcileError> {
    let api = context.api::<Secret>(cluster);
    let name = cluster.name_any();
    let superuser = name.clone() + suffix::SUPERUSER_SECRET;
    let app = name.clone() + suffix::APP_SECRET;
    let tls = name.clone() + suffix::TLS_SECRET;
    let restore = restore_secret(&name);

    if !exists(&api, &superuser).await? {
        // The superuser's Secret is created first. So if only the other exists, it is not ours.
        if !has_volumes && exists(&api, &app).await? {
            return Err(drift::name_conflict(cluster, &format!("Secret {app:?}")).into());
        }
        let mut login = login(cluster, "postgres", &database.clone()?);
        login.insert(REPLICATION_PASSWORD.into(), new_password());
        create(&api, retained_secret(cluster, superuser, login)).await?;
    }
    if !exists(&api, &app).await? {
        let login = login(cluster, APP_ROLE, &database?);
        create(&api, retained_secret(cluster, app, login)).await?;
    }
    if cluster.spec.tls_secret.is_none() && !exists(&api, &tls).await? {
        let files = certificate::generate(cluster).map_err(Failure::internal)?;
        let mut secret = secret(cluster, tls, files);
        secret.type_ = Some("kubernetes.io/tls".into());
        create(&api, secret).await?;
    }
    // No application has this password, so its Secret is deleted with the cluster. The primary of a
    // later cluster on the same volumes sets a new one.
    if !exists(&api, &restore).await? {
        let login = BTreeMap::from([
            ("username".into(), RESTORE_ROLE.into()),
            ("password".into(), new_password()),
        ]);
        create(&api, secret(cluster, restore, login)).await?;
    }
    Ok(())
}

fn secret(cluster: &PostgresCluster, name: String, data: BTreeMap<String, String>) -> Secret {
    Secret {
        metadata: metadata::named(cluster, name),
        string_data: Some(data),
        ..Default::default()
    }
}

/// A Secret that stays when the cluster is deleted. The volumes stay too, and the roles in them
/// still have these passwords.
fn retained_secret(
    cluster: &PostgresCluster,
    name: String,
    data: BTreeMap<String, String>,
) -> Secret {
    let mut secret = secret(cluster, name, data);
    secret.metadata.owner_references = None;
    secret
}

/// All that a client needs to log in as `role`, with a new password.
fn login(cluster: &PostgresCluster, role: &str, database: &str) -> BTreeMap<String, String> {
    let host = metadata::host(cluster, suffix::READ_WRITE_SERVICE);
    let password = new_password();
    let path = names::segment(database);
    let uri =
        format!("postgresql://{role}:{password}@{host}:{POSTGRES_PORT}/{path}?sslmode=require");
    BTreeMap::from([
        ("host".into(), host),
        ("port".into(), POSTGRES_PORT.to_string()),
        ("dbname".into(), database.into()),
        ("username".into(), role.into()),
        ("password".into(), password),
        ("uri".into(), uri),
    ])
}

fn new_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH)
}

async fn create(api: &Api<Secret>, secret: Secret) -> Result {
    let params = PostParams {
        dry_run: false,
        field_manager: Some(names::CONTROLLER.into()),
    };
    api.create(&params, &secret).await?;
    Ok(())
}

/// Uses a dry run of creating the Secret, because the controller may not read it.
async fn exists(api: &Api<Secret>, name: &str) -> Result<bool> {
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.into()),
            ..Default::default()
        },
        ..Default::default()
    };
    let params = PostParams {
        dry_run: true,
        field_manager: None,
    };
    match api.create(&params, &secret).await {
        Ok(_) => Ok(false),
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(true),
        Err(error) => Err(error),
    }
}

/// Deletes nothing if the cluster has never run: Secrets with these names may be someone else's.
pub async fn delete_passwords(cluster: &PostgresCluster, context: &Context) -> Result {
    if instance::reported_version(cluster).is_none() {
        return Ok(());
    }
    let api = context.api::<Secret>(cluster);
    // In the reverse order of their creation, which `ensure` relies on.
    for suffix in [suffix::APP_SECRET, suffix::SUPERUSER_SECRET] {
        let name = cluster.name_any() + suffix;
        match api.delete(&name, &DeleteParams::default()).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
