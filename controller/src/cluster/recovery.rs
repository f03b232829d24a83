//! The recovery of `spec.recovery` into a new cluster's first volume. The cluster gets its other objects
//! only afterwards, so no instance ever sees a volume that is half filled.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pg_api::cluster::names;
use pg_api::{PostgresCluster, Run};
use pg_core::{Failure, Reason};
use serde_json::json;

use super::objects::{self, ClaimSettings};
use super::progress::Progress;
use super::{drift, first_restore, image, metadata, volumes};
use crate::caches::borrowed;
use crate::context::Context;
use crate::error::{ReconcileError, Result};
use crate::run::recovery::{ANNOTATION_RECOVERY, UNFINISHED, is_unfinished};

#[derive(Debug, PartialEq)]
enum Volumes {
    Missing,
    Unfinished,
    Recovered,
    OfAnEarlierCluster,
}

impl Volumes {
    fn of(claims: &[Arc<PersistentVolumeClaim>], cluster_uid: &str) -> Self {
        let is_recovered = |claim: &Arc<PersistentVolumeClaim>| {
            claim
                .annotations()
                .get(ANNOTATION_RECOVERY)
                .is_some_and(|uid| uid == cluster_uid)
        };
        match claims {
            _ if claims.iter().any(is_recovered) => Self::Recovered,
            [] => Self::Missing,
            [only] if is_unfinished(only) => Self::Unfinished,
            _ => Self::OfAnEarlierCluster,
        }
    }
}

pub async fn start_or_poll(
    cluster: &PostgresCluster,
    context: &Context,
) -> Result<Progress, ReconcileError> {
    let Some(recovery) = &cluster.spec.recovery else {
        return Ok(Progress::Done);
    };
    if cluster
        .status
        .as_ref()
        .is_some_and(|status| status.restored)
    {
        return Ok(Progress::Done);
    }
    let claims = volumes::claims(cluster, context);
    let volumes = Volumes::of(&claims, &cluster.uid().unwrap_or_default());
    match volumes {
        Volumes::Recovered => return Ok(Progress::Done),
        Volumes::OfAnEarlierCluster => return Err(not_empty().into()),
        Volumes::Missing | Volumes::Unfinished => {}
    }
    if let Some(restore) = first_restore::existing(cluster, context) {
        if first_restore::progress_of(&restore)? == Progress::Done {
            finish(cluster, restore.as_ref(), &claims, context).await?;
        }
        return Ok(Progress::InProgress);
    }

    cluster.spec.validate()?;
    require_own_name(cluster, context)?;
    let backups = context.caches.backups.in_namespace_of(cluster);
    let base = recovery.base(cluster.spec.from_backup.as_deref(), &borrowed(&backups))?;
    if volumes == Volumes::Missing {
        context
            .create_if_absent(cluster, &first_claim(cluster))
            .await?;
        return Ok(Progress::InProgress);
    }
    volumes::expand(cluster, &claims, context).await?;
    let spec = json!({
        "source": {"backup": base.name_any()},
        "target": {"cluster": cluster.name_any()},
    });
    drift::ensure(
        context,
        cluster,
        None,
        &first_restore::manifest(cluster, spec),
    )
    .await?;
    Ok(Progress::InProgress)
}

fn not_empty() -> Failure {
    Failure::new(
        Reason::TargetNotEmpty,
        "nothing is recovered: the volumes have the data of an earlier cluster of this name",
        "give the new cluster another name, or delete this one with --delete-data if nobody needs that \
         data; to use that data, delete this one and create it without a recovery",
    )
}

/// A recovery may take hours, and this would show only after it.
fn require_own_name(cluster: &PostgresCluster, context: &Context) -> Result<(), Failure> {
    let name = cluster.name_any();
    match context.caches.connections.named(cluster, &name) {
        Some(other) if !metadata::is_labelled_for(other.as_ref(), cluster) => Err(
            drift::name_conflict(cluster, &format!("PostgresConnection {name:?}")),
        ),
        _ => Ok(()),
    }
}

/// The StatefulSet will take it for one of its own.
fn first_claim(cluster: &PostgresCluster) -> PersistentVolumeClaim {
    let debian_release = image::release_to_record(cluster, None, &[]);
    let settings = ClaimSettings {
        size: &cluster.spec.storage_size,
        debian_release: debian_release.as_deref(),
    };
    let mut claim = objects::claim(cluster, settings);
    claim.metadata.name = Some(names::first_claim(&cluster.name_any()));
    claim.metadata.labels = Some(metadata::pod_labels(cluster));
    claim
        .annotations_mut()
        .insert(ANNOTATION_RECOVERY.into(), UNFINISHED.into());
    claim
}

/// For as long as the Job's pod exists, Kubernetes would not let anyone delete the claim.
async fn finish(
    cluster: &PostgresCluster,
    restore: &impl Run,
    claims: &[Arc<PersistentVolumeClaim>],
    context: &Context,
) -> Result {
    if let Some(job) = context.caches.jobs.named(cluster, &restore.job_name()) {
        context.delete(job.as_ref()).await?;
    }
    for claim in claims {
        let patch = json!({"metadata": {"annotations": {ANNOTATION_RECOVERY: cluster.uid()}}});
        context.merge_patch(claim.as_ref(), patch).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volumes(states: &[Option<&str>]) -> Volumes {
        let claim = |state: &Option<&str>| {
            let mut claim = PersistentVolumeClaim::default();
            let annotation = state.map(|state| (ANNOTATION_RECOVERY.into(), state.into()));
            claim.annotations_mut().extend(annotation);
            Arc::new(claim)
        };
        Volumes::of(&Vec::from_iter(states.iter().map(claim)), "own")
    }

    #[test]
    fn only_a_volume_that_never_had_a_server_is_filled() {
        assert_eq!(volumes(&[]), Volumes::Missing);
        assert_eq!(volumes(&[Some(UNFINISHED)]), Volumes::Unfinished);
        assert_eq!(volumes(&[None, Some("own")]), Volumes::Recovered);
        for states in [&[None][..], &[Some("earlier")], &[Some(UNFINISHED), None]] {
            assert_eq!(volumes(states), Volumes::OfAnEarlierCluster);
        }
    }
}
