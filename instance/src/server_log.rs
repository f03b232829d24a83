//! Finding, in a program's log, the error that explains why it failed.

use pg_core::text;

const MAX_LENGTH: usize = 300;
/// What comes before the text of an error.
const ERROR_MARKERS: [&str; 5] = [
    "FATAL:  ",
    "PANIC:  ",
    ": error: ",
    "LOG:  unrecognized configuration",
    "LOG:  invalid value for",
];

/// The text of the error on this line, if it has one.
pub fn error_in(line: &str) -> Option<String> {
    // These lines are about a connection that was refused.
    if line.contains("the database system is") || line.contains("pg_hba.conf") {
        return None;
    }
    // The server prints some errors in this form, before its logging has begun.
    if let Some(message) = line.strip_prefix("postgres: ") {
        return Some(text::clip(message.trim(), MAX_LENGTH));
    }
    let start = match ERROR_MARKERS.iter().find_map(|marker| line.find(marker)) {
        Some(start) => start,
        None if line.contains("is outside the valid range for parameter") => line.find("LOG:  ")?,
        None => return None,
    };
    let (_, message) = line[start..].split_once(": ")?;
    Some(text::clip(message.trim(), MAX_LENGTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_why_a_server_does_not_start_is_quoted_in_each_form_that_it_has() {
        let out_of_range =
            "0 is outside the valid range for parameter \"max_connections\" (1 .. 262143)";
        assert_eq!(
            error_in(&format!("[7] LOG:  {out_of_range}")).unwrap(),
            out_of_range
        );
        assert_eq!(
            error_in("postgres: too few connections").unwrap(),
            "too few connections"
        );
        assert_eq!(
            error_in("[7] FATAL:  could not access file").unwrap(),
            "could not access file"
        );
        assert_eq!(
            error_in("[9] FATAL:  the database system is starting up"),
            None
        );
    }
}
