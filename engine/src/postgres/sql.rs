//! Quoting, and just enough of SQL's lexical rules to split the statements that pg_dump and
//! pg_dumpall write into tokens.

use std::ops::Range;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

/// A string literal that means the same whatever `standard_conforming_strings` is.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// The text in a plain string literal. `None` for any other token.
pub fn text_of_literal(token: &str) -> Option<String> {
    let text = token.strip_prefix('\'')?.strip_suffix('\'')?;
    Some(text.replace("''", "'"))
}

/// Like [`identifier`], for a name in any encoding that a server can have.
pub fn identifier_bytes(name: &[u8]) -> Vec<u8> {
    narrow(&identifier(&widen(name)))
}

/// Text with one character for each byte. It lets a statement in any server encoding be taken
/// apart and put together, with every byte kept. [`narrow`] gives the bytes back.
pub fn widen(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub fn narrow(widened: &str) -> Vec<u8> {
    widened.chars().map(|character| character as u8).collect()
}

/// A script in `encoding`, as text for our sessions. Not every byte of other encodings survives a
/// conversion to UTF-8 and back, so the server gets those bytes as they are.
pub fn runnable(script: &[u8], encoding: &str) -> String {
    if let Ok(text) = str::from_utf8(script)
        && (text.is_ascii() || encoding == "UTF8")
    {
        return text.into();
    }
    let bytes = format!("pg_catalog.decode('{}', 'hex')", hex::encode(script));
    let encoding = literal(encoding);
    format!("DO $$ BEGIN EXECUTE pg_catalog.convert_from({bytes}, {encoding}); END $$")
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

    /// The index of the first token that is this keyword. The programs write keywords in upper
    /// case, and quote every name that has an upper-case letter. So an exact comparison never
    /// mistakes a name for a keyword.
    pub fn position(&self, keyword: &str) -> Option<usize> {
        self.tokens().position(|token| token == keyword)
    }

    pub fn starts_with(&self, keywords: &[&str]) -> bool {
        self.tokens()
            .take(keywords.len())
            .eq(keywords.iter().copied())
    }

    /// The token as a name, without its quotes.
    pub fn name(&self, index: usize) -> Option<String> {
        let token = self.token(index)?;
        let quoted = token
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        match quoted {
            Some(name) => Some(name.replace("\"\"", "\"")),
            None => Some(token.into()),
        }
    }

    /// The tokens `schema . name`.
    pub fn qualified_name(&self, index: usize) -> Option<(String, String)> {
        let name = self
            .name(index + 2)
            .filter(|_| self.token(index + 1) == Some("."))?;
        Some((self.name(index)?, name))
    }

    pub fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// The positions of those of the tokens that are inside no brackets of theirs. It ends with a
    /// bracket that they did not open.
    pub fn outermost(&self, tokens: Range<usize>) -> Vec<usize> {
        let mut positions = Vec::new();
        let mut depth = 0;
        for at in tokens {
            if depth == 0 {
                positions.push(at);
            }
            match self.token(at) {
                Some("(" | "[") => depth += 1,
                Some(")" | "]") if depth == 0 => break,
                Some(")" | "]") => depth -= 1,
                _ => {}
            }
        }
        positions
    }

    /// The tokens of each item between the bracket at `opening` and the one that closes it.
    pub fn list(&self, opening: usize) -> Vec<Range<usize>> {
        let mut items = Vec::new();
        if self.token(opening) != Some("(") {
            return items;
        }
        let mut start = opening + 1;
        for at in self.outermost(start..self.token_count()) {
            if matches!(self.token(at), Some("," | ")")) {
                items.extend((start < at).then_some(start..at));
                start = at + 1;
            }
        }
        items
    }

    /// The text of some of the tokens, with the original spaces between them.
    pub fn span(
        &self,
        tokens: impl std::slice::SliceIndex<[Range<usize>], Output = [Range<usize>]>,
    ) -> &'a str {
        let tokens = self.tokens.get(tokens).unwrap_or_default();
        match (tokens.first(), tokens.last()) {
            (Some(first), Some(last)) => &self.script[first.start..last.end],
            _ => "",
        }
    }

    pub fn text(&self) -> &'a str {
        self.span(..)
    }

    /// The statement's text, with other text in place of some of its tokens.
    pub fn replacing(&self, tokens: Range<usize>, with: &str) -> String {
        let before = self.span(..tokens.start);
        let after = self.span(tokens.end..);
        format!("{before} {with} {after}").trim().into()
    }
}

/// Splits a script into statements. Comments and psql's backslash commands are left out. Dollar
/// quotes are not supported: they occur only in function bodies, which are never passed to this.
pub fn statements(script: &str) -> Vec<Statement<'_>> {
    let bytes = script.as_bytes();
    let mut statements = Vec::new();
    let mut tokens = Vec::new();
    let mut start = 0;
    while let Some(&byte) = bytes.get(start) {
        let rest = &bytes[start..];
        let is_comment = rest.starts_with(b"\\") || rest.starts_with(b"--");
        let length = if is_comment {
            length_while(rest, |byte| byte != b'\n')
        } else {
            token_length(rest)
        };
        if byte == b';' {
            statements.push(Statement {
                script,
                tokens: std::mem::take(&mut tokens),
            });
        } else if !is_comment && !byte.is_ascii_whitespace() {
            tokens.push(start..start + length);
        }
        start += length;
    }
    statements.push(Statement { script, tokens });
    statements.retain(|statement| !statement.tokens.is_empty());
    statements
}

/// The columns of `COPY name (columns) FROM stdin`.
pub fn copy_columns(copy_statement: &str) -> String {
    let statements = statements(copy_statement);
    if let Some(copy) = statements.first()
        && let Some(opening) = copy.position("(")
        && let Some(closing) = copy.position(")")
    {
        return copy.span(opening + 1..closing).into();
    }
    String::new()
}

/// The same columns, without their quotes.
pub fn copy_column_names(copy_statement: &str) -> Vec<String> {
    let statements = statements(copy_statement);
    let Some(copy) = statements.first() else {
        return Vec::new();
    };
    let items = copy.position("(").into_iter().flat_map(|at| copy.list(at));
    items.filter_map(|item| copy.name(item.start)).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    Escapes,
    IsOrdinary,
}

/// The length of the token at the start of `bytes`.
fn token_length(bytes: &[u8]) -> usize {
    match bytes {
        [b'E', b'\'', ..] => 1 + quoted_length(&bytes[1..], Backslash::Escapes),
        [b'\'' | b'"', ..] => quoted_length(bytes, Backslash::IsOrdinary),
        [first, ..] if is_in_a_word(*first) => length_while(bytes, is_in_a_word),
        _ => 1,
    }
}

fn is_in_a_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn length_while(bytes: &[u8], belongs: fn(u8) -> bool) -> usize {
    bytes.iter().take_while(|&&byte| belongs(byte)).count()
}

/// The length of the quoted text at the start of `bytes`, with both its quotes.
fn quoted_length(bytes: &[u8], backslash: Backslash) -> usize {
    let quote = bytes[0];
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        let is_escape = byte == b'\\' && backslash == Backslash::Escapes;
        let is_doubled_quote = byte == quote && bytes.get(at + 1) == Some(&quote);
        if is_escape || is_doubled_quote {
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
        let script = "-- a; b\n\\restrict key\nCREATE ROLE \"a;\n--\";\n\n\
                      COMMENT ON ROLE b IS 'it''s; \\';\n";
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
            prop_assert_eq!(found.len(), 1);
            prop_assert_eq!(found[0].tokens().count(), 4);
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
