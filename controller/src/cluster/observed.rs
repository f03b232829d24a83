//! What the caches show of a cluster at the start of a reconcile.

use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use pg_api::PostgresCluster;
use pg_api::cluster::Member;
use pg_api::cluster::record::{Board, Record};

use super::instance::{self, Instance};
use super::{members, rollout, volumes};
use crate::context::Context;

pub struct Observed {
    /// What the instances have written to their Leases.
    pub board: Board,
    pub claims: Vec<Arc<PersistentVolumeClaim>>,
    /// How many pods there should be.
    pub pod_count: i32,
    /// The instances, and the status of each, by ordinal.
    pub instances: Vec<Instance>,
    pub members: Vec<Member>,
}

impl Observed {
    pub fn new(cluster: &PostgresCluster, leases: &[Arc<Lease>], context: &Context) -> Self {
        let find_lease = |name: &str| {
            let lease = leases.iter().find(|lease| lease.name_any() == name)?;
            Some(lease.as_ref())
        };
        let board = Board::of(&cluster.name_any(), find_lease).unwrap_or_default();
        let claims = volumes::claims(cluster, context);
        let claim_names: Vec<_> = claims.iter().map(|claim| claim.name_any()).collect();
        let record = board.record.as_ref();
        let pod_count = rollout::pod_count(cluster.spec.instances, record, &claim_names);
        let instances = instance::first(pod_count, cluster, &context.caches);
        Self {
            members: members::of(&board, &instances),
            board,
            claims,
            pod_count,
            instances,
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.board.record.as_ref()
    }

    pub fn all_are_ready(&self) -> bool {
        self.members.iter().all(|member| member.ready)
    }

    pub fn primary(&self) -> Option<&Instance> {
        let ordinal = self.members.iter().position(members::is_primary)?;
        self.instances.get(ordinal)
    }

    pub fn can_commit(&self) -> bool {
        self.record()
            .is_none_or(|record| members::has_quorum(&self.members, &record.quorum))
    }
}
