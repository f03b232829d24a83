//! Masks each element of an array, as PostgreSQL prints it. Its bounds and its nulls stay.

use std::cell::Cell;

pub fn mask(
    array: &[u8],
    output: &mut Vec<u8>,
    mask_element: impl Fn(&[u8], &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    let (bounds, mut rest) = array.split_at(memchr::memchr(b'{', array)?);
    let is_in_bounds = |byte: &u8| byte.is_ascii_digit() || b"[:]=-".contains(byte);
    if !bounds.iter().all(is_in_bounds) {
        return None;
    }
    output.extend_from_slice(bounds);
    while let Some((&first, after_first)) = rest.split_first() {
        if is_punctuation(&first) {
            output.push(first);
            rest = after_first;
            continue;
        }
        let (element, after) = if first == b'"' {
            read_quoted(after_first)?
        } else {
            let (element, after) = rest.split_at(rest.iter().position(is_punctuation)?);
            (element.to_vec(), after)
        };
        if first != b'"' && element == b"NULL" {
            output.extend(element);
        } else {
            let mut masked = Vec::new();
            mask_element(&element, &mut masked)?;
            write_quoted(&masked, output);
        }
        rest = after;
    }
    Some(())
}

fn is_punctuation(byte: &u8) -> bool {
    matches!(byte, b'{' | b'}' | b',')
}

/// Returns the element, and what follows its closing quote.
fn read_quoted(input: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut element = Vec::new();
    let mut bytes = input.iter();
    loop {
        match *bytes.next()? {
            b'"' => return Some((element, bytes.as_slice())),
            b'\\' => element.push(*bytes.next()?),
            byte => element.push(byte),
        }
    }
}

fn write_quoted(element: &[u8], output: &mut Vec<u8>) {
    output.push(b'"');
    for &byte in element {
        if matches!(byte, b'"' | b'\\') {
            output.push(b'\\');
        }
        output.push(byte);
    }
    output.push(b'"');
}

/// In characters. 0 for a text that is no array.
pub fn longest_element(array: &str) -> usize {
    let longest = Cell::new(0);
    mask(array.as_bytes(), &mut Vec::new(), |element, _| {
        let length = String::from_utf8_lossy(element).trim().chars().count();
        longest.set(longest.get().max(length));
        Some(())
    });
    longest.get()
}
