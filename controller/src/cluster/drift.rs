//! Keeping an object as it should be, without a write while it is.

use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::{Failure, Object, PostgresCluster, Reason, names};
use serde_json::{Value, json};

use crate::caches::Cache;
use crate::context::Context;
use crate::job::Unmade;

/// A hash of what was last applied, which tells of fields that are no longer wanted.
const ANNOTATION_APPLIED: &str = "kubectl-pg.dev/applied";

/// `wanted` needs no kind. Without a cache, the object is read. Says whether it was made.
pub async fn repair<K: Object>(
    context: &Context,
    cluster: &PostgresCluster,
    cache: Option<&Cache<K>>,
    mut wanted: Value,
) -> Result<bool, Unmade> {
    let (api, name) = (
        context.beside::<K>(cluster),
        wanted["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    );
    drop_nulls(&mut wanted);
    wanted["metadata"]["annotations"][ANNOTATION_APPLIED] =
        json!(names::digest(&wanted.to_string(), 16));
    if cache
        .and_then(|cache| cache.named(cluster, &name))
        .is_some_and(|cached| has_all(&json!(*cached), &wanted))
    {
        return Ok(false);
    }
    let live = api.get_opt(&name).await?;
    if let Some(live) = &live {
        admit(cluster, live)?;
    }
    if !live
        .as_ref()
        .is_some_and(|live| has_all(&json!(live), &wanted))
    {
        (wanted["apiVersion"], wanted["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        api.patch(
            &name,
            &PatchParams::apply(&format!("{}/cluster", names::CONTROLLER)).force(),
            &Patch::Apply(wanted),
        )
        .await?;
    }
    Ok(live.is_none())
}

/// Nothing of anyone else's is ever changed.
fn admit<K: Object>(cluster: &PostgresCluster, live: &K) -> Result<(), Failure> {
    let (subject, kind) = (
        format!("{} {:?}", K::kind(&()), live.name_any()),
        PostgresCluster::kind(&()),
    );
    match live
        .owner_references()
        .iter()
        .find(|owner| owner.kind == kind && owner.name == cluster.name_any())
    {
        Some(owner) if Some(&owner.uid) == cluster.metadata.uid.as_ref() => Ok(()),
        Some(_) => Err(Failure::new(
            Reason::Queued,
            format!("{subject} of an earlier cluster of this name is still there"),
            "it is about to go",
        )),
        None if live.labels().get(LABEL_CLUSTER) == cluster.metadata.name.as_ref() => Ok(()),
        None => Err(taken(cluster, &subject)),
    }
}

/// Either of the two may be in use, and only their user can tell.
pub fn taken(cluster: &PostgresCluster, subject: &str) -> Failure {
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    Failure::new(
        Reason::InvalidConfiguration,
        format!("there is a {subject} already, which is not this cluster's"),
        format!(
            "if nothing needs that one, delete it; or, if the cluster has no data yet, make it under another name \
             after: kubectl pg cluster delete {name} -n {namespace}"
        ),
    )
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The API server and others may add fields. They may not add to a selector, or it would choose other pods.
fn has_all(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| {
            if name == "selector" {
                live[name] == *field
            } else {
                has_all(&live[name], field)
            }
        }),
        (Value::Array(there), Value::Array(items)) => {
            there.len() == items.len() && there.iter().zip(items).all(|(a, b)| has_all(a, b))
        }
        _ => live == wanted,
    }
}
