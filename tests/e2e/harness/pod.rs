//! A pod of the testbed, and the faults that a test can inject into it.

use serde_json::{Value, json};

use super::api::try_get;
use super::process::{Cmd, Finished, run};
use super::testbed::state_path;
use super::values::text;
use super::wait::wait_for;

/// The controller's namespace.
pub const SYSTEM: &str = "kubectl-pg-system";

pub struct Pod {
    /// As it was when the test read it.
    pub object: Value,
}

impl From<Value> for Pod {
    fn from(object: Value) -> Self {
        Self { object }
    }
}

impl Pod {
    /// Waits for a controller that is ready and holds the Lease.
    pub fn leader() -> Self {
        wait_for("a leader", || {
            let lease = try_get(SYSTEM, "lease/pg-controller").ok()?;
            let holder = lease["spec"]["holderIdentity"].as_str()?;
            let pod = Self::from(try_get(SYSTEM, &format!("pod/{holder}")).ok()?);
            let is_ready = pod.container()["ready"] == true;
            (is_ready && !pod.is_terminating()).then_some(pod)
        })
    }

    /// The status of its first container.
    pub fn container(&self) -> &Value {
        &self.object["status"]["containerStatuses"][0]
    }

    pub fn is_running(&self) -> bool {
        self.container()["state"]["running"].is_object()
    }

    pub fn is_terminating(&self) -> bool {
        self.object["metadata"]["deletionTimestamp"].is_string()
    }

    fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn address(&self) -> &str {
        text(&self.object["status"]["podIP"])
    }

    fn task(&self, verb: &str) -> Finished {
        let container = text(&self.container()["containerID"]).trim_start_matches("containerd://");
        ctr(&format!("tasks {verb} {container}")).finish()
    }

    /// Sends SIGKILL to its container. Gives false if the container had already ended.
    pub fn kill(&self) -> bool {
        self.task("kill --signal KILL").code == Some(0)
    }

    /// Kills the container and deletes the pod. The kubelet would wait for minutes before it
    /// restarts a container that has been killed several times.
    pub fn destroy(&self) {
        self.kill();
        run("kubectl delete pod --ignore-not-found --wait=false -n")
            .arg(self.namespace())
            .arg(self.name())
            .ok();
    }

    /// Stops every process of the container until the result is dropped.
    pub fn freeze(&self) -> Frozen<'_> {
        self.task("pause").ok();
        Frozen(self)
    }

    /// Until the result is dropped, a finalizer keeps the pod from being replaced.
    pub fn keep(&self) -> Kept<'_> {
        self.set_finalizers(json!(["example.com/test"])).ok();
        Kept(self)
    }

    fn set_finalizers(&self, finalizers: Value) -> Finished {
        run(&format!(
            "kubectl patch pod {} -n {} --type merge -p",
            self.name(),
            self.namespace()
        ))
        .arg(json!({"metadata": {"finalizers": finalizers}}).to_string())
        .finish()
    }

    /// Until the result is dropped, its packets to and from these pods are lost.
    pub fn cut_off_from(&self, others: &[Pod]) -> Vec<Firewall> {
        let lose = |from: &Pod, to: &Pod| {
            Firewall::new(format!(
                "FORWARD -s {} -d {} -j DROP",
                from.address(),
                to.address()
            ))
        };
        others
            .iter()
            .flat_map(|other| [lose(self, other), lose(other, self)])
            .collect()
    }

    /// Until the result is dropped, its packets to the node are lost. The API server and the tests'
    /// clients are on the node. `only` has iptables matches that narrow the rule.
    pub fn silence(&self, only: &str) -> Firewall {
        Firewall::new(format!("INPUT -s {} {only} -j DROP", self.address()))
    }

    /// Evicts it. Like a drain, it asks again while a disruption budget refuses.
    pub fn evict(&self) {
        wait_for("the budget", || self.ask_to_evict("")).ok();
    }

    pub fn is_kept_by_its_budget(&self) -> bool {
        self.ask_to_evict("?dryRun=All").is_none()
    }

    /// Gives `None` if a disruption budget refuses.
    fn ask_to_evict(&self, query: &str) -> Option<Finished> {
        let namespace = self.namespace();
        let name = self.name();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let answer = run("kubectl create -f - --raw")
            .arg(format!(
                "/api/v1/namespaces/{namespace}/pods/{name}/eviction{query}"
            ))
            .input(eviction.to_string())
            .finish();
        let is_refused = answer.err.contains("disruption budget");
        (!is_refused).then_some(answer)
    }

    /// Until the result is dropped, the pod cannot reach the API server.
    pub fn cut_off_from_the_api(&self) -> Firewall {
        Firewall::new(format!(
            "INPUT -s {} -p tcp --dport 6443 -j REJECT --reject-with tcp-reset",
            self.address()
        ))
    }

    /// What the controller serves at this path, or nothing if it does not answer.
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
    run("ctr --namespace k8s.io --address")
        .arg(state_path("containerd.sock"))
        .words(words)
}

pub struct Kept<'a>(&'a Pod);

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        self.0.set_finalizers(Value::Null);
    }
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
