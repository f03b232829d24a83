//! The node of a running backup or restore is lost, and comes back after another pod has done the work.

use serde_json::Value;

use crate::harness::{
    Gate, Node, NodeFault, Pod, Scene, Workers, assert_same, restore, text, wait_until,
};

/// A run that is held in the middle of its rows.
struct HeldRun {
    scene: Scene,
    gate: Gate,
    object: &'static str,
    pod: Pod,
    /// One like the pod's own.
    token: String,
}

impl HeldRun {
    fn backup(scene: Scene) -> Self {
        Self::start(scene, "pgbackup/b", "backup create b")
    }

    fn restore(scene: Scene) -> Self {
        Self::start(
            scene,
            "pgrestore/r",
            "restore create r --backup earlier --database copy",
        )
    }

    fn start(scene: Scene, object: &'static str, command: &str) -> Self {
        let gate = Gate::new(&["/data/1."]);
        let pod = scene.held(&gate, object, command);
        let token = scene
            .namespace
            .kubectl("create token kubectl-pg-executor --bound-object-kind Pod --bound-object-name")
            .arg(pod.name())
            .ok()
            .out;
        Self {
            scene,
            gate,
            object,
            pod,
            token,
        }
    }

    fn first_pod(&self) -> Option<Pod> {
        let mut pods = self.scene.namespace.list("pods").into_iter().map(Pod::from);
        pods.find(|pod| pod.name() == self.pod.name())
    }

    /// A pod that may still be alive is replaced only once it can neither report nor commit.
    fn assert_is_locked_out_before_it_is_replaced(&self) {
        let namespace = &self.scene.namespace;
        let uid = text(&self.pod.object["metadata"]["labels"]["kubectl-pg.dev/run-uid"]);
        wait_until("another pod", || {
            let pods = namespace.names(&format!("pods -l kubectl-pg.dev/run-uid={uid}"));
            pods.iter().any(|name| name != self.pod.name())
        });
        namespace
            .kubectl("auth whoami --token")
            .arg(self.token.trim())
            .fails(&["Unauthorized"]);
    }

    fn wait_for_success(&self) -> Value {
        let has_ended = |run: &Value| run["status"]["completedAt"].is_string();
        let mut run = self
            .scene
            .namespace
            .wait_for(self.object, "its end", has_ended);
        let status = run["status"].take();
        assert_eq!(status["phase"], "Succeeded", "{status}");
        assert!(
            status["warnings"].to_string().contains("another took over"),
            "{status}"
        );
        status
    }

    fn assert_whole(&self, status: &Value) {
        let Scene { server, bucket, .. } = &self.scene;
        if self.object == "pgbackup/b" {
            assert!(bucket.backups().contains(&text(&status["url"]).into()));
        } else {
            assert_eq!(server.databases(), ["app", "copy"]);
            assert_same(&server.url("app"), &server.url("copy"));
        }
        for (number, backup) in bucket.backups().iter().enumerate() {
            let proof = server.url(&format!("proof{number}"));
            restore(backup, &proof).ok();
            assert_same(&server.url("app"), &proof);
        }
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn after_any_fault_of_its_node_a_run_goes_on_elsewhere_and_its_first_pod_harms_nothing() {
    let scenes = NodeFault::ALL.map(|_| {
        let with_a_backup = Scene::new(2);
        with_a_backup.namespace.pg("backup create earlier").ok();
        (Scene::new(2), with_a_backup)
    });
    let _workers = Workers::add(NodeFault::ALL.len());
    let nodes = [1, 2, 3, 4].map(Node::worker);
    nodes.iter().for_each(Node::cordon);
    let mut runs = Vec::new();
    for (node, (to_back_up, to_restore)) in nodes.iter().zip(scenes) {
        node.uncordon();
        runs.push(HeldRun::backup(to_back_up));
        runs.push(HeldRun::restore(to_restore));
        node.cordon();
    }

    Node::first().uncordon();
    for (fault, node) in NodeFault::ALL.iter().zip(&nodes) {
        fault.begin(node);
    }
    for run in &runs {
        run.gate.open();
    }
    for run in &runs {
        wait_until("the eviction of its pod", || {
            run.first_pod().is_none_or(|pod| pod.is_terminating())
        });
    }
    for run in &runs {
        run.assert_is_locked_out_before_it_is_replaced();
    }
    let statuses = Vec::from_iter(runs.iter().map(HeldRun::wait_for_success));

    for (fault, node) in NodeFault::ALL.iter().zip(&nodes) {
        fault.end(node);
    }
    for (run, status) in runs.iter().zip(&statuses) {
        wait_until("the end of its first pod", || run.first_pod().is_none());
        assert_eq!(&run.wait_for_success(), status);
        run.assert_whole(status);
    }
}
