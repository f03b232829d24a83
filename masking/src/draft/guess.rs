//! Which rules a column may want, going by its name and its type.

use crate::rules::{Paths, Rule};
use crate::schema::{Column, Kind, Table};

/// These hold nothing of a person, and their tools need them as they are.
const TABLES_OF_TOOLS: &[&str] = &[
    "spatial_ref_sys",
    "schema_migrations",
    "ar_internal_metadata",
    "alembic_version",
    "django_migrations",
    "flyway_schema_history",
    "__EFMigrationsHistory",
];
const OF_AN_EMAIL: &[&str] = &["email", "emails", "mail", "emailaddress"];
const OF_A_NAME: &[&str] = &[
    "firstname",
    "lastname",
    "givenname",
    "familyname",
    "middlename",
    "maidenname",
    "fullname",
    "displayname",
    "nickname",
    "surname",
    "forename",
    "realname",
    "contactname",
    "customername",
];
const OF_A_SECRET: &[&str] = &[
    "username",
    "login",
    "password",
    "passwd",
    "pwd",
    "secret",
    "token",
    "salt",
    "apikey",
    "otp",
    "session",
    "ip",
    "ipaddress",
];
const OF_A_NUMBER: &[&str] = &[
    "phone",
    "phones",
    "phonenumber",
    "telephone",
    "tel",
    "mobile",
    "fax",
    "msisdn",
    "ssn",
    "iban",
    "passport",
    "taxid",
    "taxnumber",
    "nationalid",
    "cardnumber",
    "creditcard",
    "accountnumber",
    "zip",
    "zipcode",
    "postal",
    "postcode",
    "salary",
    "income",
    "pin",
    "cvv",
    "pan",
    "ccnum",
    "ccnumber",
    "nhsnumber",
    "routingnumber",
    "imei",
    "otp",
    "ipv",
];
const OF_AN_ADDRESS: &[&str] = &["address", "addr", "street", "city"];
const OF_A_BIRTH: &[&str] = &[
    "birth",
    "birthday",
    "birthdate",
    "dateofbirth",
    "born",
    "dob",
    "bday",
    "death",
];
const OF_A_TRAIT: &[&str] = &[
    "gender",
    "sex",
    "religion",
    "ethnicity",
    "race",
    "diagnosis",
    "age",
    "lat",
    "latitude",
    "lon",
    "lng",
    "longitude",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Nothing suggests that it is personal.
    Harmless,
    /// It can hold anything, so only the user knows.
    FreeText,
    Personal,
}

pub struct Guess {
    pub verdict: Verdict,
    /// The best comes first.
    pub rules: Vec<Rule>,
}

pub fn guess(table: &Table, column: &Column) -> Guess {
    let guess = |verdict, rules| Guess { verdict, rules };
    if TABLES_OF_TOOLS.contains(&table.name.as_str()) {
        return guess(Verdict::Harmless, vec![Rule::Keep]);
    }
    if let Some(rules) = for_a_personal_column(column) {
        return guess(Verdict::Personal, rules);
    }
    let nothing = Rule::Constant(String::new());
    let rules = match &column.r#type.kind {
        _ if column.has_listed_values => return guess(Verdict::Harmless, vec![Rule::Keep]),
        Kind::Uuid | Kind::Number | Kind::Date | Kind::Enum(_) | Kind::Measure => {
            return guess(Verdict::Harmless, vec![Rule::Keep]);
        }
        Kind::Json => vec![Rule::Json(Paths::default()), Rule::Clear],
        Kind::Other if column.r#type.in_sql == "tsvector" => vec![Rule::Clear, nothing],
        _ => vec![Rule::Clear, Rule::Token, Rule::Scramble],
    };
    guess(Verdict::FreeText, rules)
}

fn for_a_personal_column(column: &Column) -> Option<Vec<Rule>> {
    let words = words(&column.name);
    let has = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let kind = &column.r#type.kind;
    let is_a_reference = has(&["id"]) && !has(&["taxid", "nationalid"]);
    let is_a_flag = column.r#type.in_sql == "boolean";
    let best = match kind {
        Kind::Inet => Rule::Token,
        _ if has(OF_A_TRAIT) && !is_a_flag && !is_a_reference => {
            let is_a_number = *kind == Kind::Number || *kind == Kind::Measure;
            let zero = is_a_number.then(|| Rule::Constant("0".into()));
            return Some([Rule::Clear].into_iter().chain(zero).collect());
        }
        Kind::Date if has(OF_A_BIRTH) => Rule::Date,
        Kind::Number if (has(OF_A_NUMBER) || has(OF_A_BIRTH)) && !is_a_reference => Rule::Scramble,
        Kind::Measure if has(OF_A_NUMBER) && !is_a_flag => {
            return Some(vec![Rule::Clear, Rule::Constant("0".into())]);
        }
        Kind::Uuid | Kind::Bytea if has(OF_A_SECRET) && !is_a_reference => Rule::Token,
        _ if !kind.is_text() || column.has_listed_values => return None,
        _ if has(OF_AN_EMAIL) => Rule::Email,
        _ if has(OF_A_NAME) => Rule::Name,
        _ if has(OF_A_SECRET) => Rule::Token,
        _ if has(OF_A_NUMBER) || has(OF_A_BIRTH) || has(OF_AN_ADDRESS) => Rule::Scramble,
        _ => return None,
    };
    Some(vec![best, Rule::Token, Rule::Scramble, Rule::Clear])
}

/// The words of `first_name` or `firstName`, and each two neighbours as one word.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if !character.is_alphabetic() || (character.is_uppercase() && follows_lower_case) {
            spaced.push(' ');
        }
        if character.is_alphabetic() {
            spaced.extend(character.to_lowercase());
        }
        follows_lower_case = character.is_lowercase();
    }
    let single = Vec::from_iter(spaced.split_whitespace());
    let pairs = single.windows(2).map(<[&str]>::concat);
    single
        .iter()
        .map(ToString::to_string)
        .chain(pairs)
        .collect()
}
