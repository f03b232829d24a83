//! Everything that is in a bucket, and the stores that can hold it.
//!
//! [`store`] moves bytes, and knows nothing of backups. [`format`] says what the bytes mean, and
//! does no I/O. The other modules combine the two: they find, read, write and remove backups.

pub mod catalog;
pub mod copy;
pub mod encryption;
pub mod folder;
pub mod format;
pub mod marks;
pub mod physical;
pub mod probe;
pub mod reader;
pub mod removal;
pub mod store;
#[cfg(test)]
mod tests;
pub mod writer;

pub use catalog::{Catalog, ConnectionFolder};
pub use folder::BackupFolder;
pub use reader::BackupReader;
pub use writer::BackupWriter;
