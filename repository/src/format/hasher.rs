//! The size and the hash of an object that passes by in pieces.

use openssl::sha::Sha256;

use super::manifest::Stored;

#[derive(Default)]
pub struct StreamHasher {
    hash: Sha256,
    bytes: i64,
}

impl StreamHasher {
    pub fn update(&mut self, piece: &[u8]) {
        self.hash.update(piece);
        self.bytes += piece.len() as i64;
    }

    pub fn bytes(&self) -> i64 {
        self.bytes
    }

    pub fn finish(self) -> Stored {
        Stored {
            bytes: self.bytes,
            sha256: hex::encode(self.hash.finish()),
        }
    }
}
