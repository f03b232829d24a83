//! Usernames, passwords and keys.

use std::fmt;
use std::sync::Arc;

use crate::Result;

#[derive(Clone)]
pub enum Credential {
    Given(String),
    /// Read each time that it is needed, so that it can change during a run.
    Rotating(Arc<dyn Fn() -> Result<String> + Send + Sync>),
}

impl Credential {
    pub fn rotating(read: impl Fn() -> Result<String> + Send + Sync + 'static) -> Self {
        Self::Rotating(Arc::new(read))
    }

    pub fn read(&self) -> Result<String> {
        match self {
            Self::Given(value) => Ok(value.clone()),
            Self::Rotating(read) => read(),
        }
    }
}

/// Never shows the value.
impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential")
    }
}

/// `echo` and editors end a value with a line break, which is never meant to be a part of it.
pub fn without_line_end(value: &str) -> &str {
    value.trim_end_matches(['\r', '\n'])
}
