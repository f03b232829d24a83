//! The labels and the metadata of the installed objects.

use pg_api::names;
use serde_json::{Value, json};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Selects the controller's pods. Its value is `names::CONTROLLER`.
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const VERSION_LABEL: &str = "app.kubernetes.io/version";
/// Every installed object has this label.
const PART_OF_LABEL: &str = "app.kubernetes.io/part-of";

pub fn metadata(name: &str, namespace: Option<&str>) -> Value {
    let mut metadata = json!({"name": name, "labels": {PART_OF_LABEL: names::MANAGED_BY}});
    if let Some(namespace) = namespace {
        metadata["namespace"] = json!(namespace);
    }
    metadata
}
