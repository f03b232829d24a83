//! Further nodes of the testbed, and the faults that a test can inject into them.

use super::pod::{Pod, SYSTEM};
use super::process::{Cmd, run};
use super::testbed::testbed;
use super::values::text;

/// New pods go only to these nodes, until this is dropped.
pub struct Workers(usize);

fn testbed_command(words: &str) -> Cmd {
    run(&testbed("CLUSTER_PROGRAM")).words(words)
}

impl Workers {
    pub fn add(count: usize) -> Self {
        let workers = Self(count);
        testbed_command(&format!("workers {count}")).ok();
        workers
    }

    /// Moves the controller's pods to nodes that take new pods.
    pub fn move_the_controller(&self) {
        let deployment = format!("deployment/pg-controller -n {SYSTEM}");
        run(&format!("kubectl delete pods --all -n {SYSTEM}")).ok();
        run(&format!("kubectl rollout status {deployment}")).ok();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        run("kubectl uncordon node").finish();
        for number in 1..=self.0 {
            testbed_command(&format!("worker remove {number}")).finish();
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node(pub String);

impl Node {
    pub fn of(pod: &Pod) -> Self {
        Self(text(&pod.object["spec"]["nodeName"]).into())
    }

    /// The node of the API server, which is never lost.
    pub fn first() -> Self {
        Self("node".into())
    }

    pub fn worker(number: usize) -> Self {
        Self(format!("node{number}"))
    }

    /// `verb` is one of the testbed's command `worker`.
    pub fn act(&self, verb: &str) {
        let number = self.0.trim_start_matches("node");
        testbed_command(&format!("worker {verb} {number}")).ok();
    }

    /// Returns once its pods are gone. A disruption budget may delay that.
    pub fn drain(&self) {
        run("kubectl drain --delete-emptydir-data --force")
            .arg(&self.0)
            .ok();
    }

    pub fn cordon(&self) {
        run("kubectl cordon").arg(&self.0).ok();
    }

    pub fn uncordon(&self) {
        run("kubectl uncordon").arg(&self.0).ok();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeFault {
    PowerOff,
    Partition,
    Freeze,
    Drain,
}

impl NodeFault {
    pub const ALL: [Self; 4] = [Self::PowerOff, Self::Partition, Self::Freeze, Self::Drain];

    pub fn begin(self, node: &Node) {
        match self {
            Self::PowerOff => node.act("power-off"),
            Self::Partition => node.act("partition"),
            Self::Freeze => node.act("freeze"),
            Self::Drain => node.drain(),
        }
    }

    pub fn end(self, node: &Node) {
        match self {
            Self::PowerOff => node.act("power-on"),
            Self::Partition => node.act("heal"),
            Self::Freeze => node.act("thaw"),
            Self::Drain => node.uncordon(),
        }
    }
}
