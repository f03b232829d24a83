//! Azure Blob Storage. No type of `object_store` leaves this module.

mod client;
mod container;
mod copy;
mod credentials;
mod download;
mod errors;
mod operations;
mod transport;

pub use client::{AzureClient, AzureSettings};
pub use credentials::Variables;
