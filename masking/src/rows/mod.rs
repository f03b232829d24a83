//! Masks rows in COPY's text format, as they stream by in pieces. Only a value that is computed
//! from the real one is ever held whole.

use std::sync::Arc;

use memchr::memchr2;
use pg_core::{Failure, Reason, Result};

use crate::check::fit::is_a_whole_array;
use crate::rules::Rule;
use crate::schema::{Column, Type};
use crate::values::Masker;

const NULL: &[u8] = b"\\N";
const MAX_REMEMBERED_BYTES: usize = 64;
/// The bytes that COPY writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 7] = [
    (b'\\', b'\\'),
    (b'\t', b't'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (0x08, b'b'),
    (0x0b, b'v'),
    (0x0c, b'f'),
];

#[derive(Clone)]
pub(crate) enum FieldMask {
    Keep,
    /// Every value but NULL is replaced by this text, which is escaped for COPY.
    Fixed(Arc<[u8]>),
    Computed(Arc<Computation>),
}

pub(crate) struct Computation {
    masker: Masker,
    /// The table's name and the column's, for messages.
    label: String,
    r#type: Type,
    rule: Rule,
}

impl FieldMask {
    pub fn new(masker: &Masker, table: &str, column: &Column, rule: &Rule) -> Self {
        let of = &column.r#type;
        match rule {
            Rule::Keep => Self::Keep,
            Rule::Clear => Self::Fixed(NULL.into()),
            Rule::Constant(value) if of.array_levels == 0 || is_a_whole_array(value, of) => {
                let mut escaped = Vec::new();
                escape(&masker.encode(value), &mut escaped);
                Self::Fixed(escaped.into())
            }
            _ => Self::Computed(Arc::new(Computation {
                masker: masker.clone(),
                label: format!("{table}.{}", column.name),
                r#type: of.clone(),
                rule: rule.clone(),
            })),
        }
    }
}

/// What happens to each field of a table's rows.
#[derive(Clone)]
pub struct RowMask {
    table: Arc<str>,
    fields: Arc<[FieldMask]>,
    masked_columns: Arc<[String]>,
}

impl RowMask {
    pub(crate) fn new(table: &str, columns: &[String], fields: Vec<FieldMask>) -> Self {
        let masked = columns.iter().zip(&fields);
        let masked = masked.filter(|(_, field)| !matches!(field, FieldMask::Keep));
        Self {
            table: table.into(),
            masked_columns: masked.map(|(name, _)| name.clone()).collect(),
            fields: fields.into(),
        }
    }

    pub fn masks(&self, column: &str) -> bool {
        self.masked_columns.iter().any(|name| name == column)
    }

    /// For rows that begin with this many other fields, which are kept.
    pub fn after_other_fields(&self, count: usize) -> Self {
        let others = std::iter::repeat_n(FieldMask::Keep, count);
        Self {
            fields: others.chain(self.fields.iter().cloned()).collect(),
            ..self.clone()
        }
    }

    /// `None` if it changes nothing. What follows the first `text_bytes` is dropped, as COPY's end
    /// mark must be.
    pub fn stream(&self, text_bytes: u64) -> Option<RowStream> {
        (!self.masked_columns.is_empty()).then(|| RowStream {
            mask: self.clone(),
            bytes_left: text_bytes,
            field: 0,
            held: Vec::new(),
            masked: Vec::new(),
            previous: vec![Previous::default(); self.fields.len()],
        })
    }
}

pub struct RowStream {
    mask: RowMask,
    bytes_left: u64,
    /// The place of the field that the next byte belongs to.
    field: usize,
    /// What is needed of that field's earlier bytes.
    held: Vec<u8>,
    masked: Vec<u8>,
    /// For each field. Neighbouring rows often have the same value, as the orders of one customer do.
    previous: Vec<Previous>,
}

/// The last short value of a field, and its mask, both as COPY has them.
#[derive(Clone, Default)]
struct Previous {
    value: Vec<u8>,
    mask: Vec<u8>,
}

