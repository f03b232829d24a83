//! Times as people type them.

use jiff::{SignedDuration, Timestamp, civil, tz};

use crate::{Failure, Reason, text};

/// The moment that a recovery goes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Latest,
    At(Timestamp),
}

/// As [`point_in_time`], or the word `latest`.
pub fn moment(typed: &str) -> Result<Moment, &'static str> {
    if typed.trim().eq_ignore_ascii_case("latest") {
        return Ok(Moment::Latest);
    }
    let time = point_in_time(typed).map_err(
        |_| "write '2026-12-24 15:30:05.25', 2026-12-24T15:30+01:00, 5m for a while ago, or latest",
    )?;
    Ok(Moment::At(time))
}

/// As [`moment`], for the field of a resource. That cannot be a while ago.
pub fn fixed_moment(field: &str, value: &str) -> Result<Moment, Failure> {
    if value == "latest" {
        return Ok(Moment::Latest);
    }
    timestamp(value).map(Moment::At).ok_or_else(|| {
        Failure::new(
            Reason::InvalidConfiguration,
            format!("{field} is not a time: {value:?}"),
            "write 2026-12-24T03:12:40.5Z, or latest",
        )
    })
}

/// Parses a date, a timestamp, or a duration before now. A time without an offset is in UTC, like
/// all times that we print.
pub fn point_in_time(typed: &str) -> Result<Timestamp, &'static str> {
    let a_while_ago = typed.trim().trim_end_matches(" ago").trim();
    timestamp(typed)
        .or_else(|| time_before_now(a_while_ago))
        .ok_or("write 2026-12-24, '2026-12-24 15:30', 2026-12-24T15:30+01:00 or 2h")
}

/// As [`point_in_time`], without durations.
pub fn timestamp(typed: &str) -> Option<Timestamp> {
    let typed = typed.trim().trim_end_matches("UTC").trim();
    // `date` puts a space before the offset.
    let typed = typed.replace(" +", "+").replace(" -", "-");
    typed.parse().ok().or_else(|| time_in_utc(&typed))
}

/// In this form, [`timestamp`] takes it back.
pub fn in_utc(time: Timestamp) -> String {
    time.strftime("%F %T%.f UTC").to_string()
}

fn time_in_utc(typed: &str) -> Option<Timestamp> {
    let time: civil::DateTime = typed.parse().ok()?;
    let zoned = time.to_zoned(tz::TimeZone::UTC).ok()?;
    Some(zoned.timestamp())
}

fn time_before_now(typed: &str) -> Option<Timestamp> {
    // The unit is required, because a bare number could be a year or a number of seconds.
    if !typed.ends_with(char::is_alphabetic) {
        return None;
    }
    let seconds = text::parse_duration(typed).ok()?;
    Timestamp::now()
        .checked_sub(SignedDuration::from_secs(seconds))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_type_it() {
        for typed in [
            "2026-12-24",
            "2026-12-24 00:00",
            "2026-12-24 00:00:00 UTC",
            "2026-12-24T01:00+01:00",
            "2026-12-24 01:00:00 +0100",
            "2026-12-23 19:00:00 -0500",
            "2026-12-24T00:00:00Z",
        ] {
            let time = point_in_time(typed).unwrap();
            assert_eq!(time.to_string(), "2026-12-24T00:00:00Z", "{typed}");
        }
        let earlier = point_in_time("2h").unwrap();
        assert_eq!(earlier.duration_until(Timestamp::now()).as_hours(), 2);
        for typed in ["2026", "24.12.2026", "yesterday", "2026-02-30"] {
            assert!(point_in_time(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_moment_has_microseconds_or_is_the_latest() {
        let exact = "2026-12-24T00:00:00.000025Z".parse().unwrap();
        assert_eq!(
            moment("2026-12-24 01:00:00.000025+01"),
            Ok(Moment::At(exact))
        );
        assert_eq!(moment(" Latest"), Ok(Moment::Latest));
    }
}
