//! The HTTP under `object_store`. It notices a connection that has gone silent, and keeps Azure's
//! error code, which the errors of `object_store` hide.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use pg_core::text;

use super::errors::{Refusal, Silence};
use crate::store::silence::Progress;

#[derive(Clone, Debug)]
pub(super) struct Transport {
    pub http: reqwest::Client,
    /// How long a request or its answer may stand still.
    pub silence: Duration,
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_login = request.uri().path().ends_with("/oauth2/v2.0/token");
        let mut response = self.send(request).await?;
        let status = response.status();
        if !status.is_success() {
            let code = response.headers().get("x-ms-error-code").cloned();
            let body = next_piece(&mut response, self.silence).await;
            let body = body.ok().flatten().unwrap_or_default();
            let refusal = Refusal::new(status.as_u16(), code, &body, is_login);
            return Err(HttpError::new(HttpErrorKind::Unknown, refusal));
        }

        let headers = response.headers().clone();
        let silence = self.silence;
        let pieces = futures::stream::try_unfold(response, move |mut response| async move {
            let piece = next_piece(&mut response, silence).await?;
            Ok(piece.map(|piece| (Frame::data(piece), response)))
        });
        let mut answer = HttpResponse::new(HttpResponseBody::new(StreamBody::new(pieces)));
        *answer.status_mut() = status;
        *answer.headers_mut() = headers;
        Ok(answer)
    }
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<reqwest::Response, HttpError> {
        let (head, body) = request.into_parts();
        let content = body.collect().await?.to_bytes();
        let progress = Progress::default();
        let body = match progress.pieces(&content) {
            Some(pieces) => reqwest::Body::wrap(pieces),
            None => content.into(),
        };
        let request = self.http.request(head.method, head.uri.to_string());
        tokio::select! {
            biased;
            answer = request.headers(head.headers).body(body).send() => answer.map_err(broken),
            () = progress.stopped_for(self.silence) => Err(silent(self.silence)),
        }
    }
}

async fn next_piece(
    response: &mut reqwest::Response,
    silence: Duration,
) -> Result<Option<Bytes>, HttpError> {
    match tokio::time::timeout(silence, response.chunk()).await {
        Ok(piece) => piece.map_err(broken),
        Err(_) => Err(silent(silence)),
    }
}

/// The URL may have a SAS token in it.
fn broken(error: reqwest::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Request, error.without_url())
}

fn silent(limit: Duration) -> HttpError {
    let limit = text::duration(limit.as_secs() as i64);
    HttpError::new(HttpErrorKind::Timeout, Silence(limit))
}
