//! The copies that a restore with `replace` keeps of a database: their names, and how long they
//! stay.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::names;

const INFIX: &str = "_pg_replaced_";
const DATE: &str = "%Y%m%d_%H%M%S";

/// Within this time, a second replacement is taken to correct the first.
pub const CORRECTION_WINDOW: SignedDuration = SignedDuration::from_hours(12);

/// How long a Restore that the plugin makes may wait for its turn.
pub const TIME_TO_START: SignedDuration = SignedDuration::from_hours(1);

/// The moment at which the age of earlier copies is measured. For a Restore that the plugin made,
/// it is the time of the prompt, so the restore drops only the copies that the prompt named.
pub fn asked_at(start_before: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let prompted_at = start_before.and_then(|limit| limit.checked_sub(TIME_TO_START).ok());
    prompted_at.unwrap_or(now).min(now)
}

/// The name, shortened so that it fits in 63 bytes with the infix and the date.
fn stem(database: &str) -> String {
    names::shorten(database, 35)
}

/// The name that a database gets when it is replaced at this time.
pub fn copy_name(database: &str, time: Timestamp) -> String {
    format!("{}{INFIX}{}", stem(database), time.strftime(DATE))
}

/// From a copy's name: the stem of its original name, and when it was replaced.
fn parse(name: &str) -> Option<(&str, Timestamp)> {
    let (stem, date) = name.rsplit_once(INFIX)?;
    let time = TimeZone::UTC
        .to_timestamp(DateTime::strptime(DATE, date).ok()?)
        .ok()?;
    Some((stem, time))
}

/// From a copy's name, the stem of its original name. `None` if the name is not that of a copy.
pub fn original_of(name: &str) -> Option<&str> {
    parse(name).map(|(stem, _)| stem)
}

pub fn is_copy_of(name: &str, database: &str) -> bool {
    original_of(name) == Some(&stem(database))
}

/// What one more replacement does with the copies that earlier ones left.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EarlierCopies {
    /// The oldest from within the [`CORRECTION_WINDOW`]. It is the database from before the first
    /// attempt.
    pub kept: Option<String>,
    pub dropped: Vec<String>,
}

impl EarlierCopies {
    /// `names` are those of the server's databases.
    pub fn plan(database: &str, names: &[String], now: Timestamp) -> Self {
        let mut copies = Vec::from_iter(
            names
                .iter()
                .filter(|name| is_copy_of(name, database))
                .cloned(),
        );
        copies.sort();
        copies.dedup();
        let is_recent = |name: &String| {
            parse(name).is_some_and(|(_, at)| now.duration_since(at) < CORRECTION_WINDOW)
        };
        let kept = copies
            .iter()
            .position(is_recent)
            .map(|index| copies.remove(index));
        Self {
            kept,
            dropped: copies,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    #[test]
    fn a_copys_name_fits_and_leads_back_to_its_own_database_alone() {
        assert_eq!(copy_name("shop", at(0)), "shop_pg_replaced_19700101_000000");
        let [a, b] = ["a", "b"].map(|end| "ü".repeat(31) + end);
        let copy = copy_name(&a, at(0));
        assert!(copy.len() <= 63 && is_copy_of(&copy, &a) && !is_copy_of(&copy, &b));
        assert_eq!(
            ["shop", "shop_pg_replaced_by_hand"].map(original_of),
            [None, None]
        );
    }

    #[test]
    fn a_restore_that_waited_goes_by_the_time_of_its_prompt() {
        assert_eq!(asked_at(Some(at(5) + TIME_TO_START), at(9)), at(5));
        assert_eq!(
            [asked_at(None, at(9)), asked_at(Some(at(999)), at(9))],
            [at(9); 2]
        );
    }

    #[test]
    fn the_original_outlives_corrections_for_twelve_hours_and_there_are_never_more_than_two_copies()
    {
        let copy = |hour| copy_name("shop", at(hour));
        let names = [
            copy(101),
            copy(1),
            copy(100),
            "shop".into(),
            copy_name("other", at(1)),
        ];
        let soon = EarlierCopies::plan("shop", &names, at(111));
        assert_eq!(
            soon,
            EarlierCopies {
                kept: Some(copy(100)),
                dropped: vec![copy(1), copy(101)]
            }
        );
        let next_day = EarlierCopies::plan("shop", &names, at(124));
        assert_eq!(
            next_day,
            EarlierCopies {
                kept: None,
                dropped: vec![copy(1), copy(100), copy(101)]
            }
        );
    }
}
