//! The `--keep` rules, and how one of them counts backups.

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::Backup;
use crate::coverage::Coverage;
use crate::cron;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
#[command(next_help_heading = "Retention (with no rule, every good backup is kept)")]
pub struct Retention {
    /// Keep this many of the newest backups.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_last: Option<i32>,
    /// Keep the newest backup of each hour, for this many hours that have a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_hourly: Option<i32>,
    /// Keep the newest backup of each day, for this many days that have a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_daily: Option<i32>,
    /// Keep the newest backup of each week, for this many weeks that have a backup. A week begins
    /// on Monday.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_weekly: Option<i32>,
    /// Keep the newest backup of each month, for this many months that have a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_monthly: Option<i32>,
    /// Keep the newest backup of each year, for this many years that have a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    #[arg(long, value_name = "N", value_parser = parse_count)]
    pub keep_yearly: Option<i32>,
}

fn parse_count(text: &str) -> Result<i32, String> {
    let count: i64 = text.parse().map_err(|_| "must be a whole number")?;
    if count < 1 {
        return Err("must be at least 1".into());
    }
    i32::try_from(count).map_err(|_| format!("must be at most {}", i32::MAX))
}

/// From `daily=30,monthly=12`, or `all`.
impl std::str::FromStr for Retention {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let mut retention = Self::default();
        let typed = typed.trim().to_lowercase();
        if typed == "all" {
            return Ok(retention);
        }
        let usage = "write all, or rules such as daily=30,monthly=12; the rules are last, hourly, \
                     daily, weekly, monthly and yearly";
        for rule in typed.split(',') {
            let (name, count) = rule.split_once('=').ok_or(usage)?;
            let field = match name.trim() {
                "last" => &mut retention.keep_last,
                "hourly" => &mut retention.keep_hourly,
                "daily" => &mut retention.keep_daily,
                "weekly" => &mut retention.keep_weekly,
                "monthly" => &mut retention.keep_monthly,
                "yearly" => &mut retention.keep_yearly,
                _ => return Err(usage.into()),
            };
            if field.replace(parse_count(count.trim())?).is_some() {
                return Err(format!("{} is given twice", name.trim()));
            }
        }
        Ok(retention)
    }
}

impl Retention {
    /// The rules that are set. None has counted a backup yet.
    pub(super) fn rules<'a>(&self) -> Vec<Rule<'a>> {
        let all = [
            ("last", self.keep_last, None),
            ("hourly", self.keep_hourly, Some("%F %H:00 %Z")),
            ("daily", self.keep_daily, Some("%F")),
            ("weekly", self.keep_weekly, Some("%G-W%V")),
            ("monthly", self.keep_monthly, Some("%Y-%m")),
            ("yearly", self.keep_yearly, Some("%Y")),
        ];
        let mut rules = Vec::new();
        for (name, count, period_format) in all {
            if let Some(count) = count {
                rules.push(Rule {
                    name,
                    count: count.max(1) as usize,
                    period_format,
                    counted: Vec::new(),
                });
            }
        }
        rules
    }

    pub fn describe(&self) -> String {
        let rules: Vec<String> = self
            .rules()
            .iter()
            .map(|rule| match rule.period_format {
                Some(_) => format!("{} {}", rule.count, rule.name),
                None => format!("the last {}", rule.count),
            })
            .collect();
        if rules.is_empty() {
            "all".into()
        } else {
            rules.join(", ")
        }
    }
}

/// One `--keep` rule.
pub(super) struct Rule<'a> {
    name: &'static str,
    count: usize,
    /// The format that turns a time into the name of its period. `None` if each backup is a period
    /// of its own.
    period_format: Option<&'static str>,
    /// The backups that it has counted so far, newest first.
    counted: Vec<Counted<'a>>,
}

struct Counted<'a> {
    period: String,
    coverage: Coverage<'a>,
}

impl<'a> Rule<'a> {
    /// Counts the backup if this rule keeps it, and returns the reason, such as "daily 2026-12-25".
    /// Backups must be given newest first.
    pub(super) fn keep(
        &mut self,
        backup: &Backup,
        coverage: &Coverage<'a>,
        zone: Tz,
    ) -> Option<String> {
        let period = match self.period_format {
            Some(format) => cron::local(backup.started_at(), zone)
                .format(format)
                .to_string(),
            // Two objects for one folder count once. The other one is deleted, and its finalizer
            // keeps the data.
            None => backup.restorable_url().unwrap_or_default().into(),
        };
        // Only the backups that replace this one count against it. One that holds less does not.
        let mut covered_periods: Vec<&String> = self
            .counted
            .iter()
            .filter(|newer| newer.coverage.replaces(coverage))
            .map(|newer| &newer.period)
            .collect();
        covered_periods.dedup();
        if covered_periods.len() >= self.count || covered_periods.contains(&&period) {
            return None;
        }
        let reason = match self.period_format {
            Some(_) => format!("{} {period}", self.name),
            None => self.name.into(),
        };
        // A backup that failed its verification is kept, because it may be the only one of its
        // period. It is not counted, so it causes no other backup to be deleted.
        if backup.verification_failure().is_none() {
            self.counted.push(Counted {
                period,
                coverage: coverage.clone(),
            });
        }
        Some(reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_count_is_refused_in_plain_words() {
        assert_eq!(parse_count("7"), Ok(7));
        assert_eq!(parse_count("0").unwrap_err(), "must be at least 1");
        assert_eq!(parse_count("x").unwrap_err(), "must be a whole number");
        assert_eq!(
            parse_count("2147483648").unwrap_err(),
            "must be at most 2147483647"
        );
    }
}
