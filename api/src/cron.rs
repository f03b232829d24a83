//! Cron expressions, read as a Kubernetes CronJob reads them.
//!
//! The `cron` crate walks the calendar. Its own syntax has seconds, counts weekdays from 1 and wants both day fields
//! to match, so it is only ever given plain lists of numbers.

use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use k8s_openapi::jiff::Timestamp;

use crate::{Failure, Reason};

const MONTHS: &[&str] = &[
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// Each field's name, its first and last value, and names for its values from the first on.
const FIELDS: [(&str, u32, u32, &[&str]); 5] = [
    ("minute", 0, 59, &[]),
    ("hour", 0, 23, &[]),
    ("day", 1, 31, &[]),
    ("month", 1, 12, MONTHS),
    ("weekday", 0, 6, WEEKDAYS),
];
/// More than any zone moves its clocks by.
const CLOCK_CHANGE: TimeDelta = TimeDelta::hours(3);

pub struct Cron {
    /// Two where either day field may match.
    calendars: Vec<cron::Schedule>,
    zone: Tz,
}

pub fn zone(name: &str) -> Result<Tz, Failure> {
    name.parse().map_err(|_| {
        let meant = chrono_tz::TZ_VARIANTS.iter().find(|zone| {
            let full = zone.name();
            [full, full.rsplit('/').next().unwrap_or(full)]
                .iter()
                .any(|n| n.eq_ignore_ascii_case(&name.replace(' ', "_")))
        });
        let hint = meant.map_or("use a name such as UTC or Europe/Berlin".into(), |zone| {
            format!("write {zone}")
        });
        Failure::new(
            Reason::InvalidConfiguration,
            format!("there is no time zone {name:?}"),
            hint,
        )
    })
}

/// What a clock in that zone shows.
pub fn local(time: Timestamp, zone: Tz) -> DateTime<Tz> {
    DateTime::from_timestamp(time.as_second(), 0)
        .unwrap_or_default()
        .with_timezone(&zone)
}

impl Cron {
    pub fn parse(expression: &str, time_zone: &str) -> Result<Self, Failure> {
        let invalid = |why: String| {
            let hint = "write MINUTE HOUR DAY MONTH WEEKDAY, such as \"30 2 * * MON-FRI\", or @hourly, @daily, @weekly, \
                        @monthly or @yearly";
            Failure::new(
                Reason::InvalidConfiguration,
                format!("the cron expression {expression:?} {why}"),
                hint,
            )
        };
        let calendars = calendars(expression).map_err(invalid)?;
        let cron = Self {
            calendars,
            zone: zone(time_zone)?,
        };
        cron.next_after(Timestamp::UNIX_EPOCH)
            .ok_or_else(|| invalid("names a date that never comes".into()))?;
        Ok(cron)
    }

    /// A time that the clocks skip is left out, and one that they repeat comes twice.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let now = local(time, self.zone);
        let first_of = |calendar: &cron::Schedule| {
            let mut first: Option<DateTime<Tz>> = None;
            for reading in calendar
                .after(&(now.naive_local() - CLOCK_CHANGE).and_utc())
                .map(|time| time.naive_utc())
            {
                if first.is_some_and(|first| reading > first.naive_local() + CLOCK_CHANGE) {
                    break;
                }
                let moments = self.zone.from_local_datetime(&reading);
                first = [first, moments.earliest(), moments.latest()]
                    .into_iter()
                    .flatten()
                    .filter(|at| *at > now)
                    .min();
            }
            first
        };
        Timestamp::from_second(
            self.calendars
                .iter()
                .filter_map(first_of)
                .min()?
                .timestamp(),
        )
        .ok()
    }

    pub fn runs_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |&time| self.next_after(time))
    }

    pub fn show(&self, time: Timestamp) -> String {
        local(time, self.zone)
            .format("%a %Y-%m-%d %H:%M %Z")
            .to_string()
    }
}

