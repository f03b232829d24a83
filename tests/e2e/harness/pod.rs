//! Striking a pod of the testbed.

use serde_json::{Value, json};

use super::{Cmd, Finished, Namespace, look, run, testbed, text, wait_for};

pub const SYSTEM: &str = "kubectl-pg-system";

pub struct Pod(pub Value);

impl Namespace {
    /// The running pod of a run.
    pub fn pod_of(&self, run: &str) -> Pod {
        let pods = format!(
            "pods -l kubectl-pg.dev/run-uid={}",
            text(&self.get(run)["metadata"]["uid"])
        );
        let is_running =
            |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["running"].is_object();
        Pod(wait_for("a running pod", || {
            self.list(&pods).into_iter().find(is_running)
        }))
    }
}

impl Pod {
    /// The controller that holds the lease.
    pub fn leader() -> Self {
        let get = |what: &str| look(SYSTEM, what).ok();
        let holder = || {
            get(&format!(
                "pod/{}",
                get("lease/pg-controller")?["spec"]["holderIdentity"].as_str()?
            ))
        };
        let is_up = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["ready"] == true
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        Self(wait_for("a leader", || holder().filter(is_up)))
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn address(&self) -> &str {
        text(&self.0["status"]["podIP"])
    }

    fn task(&self, verb: &str) -> Finished {
        let container = text(&self.0["status"]["containerStatuses"][0]["containerID"])
            .trim_start_matches("containerd://");
        ctr(&format!("tasks {verb} {container}")).finish()
    }

    /// SIGKILL. It says whether the container was still there.
    pub fn kill(&self) -> bool {
        self.task("kill --signal KILL").code == Some(0)
    }

    /// Its pod goes too, or the kubelet would hold it back for minutes for crashing again and again.
    pub fn destroy(&self) {
        self.kill();
        let namespace = text(&self.0["metadata"]["namespace"]);
        run(&format!(
            "kubectl -n {namespace} delete pod --ignore-not-found --wait=false {}",
            self.name()
        ))
        .ok();
    }

    /// Stops every process of the container until the result is dropped.
    pub fn freeze(&self) -> Frozen<'_> {
        self.task("pause").ok();
        Frozen(self)
    }

    /// Until the result is dropped, its packets to and from these pods are lost.
    pub fn cut_off_from(&self, others: &[Pod]) -> Vec<Firewall> {
        let ways = others.iter().flat_map(|other| {
            [
                (self.address(), other.address()),
                (other.address(), self.address()),
            ]
        });
        ways.map(|(from, to)| Firewall::new(format!("FORWARD -s {from} -d {to} -j DROP")))
            .collect()
    }

    /// Likewise for what it sends to the node, where the API server and the tests' clients are. `only` narrows the rule.
    pub fn silence(&self, only: &str) -> Firewall {
        Firewall::new(format!("INPUT -s {} {only} -j DROP", self.address()))
    }

    /// As a drain does, it asks again while a disruption budget refuses.
    pub fn evict(&self) {
        wait_for("the budget", || self.ask_to_evict("")).ok();
    }

    pub fn is_kept_by_its_budget(&self) -> bool {
        self.ask_to_evict("?dryRun=All").is_none()
    }

    fn ask_to_evict(&self, query: &str) -> Option<Finished> {
        let (namespace, name) = (text(&self.0["metadata"]["namespace"]), self.name());
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let ask = run(&format!(
            "kubectl create -f - --raw /api/v1/namespaces/{namespace}/pods/{name}/eviction{query}"
        ));
        Some(ask.input(eviction.to_string()).finish())
            .filter(|said| !said.err.contains("disruption budget"))
    }

    /// Until the result is dropped, the pod cannot reach the API server.
    pub fn cut_off_from_the_api(&self) -> Firewall {
        Firewall::new(format!(
            "INPUT -s {} -p tcp --dport 6443 -j REJECT --reject-with tcp-reset",
            self.address()
        ))
    }

    pub fn fetch(&self, path: &str) -> String {
        run(&format!(
            "curl -fsS --noproxy * http://{}:8080/{path}",
            self.address()
        ))
        .finish()
        .out
    }
}

/// The testbed's own containerd.
pub fn ctr(words: &str) -> Cmd {
    run(&format!(
        "ctr --address {}/containerd.sock --namespace k8s.io {words}",
        testbed("CLUSTER_STATE")
    ))
}

pub struct Frozen<'a>(&'a Pod);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.task("resume");
    }
}

/// A rule in the testbed's network namespace.
pub struct Firewall(String);

impl Firewall {
    fn new(rule: String) -> Self {
        run(&format!("iptables -w -I {rule}")).ok();
        Self(rule)
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        run(&format!("iptables -w -D {}", self.0)).finish();
    }
}
