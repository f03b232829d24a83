//! Decides what to restore, from the table of contents, the options, and facts about the target.
//! Nothing here does I/O.
//!
//! A part is planned in two steps. [`Choice::new`] finds what the user named, and so tells which
//! relations to look for in the target. [`Plan::part`] then takes the answer.

mod addition;
mod choice;
pub mod columns;
mod names;
pub mod order;
mod part;
mod selection;
mod table_copy;
mod target;

pub use self::addition::{Addition, OnRefusal};
pub use self::choice::Choice;
pub use self::names::{Name, Names};
pub use self::part::{Facts, Plan, Work};
pub use self::selection::Selection;
pub use self::table_copy::TableCopy;
pub use self::target::Target;

#[cfg(test)]
mod tests;
