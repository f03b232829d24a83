//! PostgreSQL's version numbers.

/// The major version in a string such as `16`, `16.2 (Debian 16.2-1)` or `18beta1`.
pub fn major(version: &str) -> Option<u32> {
    let digits = version.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_is_the_number_that_a_version_begins_with() {
        assert_eq!(major("16"), Some(16));
        assert_eq!(major("16.2 (Debian 16.2-1)"), Some(16));
        assert_eq!(major("18beta1"), Some(18));
        assert_eq!(major("latest"), None);
    }
}
