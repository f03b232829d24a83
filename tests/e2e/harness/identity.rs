//! Mocks of the services that give out the keys of a cloud identity.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use super::bucket::Bucket;
use super::process::{date, run};
use super::proxy::{Fault, Proxy};
use super::values::text;

pub const ROLE_ARN: &str = "arn:aws:iam::000000000000:role/backup";

/// Its keys are real ones for a bucket. It says that they expire after two seconds.
pub struct IdentityService {
    mock: Proxy,
    requests: Arc<AtomicU32>,
}

impl IdentityService {
    /// STS, which exchanges a web identity token for keys.
    pub fn sts(bucket: &Bucket, host: &str) -> Self {
        Self::start(bucket, host, |keys, expiration| {
            format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                 <AccessKeyId>{}</AccessKeyId><SecretAccessKey>{}</SecretAccessKey>\
                 <SessionToken>{}</SessionToken><Expiration>{expiration}</Expiration>\
                 </Credentials></AssumeRoleWithWebIdentityResult>\
                 </AssumeRoleWithWebIdentityResponse>",
                text(&keys["AccessKeyId"]),
                text(&keys["SecretAccessKey"]),
                text(&keys["SessionToken"]),
            )
        })
    }

    pub fn pod_identity_agent(bucket: &Bucket, host: &str) -> Self {
        Self::start(bucket, host, |keys, expiration| {
            let answer = json!({
                "AccessKeyId": keys["AccessKeyId"],
                "SecretAccessKey": keys["SecretAccessKey"],
                "Token": keys["SessionToken"],
                "Expiration": expiration,
            });
            answer.to_string()
        })
    }

    fn start(bucket: &Bucket, host: &str, answer: fn(&Value, &str) -> String) -> Self {
        let user = bucket.key_for(&["s3:*"]);
        let assumed = run("aws sts assume-role --role-session-name test --role-arn")
            .arg(ROLE_ARN)
            .env("AWS_ACCESS_KEY_ID", &user)
            .env("AWS_SECRET_ACCESS_KEY", &user)
            .json();
        let requests = Arc::new(AtomicU32::new(0));
        let counter = requests.clone();
        let mock = Proxy::on(host, move |_| {
            counter.fetch_add(1, Relaxed);
            let expiration = date("2 seconds", "%FT%TZ");
            Fault::Answer(answer(&assumed["Credentials"], &expiration))
        });
        Self { mock, requests }
    }

    pub fn endpoint(&self) -> &str {
        &self.mock.endpoint
    }

    /// How often it has been asked for keys.
    pub fn requests(&self) -> u32 {
        self.requests.load(Relaxed)
    }
}
