//! S3, and the services that are compatible with it. No type of the AWS SDK leaves this module.

mod bucket;
mod client;
mod connect;
mod download;
mod errors;

pub use client::S3Client;
pub use connect::{AccessKey, S3Settings};
