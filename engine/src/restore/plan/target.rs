//! The kinds of database that a restore can go into.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// It does not exist. It is built under a scratch name, and renamed when it is whole.
    New,
    /// It exists, and `--replace` was given. A new one is built, and then takes its name.
    Replace,
    /// It exists, and the whole backup is to go into it. It must be empty.
    Empty,
    /// It exists, and a part of the backup is added to it in one transaction.
    Live,
}

impl Target {
    /// True if the restore works in the database itself, and not in a scratch database.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Empty | Self::Live)
    }
}
