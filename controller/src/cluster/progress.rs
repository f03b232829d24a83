//! The state of a step that takes several reconciles.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    InProgress,
    Done,
}
