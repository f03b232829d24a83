//! Reading the value of a setting as PostgreSQL does. Each function gives `None` for what
//! PostgreSQL would refuse.

/// PostgreSQL accepts any case, and any prefix of a word that is not ambiguous.
pub fn boolean(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let begins = |word: &str, shortest: usize| text.len() >= shortest && word.starts_with(&text);
    if begins("true", 1) || begins("yes", 1) || text == "on" || text == "1" {
        Some(true)
    } else if begins("false", 1) || begins("no", 1) || begins("off", 2) || text == "0" {
        Some(false)
    } else {
        None
    }
}

/// A number that has no unit.
pub fn integer(text: &str) -> Option<i64> {
    let (number, unit) = number_and_unit(text)?;
    unit.is_empty().then_some(number.round_ties_even() as i64)
}

/// A time in milliseconds. `base` is the setting's own unit in milliseconds. PostgreSQL rounds the
/// time to that unit.
pub fn milliseconds(text: &str, base: i64) -> Option<i64> {
    let (number, unit) = number_and_unit(text)?;
    let factor = match unit {
        "" => base as f64,
        "us" => 0.001,
        "ms" => 1.0,
        "s" => 1e3,
        "min" => 6e4,
        "h" => 3.6e6,
        "d" => 8.64e7,
        _ => return None,
    };
    let in_base = (number * factor / base as f64).round_ties_even() as i64;
    Some(in_base.saturating_mul(base))
}

/// A size in bytes. `base` is the setting's own unit in bytes.
pub fn bytes(text: &str, base: i64) -> Option<i64> {
    let (number, unit) = number_and_unit(text)?;
    let factor: i64 = match unit {
        "" => base,
        "B" => 1,
        "kB" => 1 << 10,
        "MB" => 1 << 20,
        "GB" => 1 << 30,
        "TB" => 1 << 40,
        _ => return None,
    };
    Some((number * factor as f64) as i64)
}

/// As in C, a whole number is hexadecimal after `0x`, and octal after `0`.
fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['-', '+']).unwrap_or(text);
    if let Some(rest) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        let (digits, unit) = split_after(rest, |c| c.is_ascii_hexdigit());
        let number = u32::from_str_radix(digits, 16).ok()?;
        return Some((sign * f64::from(number), unit));
    }
    let (digits, unit) = split_after(text, |c| c.is_ascii_digit() || ".eE+-".contains(c));
    let is_octal = digits.starts_with('0') && digits.bytes().all(|b| b.is_ascii_digit());
    let number = if is_octal {
        f64::from(u32::from_str_radix(digits, 8).ok()?)
    } else {
        digits.parse().ok()?
    };
    Some((sign * number, unit))
}

fn split_after(text: &str, is_digit: impl Fn(char) -> bool) -> (&str, &str) {
    let end = text.find(|c| !is_digit(c)).unwrap_or(text.len());
    let (digits, unit) = text.split_at(end);
    (digits, unit.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_in_each_of_postgresqls_spellings() {
        for text in ["16", " 16 ", "+16", "0x10", "020", "15.5", "1.6e1"] {
            assert_eq!(integer(text), Some(16), "{text}");
        }
        for text in ["", "many", "'16'", "16MB", "09", "1 6"] {
            assert_eq!(integer(text), None, "{text}");
        }
    }

    #[test]
    fn a_time_is_rounded_to_the_unit_of_its_setting() {
        assert_eq!(milliseconds("2 min", 1), Some(120_000));
        assert_eq!(milliseconds("2", 1000), Some(2000));
        assert_eq!(milliseconds("400ms", 1000), Some(0));
        assert_eq!(milliseconds("2S", 1), None);
    }
}
