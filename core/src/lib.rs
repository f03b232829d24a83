//! What every part of `kubectl pg` shares. Nothing here knows Kubernetes' API, PostgreSQL's
//! protocol or a cloud SDK.

pub mod contents;
pub mod credential;
pub mod event;
pub mod failure;
pub mod login;
pub mod names;
pub mod options;
pub mod patterns;
pub mod postgres_url;
pub mod progress;
pub mod replaced;
pub mod retry;
pub mod skipped;
pub mod store;
pub mod sync;
pub mod text;
pub mod time;
pub mod version;

pub use failure::{Failure, Reason, Result};
