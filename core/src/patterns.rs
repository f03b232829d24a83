//! Names and patterns as people write them for psql and pg_dump. A dot separates the schema from
//! the name. Letters are folded to lower case, unless they are in double quotes.

/// The characters that have a special meaning in a regular expression, apart from `$`.
const REGEX_SPECIALS: &str = r"|*+?()[]{}.^\";

struct Character {
    value: char,
    is_quoted: bool,
}

/// Splits the text at its dots. `None` if a quote is not closed or a part is empty.
fn parts(text: &str) -> Option<Vec<Vec<Character>>> {
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut is_quoted = false;
    let mut characters = text.chars().peekable();
    while let Some(value) = characters.next() {
        match value {
            // Within quotes, two quotes mean one.
            '"' if is_quoted && characters.peek() == Some(&'"') => {
                characters.next();
                part.push(Character { value, is_quoted });
            }
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(Character { value, is_quoted }),
            '.' => parts.push(std::mem::take(&mut part)),
            _ => part.push(Character {
                value: value.to_ascii_lowercase(),
                is_quoted,
            }),
        }
    }
    parts.push(part);
    if is_quoted || parts.iter().any(Vec::is_empty) {
        return None;
    }
    Some(parts)
}

fn schema_and_name(
    text: &str,
    convert: fn(&[Character]) -> String,
) -> Option<(Option<String>, String)> {
    match &parts(text)?[..] {
        [name] => Some((None, convert(name))),
        [schema, name] => Some((Some(convert(schema)), convert(name))),
        _ => None,
    }
}

/// Parses a name into its schema, if it has one, and the name itself.
pub fn name(text: &str) -> Option<(Option<String>, String)> {
    schema_and_name(text, to_name)
}

/// Parses a pattern into regular expressions for its schema, if it has one, and for the name.
pub fn expressions(text: &str) -> Option<(Option<String>, String)> {
    schema_and_name(text, to_regex)
}

fn to_name(part: &[Character]) -> String {
    part.iter().map(|character| character.value).collect()
}

fn to_regex(part: &[Character]) -> String {
    let mut regex = String::new();
    for &Character { value, is_quoted } in part {
        let needs_escape = value == '$' || (is_quoted && REGEX_SPECIALS.contains(value));
        match value {
            _ if needs_escape => regex.extend(['\\', value]),
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            _ => regex.push(value),
        }
    }
    format!("^({regex})$")
}

/// A name or a pattern with `*` and `?`, which is matched here and not by a server.
pub struct Pattern {
    typed: String,
    parts: Vec<Vec<Character>>,
}

impl Pattern {
    pub fn new(typed: &str) -> Self {
        Self {
            typed: typed.into(),
            parts: parts(typed).unwrap_or_default(),
        }
    }

    pub fn has_wildcard(&self) -> bool {
        let is_wildcard = |one: &Character| !one.is_quoted && matches!(one.value, '*' | '?');
        self.parts.iter().flatten().any(is_wildcard)
    }

    /// A name also matches if it is typed exactly as it is, without quotes.
    pub fn matches(&self, schema: &str, name: &str) -> bool {
        let as_pattern = match &self.parts[..] {
            [of_name] => matches_part(of_name, name),
            [of_schema, of_name] => matches_part(of_schema, schema) && matches_part(of_name, name),
            _ => false,
        };
        as_pattern || self.typed == name || self.typed == format!("{schema}.{name}")
    }
}

fn matches_part(pattern: &[Character], text: &str) -> bool {
    // For each length, whether the pattern so far matches that much of the text.
    let text = Vec::from_iter(text.chars());
    let mut matched = vec![false; text.len() + 1];
    matched[0] = true;
    for &Character { value, is_quoted } in pattern {
        let before = matched.clone();
        for length in 0..=text.len() {
            matched[length] = match (value, length.checked_sub(1)) {
                ('*', _) if !is_quoted => before[..=length].contains(&true),
                (_, None) => false,
                ('?', Some(last)) if !is_quoted => before[last],
                (_, Some(last)) => before[last] && text[last] == value,
            };
        }
    }
    matched[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_case_dots_and_stars() {
        assert_eq!(
            name(r#"Shop."a.""B""#),
            Some((Some("shop".into()), "a.\"B".into()))
        );
        assert_eq!(
            expressions(r#""A*".Log_*?$"#),
            Some((Some(r"^(A\*)$".into()), r"^(log_.*.\$)$".into()))
        );
        assert_eq!(
            ["a.b.c", "\"a", "a.", ""].map(name),
            [None, None, None, None]
        );
    }

    #[test]
    fn a_pattern_matches_as_in_psql() {
        let matches = |typed, schema, name| Pattern::new(typed).matches(schema, name);

        assert!(matches("Order*", "sales", "order_items"));
        assert!(matches("s?les.*s", "sales", "orders"));
        assert!(matches("Orders", "sales", "Orders"));
        assert!(!matches("order*", "sales", "preorders"));
        assert!(!matches("\"order*\"", "sales", "orders"));
        assert!(!matches("public.*", "sales", "orders"));
    }
}