fn calendars(expression: &str) -> Result<Vec<cron::Schedule>, String> {
    let plain = match expression {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if expression.contains("TZ=") => {
            return Err("has a time zone in it, which is a setting of its own".into());
        }
        _ if expression.trim().starts_with('@') => {
            return Err("is not one of the known shorthands".into());
        }
        _ => expression,
    };
    let words: Vec<_> = plain.split_whitespace().collect();
    if words.len() != FIELDS.len() {
        return Err(format!(
            "has {}, and must have 5{}",
            crate::text::count(words.len() as i64, "field"),
            if words.len() > FIELDS.len() {
                ": there is none for seconds or years"
            } else {
                ""
            }
        ));
    }
    let fields = words
        .iter()
        .zip(FIELDS)
        .map(|(word, field)| values(word, field))
        .collect::<Result<Vec<_>, _>>()?;
    let list = |field: usize, add: u32| {
        Vec::from_iter(fields[field].0.iter().map(|n| (n + add).to_string())).join(",")
    };
    let (day, weekday, any) = (list(2, 0), list(4, 1), String::from("*"));
    let days = if fields[2].1 || fields[4].1 {
        vec![(&day, &weekday)]
    } else {
        vec![(&day, &any), (&any, &weekday)]
    };
    let calendar = |(day, weekday)| {
        format!(
            "0 {} {} {day} {} {weekday}",
            list(0, 0),
            list(1, 0),
            list(3, 0)
        )
        .parse()
    };
    days.into_iter()
        .map(calendar)
        .collect::<Result<_, cron::error::Error>>()
        .map_err(|error| error.to_string())
}

