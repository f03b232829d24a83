//! The key that all masks depend on. Each kind of rule gets a key of its own from it, and no column
//! does. So equal values get equal masks in every table.

use aes::Aes256;
use fpe::ff1::FF1;
use hmac::{Hmac, KeyInit, Mac};
use pg_core::{Failure, Reason, Result};
use sha2::Sha256;

const MIN_BYTES: usize = 16;

pub struct Key {
    pub(crate) name: KeyedHash,
    pub(crate) email: KeyedHash,
    pub(crate) token: KeyedHash,
    pub(crate) date: KeyedHash,
    pub(crate) scramble: KeyedHash,
    pub(crate) digits: FF1<Aes256>,
    pub(crate) letters: FF1<Aes256>,
    fingerprint: KeyedHash,
}

impl Key {
    /// White space around the key is no part of it. `origin` says where it is from, for messages.
    pub fn new(secret: &[u8], origin: &str) -> Result<Self> {
        let secret = secret.trim_ascii();
        if secret.len() < MIN_BYTES {
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                format!("the masking key in {origin} is shorter than {MIN_BYTES} bytes"),
                "make one with: openssl rand -hex 32",
            ));
        }
        let root = KeyedHash::new(secret)?;
        let derive = |purpose: &str| root.of(&[b"kubectl-pg mask 1 ", purpose.as_bytes()]);
        let hash = |purpose| KeyedHash::new(&derive(purpose));
        let cipher = |purpose, radix| FF1::new(&derive(purpose), radix).map_err(Failure::internal);
        Ok(Self {
            name: hash("name")?,
            email: hash("email")?,
            token: hash("token")?,
            date: hash("date")?,
            scramble: hash("scramble")?,
            digits: cipher("digits", 10)?,
            letters: cipher("letters", 26)?,
            fingerprint: hash("fingerprint")?,
        })
    }

    /// It is the same only for the same key and the same rules, and gives away neither.
    pub fn fingerprint(&self, rules: &str) -> String {
        hex::encode(self.fingerprint.of(&[rules.as_bytes()]))
    }
}

/// HMAC-SHA-256.
pub(crate) struct KeyedHash(Hmac<Sha256>);

impl KeyedHash {
    fn new(key: &[u8]) -> Result<Self> {
        let hmac = Hmac::new_from_slice(key).map_err(Failure::internal)?;
        Ok(Self(hmac))
    }

    /// The hash of the parts, one after the other.
    pub fn of(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut hmac = self.0.clone();
        for part in parts {
            hmac.update(part);
        }
        hmac.finalize().into_bytes().into()
    }

    /// The first 128 bits of the hash.
    pub fn number_of(&self, parts: &[&[u8]]) -> u128 {
        let hash = self.of(parts);
        u128::from_be_bytes(std::array::from_fn(|place| hash[place]))
    }
}
