//! Base backups and archived WAL in a store. They are under `_physical`, which is no name of a
//! logical backup's folder.

mod base;
mod events;
mod lineage;
mod packing;

pub use self::base::{BaseReader, BaseWriter};
pub use self::events::IndexSpan;
pub use self::lineage::{Gap, LineageFolder};
pub(crate) use self::lineage::{is_path_of_a_base, path_of_a_base};
pub use self::packing::Packed;
