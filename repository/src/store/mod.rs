//! Object stores. A kind of store is one module here that implements [`ObjectStore`].

pub mod disk;
mod interface;
mod location;
pub mod s3;

pub use interface::{Download, ETag, ObjectInfo, ObjectKind, ObjectStore, Upload};
pub use location::Location;