impl RowStream {
    /// A piece may end anywhere.
    pub fn mask(&mut self, piece: &[u8]) -> Result<Vec<u8>> {
        let length = self.bytes_left.min(piece.len() as u64);
        self.bytes_left -= length;
        let mut rest = &piece[..length as usize];
        let mut output = Vec::with_capacity(rest.len() + rest.len() / 4);
        while let Some(end) = memchr2(b'\t', b'\n', rest) {
            self.take(&rest[..end], &mut output);
            self.end_field(rest[end], &mut output)?;
            rest = &rest[end + 1..];
        }
        self.take(rest, &mut output);
        Ok(output)
    }

    fn take(&mut self, bytes: &[u8], output: &mut Vec<u8>) {
        match &self.mask.fields[self.field] {
            FieldMask::Keep => output.extend_from_slice(bytes),
            FieldMask::Computed(_) => self.held.extend_from_slice(bytes),
            // This much tells whether it is NULL.
            FieldMask::Fixed(_) => {
                let wanted = (NULL.len() + 1).saturating_sub(self.held.len());
                self.held.extend(bytes.iter().take(wanted));
            }
        }
    }

    fn end_field(&mut self, separator: u8, output: &mut Vec<u8>) -> Result<()> {
        let is_last = self.field + 1 == self.mask.fields.len();
        if is_last != (separator == b'\n') {
            return Err(cannot_mask(format!(
                "a row of {} has other fields than the table has columns",
                self.mask.table
            )));
        }
        let previous = &mut self.previous[self.field];
        match &self.mask.fields[self.field] {
            FieldMask::Keep => {}
            _ if self.held == NULL => output.extend_from_slice(NULL),
            FieldMask::Fixed(text) => output.extend_from_slice(text),
            FieldMask::Computed(_) if !self.held.is_empty() && previous.value == self.held => {
                output.extend_from_slice(&previous.mask);
            }
            FieldMask::Computed(computation) => {
                let is_short = self.held.len() <= MAX_REMEMBERED_BYTES;
                if is_short {
                    previous.value.clone_from(&self.held);
                }
                unescape(&mut self.held);
                self.masked.clear();
                computation.run(&self.held, &mut self.masked)?;
                let start = output.len();
                escape(&self.masked, output);
                if is_short {
                    output[start..].clone_into(&mut previous.mask);
                }
            }
        }
        output.push(separator);
        self.held.clear();
        self.field = if is_last { 0 } else { self.field + 1 };
        Ok(())
    }
}

impl Computation {
    fn run(&self, value: &[u8], masked: &mut Vec<u8>) -> Result<()> {
        let Self {
            masker,
            label,
            r#type,
            rule,
        } = self;
        masker.mask(rule, r#type, value, masked).ok_or_else(|| {
            cannot_mask(format!(
                "the rule `{}` cannot read a value of {label}",
                rule.word()
            ))
        })
    }
}

/// The cause never quotes a value.
fn cannot_mask(cause: String) -> Failure {
    Failure::new(
        Reason::MaskRejected,
        cause,
        "use `clear`, `constant` or `empty` for now, and report this as a bug",
    )
}

/// COPY writes no octal or hexadecimal escapes.
fn unescape(field: &mut Vec<u8>) {
    if !field.contains(&b'\\') {
        return;
    }
    let mut is_escaped = false;
    field.retain_mut(|byte| {
        if is_escaped {
            let escape = ESCAPES.iter().find(|(_, letter)| letter == byte);
            *byte = escape.map_or(*byte, |(plain, _)| *plain);
            is_escaped = false;
        } else {
            is_escaped = *byte == b'\\';
        }
        !is_escaped
    });
}

fn escape(value: &[u8], output: &mut Vec<u8>) {
    let may_be_special = |byte: &u8| *byte < b' ' || *byte == b'\\';
    if !value.iter().any(may_be_special) {
        output.extend_from_slice(value);
        return;
    }
    for byte in value {
        match ESCAPES.iter().find(|(plain, _)| plain == byte) {
            Some((_, letter)) => output.extend([b'\\', *letter]),
            None => output.push(*byte),
        }
    }
}

#[cfg(test)]
mod tests;
