//! An object's content as it is stored: one zstd frame, which may be encrypted.

use pg_core::{Failure, Result};
use zstd::bulk::{self, Compressor};
use zstd::stream::raw::CParameter;

use crate::encryption::Identities;
use crate::format::damaged;
use crate::format::physical::WalObject;

const LEVEL: i32 = 1;

pub(super) fn compress(plain: &[u8]) -> Result<Vec<u8>> {
    let compress = || {
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        compressor.compress(plain)
    };
    let mut compressed = compress().map_err(Failure::internal)?;
    compressed.shrink_to_fit();
    Ok(compressed)
}

/// No content is stored larger than this.
pub(super) fn max_stored_bytes(plain_bytes: usize) -> usize {
    plain_bytes + plain_bytes / 64 + (1 << 20)
}

/// An object that has been downloaded.
pub struct Packed {
    /// Its path, for messages.
    pub(super) path: String,
    pub(super) stored: Vec<u8>,
    pub(super) plain_bytes: usize,
    /// `None` if it is not encrypted. For the archive's WAL, the list is not known and so is empty.
    pub(super) recipients: Option<Vec<String>>,
    /// The hash of its plain content, where that is what protects it.
    pub(super) sha256: Option<String>,
}

impl Packed {
    /// Decrypts, decompresses and checks it. That takes a while, and nothing in it waits.
    pub fn unpack(self, identities: &Identities) -> Result<Vec<u8>> {
        self.unpack_into(Vec::new(), identities)
    }

    /// Overwrites `plain`. Large buffers that many threads allocate are seldom given back, so a caller
    /// with many objects brings its own.
    pub fn unpack_into(self, mut plain: Vec<u8>, identities: &Identities) -> Result<Vec<u8>> {
        let path = &self.path;
        let compressed = match &self.recipients {
            Some(recipients) => identities.decrypt(path, &self.stored, recipients)?,
            None => self.stored,
        };
        plain.clear();
        plain.reserve_exact(self.plain_bytes);
        bulk::Decompressor::new()
            .and_then(|mut zstd| zstd.decompress_to_buffer(&compressed, &mut plain))
            .map_err(|error| damaged(format!("{path}: {error}")))?;
        let has_its_hash = self
            .sha256
            .is_none_or(|hash| hash == WalObject::hash(&plain));
        if plain.len() != self.plain_bytes || !has_its_hash {
            return Err(damaged(format!("{path} does not match its SHA-256")));
        }
        Ok(plain)
    }
}
