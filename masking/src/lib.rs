//! Masking: personal values are replaced before they reach a server. Nothing here does I/O.
//!
//! ```text
//! a rules file ──▶ Rules ──┐             ┌──▶ Plan ──▶ a RowMask for each COPY
//!                          ├──▶ Checked ─┤
//! a backup ──────▶ Schema ─┘             └──▶ every problem, or a draft of the missing rules
//! ```

mod check;
pub mod draft;
mod encoding;
mod key;
pub mod packed;
mod plan;
mod rows;
mod rules;
pub mod schema;
mod values;

#[cfg(test)]
mod samples;

pub use self::check::{Checked, Trial, Unmatched};
pub use self::encoding::Encoding;
pub use self::key::Key;
pub use self::plan::Plan;
pub use self::rows::{RowMask, RowStream};
pub use self::rules::{Rules, refusal, text_of_file};
pub use self::schema::Schema;