/// A field's values, and whether it has a star with no step.
fn values(
    word: &str,
    (name, first, last, names): (&str, u32, u32, &[&str]),
) -> Result<(BTreeSet<u32>, bool), String> {
    let number = |text: &str| {
        let named = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text))
            .map(|at| first + at as u32);
        let sunday = if name == "weekday" {
            ", where Sunday is 0"
        } else {
            ""
        };
        let value = named
            .or(text.parse().ok())
            .filter(|value| (first..=last).contains(value));
        value.ok_or_else(|| {
            format!("has the {name} {text:?}, which is not from {first} to {last}{sunday}")
        })
    };
    let (mut values, mut has_star) = (BTreeSet::new(), false);
    for part in word.split(',') {
        let (range, step) = part
            .split_once('/')
            .map_or((part, None), |(range, step)| (range, Some(step)));
        let is_star = matches!(range, "*" | "?");
        let (from, to) = match range.split_once('-') {
            _ if is_star => (first, last),
            Some((from, to)) => (number(from)?, number(to)?),
            None => (
                number(range)?,
                if step.is_some() { last } else { number(range)? },
            ),
        };
        let step = step
            .map_or(Some(1), |step| step.parse::<u16>().ok())
            .filter(|&step| step > 0 && from <= to);
        let step = step.ok_or_else(|| {
            format!("has {part:?}, whose step is not above 0 or whose range runs backwards")
        })?;
        has_star |= is_star && step == 1;
        values.extend((from..=to).step_by(step.into()));
    }
    Ok((values, has_star))
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, Timelike};
    use proptest::prelude::*;

    use super::*;

    fn next(expression: &str, zone: &str, after: &str) -> Vec<String> {
        let cron = Cron::parse(expression, zone).unwrap();
        cron.runs_after(after.parse().unwrap())
            .take(2)
            .map(|time| cron.show(time))
            .collect()
    }

    #[test]
    fn weekdays_and_days_mean_what_they_do_to_kubernetes() {
        let friday = "2026-12-25T12:00:00Z";
        assert_eq!(
            next("0 2 * * 1-5", "UTC", friday),
            ["Mon 2026-12-28 02:00 UTC", "Tue 2026-12-29 02:00 UTC"]
        );
        assert_eq!(
            next("0 2 * * MON-fri", "UTC", friday),
            next("0 2 * * 1-5", "UTC", friday)
        );
        assert_eq!(
            next("0 0 1 * 0", "UTC", friday),
            ["Sun 2026-12-27 00:00 UTC", "Fri 2027-01-01 00:00 UTC"]
        );
        assert_eq!(
            next("@weekly", "Asia/Tokyo", friday)[0],
            "Sun 2026-12-27 00:00 JST"
        );
        assert_eq!(
            next("0 0 29 FEB *", "UTC", friday),
            ["Tue 2028-02-29 00:00 UTC", "Sun 2032-02-29 00:00 UTC"]
        );
    }

    #[test]
    fn the_spring_gap_is_skipped_and_the_autumn_hour_repeats() {
        let at = |after| next("30 2 * * *", "Europe/Berlin", after);
        assert_eq!(at("2027-03-27T12:00:00Z")[0], "Mon 2027-03-29 02:30 CEST");
        assert_eq!(
            at("2027-10-30T12:00:00Z"),
            ["Sun 2027-10-31 02:30 CEST", "Sun 2027-10-31 02:30 CET"]
        );
    }

    #[test]
    fn mistakes_are_refused_with_their_cause() {
        for (expression, zone, cause) in [
            ("0 0 2 * * *", "UTC", "has 6 fields"),
            ("0 0 30 2 *", "UTC", "never comes"),
            ("0 24 * * *", "UTC", "hour \"24\""),
            ("0 0 * * 7", "UTC", "Sunday is 0"),
            ("*/0 * * * *", "UTC", "step"),
            ("0 0 * * FRI-MON", "UTC", "backwards"),
            ("@every 1h", "UTC", "shorthands"),
            ("CRON_TZ=UTC 0 0 * * *", "UTC", "time zone in it"),
            ("@daily", "Mars/Olympus", "no time zone \"Mars/Olympus\""),
            ("@daily", "new york", "write America/New_York"),
        ] {
            let message = Cron::parse(expression, zone).err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    /// A field's text, the values that it stands for, and whether it is a bare star.
    fn field(first: u32, last: u32) -> impl Strategy<Value = (String, Vec<u32>, bool)> {
        (0..6, first..=last, first..=last, 2..5_usize).prop_map(move |(form, a, b, step)| {
            let (low, high) = (a.min(b), a.max(b));
            match form {
                0 | 1 => ("*".into(), (first..=last).collect(), true),
                2 => (
                    format!("*/{step}"),
                    (first..=last).step_by(step).collect(),
                    false,
                ),
                3 => (format!("{a},{b}"), vec![a, b], false),
                4 => (
                    format!("{low}-{high}/{step}"),
                    (low..=high).step_by(step).collect(),
                    false,
                ),
                _ => (
                    format!("{a}/{step}"),
                    (a..=last).step_by(step).collect(),
                    false,
                ),
            }
        })
    }

    /// Each zone with a moment at which its clocks change.
    const CHANGES: [(&str, &str); 6] = [
        ("Europe/Berlin", "2027-03-28T01:00:00Z"),
        ("Europe/Berlin", "2027-10-31T01:00:00Z"),
        ("America/New_York", "2027-03-14T07:00:00Z"),
        ("America/New_York", "2027-11-07T06:00:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
        ("Asia/Kathmandu", "2028-02-29T00:00:00Z"),
    ];

    proptest! {
        #[test]
        fn the_runs_are_the_minutes_at_which_the_clock_matches(
            fields in [field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 6)],
            (zone_name, change) in prop::sample::select(&CHANGES[..]),
            before in 0..86_400_i64,
        ) {
            let expression = Vec::from_iter(fields.iter().map(|field| field.0.as_str())).join(" ");
            let Ok(cron) = Cron::parse(&expression, zone_name) else { return Err(TestCaseError::reject("never comes")) };
            let start = change.parse::<Timestamp>().unwrap().as_second() - before;
            let matches = |time: &Timestamp| {
                let clock = local(*time, cron.zone);
                let shown = [clock.minute(), clock.hour(), clock.day(), clock.month(), clock.weekday().num_days_from_sunday()];
                let [minute, hour, day, month, weekday] = std::array::from_fn(|i| fields[i].1.contains(&shown[i]));
                minute && hour && month && if fields[2].2 || fields[4].2 { day && weekday } else { day || weekday }
            };
            let minutes: Vec<_> = (1..2880).map(|n| Timestamp::from_second((start / 60 + n) * 60).unwrap()).collect();
            let expected: Vec<_> = minutes.iter().copied().filter(matches).collect();
            let from = |time| cron.next_after(time).filter(|next| Some(next) <= minutes.last());
            prop_assert_eq!(from(Timestamp::from_second(start).unwrap()), expected.first().copied());
            for (at, &run) in expected.iter().enumerate().step_by(expected.len() / 16 + 1) {
                prop_assert_eq!(from(run), expected.get(at + 1).copied(), "{} after {}", expression, run);
            }
        }
    }
}
