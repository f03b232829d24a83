//! A label selector, as people type it for kubectl.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub fn parse(typed: &str) -> Result<LabelSelector, String> {
    if typed.contains('(') {
        return Err("for `in` and `notin`, write the policy as YAML, with matchExpressions".into());
    }
    let mut selector = LabelSelector::default();
    for term in typed.split(',').map(str::trim) {
        let (key, operator, value) = if let Some((key, value)) = term.split_once("!=") {
            (key, "NotIn", Some(value))
        } else if let Some((key, value)) = term.split_once('=') {
            (key, "In", Some(value.trim_start_matches('=')))
        } else if let Some(key) = term.strip_prefix('!') {
            (key, "DoesNotExist", None)
        } else {
            (term, "Exists", None)
        };
        let key = key.trim().to_owned();
        let value = value.map(|value| value.trim().to_owned());
        let is_plain = |word: &str| {
            word.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        };
        if key.is_empty() || !is_plain(&key) || !value.as_deref().is_none_or(is_plain) {
            return Err(format!(
                "{term:?} is none of KEY=VALUE, KEY!=VALUE, KEY and !KEY"
            ));
        }
        match value {
            Some(value) if operator == "In" => {
                if selector
                    .match_labels
                    .get_or_insert_default()
                    .insert(key, value)
                    .is_some()
                {
                    return Err("a namespace cannot have two values for one label".into());
                }
            }
            value => {
                selector
                    .match_expressions
                    .get_or_insert_default()
                    .push(LabelSelectorRequirement {
                        key,
                        operator: operator.into(),
                        values: value.map(|value| vec![value]),
                    })
            }
        }
    }
    Ok(selector)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let expected = json!({
            "matchLabels": {"team.example.com/tier": "prod"},
            "matchExpressions": [
                {"key": "env", "operator": "NotIn", "values": ["dev"]},
                {"key": "backup", "operator": "Exists"},
                {"key": "scratch", "operator": "DoesNotExist"},
            ],
        });
        let typed = "team.example.com/tier == prod, env!=dev,backup,!scratch";
        assert_eq!(json!(parse(typed).unwrap()), expected);
    }

    #[test]
    fn a_selector_that_would_match_everything_or_nothing_by_mistake_is_refused() {
        for typed in ["", "a=b,", "=b", "tier: prod", "tier in (a)", "a=b,a=c"] {
            assert!(parse(typed).is_err(), "{typed}");
        }
    }
}
