//! The parameters that depend on an instance's memory limit.

use pg_core::text;

use super::PostgresClusterSpec;
use super::parameters::{self, Parameters, value};
use crate::pod::Amount;

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;
const PAGE: i64 = 8 * KIB;
/// The limit of an instance for which none is set.
const DEFAULT_LIMIT: i64 = 1024 * MIB;

/// In bytes. A request that is set alone is also the limit.
fn limit(spec: &PostgresClusterSpec) -> Option<i64> {
    let resources = spec.pod.resources.clone().unwrap_or_default();
    match resources
        .limits
        .get("memory")
        .or(resources.requests.get("memory"))
    {
        None => Some(DEFAULT_LIMIT),
        Some(Amount::Int(bytes)) => Some((*bytes).into()),
        Some(Amount::String(size)) => text::parse_size(size).ok(),
    }
}

/// The spec's parameters, and a default for each of the three that it does not set.
pub fn with_defaults(spec: &PostgresClusterSpec) -> Parameters {
    let mut all = spec.parameters.clone();
    let Some(limit) = limit(spec) else {
        return all;
    };
    for (name, bytes) in [
        ("shared_buffers", limit / 4),
        ("effective_cache_size", limit / 4 * 3),
        ("maintenance_work_mem", (limit / 16).min(2048 * MIB)),
    ] {
        if parameters::get(&all, name).is_none() {
            all.insert(name.into(), format!("{}MB", (bytes / MIB).max(1)));
        }
    }
    all
}

/// `work_mem` counts only if it is set: with its default, few sessions use theirs at the same time.
pub fn warning(spec: &PostgresClusterSpec) -> Option<String> {
    let limit = limit(spec)?;
    let given = |name| parameters::get(&spec.parameters, name);
    let bytes = |name, unit, default| {
        given(name)
            .and_then(|text| value::bytes(text, unit))
            .unwrap_or(default)
    };
    let count = |name, default| given(name).and_then(value::integer).unwrap_or(default);

    let buffers = bytes("shared_buffers", PAGE, 128 * MIB);
    let of_a_worker = match bytes("autovacuum_work_mem", KIB, -1) {
        ..0 => bytes("maintenance_work_mem", KIB, 64 * MIB),
        own => own,
    };
    let of_workers = of_a_worker.saturating_mul(count("autovacuum_max_workers", 3));
    let of_sessions = bytes("work_mem", KIB, 0).saturating_mul(count("max_connections", 100));
    let total = buffers
        .saturating_add(of_workers)
        .saturating_add(of_sessions);
    if total <= limit {
        return None;
    }
    let mut parts = vec![
        format!("{} of shared_buffers", text::size(buffers)),
        format!("{} for autovacuum", text::size(of_workers)),
    ];
    if of_sessions > 0 {
        let size = text::size(of_sessions);
        parts.push(format!(
            "{size} if each of max_connections uses its work_mem"
        ));
    }
    Some(format!(
        "the parameters allow {} of memory, and the limit is {}: {}; raise --memory, or lower those",
        text::size(total),
        text::size(limit),
        parts.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(memory: &str, parameters: Value) -> PostgresClusterSpec {
        let pod = json!({"resources": {"limits": {"memory": memory}}});
        let spec =
            json!({"version": "18", "storageSize": "1Gi", "pod": pod, "parameters": parameters});
        let mut spec = serde_json::from_value(spec).unwrap();
        let parameters = with_defaults(&spec);
        spec.parameters = parameters;
        spec
    }

    #[test]
    fn the_defaults_follow_the_limit_and_give_way_to_a_parameter_in_any_case() {
        let parameters = spec("8Gi", json!({"Effective_Cache_Size": "1GB"})).parameters;
        let expected = json!({
            "shared_buffers": "2048MB",
            "Effective_Cache_Size": "1GB",
            "maintenance_work_mem": "512MB",
        });
        assert_eq!(json!(parameters), expected);
    }

    #[test]
    fn the_defaults_fit_any_limit_and_larger_values_are_warned_of() {
        for memory in ["64Mi", "1Gi", "512Gi"] {
            assert_eq!(warning(&spec(memory, json!({}))), None);
        }
        let warning_of = |parameters| warning(&spec("1Gi", parameters)).unwrap();
        assert!(!warning_of(json!({"shared_buffers": "131072"})).contains("work_mem"));
        assert!(warning_of(json!({"work_mem": "64MB"})).contains("6.2 GiB if each"));
    }
}
