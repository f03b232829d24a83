//! The bucket format, as docs/format.md describes it. Nothing here does I/O.

pub mod chunk;
mod damage;
mod hasher;
pub mod layout;
pub mod manifest;
pub mod mentions;
pub mod outline;
pub mod physical;
pub mod toc;

pub use self::damage::{damaged, malformed};
pub(crate) use self::hasher::StreamHasher;
