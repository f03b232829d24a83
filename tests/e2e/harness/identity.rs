//! Mocks of the services that hand out a cloud identity's keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use super::{Bucket, Fault, Proxy, run, text};

pub const ROLE_ARN: &str = "arn:aws:iam::000000000000:role/backup";

impl Bucket {
    /// STS, or else a pod identity agent, and how often it was asked. Its keys are real, and said to last two seconds.
    pub fn identity_service(&self, host: &str, is_web: bool) -> (Proxy, Arc<AtomicU32>) {
        let (user, asked) = (self.key_for(&["s3:*"]), Arc::new(AtomicU32::new(0)));
        let assume = run(&format!(
            "aws sts assume-role --role-arn {ROLE_ARN} --role-session-name test"
        ));
        let keys = assume
            .env("AWS_ACCESS_KEY_ID", &user)
            .env("AWS_SECRET_ACCESS_KEY", &user)
            .json()["Credentials"]
            .take();
        let count = asked.clone();
        let mock = Proxy::on(host, move |_| {
            count.fetch_add(1, Relaxed);
            let [id, key, token] =
                ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|field| text(&keys[field]));
            let end = run("date -u -d +2seconds +%FT%TZ")
                .ok()
                .out
                .trim()
                .to_owned();
            Fault::Answer(match is_web {
                false => {
                    json!({"AccessKeyId": id, "SecretAccessKey": key, "Token": token, "Expiration": end}).to_string()
                }
                true => format!(
                    "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                     <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{key}</SecretAccessKey><SessionToken>{token}</SessionToken>\
                     <Expiration>{end}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
                ),
            })
        });
        (mock, asked)
    }
}
