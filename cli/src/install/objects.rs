//! Applying and removing the objects of an installation, whatever their kinds.

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams};
use pg_api::Failure;
use serde_json::Value;

use crate::error::Result;
use crate::flags::DryRun;
use crate::kubernetes::Session;

fn locate(session: &Session, object: &Value) -> Result<(Api<DynamicObject>, DynamicObject)> {
    let object: DynamicObject =
        serde_json::from_value(object.clone()).map_err(Failure::internal)?;
    let kind = GroupVersionKind::try_from(object.types.clone().unwrap_or_default())
        .map_err(Failure::internal)?;
    let resource = ApiResource::from_gvk(&kind);
    let api = match &object.metadata.namespace {
        Some(namespace) => {
            Api::<DynamicObject>::namespaced_with(session.client()?, namespace, &resource)
        }
        None => Api::all_with(session.client()?, &resource),
    };
    Ok((api, object))
}

pub async fn remove(session: &Session, object: &Value) -> Result {
    let ((api, object), params) = (
        locate(session, object)?,
        DeleteParams {
            dry_run: session.is_dry_run(),
            ..DeleteParams::background()
        },
    );
    match api
        .delete(object.metadata.name.as_deref().unwrap_or_default(), &params)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}

pub async fn apply(session: &Session, object: &Value) -> Result {
    let (api, object) = locate(session, object)?;
    let params = PatchParams {
        dry_run: session.flags.dry_run == DryRun::Server,
        ..PatchParams::apply("kubectl-pg").force()
    };
    match api
        .patch(
            object.metadata.name.as_deref().unwrap_or_default(),
            &params,
            &Patch::Apply(&object),
        )
        .await
    {
        // A dry run has not made the namespace.
        Err(kube::Error::Api(status)) if params.dry_run && status.is_not_found() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}
