//! Parsing a cron expression in the syntax of a Kubernetes CronJob.
//!
//! The `cron` crate has another syntax: it has seconds, counts weekdays from 1, and requires both
//! the day and the weekday to match. So it is given only plain lists of numbers.
//!
//! Each error here completes the sentence "the cron expression ...".

use std::collections::BTreeSet;

use pg_core::text;

struct Field {
    name: &'static str,
    first: u32,
    last: u32,
    /// The names of its values, starting with `first`.
    value_names: &'static [&'static str],
}

const MINUTE: Field = Field {
    name: "minute",
    first: 0,
    last: 59,
    value_names: &[],
};
const HOUR: Field = Field {
    name: "hour",
    first: 0,
    last: 23,
    value_names: &[],
};
const DAY: Field = Field {
    name: "day",
    first: 1,
    last: 31,
    value_names: &[],
};
const MONTH: Field = Field {
    name: "month",
    first: 1,
    last: 12,
    value_names: &[
        "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
    ],
};
const WEEKDAY: Field = Field {
    name: "weekday",
    first: 0,
    last: 6,
    value_names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
};

/// The values that one field of an expression matches.
#[derive(Default)]
struct Values {
    numbers: BTreeSet<u32>,
    /// The field has a star without a step.
    has_star: bool,
}

/// The expression matches a time if any of the calendars does.
pub fn calendars(expression: &str) -> Result<Vec<cron::Schedule>, String> {
    let words: Vec<&str> = expand_shorthand(expression)?.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = words[..] else {
        return Err(wrong_field_count(words.len()));
    };
    let minutes = list(MINUTE.parse(minute)?.numbers);
    let hours = list(HOUR.parse(hour)?.numbers);
    let days = DAY.parse(day)?;
    let months = list(MONTH.parse(month)?.numbers);
    let weekdays = WEEKDAY.parse(weekday)?;

    let calendar = |days: &str, weekdays: &str| {
        format!("0 {minutes} {hours} {days} {months} {weekdays}")
            .parse::<cron::Schedule>()
            .map_err(|error| error.to_string())
    };
    let day_list = list(days.numbers);
    let weekday_list = list(weekdays.numbers.iter().map(|weekday| weekday + 1));
    if days.has_star || weekdays.has_star {
        return Ok(vec![calendar(&day_list, &weekday_list)?]);
    }
    // If both are restricted, a match of either is enough.
    Ok(vec![
        calendar(&day_list, "*")?,
        calendar("*", &weekday_list)?,
    ])
}

/// The expression whose every run is so many minutes later.
pub fn delayed(expression: &str, delay: u32) -> Result<String, String> {
    if delay == 0 {
        return Ok(expression.into());
    }
    let words: Vec<&str> = expand_shorthand(expression)?.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = words[..] else {
        return Err(wrong_field_count(words.len()));
    };
    let minutes = MINUTE.parse(minute)?.numbers;
    let hours = HOUR.parse(hour)?.numbers;
    let is_daily = [day, month, weekday]
        .iter()
        .all(|field| matches!(*field, "*" | "?"));
    if is_daily && hours.len() == 24 {
        let later = BTreeSet::from_iter(minutes.iter().map(|minute| (minute + delay) % 60));
        return Ok(format!("{} * * * *", list(later)));
    }
    let [minute] = Vec::from_iter(minutes)[..] else {
        return Err("has several minutes, and runs only in some hours".into());
    };
    let later_hours = Vec::from_iter(hours.iter().map(|hour| hour + (minute + delay) / 60));
    if !is_daily && later_hours.iter().any(|hour| *hour > 23) {
        return Err("runs only on some days, and would pass midnight".into());
    }
    let later_hours = list(BTreeSet::from_iter(
        later_hours.iter().map(|hour| hour % 24),
    ));
    let later_minute = (minute + delay) % 60;
    Ok(format!(
        "{later_minute} {later_hours} {day} {month} {weekday}"
    ))
}

fn expand_shorthand(expression: &str) -> Result<&str, String> {
    match expression {
        "@yearly" | "@annually" => Ok("0 0 1 1 *"),
        "@monthly" => Ok("0 0 1 * *"),
        "@weekly" => Ok("0 0 * * 0"),
        "@daily" | "@midnight" => Ok("0 0 * * *"),
        "@hourly" => Ok("0 * * * *"),
        _ if expression.contains("TZ=") => {
            Err("has a time zone in it, which must be set separately".into())
        }
        _ if expression.trim().starts_with('@') => Err("is not one of the known shorthands".into()),
        _ => Ok(expression),
    }
}

fn wrong_field_count(count: usize) -> String {
    let mut error = format!(
        "has {}, and must have 5",
        text::count(count as i64, "field")
    );
    if count > 5 {
        error += ": there is no field for seconds or years";
    }
    error
}

fn list(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers: Vec<String> = numbers.into_iter().map(|n| n.to_string()).collect();
    numbers.join(",")
}

impl Field {
    fn parse(&self, word: &str) -> Result<Values, String> {
        let mut values = Values::default();
        for part in word.split(',') {
            self.add_part(part, &mut values)?;
        }
        Ok(values)
    }

    /// A part is a star, a number or a range, and may end with `/STEP`.
    fn add_part(&self, part: &str, values: &mut Values) -> Result<(), String> {
        let (range, step_text) = match part.split_once('/') {
            Some((range, step)) => (range, Some(step)),
            None => (part, None),
        };
        let is_star = matches!(range, "*" | "?");
        let numbers = if is_star {
            self.first..=self.last
        } else if let Some((from, to)) = range.split_once('-') {
            self.number(from)?..=self.number(to)?
        } else if step_text.is_some() {
            self.number(range)?..=self.last
        } else {
            let number = self.number(range)?;
            number..=number
        };
        if numbers.is_empty() {
            return Err(format!("has {part:?}, whose range runs backwards"));
        }
        let step = match step_text.unwrap_or("1").parse::<u16>() {
            Ok(step) if step > 0 => step,
            _ => return Err(format!("has {part:?}, whose step is not a number above 0")),
        };
        if is_star && step == 1 {
            values.has_star = true;
        }
        values.numbers.extend(numbers.step_by(step.into()));
        Ok(())
    }

    fn number(&self, text: &str) -> Result<u32, String> {
        let Self {
            name,
            first,
            last,
            value_names,
        } = *self;
        if let Some(index) = value_names
            .iter()
            .position(|value| value.eq_ignore_ascii_case(text))
        {
            return Ok(first + index as u32);
        }
        if let Ok(number) = text.parse()
            && (first..=last).contains(&number)
        {
            return Ok(number);
        }
        let mut error = format!("has the {name} {text:?}, which must be from {first} to {last}");
        if name == WEEKDAY.name {
            error += ", where Sunday is 0";
        }
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_moves_every_run_and_never_changes_how_often_they_come() {
        for (expression, minutes, later) in [
            ("0 2 * * *", 135, "15 4 * * *"),
            ("30 23 * * *", 45, "15 0 * * *"),
            ("0 0,12 * * *", 61, "1 1,13 * * *"),
            ("@hourly", 59, "59 * * * *"),
            ("*/30 * * * *", 40, "10,40 * * * *"),
            ("@weekly", 90, "30 1 * * 0"),
        ] {
            assert_eq!(delayed(expression, minutes).unwrap(), later);
        }
        assert!(delayed("0 23 * * 1", 60).unwrap_err().contains("midnight"));
        assert!(
            delayed("0,30 2 * * *", 1)
                .unwrap_err()
                .contains("several minutes")
        );
    }
}
