//! Striking a pod of the testbed.

use serde_json::{Value, json};

use super::{Namespace, run, testbed, text, wait_for};

pub const SYSTEM: &str = "kubectl-pg-system";

pub struct Pod(pub Value);

impl Namespace {
    /// The running pod of a run.
    pub fn pod_of(&self, run: &str) -> Pod {
        let pods = format!("pods -l kubectl-pg.dev/run-uid={}", text(&self.get(run)["metadata"]["uid"]));
        let is_running = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
        Pod(wait_for("a running pod", || self.list(&pods).into_iter().find(is_running)))
    }
}

impl Pod {
    /// The controller that holds the lease.
    pub fn leader() -> Self {
        let get = |what: &str| {
            serde_json::from_str::<Value>(&run(&format!("kubectl -n {SYSTEM} get -o json {what}")).finish().out).ok()
        };
        let holder = || get(&format!("pod/{}", get("lease/pg-controller")?["spec"]["holderIdentity"].as_str()?));
        let is_up = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null()
        };
        Self(wait_for("a leader", || holder().filter(is_up)))
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn address(&self) -> &str {
        text(&self.0["status"]["podIP"])
    }

    /// SIGKILL, through the testbed's own containerd. It says whether the container was still there.
    pub fn kill(&self) -> bool {
        let container =
            text(&self.0["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
        let socket = format!("{}/containerd.sock", testbed("CLUSTER_STATE"));
        run(&format!("ctr --address {socket} --namespace k8s.io tasks kill --signal KILL {container}")).finish().code
            == Some(0)
    }

    pub fn evict(&self) {
        let path =
            format!("/api/v1/namespaces/{}/pods/{}/eviction", text(&self.0["metadata"]["namespace"]), self.name());
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name()}});
        run("kubectl create -f - --raw").arg(path).input(eviction.to_string()).ok();
    }

    /// Until the result is dropped, the pod cannot reach the API server.
    pub fn cut_off_from_the_api(&self) -> Firewall {
        let rule =
            Firewall(format!("INPUT -s {} -p tcp --dport 6443 -j REJECT --reject-with tcp-reset", self.address()));
        run(&format!("iptables -w -I {}", rule.0)).ok();
        rule
    }
}

/// A rule in the testbed's network namespace.
pub struct Firewall(String);

impl Drop for Firewall {
    fn drop(&mut self) {
        run(&format!("iptables -w -D {}", self.0)).finish();
    }
}
