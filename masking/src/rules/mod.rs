//! A rules file, and the rules in it.

mod paths;
mod read;
mod yaml;

use std::fmt;

use pg_core::{Failure, Reason, Result, text};

pub use self::paths::{Node, Paths};
pub use self::yaml::quoted;

/// A draft has this word where no rule is both safe and possible.
pub const UNDECIDED: &str = "undecided";
/// A failure's cause is cut at 2000 bytes.
const ROOM_FOR_A_LIST: usize = 1800;

#[derive(Debug, Default)]
pub struct Rules {
    /// Each with its name as it is typed.
    pub(crate) tables: Vec<(String, TableRules)>,
    /// What is wrong in the file, whatever the database.
    pub problems: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum TableRules {
    Empty,
    /// A rule that cannot be read is `None`, and is among the problems.
    Columns(Vec<(String, Option<Rule>)>),
    /// It is among the problems.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Keep,
    Clear,
    Constant(String),
    Name,
    Email,
    Token,
    Scramble,
    Date,
    Json(Paths),
}

impl Rules {
    /// Fails only if the text is not YAML. Any other mistake is one of the problems.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(read::rules(yaml::parse(text)?))
    }

    pub fn table_count(&self) -> usize {
        self.tables.len()
    }
}

impl Rule {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Clear => "clear",
            Self::Constant(_) => "constant",
            Self::Name => "name",
            Self::Email => "email",
            Self::Token => "token",
            Self::Scramble => "scramble",
            Self::Date => "date",
            Self::Json(_) => "json",
        }
    }

    /// True if different values get different masks.
    pub fn keeps_values_apart(&self) -> bool {
        matches!(
            self,
            Self::Keep | Self::Email | Self::Token | Self::Scramble
        )
    }
}

/// As YAML, on one line.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "{{constant: {}}}", quoted(value)),
            Self::Json(paths) if !paths.listed.is_empty() => {
                let entry = |(path, rule): &(String, Rule)| format!("{}: {rule}", quoted(path));
                let entries = Vec::from_iter(paths.listed.iter().map(entry));
                write!(f, "{{json: {{{}}}}}", entries.join(", "))
            }
            _ => f.write_str(self.word()),
        }
    }
}

/// A byte order mark may say that the file is UTF-16.
pub fn text_of_file(content: &[u8]) -> Result<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(content);
    if is_malformed {
        return Err(Failure::new(
            Reason::InvalidConfiguration,
            "the masking rules are not in UTF-8",
            "save the file in that encoding",
        ));
    }
    Ok(text.into())
}

/// The failure that lists the problems, as far as they fit into a status.
pub fn refusal(problems: &[String], hint: &str) -> Failure {
    let count = text::count(problems.len() as i64, "problem");
    let mut cause = format!("the masking rules have {count}:");
    for (listed, problem) in problems.iter().enumerate() {
        let line = text::clip(problem, ROOM_FOR_A_LIST / 2);
        if cause.len() + line.len() > ROOM_FOR_A_LIST {
            cause += &format!(
                "\n  and {} more, which the log lists",
                problems.len() - listed
            );
            break;
        }
        cause += &format!("\n  {line}");
    }
    Failure::new(Reason::MaskRejected, cause, hint)
}

#[cfg(test)]
mod tests;
