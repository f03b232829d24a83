//! The paths of a `json` rule, such as `address.city` or `$.items[*].email`.

use std::collections::BTreeMap;

use super::Rule;

const HOW: &str =
    "write keys with dots between them, * for any key, and [*] for an array's elements";

#[derive(Clone, Debug, Default)]
pub struct Paths {
    /// As they are typed.
    pub listed: Vec<(String, Rule)>,
    pub root: Box<Node>,
}

/// A place in a document. It has either a rule, or paths that go on from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub rule: Option<Rule>,
    pub members: BTreeMap<String, Node>,
    pub other_members: Option<Box<Node>>,
    pub elements: Option<Box<Node>>,
}

enum Step {
    Member(String),
    AnyMember,
    Elements,
}

impl PartialEq for Paths {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Paths {
    /// A path inside a kept one is refused, because a mistake in it would let the real value pass.
    pub fn add(&mut self, path: String, rule: Rule) -> Result<(), &'static str> {
        const OVERLAP: &str = "it overlaps another path; list only the innermost ones";
        if matches!(rule, Rule::Json(_)) {
            return Err("write the whole path, and not a `json` rule inside another");
        }
        let mut node = &mut *self.root;
        for step in steps(path.trim()).ok_or(HOW)? {
            if node.rule.is_some() {
                return Err(OVERLAP);
            }
            node = match step {
                Step::Member(key) => node.members.entry(key).or_default(),
                Step::AnyMember => node.other_members.get_or_insert_default(),
                Step::Elements => node.elements.get_or_insert_default(),
            };
        }
        if *node != Node::default() {
            return Err(OVERLAP);
        }
        node.rule = Some(rule.clone());
        self.listed.push((path, rule));
        Ok(())
    }
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let from_the_root = match path.strip_prefix('$') {
        Some(rest) if rest.is_empty() || rest.starts_with(['.', '[']) => rest.into(),
        _ if path.starts_with('[') => path.into(),
        _ => format!(".{path}"),
    };
    let mut rest = from_the_root.as_str();
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = first_step(rest)?;
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

fn first_step(path: &str) -> Option<(Step, &str)> {
    if let Some(after) = path.strip_prefix("[*]") {
        return Some((Step::Elements, after));
    }
    let path = path.strip_prefix('.')?;
    if let Some(in_quotes) = path.strip_prefix('"') {
        let (key, after) = in_quotes.split_once('"')?;
        return Some((Step::Member(key.into()), after));
    }
    let (key, after) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    match key {
        "*" => Some((Step::AnyMember, after)),
        _ if key.is_empty() || key.contains(['*', ']', '"']) => None,
        _ => Some((Step::Member(key.into()), after)),
    }
}
