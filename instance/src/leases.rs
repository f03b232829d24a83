//! The instance's requests to the API server. Each gives up soon, since the next turn asks again.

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

use crate::Result;
use crate::protocol::LEASE_DURATION;

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Leases {
    client: Client,
    cluster: String,
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, request)
        .await
        .map_err(|_| "the API server does not answer")??)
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
        ask(Api::default_namespaced(self.client.clone()).get(&self.cluster)).await
    }

    /// A list with no resourceVersion is never older than any write before it.
    pub async fn board(&self) -> Result<Board> {
        let all = ask(self
            .api()
            .list(&ListParams::default().labels(&format!("{LABEL_CLUSTER}={}", self.cluster))))
        .await?
        .items;
        Ok(Board::of(&self.cluster, |name| {
            all.iter().find(|lease| lease.name_any() == name)
        })
        .ok_or("the primary's Lease is missing or garbled")?)
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<Lease> {
        let params = PatchParams {
            field_manager: Some("pg-instance".into()),
            ..Default::default()
        };
        ask(self.api().patch(name, &params, &Patch::Merge(patch))).await
    }

    /// Fails unless the Lease is still at `version`. Gives its new one.
    pub async fn swap(&self, version: &str, record: &Record) -> Result<String> {
        let metadata = json!({"resourceVersion": version, "annotations": {ANNOTATION_STATE: json!(record).to_string()}});
        let spec = json!({
            "holderIdentity": record.holder.as_ref().map(|holder| &holder.name),
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "leaseTransitions": record.term,
            "renewTime": MicroTime(Timestamp::now()),
        });
        let lease = self
            .patch(
                &names::primary_lease(&self.cluster),
                json!({"metadata": metadata, "spec": spec}),
            )
            .await?;
        Ok(lease.resource_version().unwrap_or_default())
    }

    pub async fn publish(&self, me: &str, report: &Report) -> Result {
        let name = names::report_lease(&self.cluster, names::ordinal(me).unwrap_or_default());
        self.patch(
            &name,
            json!({"metadata": {"annotations": {ANNOTATION_STATE: json!(report).to_string()}}}),
        )
        .await
        .map(drop)
    }
}
