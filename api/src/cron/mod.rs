//! Cron expressions, read as a Kubernetes CronJob reads them.

mod syntax;

use chrono::{DateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use k8s_openapi::jiff::Timestamp;
use pg_core::{Failure, Reason};

pub(crate) use self::syntax::delayed;

/// No time zone moves its clocks by this much.
const CLOCK_CHANGE: TimeDelta = TimeDelta::hours(3);

pub struct Cron {
    /// There are two if a match of either the day or the weekday is enough.
    calendars: Vec<cron::Schedule>,
    zone: Tz,
}

pub fn zone(name: &str) -> Result<Tz, Failure> {
    if let Ok(zone) = name.parse() {
        return Ok(zone);
    }
    let hint = match similar_zone(name) {
        Some(zone) => format!("write {zone}"),
        None => "use a name such as UTC or Europe/Berlin".into(),
    };
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!("there is no time zone {name:?}"),
        hint,
    ))
}

/// The zone that has this name or this city, in any case.
fn similar_zone(name: &str) -> Option<Tz> {
    let name = name.replace(' ', "_");
    chrono_tz::TZ_VARIANTS.iter().copied().find(|zone| {
        let full_name = zone.name();
        let city = full_name.rsplit('/').next().unwrap_or(full_name);
        full_name.eq_ignore_ascii_case(&name) || city.eq_ignore_ascii_case(&name)
    })
}

/// The local time in that zone.
pub fn local(time: Timestamp, zone: Tz) -> DateTime<Tz> {
    DateTime::from_timestamp(time.as_second(), 0)
        .unwrap_or_default()
        .with_timezone(&zone)
}

impl Cron {
    pub fn parse(expression: &str, time_zone: &str) -> Result<Self, Failure> {
        let invalid = |why: String| {
            let hint = "write MINUTE HOUR DAY MONTH WEEKDAY, such as \"30 2 * * MON-FRI\", \
                        or @hourly, @daily, @weekly, @monthly or @yearly";
            Failure::new(
                Reason::InvalidConfiguration,
                format!("the cron expression {expression:?} {why}"),
                hint,
            )
        };
        let calendars = syntax::calendars(expression).map_err(invalid)?;
        let cron = Self {
            calendars,
            zone: zone(time_zone)?,
        };
        if cron.next_after(Timestamp::UNIX_EPOCH).is_none() {
            return Err(invalid("names a date that never comes".into()));
        }
        Ok(cron)
    }

    /// When the clocks change, a time that is skipped has no run, and a time that is repeated has
    /// two.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let now = local(time, self.zone);
        let next = self
            .calendars
            .iter()
            .filter_map(|calendar| self.next_in(calendar, now))
            .min()?;
        Timestamp::from_second(next.timestamp()).ok()
    }

    /// The calendar gives local times. Around a change of the clocks, their order is not the order
    /// in which they happen. So the search starts early, and goes on past the first match.
    fn next_in(&self, calendar: &cron::Schedule, now: DateTime<Tz>) -> Option<DateTime<Tz>> {
        let search_from = (now.naive_local() - CLOCK_CHANGE).and_utc();
        let mut next: Option<DateTime<Tz>> = None;
        for matching in calendar.after(&search_from) {
            let local_time = matching.naive_utc();
            if next.is_some_and(|next| local_time > next.naive_local() + CLOCK_CHANGE) {
                break;
            }
            let moments = self.zone.from_local_datetime(&local_time);
            for moment in [moments.earliest(), moments.latest()].into_iter().flatten() {
                if moment > now && next.is_none_or(|next| moment < next) {
                    next = Some(moment);
                }
            }
        }
        next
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

    /// Each zone with a moment at which its clocks change.
    const CHANGES: [(&str, &str); 6] = [
        ("Europe/Berlin", "2027-03-28T01:00:00Z"),
        ("Europe/Berlin", "2027-10-31T01:00:00Z"),
        ("America/New_York", "2027-03-14T07:00:00Z"),
        ("America/New_York", "2027-11-07T06:00:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00:00Z"),
        ("Asia/Kathmandu", "2028-02-29T00:00:00Z"),
    ];

    #[derive(Debug)]
    struct RandomField {
        text: String,
        values: Vec<u32>,
        is_star: bool,
    }

    fn field(first: u32, last: u32) -> impl Strategy<Value = RandomField> {
        (0..6, first..=last, first..=last, 2..5_usize).prop_map(move |(form, a, b, step)| {
            let low = a.min(b);
            let high = a.max(b);
            let stepping = |from: u32, to: u32| (from..=to).step_by(step).collect();
            let (text, values) = match form {
                0 | 1 => ("*".into(), (first..=last).collect()),
                2 => (format!("*/{step}"), stepping(first, last)),
                3 => (format!("{a},{b}"), vec![a, b]),
                4 => (format!("{low}-{high}/{step}"), stepping(low, high)),
                _ => (format!("{a}/{step}"), stepping(a, last)),
            };
            RandomField {
                is_star: text == "*",
                text,
                values,
            }
        })
    }

    fn matches(fields: &[RandomField; 5], clock: DateTime<Tz>) -> bool {
        let [minute, hour, day, month, weekday] = fields;
        let day_matches = day.values.contains(&clock.day());
        let weekday_matches = weekday
            .values
            .contains(&clock.weekday().num_days_from_sunday());
        let is_the_day = if day.is_star || weekday.is_star {
            day_matches && weekday_matches
        } else {
            day_matches || weekday_matches
        };
        is_the_day
            && minute.values.contains(&clock.minute())
            && hour.values.contains(&clock.hour())
            && month.values.contains(&clock.month())
    }

    proptest! {
        #[test]
        fn the_runs_are_the_minutes_at_which_the_clock_matches(
            fields in [field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 6)],
            (zone_name, change) in prop::sample::select(&CHANGES[..]),
            before in 0..86_400_i64,
        ) {
            let expression = fields.each_ref().map(|field| field.text.as_str()).join(" ");
            let Ok(cron) = Cron::parse(&expression, zone_name) else {
                return Err(TestCaseError::reject("never comes"));
            };
            let at = |second| Timestamp::from_second(second).unwrap();
            let start = change.parse::<Timestamp>().unwrap().as_second() - before;
            let minutes: Vec<_> = (1..2880).map(|n| at((start / 60 + n) * 60)).collect();
            let mut expected = minutes.clone();
            expected.retain(|&minute| matches(&fields, local(minute, cron.zone)));

            let last_minute = *minutes.last().unwrap();
            let next_after = |time| cron.next_after(time).filter(|next| *next <= last_minute);
            prop_assert_eq!(next_after(at(start)), expected.first().copied());
            for (index, &run) in expected.iter().enumerate().step_by(expected.len() / 16 + 1) {
                let next = expected.get(index + 1).copied();
                prop_assert_eq!(next_after(run), next, "{} after {}", expression, run);
            }
        }
    }
}
