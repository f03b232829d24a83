//! For an unknown flag, clap suggests the flag with the most similar spelling. That flag can mean
//! the opposite, and then it is better to suggest nothing.

use clap::error::{ContextKind, ContextValue};

/// Prefixes that turn a flag into its opposite.
const NEGATIONS: [&str; 4] = ["no-", "exclude-", "skip-", "without-"];

pub fn remove_if_opposite(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidArg)
        && let Some(ContextValue::String(suggested)) = error.get(ContextKind::SuggestedArg)
        && are_opposites(typed, suggested)
    {
        error.remove(ContextKind::SuggestedArg);
        // The usage line has the suggested flag too.
        error.remove(ContextKind::Usage);
    }
    error
}

fn are_opposites(first: &str, second: &str) -> bool {
    let first = first.trim_start_matches('-');
    let second = second.trim_start_matches('-');
    negates(first, second) || negates(second, first)
}

fn negates(flag: &str, other: &str) -> bool {
    if flag == "data-only" && other == "schema-only" {
        return true;
    }
    let Some(subject) = NEGATIONS
        .iter()
        .find_map(|prefix| flag.strip_prefix(prefix))
    else {
        return false;
    };
    let other = other.strip_prefix("include-").unwrap_or(other);
    subject.starts_with(other) || other.starts_with(subject)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_and_its_negation_are_opposites() {
        assert!(are_opposites("--data-only", "--schema-only"));
        assert!(are_opposites("--wait", "--no-wait"));
        assert!(are_opposites("--no-verify", "--verify-every"));
        assert!(are_opposites("--include-table", "--exclude-table"));
    }

    #[test]
    fn a_misspelt_flag_is_not_the_opposite_of_the_right_one() {
        assert!(!are_opposites("--nowait", "--no-wait"));
        assert!(!are_opposites("--exlude-table", "--exclude-table"));
        assert!(!are_opposites("--no-owners", "--no-owner"));
    }
}
