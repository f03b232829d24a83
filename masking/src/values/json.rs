//! The rule `json`. Only what a path names gets through. A member that none names is dropped,
//! because its key may be personal too. Any other value is blanked.
//!
//! The document is read as bytes, so that numbers stay as they are written, in any encoding.

use std::borrow::Cow;

use memchr::memchr2;

use super::Masker;
use crate::rules::{Node, Rule};
use crate::schema::Kind;

pub fn mask(masker: &Masker, root: &Node, document: &[u8], output: &mut Vec<u8>) -> Option<()> {
    let mut walker = Walker {
        masker,
        rest: document,
        output,
    };
    walker.value(root)
}

struct Walker<'a> {
    masker: &'a Masker,
    rest: &'a [u8],
    output: &'a mut Vec<u8>,
}

impl<'a> Walker<'a> {
    fn value(&mut self, node: &Node) -> Option<()> {
        match (self.peek()?, &node.rule, &node.elements) {
            (b'{', None, _) => self.object(node),
            (b'[', None, Some(elements)) => self.array(elements),
            (_, rule, _) => {
                let value = self.take_value()?;
                let masked = match rule {
                    Some(Rule::Keep) => Some(value.into()),
                    Some(rule) => self.masked(rule, value).map(Cow::from),
                    None => None,
                };
                self.output
                    .extend_from_slice(masked.as_deref().unwrap_or(blank(value)));
                Some(())
            }
        }
    }

    fn object(&mut self, node: &Node) -> Option<()> {
        self.copy(b'{')?;
        let mut separator: &[u8] = b"";
        while self.peek()? != b'}' {
            let key = self.take_value()?;
            self.skip(b':')?;
            let named = node.members.get(&*self.text_of(key)?);
            if let Some(member) = named.or(node.other_members.as_deref()) {
                self.output.extend_from_slice(separator);
                self.output.extend_from_slice(key);
                self.output.extend_from_slice(b": ");
                self.value(member)?;
                separator = b", ";
            } else {
                self.take_value()?;
            }
            self.skip(b',');
        }
        self.copy(b'}')
    }

    fn array(&mut self, elements: &Node) -> Option<()> {
        self.copy(b'[')?;
        while self.peek()? != b']' {
            self.value(elements)?;
            self.copy(b',');
        }
        self.copy(b']')
    }

    /// `None` if the rule is not for such a value.
    fn masked(&self, rule: &Rule, value: &[u8]) -> Option<Vec<u8>> {
        let mask = |text: &str| self.masker.mask_text(rule, &Kind::Other, text);
        let in_quotes = |text: String| serde_json::Value::from(text).to_string();
        let masked = match (rule, value.first()?) {
            (Rule::Clear, _) | (_, b'n') => "null".into(),
            (_, b'"') => in_quotes(mask(&self.text_of(value)?)?),
            (Rule::Constant(constant), _) => {
                let is_json = serde_json::from_str::<serde::de::IgnoredAny>(constant).is_ok();
                if is_json {
                    constant.clone()
                } else {
                    in_quotes(constant.clone())
                }
            }
            (_, b'{' | b'[' | b't' | b'f') => return None,
            (Rule::Scramble, _) if value.iter().any(u8::is_ascii_alphabetic) => return None,
            (Rule::Scramble, _) => mask(str::from_utf8(value).ok()?)?,
            _ => in_quotes(mask(str::from_utf8(value).ok()?)?),
        };
        Some(self.masker.encode(&masked).into())
    }

    /// The text of a string, without its quotes and escapes.
    fn text_of(&self, string: &'a [u8]) -> Option<Cow<'a, str>> {
        let encoding = self.masker.encoding;
        let inner = string.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        if inner.contains(&b'\\')
            && let Ok(text) = serde_json::from_str::<String>(&encoding.decode(string))
        {
            return Some(text.into());
        }
        Some(encoding.decode(inner))
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    /// Passes over this byte, if it is the next one.
    fn skip(&mut self, byte: u8) -> Option<()> {
        self.rest = self.rest.trim_ascii_start().strip_prefix(&[byte])?;
        Some(())
    }

    fn copy(&mut self, byte: u8) -> Option<()> {
        self.skip(byte)?;
        self.output.push(byte);
        Some(())
    }

    fn take_value(&mut self) -> Option<&'a [u8]> {
        let length = match self.peek()? {
            b'"' => string_length(self.rest)?,
            b'{' | b'[' => container_length(self.rest)?,
            _ => {
                let is_in_a_word =
                    |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                self.rest.iter().take_while(is_in_a_word).count()
            }
        };
        self.rest.split_off(..length).filter(|_| length > 0)
    }
}

fn blank(value: &[u8]) -> &'static [u8] {
    match value.first() {
        Some(b'{') => b"{}",
        Some(b'[') => b"[]",
        Some(b'"') => b"\"\"",
        Some(b't' | b'f') => b"false",
        Some(b'n') => b"null",
        _ => b"0",
    }
}

fn string_length(input: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        length += memchr2(b'"', b'\\', input.get(length..)?)?;
        if input[length] == b'"' {
            return Some(length + 1);
        }
        length += 2;
    }
}

fn container_length(input: &[u8]) -> Option<usize> {
    let mut length = 0;
    let mut depth = 0_usize;
    loop {
        match input.get(length)? {
            b'"' => length += string_length(&input[length..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        length += 1;
        if depth == 0 {
            return Some(length);
        }
    }
}
