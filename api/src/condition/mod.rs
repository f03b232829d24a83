//! Conditions: `Ready`, which every kind has, and the others.

mod settings;
mod statement;

pub use self::settings::*;
pub use self::statement::*;
