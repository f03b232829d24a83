//! The one parser of PostgreSQL URLs. No error repeats a part of a URL, which may hold a password.

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum SslMode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UrlError {
    Syntax(url::ParseError),
    NotPostgres,
    /// Most likely, a `#` in the password is not percent-encoded.
    HasFragment,
    NotUtf8,
}

/// A URL as libpq sees it: a list of named parameters, in which a later one overrides an earlier
/// one. It is not `Debug`, so that its password cannot reach a log.
pub struct PostgresUrl {
    /// True for `jdbc:postgresql://` and `postgresql+DRIVER://`, which libpq does not accept.
    pub is_for_a_driver: bool,
    /// Those from before the `?` come first. The values are still percent-encoded. A name without
    /// `=` has no value.
    parameters: Vec<(String, Option<String>)>,
    has_at_sign_after_host: bool,
}

impl PostgresUrl {
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let is_jdbc = text.starts_with("jdbc:");
        let text = text.strip_prefix("jdbc:").unwrap_or(text);
        let url = url::Url::parse(text).map_err(UrlError::Syntax)?;
        let (scheme, driver) = match url.scheme().split_once('+') {
            Some((scheme, driver)) => (scheme, Some(driver)),
            None => (url.scheme(), None),
        };
        if !matches!(scheme, "postgres" | "postgresql") {
            return Err(UrlError::NotPostgres);
        }
        if url.fragment().is_some() {
            return Err(UrlError::HasFragment);
        }

        // `url.path()` is normalized, which would lose a database that is called `..`.
        let before_query = text.split('?').next().unwrap_or_default();
        let database = before_query.splitn(4, '/').nth(3).unwrap_or_default();
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port().map(|port| port.to_string()).unwrap_or_default();
        let parts = [
            ("host", host),
            ("port", &port),
            ("dbname", database),
            ("user", url.username()),
            ("password", url.password().unwrap_or_default()),
        ];
        let mut parameters =
            Vec::from_iter(parts.map(|(name, value)| (name.into(), Some(value.into()))));

        let mut has_at_sign_after_host = database.contains('@');
        let query = url.query().unwrap_or_default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = match pair.split_once('=') {
                // To JDBC a plus is a space. To libpq it is a plus.
                Some((name, value)) if is_jdbc => (name, Some(value.replace('+', "%20"))),
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (pair, None),
            };
            has_at_sign_after_host |= name.contains('@');
            parameters.push((name.to_owned(), value));
        }
        Ok(Self {
            is_for_a_driver: is_jdbc || driver.is_some(),
            parameters,
            has_at_sign_after_host,
        })
    }

    /// The decoded value of a parameter, under libpq's name for it. An empty value counts as none.
    pub fn get(&self, name: &str) -> Result<Option<String>, UrlError> {
        match self.encoded_values(name).last() {
            None | Some("") => Ok(None),
            Some(encoded) => decode(encoded).map(Some),
        }
    }

    /// Every value of a repeated parameter that is not empty, in order.
    pub fn get_all(&self, name: &str) -> Result<Vec<String>, UrlError> {
        let values = self.encoded_values(name).filter(|value| !value.is_empty());
        values.map(decode).collect()
    }

    fn encoded_values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters
            .iter()
            .filter(move |(found, _)| found == name)
            .filter_map(|(_, value)| value.as_deref())
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.parameters.iter().map(|(name, _)| name.as_str())
    }

    /// True if the database or a parameter's name has an `@`. That is what a password with a `/` or
    /// a `?` in it looks like when it is not percent-encoded.
    pub fn has_at_sign_after_host(&self) -> bool {
        self.has_at_sign_after_host
    }
}

fn decode(encoded: &str) -> Result<String, UrlError> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(value) => Ok(value.into_owned()),
        Err(_) => Err(UrlError::NotUtf8),
    }
}
