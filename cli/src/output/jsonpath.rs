//! The templates of `-o jsonpath`, as kubectl has them: text, `{.path}`, `{"\n"}`, and
//! `{range .path}` up to `{end}`.

use jsonpath_rust::JsonPath;
use jsonpath_rust::parser::parse_json_path;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Path(String),
    Range(String, Template),
}

impl Template {
    pub fn parse(mut typed: &str) -> Result<Self, String> {
        if !typed.contains('{') {
            return Err("put the path in braces, as in jsonpath='{.metadata.name}'".into());
        }
        Self::parse_block(&mut typed, false)
    }

    fn parse_block(rest: &mut &str, is_range: bool) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((text, after)) = rest.split_once('{') {
            parts.push(Part::Text(text.into()));
            let end = closing_brace(after).ok_or("a { has no }")?;
            let action = after[..end].trim();
            *rest = &after[end + 1..];

            if action == "end" && is_range {
                return Ok(Self(parts));
            } else if let Some(items) = action.strip_prefix("range ") {
                parts.push(Part::Range(path(items)?, Self::parse_block(rest, true)?));
            } else if let Ok(text) = serde_json::from_str(action) {
                parts.push(Part::Text(text));
            } else {
                parts.push(Part::Path(path(action)?));
            }
        }
        if is_range {
            return Err("a {range} has no {end}".into());
        }
        parts.push(Part::Text((*rest).into()));
        Ok(Self(parts))
    }

    pub fn render(&self, object: &Value) -> String {
        let find = |path: &str| object.query(path).unwrap_or_default();
        let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Path(path) => Vec::from_iter(find(path).into_iter().map(as_text)).join(" "),
            Part::Range(path, body) => find(path)
                .into_iter()
                .map(|item| body.render(item))
                .collect(),
        };
        self.0.iter().map(render).collect()
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut is_quoted = false;
    text.find(|character| {
        is_quoted ^= character == '"';
        character == '}' && !is_quoted
    })
}

/// In kubectl, a path has no `$`, and a name can have `-`, `/` and `\.`. The standard quotes those.
fn path(typed: &str) -> Result<String, String> {
    let mut path = String::from("$");
    let mut rest = typed
        .trim()
        .trim_start_matches(['$', '@'])
        .replace("\\.", "\0");
    if rest == "." {
        rest.clear();
    }
    for (place, piece) in rest.split_inclusive(['[', ']']).enumerate() {
        let is_in_brackets = place % 2 == 1;
        if is_in_brackets || piece.contains("..") {
            path += piece;
            continue;
        }
        for name in piece
            .trim_end_matches('[')
            .split('.')
            .filter(|name| !name.is_empty())
        {
            path += &if name == "*" {
                "[*]".into()
            } else {
                format!("['{name}']")
            };
        }
        if piece.ends_with('[') {
            path.push('[');
        }
    }

    let path = path.replace('\0', ".");
    parse_json_path(&path)
        .map_err(|_| format!("{typed:?} is not a path, such as .items[*].metadata.name"))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_give_what_kubectl_gives() {
        let list = json!({"items": [
            {"name": "a", "labels": {"x.dev/made-by": "us"}, "conditions": [{"type": "Ready", "ok": true}]},
            {"name": "b", "size": 2},
        ]});
        for (template, expected) in [
            ("{.items[*].name}", "a b"),
            (
                r#"{range .items[*]}{.name}={.size}{"}\n"}{end}"#,
                "a=}\nb=2}\n",
            ),
            (r"{.items[0].labels.x\.dev/made-by}", "us"),
            (r#"{.items[0].conditions[?(@.type=="Ready")].ok}!"#, "true!"),
            ("{.items[-1:].name}{..size}{.nothing}", "b2"),
        ] {
            assert_eq!(Template::parse(template).unwrap().render(&list), expected);
        }
        for wrong in [".name", "{.name", "{range .items[*]}", "{.items[}"] {
            assert!(Template::parse(wrong).is_err(), "{wrong}");
        }
    }
}
