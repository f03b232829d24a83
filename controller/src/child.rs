//! The metadata that links an object that the controller creates to its parent: the resource that
//! it is for. A change to the child then triggers a reconcile of the parent.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use pg_api::{Object, names};
use pg_core::{Failure, Reason};

use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

/// The kinds of parent, as commands name them. Backups and Restores use their `Run::NOUN`.
pub mod parent {
    pub const ARCHIVE: &str = "archive";
    pub const CLUSTER: &str = "cluster";
    pub const CONNECTION: &str = "connection";
    pub const SCHEDULE: &str = "schedule";
    pub const STORE: &str = "store";
}

/// Kubernetes deletes the child when `owner` is deleted. The owner is usually the parent.
pub fn metadata(
    name: String,
    parent_kind: &str,
    parent: &impl Object,
    owner: &impl Object,
) -> ObjectMeta {
    let owner = owner.controller_owner_ref(&()).map(|owner| OwnerReference {
        block_owner_deletion: Some(true),
        ..owner
    });
    let labels = [
        (names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into()),
        (names::LABEL_RUN_KIND.into(), parent_kind.into()),
    ];
    let annotations = [(names::ANNOTATION_RUN_NAME.into(), parent.name_any())];
    ObjectMeta {
        name: Some(name),
        namespace: parent.namespace(),
        owner_references: Some(owner.into_iter().collect()),
        labels: Some(labels.into()),
        annotations: Some(annotations.into()),
        ..Default::default()
    }
}

pub fn parent_kind(child: &impl ResourceExt) -> Option<&str> {
    label(child, names::LABEL_RUN_KIND)
}

pub fn parent_name(child: &impl ResourceExt) -> Option<&str> {
    let name = child.annotations().get(names::ANNOTATION_RUN_NAME)?;
    Some(name)
}

pub fn label<'a>(child: &'a impl ResourceExt, key: &str) -> Option<&'a str> {
    child.labels().get(key).map(String::as_str)
}

/// Fails if an object has the manifest's name, and was not made for an object like `parent`.
pub async fn require_free_name<K: Object>(
    context: &Context,
    parent: &impl Object,
    wanted: &Manifest<K>,
) -> Result<(), ReconcileError> {
    let name = wanted.name();
    match context.api::<K>(parent).get_metadata_opt(name).await? {
        Some(live) if parent_name(&live) != parent.meta().name.as_deref() => {
            let cause = format!(
                "there is a {} {name:?} already, which is not this one's",
                K::kind(&())
            );
            let hint = "delete that, or choose another name";
            Err(Failure::new(Reason::InvalidConfiguration, cause, hint).into())
        }
        _ => Ok(()),
    }
}
