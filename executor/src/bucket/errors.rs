//! From the SDK's errors to a reason, a cause and a hint.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use pg_api::store::S3Url;
use pg_api::{Failure, Reason, text};

use super::S3;

/// A bucket with object lock wants Content-MD5, and some stores give that refusal only a general code.
pub fn may_want_md5<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    matches!(
        error.code(),
        Some("MissingContentMD5" | "InvalidRequest" | "InvalidArgument" | "BadRequest")
    )
}

impl S3 {
    pub(super) fn failure<E>(&self, verb: &str, url: &S3Url, error: &SdkError<E>) -> Failure
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let Some(response) = error
            .raw_response()
            .filter(|_| !matches!(error, SdkError::ResponseError(_)))
        else {
            return self.no_answer(verb, url, error);
        };
        let (status, code) = (response.status().as_u16(), error.code().unwrap_or_default());
        let (reason, hint) = match (status, code) {
            (_, "NoSuchBucket") => {
                let cause = format!("bucket {:?} does not exist at {}", url.bucket, self.endpoint);
                return Failure::new(Reason::BucketNotFound, cause, "create it, or correct its name");
            }
            (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken") => {
                (Reason::StoreAccessDenied, "check the access key's id and its secret key".into())
            }
            (_, "RequestTimeTooSkewed") => (Reason::StoreError, "set this machine's clock right".into()),
            (401 | 403, _) => (
                Reason::StoreAccessDenied,
                "allow these keys s3:PutObject, s3:GetObject and s3:DeleteObject there, and s3:ListBucket".into(),
            ),
            (301, _) | (_, "AuthorizationHeaderMalformed") => {
                let region = response.headers().get("x-amz-bucket-region").unwrap_or("the bucket's");
                (Reason::InvalidConfiguration, format!("set the region to {region}"))
            }
            (501, _) => (Reason::StoreError, "this service lacks a feature that the store's settings ask for".into()),
            // A 200 that fails was cut short, or is a copy that went wrong after its answer began.
            (200 | 408 | 429 | 500.., _)
            | (_, "RequestTimeout" | "SlowDown" | "IncompleteBody" | "OperationAborted") => {
                (Reason::StoreUnreachable, "check the service's health, then try again".into())
            }
            _ => (Reason::StoreError, "check that the endpoint is an S3 API, and the bucket's settings".into()),
        };
        let said = if code.is_empty() {
            format!("HTTP {status}")
        } else {
            format!("{code}: {}", error.message().unwrap_or_default())
        };
        Failure::new(reason, format!("cannot {verb} {url}: {said}"), hint)
    }

    pub(super) fn no_answer(
        &self,
        verb: &str,
        url: &S3Url,
        error: &(dyn Error + 'static),
    ) -> Failure {
        let why = text::root_cause(error);
        if std::iter::successors(Some(error), |error| (*error).source())
            .any(|error| error.is::<CredentialsError>())
        {
            return Failure::new(
                Reason::StoreAccessDenied,
                format!("cannot {verb} {url}: there are no S3 credentials: {why}"),
                "give AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a service account that has a cloud identity",
            );
        }
        Failure::new(
            Reason::StoreUnreachable,
            format!(
                "cannot {verb} {url}: no answer from {}: {why}",
                self.endpoint
            ),
            "check the endpoint and its certificate (a private CA goes in the store's spec.ca), and that no firewall or NetworkPolicy is in the way",
        )
    }
}
