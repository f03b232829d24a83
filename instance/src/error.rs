//! The error type. An instance only logs and reports its errors, so they need no variants.

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T = (), E = Error> = std::result::Result<T, E>;
