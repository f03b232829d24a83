//! Delivering a notice to a connection's webhook and ping URL. Both URLs are credentials, so no
//! message has any part of them.

use std::time::Duration;

use pg_api::notification::{Notice, NoticeEvent, UrlKeys};
use pg_api::task::mounts;
use pg_core::retry::Retry;
use pg_core::{Failure, Reason, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde_json::json;

use super::context::Context;
use super::secret::MountedSecret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for a pod's network to come up.
const PATIENCE: Duration = Duration::from_secs(3);

/// Returns a summary. If both fail, the webhook's failure is reported.
pub async fn run(context: &Context, secret: &str, notice: &Notice) -> Result<String> {
    let task = &context.task;
    let mounted = MountedSecret::new(secret, mounts::NOTIFY);
    let keys = UrlKeys::among(&mounted.keys(), secret)?;
    let text = notice.text(&task.namespace, &task.name);
    let webhook = async {
        let Some(key) = keys
            .webhook
            .filter(|_| notice.event != NoticeEvent::Succeeded)
        else {
            return Ok(None);
        };
        let body = json!({
            "text": text,
            "event": notice.event,
            "namespace": task.namespace,
            "connection": task.name,
            "problems": notice.problems,
        });
        let url = url_in(&mounted, &key)?;
        post("the webhook", url, "application/json", body.to_string())
            .await
            .map(Some)
    };
    let ping = async {
        let Some(key) = &keys.ping else {
            return Ok(None);
        };
        let mut url = url_in(&mounted, key)?;
        if notice.event == NoticeEvent::Failed {
            url.set_path(&format!("{}/fail", url.path().trim_end_matches('/')));
        }
        post("the ping URL", url, "text/plain", text.clone())
            .await
            .map(Some)
    };
    let (webhook, ping): (Result<_>, Result<_>) = tokio::join!(webhook, ping);
    let webhook = webhook?;
    // Another try would repeat the webhook's message.
    let ping = ping.map_err(|failure| match webhook {
        Some(_) => Failure {
            reason: Reason::EndpointRefused,
            ..failure
        },
        None => failure,
    })?;
    let told = Vec::from_iter(webhook.into_iter().chain(ping));
    if told.is_empty() {
        return Ok(String::new());
    }
    Ok(format!("told {}: {text}", told.join(" and ")))
}

fn url_in(secret: &MountedSecret, key: &str) -> Result<Url> {
    match Url::parse(secret.required(key)?.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(Failure::new(
            Reason::InvalidConfiguration,
            format!(
                "key {key:?} of Secret {:?} is not an http:// or https:// URL",
                secret.name
            ),
            "correct it",
        )),
    }
}

/// Returns `receiver`, which is what messages call the URL.
async fn post<'a>(
    receiver: &'a str,
    url: Url,
    content_type: &str,
    body: String,
) -> Result<&'a str> {
    let client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(Failure::internal)?;
    let send = || {
        let request = client.post(url.clone()).header(CONTENT_TYPE, content_type);
        request.body(body.clone()).send()
    };
    let answer = Retry::for_up_to(PATIENCE)
        .run(reqwest::Error::is_connect, send)
        .await;
    let status = answer
        .map_err(|error| no_answer(receiver, &error))?
        .status();
    if status.is_success() {
        return Ok(receiver);
    }
    let reason = match status.as_u16() {
        408 | 429 | 500.. => Reason::EndpointUnreachable,
        _ => Reason::EndpointRefused,
    };
    let cause = format!("{receiver} answered with HTTP {}", status.as_u16());
    let hint = "check the URL in the connection's notify Secret; no redirect is followed";
    Err(Failure::new(reason, cause, hint))
}

/// The error's own text may have the host in it.
fn no_answer(receiver: &str, error: &reqwest::Error) -> Failure {
    let why = if error.is_timeout() {
        "it did not answer in time"
    } else if error.is_connect() {
        "its name, its port or its certificate does not work"
    } else {
        "the connection broke"
    };
    Failure::new(
        Reason::EndpointUnreachable,
        format!("cannot reach {receiver}: {why}"),
        "check the URL in the connection's notify Secret, and that no NetworkPolicy is in the way",
    )
}
