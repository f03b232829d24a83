//! Object stores. A kind of store is one module here that implements [`ObjectStore`].

pub mod azure;
mod client;
pub mod disk;
mod interface;
mod limits;
mod location;
pub mod s3;
mod silence;

pub use client::Client;
pub use interface::{Download, ETag, ObjectInfo, ObjectKind, ObjectStore, Upload};
pub use location::Location;
