//! Applying and deleting the objects of an installation, whatever their kinds.

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use pg_core::Failure;
use serde_json::Value;

use crate::error::Result;
use crate::kubernetes::{FIELD_MANAGER, Session};

pub fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

/// Uses server-side apply.
pub async fn apply(session: &Session, object: &Value) -> Result {
    let api = api_for(session, object)?;
    let params = PatchParams {
        dry_run: session.is_dry_run(),
        ..PatchParams::apply(FIELD_MANAGER).force()
    };
    match api
        .patch(name(object), &params, &Patch::Apply(object))
        .await
    {
        Ok(_) => Ok(()),
        // A dry run has not created the namespace.
        Err(kube::Error::Api(status)) if params.dry_run && status.is_not_found() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// It is no error if the object does not exist.
pub async fn delete(session: &Session, object: &Value) -> Result {
    let api = api_for(session, object)?;
    let params = DeleteParams {
        dry_run: session.is_dry_run(),
        ..DeleteParams::background()
    };
    match api.delete(name(object), &params).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn api_for(session: &Session, object: &Value) -> Result<Api<DynamicObject>> {
    let object: DynamicObject =
        serde_json::from_value(object.clone()).map_err(Failure::internal)?;
    let kind =
        GroupVersionKind::try_from(object.types.unwrap_or_default()).map_err(Failure::internal)?;
    let resource = ApiResource::from_gvk(&kind);
    let client = session.client()?;
    Ok(match &object.metadata.namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    })
}
