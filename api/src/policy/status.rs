//! A policy's status: what has become of each connection in its namespaces.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who is covered, who is failing, and who has opted out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// `Ready` is false if the policy is not valid. It then changes nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How many namespaces match.
    pub namespaces: i32,
    /// How many connections are covered.
    pub covered: i32,
    /// How many wait for their first backup.
    pub pending: i32,
    /// How many are failing.
    pub failing: i32,
    /// How many have opted out.
    pub opted_out: i32,
    /// The connections, with the failing ones first. At most 1,000 are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// The connection's namespace.
    pub namespace: String,
    /// The connection's name.
    pub name: String,
    /// `Covered` means that the backup that was last due has succeeded, and that no verification,
    /// copy or archive is failing.
    pub state: MemberState,
    /// Why it is failing or pending, as a condition's reason. Or why it has opted out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// For one that is failing: the cause.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum MemberState {
    Failing,
    OptedOut,
    Pending,
    Covered,
}
