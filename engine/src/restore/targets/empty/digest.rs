//! The digest of a large object, computed from a backup in a way that SQL can repeat.

use std::collections::HashMap;

use openssl::sha::Sha256;

pub const PIECE: usize = 1 << 20;

pub type Digest = [u8; 32];

/// Computes the digests from the calls that pg_restore prints, line by line.
#[derive(Default)]
pub struct Script {
    pub digests: HashMap<u32, Digest>,
    open: Option<(u32, Hasher)>,
}

impl Script {
    /// A line that is not understood leaves a digest missing or wrong, and then the object is kept.
    pub fn read(&mut self, line: &[u8]) -> Option<()> {
        let call = str::from_utf8(line)
            .ok()?
            .strip_prefix("SELECT pg_catalog.")?;
        let (function, arguments) = call.split_once('(')?;
        let quoted = arguments.split('\'').nth(1);
        match function {
            "lo_create" => {
                let oid = quoted?.parse().ok()?;
                self.digests.insert(oid, Hasher::default().finish());
            }
            "lo_open" => {
                let oid = quoted?.parse().ok()?;
                self.open = Some((oid, Hasher::default()));
            }
            "lowrite" => {
                let digits = quoted?.trim_start_matches('\\').strip_prefix('x')?;
                let (_, hasher) = self.open.as_mut()?;
                hasher.write(&hex::decode(digits).ok()?);
            }
            "lo_close" => {
                let (oid, hasher) = self.open.take()?;
                self.digests.insert(oid, hasher.finish());
            }
            _ => {}
        }
        Some(())
    }
}

/// Hashes each piece together with the digest so far. SQL can do the same, for an object of any
/// size.
#[derive(Default)]
struct Hasher {
    so_far: Option<Digest>,
    pending: Vec<u8>,
}

impl Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        while self.pending.len() >= PIECE {
            self.so_far = Some(self.digest_with(&self.pending[..PIECE]));
            self.pending.drain(..PIECE);
        }
    }

    fn finish(self) -> Digest {
        self.digest_with(&self.pending)
    }

    fn digest_with(&self, piece: &[u8]) -> Digest {
        let mut hash = Sha256::new();
        if let Some(so_far) = &self.so_far {
            hash.update(so_far);
        }
        hash.update(piece);
        hash.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_of_a_script_gets_the_digest_of_its_bytes() {
        let text = r"SELECT pg_catalog.lo_create('7');
                     SELECT pg_catalog.lo_create('8');
                     SELECT pg_catalog.lo_open('7', 131072);
                     SELECT pg_catalog.lowrite(0, '\x61');
                     SELECT pg_catalog.lowrite(0, E'\\x62');
                     SELECT pg_catalog.lo_close(0);";
        let digest_of = |bytes: &[u8]| {
            let mut hash = openssl::sha::Sha256::new();
            hash.update(bytes);
            hash.finish()
        };
        let mut script = Script::default();
        for line in text.lines() {
            script.read(line.trim().as_bytes());
        }
        assert_eq!(
            script.digests,
            [(7, digest_of(b"ab")), (8, digest_of(b""))].into()
        );
    }
}
