//! The instance's requests to the API server. Each has a short timeout and is not retried, because
//! the next turn asks again.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use pg_api::PostgresCluster;
use pg_api::cluster::names::{self, ANNOTATION_STATE, LABEL_CLUSTER};
use pg_api::cluster::record::{Board, Record, Report};
use serde_json::{Value, json};

use crate::error::Result;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Leases {
    client: Client,
    cluster: String,
}

async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(response) => Ok(response?),
        Err(_) => Err("the API server does not answer".into()),
    }
}

impl Leases {
    pub fn new(cluster: &str) -> Result<Self> {
        Ok(Self {
            client: Client::try_from(Config::incluster()?)?,
            cluster: cluster.into(),
        })
    }

    fn api(&self) -> Api<Lease> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn cluster(&self) -> Result<PostgresCluster> {
        let clusters = Api::default_namespaced(self.client.clone());
        with_timeout(clusters.get(&self.cluster)).await
    }

    /// The list asks for no resourceVersion, so it includes every write that came before it.
    pub async fn board(&self) -> Result<Board> {
        let selector = format!("{LABEL_CLUSTER}={}", self.cluster);
        let params = ListParams::default().labels(&selector);
        let leases = with_timeout(self.api().list(&params)).await?.items;
        let find = |name: &str| leases.iter().find(|lease| lease.name_any() == name);
        Board::of(&self.cluster, find)
            .ok_or_else(|| "the primary's Lease is missing or cannot be parsed".into())
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<Lease> {
        let params = PatchParams {
            field_manager: Some("pg-instance".into()),
            ..Default::default()
        };
        with_timeout(self.api().patch(name, &params, &Patch::Merge(patch))).await
    }

    /// Fails unless the Lease is still at `version`. Returns its new version.
    pub async fn compare_and_swap(&self, version: &str, record: &Record) -> Result<String> {
        let patch = json!({
            "metadata": {
                "resourceVersion": version,
                "annotations": {ANNOTATION_STATE: json!(record).to_string()},
            },
            "spec": {
                "holderIdentity": record.holder.as_ref().map(|holder| &holder.name),
                "leaseDurationSeconds": record.lease().as_secs(),
                "leaseTransitions": record.term,
                "renewTime": MicroTime(Timestamp::now()),
            },
        });
        let name = names::primary_lease(&self.cluster);
        let lease = self.patch(&name, patch).await?;
        Ok(lease.resource_version().unwrap_or_default())
    }

    pub async fn publish(&self, me: &str, report: &Report) -> Result {
        let ordinal = names::ordinal(me).unwrap_or_default();
        let name = names::report_lease(&self.cluster, ordinal);
        let patch = json!({
            "metadata": {"annotations": {ANNOTATION_STATE: json!(report).to_string()}},
        });
        self.patch(&name, patch).await?;
        Ok(())
    }
}
