//! Large text in a small field of a Kubernetes object: zstd, and then base64.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use pg_core::{Failure, Reason, Result};

const LEVEL: i32 = 9;
const MAX_TEXT_BYTES: u64 = 256 << 20;

pub fn pack(text: &str) -> Result<String> {
    let compressed = zstd::encode_all(text.as_bytes(), LEVEL).map_err(Failure::internal)?;
    Ok(BASE64_STANDARD.encode(compressed))
}

/// `field` is the name of what holds it, for messages.
pub fn unpack(packed: &str, field: &str) -> Result<String> {
    decode(packed).map_err(|error| {
        Failure::new(
            Reason::InvalidConfiguration,
            format!("cannot read {field}: {error}"),
            "it must be what `zstd -c FILE | base64` prints",
        )
    })
}

/// The text of a connection's rules, from whichever of its two fields has them.
pub fn rules(plain: Option<&str>, compressed: Option<&str>) -> Result<String> {
    match compressed {
        Some(packed) => unpack(packed, "restore.mask.compressedRules"),
        None => Ok(plain.unwrap_or_default().into()),
    }
}

fn decode(packed: &str) -> io::Result<String> {
    let one_line: String = packed.split_ascii_whitespace().collect();
    let compressed = BASE64_STANDARD.decode(one_line).map_err(io::Error::other)?;
    let mut decoder = zstd::Decoder::new(&compressed[..])?.take(MAX_TEXT_BYTES);
    let mut text = String::new();
    decoder.read_to_string(&mut text)?;
    if decoder.limit() == 0 {
        return Err(io::Error::other("it is too large"));
    }
    Ok(text)
}
