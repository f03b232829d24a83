//! Quoting, and just enough of SQL's lexical rules to take apart the statements that pg_dump and pg_dumpall write.

use std::ops::Range;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

/// Means the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// One statement, without its semicolon.
#[derive(Clone, Debug)]
pub struct Statement<'a> {
    script: &'a str,
    tokens: Vec<Range<usize>>,
}

impl<'a> Statement<'a> {
    pub fn token(&self, index: usize) -> Option<&'a str> {
        Some(&self.script[self.tokens.get(index)?.clone()])
    }

    pub fn tokens(&self) -> impl Iterator<Item = &'a str> {
        self.tokens.iter().map(|range| &self.script[range.clone()])
    }

    /// The programs write keywords in upper case and quote every name that has an upper-case letter, so comparing
    /// exactly never mistakes a name for a keyword.
    pub fn position(&self, keyword: &str) -> Option<usize> {
        self.tokens().position(|token| token == keyword)
    }

    pub fn starts_with(&self, keywords: &[&str]) -> bool {
        self.tokens()
            .take(keywords.len())
            .eq(keywords.iter().copied())
    }

    /// The name that a token spells.
    pub fn name(&self, index: usize) -> Option<String> {
        let token = self.token(index)?;
        let quoted = token
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        Some(quoted.map_or(token.into(), |name| name.replace("\"\"", "\"")))
    }

    /// The text of some of the tokens, spaced as it was.
    pub fn span(
        &self,
        tokens: impl std::slice::SliceIndex<[Range<usize>], Output = [Range<usize>]>,
    ) -> &'a str {
        let tokens = self.tokens.get(tokens).unwrap_or_default();
        tokens
            .first()
            .zip(tokens.last())
            .map_or("", |(first, last)| &self.script[first.start..last.end])
    }

    pub fn text(&self) -> &'a str {
        self.span(..)
    }

    pub fn replacing(&self, tokens: Range<usize>, with: &str) -> String {
        format!(
            "{} {with} {}",
            self.span(..tokens.start),
            self.span(tokens.end..)
        )
        .trim()
        .into()
    }
}

/// Splits a script, leaving out comments and psql's backslash commands. Dollar quotes are not understood: they
/// occur only in function bodies, which never come here.
pub fn statements(script: &str) -> Vec<Statement<'_>> {
    let bytes = script.as_bytes();
    let is_word = |b: u8| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'$' | 0x80..);
    let (mut statements, mut tokens, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(&byte) = bytes.get(at) {
        let (start, next) = (at, bytes.get(at + 1).copied());
        let until = |stop: &dyn Fn(u8) -> bool| {
            bytes[start..]
                .iter()
                .position(|&b| stop(b))
                .map_or(bytes.len(), |n| start + n)
        };
        let is_comment = byte == b'\\' || (byte, next) == (b'-', Some(b'-'));
        at = match byte {
            _ if is_comment => until(&|b| b == b'\n'),
            b'E' if next == Some(b'\'') => end_of_quoted(bytes, at + 1, true),
            b'\'' | b'"' => end_of_quoted(bytes, at, false),
            _ if is_word(byte) => until(&|b| !is_word(b)),
            _ => at + 1,
        };
        if byte == b';' {
            statements.push(Statement {
                script,
                tokens: std::mem::take(&mut tokens),
            });
        } else if !is_comment && !byte.is_ascii_whitespace() {
            tokens.push(start..at);
        }
    }
    statements.push(Statement { script, tokens });
    statements.retain(|statement| !statement.tokens.is_empty());
    statements
}

/// The columns of `COPY name (columns) FROM stdin`.
pub fn copy_columns(copy_statement: &str) -> String {
    let statements = statements(copy_statement);
    let list = statements
        .first()
        .and_then(|copy| Some(copy.span(copy.position("(")? + 1..copy.position(")")?)));
    list.unwrap_or_default().into()
}

fn end_of_quoted(bytes: &[u8], opening: usize, backslash_escapes: bool) -> usize {
    let (quote, mut at) = (bytes[opening], opening + 1);
    while let Some(&byte) = bytes.get(at) {
        if (byte == b'\\' && backslash_escapes)
            || (byte == quote && bytes.get(at + 1) == Some(&quote))
        {
            at += 2;
        } else if byte == quote {
            return at + 1;
        } else {
            at += 1;
        }
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_and_psql_commands_are_left_out() {
        let script = "-- a; b\n\\restrict key\nCREATE ROLE \"a;\n--\";\n\nCOMMENT ON ROLE b IS 'it''s; \\';\n";
        let texts: Vec<_> = statements(script).iter().map(Statement::text).collect();
        assert_eq!(
            texts,
            ["CREATE ROLE \"a;\n--\"", "COMMENT ON ROLE b IS 'it''s; \\'"]
        );
    }

    #[test]
    fn columns_are_taken_from_the_copy_statement_whatever_the_names() {
        assert_eq!(
            copy_columns("COPY \"a (b)\".t (id, \"x) FROM stdin;\") FROM stdin;\n"),
            "id, \"x) FROM stdin;\""
        );
        assert_eq!(copy_columns("COPY public.t  FROM stdin;\n"), "");
    }

    proptest! {
        #[test]
        fn quoted_text_stays_one_token(name in r#"[a"'\\; \n\-éE$]{1,12}"#) {
            let script = format!("ALTER {} SET {};", identifier(&name), literal(&name));
            let found = statements(&script);
            prop_assert_eq!((found.len(), found[0].tokens().count()), (1, 4));
            prop_assert_eq!(found[0].name(1), Some(name));
        }

        #[test]
        fn any_script_can_be_taken_apart(script in r#"[a"'\\; \n\-éE(]{0,40}"#) {
            for statement in statements(&script) {
                prop_assert!(script.contains(statement.text()));
            }
        }
    }
}
