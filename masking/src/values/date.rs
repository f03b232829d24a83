//! The rule `date`. The distance depends on the day alone, so the times of one day stay together,
//! and in their order.

use chrono::{Datelike, NaiveDate, TimeDelta};

use crate::key::Key;

const MAX_DAYS: u128 = 180;
/// The calendar repeats itself after this many years. PostgreSQL has more years than chrono.
const CYCLE: i32 = 400;
/// Many programs can handle only these years, so no date leaves them.
const USUAL_YEARS: std::ops::RangeInclusive<i32> = 1..=9999;

/// The text is in the style ISO, as in `2026-12-24 03:12:40+00` or `0044-03-15 BC`.
pub fn mask(key: &Key, text: &str) -> Option<String> {
    if matches!(text, "infinity" | "-infinity") {
        return Some(text.into());
    }
    let without_era = text.strip_suffix(" BC");
    let rest = without_era.unwrap_or(text);
    let (day, time) = rest.split_at(rest.find([' ', 'T']).unwrap_or(rest.len()));
    let is_a_time = |byte: u8| byte.is_ascii_digit() || b" T:.+-Z".contains(&byte);
    let [year, month, day_of_month] = day.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    if year.len() < 4 || !time.bytes().all(is_a_time) {
        return None;
    }

    let year: i32 = year.parse().ok()?;
    let year = if without_era.is_some() {
        1 - year
    } else {
        year
    };
    let year_in_cycle = year.rem_euclid(CYCLE);
    let date = NaiveDate::from_ymd_opt(
        year_in_cycle,
        month.parse().ok()?,
        day_of_month.parse().ok()?,
    )?;
    let year_of = |moved: NaiveDate| moved.year().saturating_add(year - year_in_cycle);
    let distance = distance(key, day);
    let mut moved = date + distance;
    if USUAL_YEARS.contains(&year) && !USUAL_YEARS.contains(&year_of(moved)) {
        moved = date - distance;
    }

    let (year, era) = match year_of(moved) {
        year @ 1.. => (year, ""),
        year => (1 - year, " BC"),
    };
    Some(format!(
        "{year:04}-{:02}-{:02}{time}{era}",
        moved.month(),
        moved.day()
    ))
}

/// It is never zero.
fn distance(key: &Key, day: &str) -> TimeDelta {
    let hash = key.date.number_of(&[day.as_bytes()]);
    let days = TimeDelta::days((1 + (hash / 2) % MAX_DAYS) as i64);
    if hash.is_multiple_of(2) { days } else { -days }
}
