//! Encryption with age. Each object is a file of its own, which the `age` program can open.

use std::io::{Read, Write};
use std::sync::Arc;

use age::{DecryptError, Decryptor, Encryptor};
use pg_core::failure::not_a_recipient;
use pg_core::{Failure, Reason, Result, text};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::{
    FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt,
};

use crate::format::damaged;

/// Public keys. With none, nothing is encrypted.
#[derive(Clone, Default)]
pub struct Recipients {
    /// In order, so that two lists of the same keys are equal.
    pub keys: Vec<String>,
    parsed: Vec<Arc<dyn age::Recipient + Send + Sync>>,
}

impl Recipients {
    pub fn parse(keys: &[String]) -> Result<Self> {
        let mut keys: Vec<String> = keys.iter().map(|key| key.trim().into()).collect();
        keys.sort();
        let mut parsed = Vec::new();
        for key in &keys {
            parsed.push(parse_recipient(key).ok_or_else(not_a_recipient)?);
        }
        let recipients = Self { keys, parsed };
        // Keys that cannot be used together fail here, and not in the middle of a backup.
        recipients.encrypt(Vec::new())?;
        Ok(recipients)
    }

    pub fn are_any(&self) -> bool {
        !self.keys.is_empty()
    }

    fn encryptor(&self) -> Result<Encryptor> {
        Encryptor::with_recipients(self.parsed.iter().map(|key| &**key as _)).map_err(|error| {
            let hint = "use either post-quantum keys or classic ones, not both";
            Failure::new(
                Reason::InvalidConfiguration,
                format!("cannot encrypt to these recipients: {error}"),
                hint,
            )
        })
    }

    pub fn encrypt(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        if !self.are_any() {
            return Ok(plain);
        }
        // Room for age's header, and for a tag after each 64 KiB.
        let output = Vec::with_capacity(plain.len() + plain.len() / 2048 + 4096);
        let mut writer = self
            .encryptor()?
            .wrap_output(output)
            .map_err(Failure::internal)?;
        writer
            .write_all(&plain)
            .and_then(|()| writer.finish())
            .map_err(Failure::internal)
    }

    /// Closes the output at the end.
    pub async fn encrypt_stream(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        let mut writer = self
            .encryptor()?
            .wrap_async_output(output.compat_write())
            .await
            .map_err(Failure::internal)?;
        futures::io::copy(input.compat(), &mut writer)
            .await
            .map_err(Failure::internal)?;
        futures::AsyncWriteExt::close(&mut writer)
            .await
            .map_err(Failure::internal)
    }
}

#[allow(deprecated, reason = "most people's keys are X25519")]
fn parse_recipient(key: &str) -> Option<Arc<dyn age::Recipient + Send + Sync>> {
    if let Ok(classic) = key.parse::<age::x25519::Recipient>() {
        return Some(Arc::new(classic));
    }
    let post_quantum = key.parse::<age::pq::Recipient>().ok()?;
    Some(Arc::new(post_quantum))
}

#[allow(deprecated, reason = "most people's keys are X25519")]
fn parse_identity(line: &str) -> Option<Arc<dyn age::Identity + Send + Sync>> {
    // Some editors start a file with a byte order mark.
    let key = line.trim_start_matches('\u{feff}').trim();
    if let Ok(classic) = key.parse::<age::x25519::Identity>() {
        return Some(Arc::new(classic));
    }
    let post_quantum = key.parse::<age::pq::Identity>().ok()?;
    Some(Arc::new(post_quantum))
}

/// Private keys. It is not `Debug`, so that they cannot reach a log.
#[derive(Clone, Default)]
pub struct Identities(Vec<Arc<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// From what `age-keygen` writes. `source` says where that is, for a message.
    pub fn parse(content: &str, source: &str) -> Result<Self> {
        let identities: Vec<_> = content.lines().filter_map(parse_identity).collect();
        if identities.is_empty() {
            let hint = "give the file that age-keygen wrote, which has a line that starts with \
                        AGE-SECRET-KEY-";
            return Err(Failure::new(
                Reason::WrongKey,
                format!("{source} has no age private key"),
                hint,
            ));
        }
        Ok(Self(identities))
    }

    pub fn are_any(&self) -> bool {
        !self.0.is_empty()
    }

    fn each(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().map(|identity| &**identity as _)
    }

    /// `recipients` are the backup's, for a message.
    pub fn decrypt(&self, path: &str, stored: &[u8], recipients: &[String]) -> Result<Vec<u8>> {
        let opened =
            Decryptor::new_buffered(stored).and_then(|decryptor| decryptor.decrypt(self.each()));
        let mut reader = opened.map_err(|error| self.failure(path, &error, recipients))?;
        let mut plain = Vec::with_capacity(stored.len());
        reader
            .read_to_end(&mut plain)
            .map_err(|error| damaged(format!("{path}: {error}")))?;
        Ok(plain)
    }

    pub async fn decrypt_stream<R: AsyncRead + Unpin>(
        &self,
        path: &str,
        input: R,
    ) -> Result<impl AsyncRead + Unpin + use<R>> {
        let opened = Decryptor::new_async(input.compat())
            .await
            .and_then(|decryptor| decryptor.decrypt_async(self.each()));
        Ok(opened
            .map_err(|error| self.failure(path, &error, &[]))?
            .compat())
    }

    fn failure(&self, path: &str, error: &DecryptError, recipients: &[String]) -> Failure {
        if !matches!(error, DecryptError::NoMatchingKeys) {
            return damaged(format!("{path}: {error}"));
        }
        let keys: Vec<_> = recipients.iter().map(|key| text::clip(key, 62)).collect();
        let encrypted = match keys[..] {
            [] => "encrypted".into(),
            _ => format!("encrypted to {}", text::some_of(&keys)),
        };
        let given = if self.are_any() {
            "none of the private keys that were given opens it"
        } else {
            "no private key was given"
        };
        Failure::new(
            Reason::WrongKey,
            format!("the backup is {encrypted}, and {given}"),
            "the Secret that the store names in spec.encryption.identity.name must hold one of \
             the matching private keys: kubectl pg store set STORE --identity-secret SECRET; \
             for pg-executor, give --identity FILE",
        )
    }
}

#[cfg(test)]
mod tests {
    use age::secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_post_quantum_key_opens_what_is_encrypted_to_it_and_no_other_does() {
        let own = age::pq::Identity::generate();
        let other = age::pq::Identity::generate();
        let recipients = Recipients::parse(&[own.to_public().to_string()]).unwrap();
        let stored = recipients.encrypt(b"rows".into()).unwrap();
        let open = |key: age::pq::Identity| {
            let file = format!(
                "# created: today\r\n{}\r\n",
                key.to_string().expose_secret()
            );
            Identities::parse(&file, "key")
                .unwrap()
                .decrypt("x", &stored, &recipients.keys)
                .map_err(|failure| failure.reason)
        };
        assert_eq!(
            [open(own), open(other)],
            [Ok(b"rows".into()), Err(Reason::WrongKey)]
        );
    }

    #[test]
    fn a_private_key_that_is_given_as_a_recipient_is_not_repeated() {
        let key = age::pq::Identity::generate()
            .to_string()
            .expose_secret()
            .to_owned();
        assert!(
            !Recipients::parse(&[key])
                .err()
                .unwrap()
                .to_string()
                .contains("AGE-SECRET")
        );
    }
}
