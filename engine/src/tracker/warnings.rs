//! The warnings that go into a run's result.

use std::sync::Mutex;

use pg_core::sync::lock;

/// A run's status must stay small, whatever the database holds.
const MAX_WARNINGS: usize = 20;
const THERE_ARE_MORE: &str = "there are more warnings in the log";

#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    /// Adds the warning if there is room for it. Returns false if it is already in the list.
    pub fn insert(&self, warning: &str) -> bool {
        let mut warnings = lock(&self.0);
        if warnings.iter().any(|known| known == warning) {
            return false;
        }
        match warnings.len() {
            ..MAX_WARNINGS => warnings.push(warning.into()),
            MAX_WARNINGS => warnings.push(THERE_ARE_MORE.into()),
            _ => {}
        }
        true
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    pub fn to_vec(&self) -> Vec<String> {
        lock(&self.0).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_warning_is_kept_once() {
        let warnings = Warnings::default();
        assert!(warnings.insert("a"));
        assert!(!warnings.insert("a"));
        assert_eq!(warnings.to_vec(), ["a"]);
    }

    #[test]
    fn one_line_replaces_all_warnings_beyond_the_limit() {
        let warnings = Warnings::default();
        for number in 0..2 * MAX_WARNINGS {
            assert!(warnings.insert(&number.to_string()));
        }
        assert_eq!(warnings.to_vec()[MAX_WARNINGS..], [THERE_ARE_MORE]);
    }
}
