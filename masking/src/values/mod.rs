//! The mask of one value. Tests pin these results: a later release must give the same.

mod array;
mod date;
mod json;
mod name;
mod scramble;
mod token;

use std::borrow::Cow;
use std::sync::Arc;

pub use self::array::longest_element;
pub use self::name::NAME_LENGTH;
pub use self::token::{EMAIL_LENGTH, TOKEN_LENGTH};
use crate::encoding::Encoding;
use crate::key::Key;
use crate::rules::Rule;
use crate::schema::{Kind, Type};

#[derive(Clone)]
pub struct Masker {
    pub key: Arc<Key>,
    pub encoding: Encoding,
    pub folds_all_letters: bool,
}

impl Masker {
    /// Appends the mask to `output`. `None` if the value is not of that type.
    pub fn mask(&self, rule: &Rule, of: &Type, value: &[u8], output: &mut Vec<u8>) -> Option<()> {
        self.mask_within(of.array_levels, rule, &of.kind, value, output)
    }

    fn mask_within(
        &self,
        array_levels: usize,
        rule: &Rule,
        kind: &Kind,
        value: &[u8],
        output: &mut Vec<u8>,
    ) -> Option<()> {
        if array_levels > 0 {
            return array::mask(value, output, |element, masked| {
                self.mask_within(array_levels - 1, rule, kind, element, masked)
            });
        }
        if let Rule::Json(paths) = rule {
            return json::mask(self, &paths.root, value, output);
        }
        let text = self.encoding.decode(value);
        let masked = self.mask_text(rule, kind, &self.as_compared(kind, &text))?;
        output.extend_from_slice(&self.encode(&masked));
        Some(())
    }

    /// An empty text stays empty: it says nothing of a person, and often stands for NULL.
    fn mask_text(&self, rule: &Rule, kind: &Kind, text: &str) -> Option<String> {
        let key = &self.key;
        match rule {
            Rule::Constant(constant) => Some(constant.clone()),
            _ if text.is_empty() => Some(String::new()),
            Rule::Name => Some(name::mask(key, text)),
            Rule::Email => Some(token::email(key, text)),
            Rule::Token => Some(token::mask(key, kind, text)),
            Rule::Scramble if *kind == Kind::Number => scramble::number(key, text),
            Rule::Scramble => scramble::text(key, text),
            Rule::Date => date::mask(key, text),
            Rule::Keep | Rule::Clear | Rule::Json(_) => None,
        }
    }

    /// Values that their type takes as equal must get the same mask.
    fn as_compared<'a>(&self, kind: &Kind, text: &'a str) -> Cow<'a, str> {
        let lower_case = |letter: char| letter.to_lowercase().next().unwrap_or(letter);
        match kind {
            Kind::Citext if self.folds_all_letters => text.chars().map(lower_case).collect(),
            Kind::Citext => text.to_ascii_lowercase().into(),
            Kind::Text {
                is_padded: true, ..
            } => text.trim_end_matches(' ').into(),
            _ => text.into(),
        }
    }

    /// A mask is ASCII, unless it is a constant, and those are checked.
    pub fn encode<'a>(&self, text: &'a str) -> Cow<'a, [u8]> {
        self.encoding.encode(text).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests;
