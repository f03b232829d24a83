//! TLS with libpq's rules. It is OpenSSL's, as libpq's is, so that our sessions and pg_dump take the same certificates.

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use futures::FutureExt;
use futures::future::BoxFuture;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use pg_core::postgres_url::SslMode;
use pg_core::sync::lock;
use postgres_openssl::{TlsConnector, TlsStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_postgres::tls::TlsConnect;

use super::Server;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// The file of certificates that the server's is checked against, if it is checked.
pub fn authorities(server: &Server) -> Option<PathBuf> {
    let public = || {
        let usual = [
            "/etc/ssl/certs/ca-certificates.crt",
            "/etc/pki/tls/certs/ca-bundle.crt",
            "/etc/ssl/cert.pem",
        ];
        usual
            .into_iter()
            .find(|path| Path::new(path).exists())
            .unwrap_or(usual[0])
            .into()
    };
    server
        .ca
        .clone()
        .or_else(|| matches!(server.ssl_mode, SslMode::VerifyCa | SslMode::VerifyFull).then(public))
}

/// Sets OpenSSL up only once a server agrees to TLS, since that takes tens of milliseconds.
pub struct Tls {
    server: Server,
    handshake: watch::Sender<Handshake>,
}

/// How far a connection has come. The client library's errors tell that only in words.
#[derive(Clone, Copy)]
pub enum Handshake {
    NotBegun,
    Begun,
    Done,
}

impl Tls {
    pub fn new(server: &Server) -> (Self, watch::Receiver<Handshake>) {
        let (handshake, progress) = watch::channel(Handshake::NotBegun);
        (
            Self {
                server: server.clone(),
                handshake,
            },
            progress,
        )
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Debug + Send + 'static> TlsConnect<S> for Tls {
    type Stream = TlsStream<S>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<TlsStream<S>, Error>>;

    fn connect(self, stream: S) -> Self::Future {
        async move {
            let Self { server, handshake } = self;
            handshake.send_replace(Handshake::Begun);
            let session =
                connector((authorities(&server), server.certificate.clone()))?.configure()?;
            let session = session.verify_hostname(server.ssl_mode == SslMode::VerifyFull);
            let stream = TlsConnector::new(session, &server.host)
                .connect(stream)
                .await?;
            handshake.send_replace(Handshake::Done);
            Ok(stream)
        }
        .boxed()
    }
}

/// The authorities, and the client's certificate and key.
type Files = (Option<PathBuf>, Option<(PathBuf, PathBuf)>);

fn connector(files: Files) -> Result<SslConnector, Error> {
    static LAST: Mutex<Option<(Files, SslConnector)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if let Some((_, connector)) = last.as_ref().filter(|(made_for, _)| *made_for == files) {
        return Ok(connector.clone());
    }
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_cert_store(X509StoreBuilder::new()?.build());
    match &files.0 {
        Some(file) => builder
            .set_ca_file(file)
            .map_err(|_| format!("{} has no certificate in PEM", file.display()))?,
        None => builder.set_verify(SslVerifyMode::NONE),
    }
    if let Some((certificate, key)) = &files.1 {
        let loaded = builder
            .set_certificate_chain_file(certificate)
            .and_then(|()| builder.set_private_key_file(key, SslFiletype::PEM));
        loaded.map_err(|_| "the client's certificate and key are not a pair in PEM")?;
    }
    let connector = builder.build();
    *last = Some((files, connector.clone()));
    Ok(connector)
}
