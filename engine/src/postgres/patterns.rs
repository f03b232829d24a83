//! Names and patterns as people write them for psql and pg_dump: dots part them, and double quotes keep their case.

/// Each part's characters, with whether each was quoted. `None` where a quote is not closed or a part is empty.
fn parts(text: &str) -> Option<Vec<Vec<(char, bool)>>> {
    let (mut parts, mut is_quoted, mut characters) =
        (vec![Vec::new()], false, text.chars().peekable());
    while let Some(character) = characters.next() {
        match character {
            '"' if !is_quoted || characters.next_if_eq(&'"').is_none() => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(Vec::new()),
            _ => parts.last_mut()?.push((
                if is_quoted {
                    character
                } else {
                    character.to_ascii_lowercase()
                },
                is_quoted,
            )),
        }
    }
    (!is_quoted && !parts.iter().any(Vec::is_empty)).then_some(parts)
}

/// The schema, if there is one, and the name.
fn qualified(
    text: &str,
    spell: impl Fn(&[(char, bool)]) -> String,
) -> Option<(Option<String>, String)> {
    match &parts(text)?[..] {
        [name] => Some((None, spell(name))),
        [schema, name] => Some((Some(spell(schema)), spell(name))),
        _ => None,
    }
}

pub fn name(text: &str) -> Option<(Option<String>, String)> {
    qualified(text, |part| {
        part.iter().map(|(character, _)| character).collect()
    })
}

/// A pattern as regular expressions.
pub fn expressions(text: &str) -> Option<(Option<String>, String)> {
    let spell = |&(character, is_quoted): &(char, bool)| match character {
        '*' if !is_quoted => ".*".into(),
        '?' if !is_quoted => ".".into(),
        _ if character == '$' || is_quoted && r"|*+?()[]{}.^\".contains(character) => {
            format!("\\{character}")
        }
        _ => character.to_string(),
    };
    qualified(text, |part| {
        format!("^({})$", part.iter().map(spell).collect::<String>())
    })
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
}
