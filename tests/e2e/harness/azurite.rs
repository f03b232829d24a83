//! Azurite, Microsoft's emulator of Azure Blob Storage, with one account and one container.

use openssl::base64::encode_block;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use super::process::{Cmd, Process, run};
use super::testbed::free_port;
use super::wait::wait_until;

const KEY: &[u8] = b"the key of the test account";

pub struct Azurite {
    pub port: u16,
    host: &'static str,
    _process: Process,
    _folder: TempDir,
}

impl Azurite {
    pub const ACCOUNT: &str = "testbed";
    pub const CONTAINER: &str = "backups";

    /// Pods do not reach the node's loopback address, so a test with pods gives the node's own.
    pub fn start(host: &'static str) -> Self {
        let port = free_port();
        let folder = tempfile::tempdir().unwrap();
        let process = run("azurite-blob --silent --disableTelemetry --location .")
            .words(&format!("--blobHost {host} --blobPort {port}"))
            .env(
                "AZURITE_ACCOUNTS",
                format!("{}:{}", Self::ACCOUNT, Self::key()),
            )
            .dir(&folder)
            .start();
        let azurite = Self {
            port,
            host,
            _process: process,
            _folder: folder,
        };
        wait_until("Azurite", || {
            azurite.curl("restype=container").words("-X PUT").succeeds()
        });
        azurite
    }

    pub fn key() -> String {
        encode_block(KEY)
    }

    /// A SAS token for the account. `permissions` has a letter for each, such as `r` for read.
    pub fn token(permissions: &str) -> String {
        let expiry = "2100-01-01";
        let version = "2019-12-12";
        let signed = format!(
            "{}\n{permissions}\nb\nsco\n\n{expiry}\n\n\n{version}\n",
            Self::ACCOUNT
        );
        let key = PKey::hmac(KEY).unwrap();
        let mut signer = Signer::new(MessageDigest::sha256(), &key).unwrap();
        let signature = encode_block(&signer.sign_oneshot_to_vec(signed.as_bytes()).unwrap());
        let signature = utf8_percent_encode(&signature, NON_ALPHANUMERIC);
        format!("sv={version}&ss=b&srt=sco&sp={permissions}&se={expiry}&sig={signature}")
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}:{}/{}", self.host, self.port, Self::ACCOUNT)
    }

    /// The names of the container's blobs, in order.
    pub fn blobs(&self) -> Vec<String> {
        let listing = self.curl("restype=container&comp=list").ok().out;
        let name = |rest: &str| rest.split_once("</Name>").unwrap().0.to_owned();
        listing.split("<Name>").skip(1).map(name).collect()
    }

    fn curl(&self, query: &str) -> Cmd {
        let container = format!("{}/{}", self.endpoint(), Self::CONTAINER);
        run("curl -fsS").arg(format!("{container}?{query}&{}", Self::token("rwdlc")))
    }
}
