//! The rule `name`: one word for a value of one word, and two for any other.

use crate::key::Key;

/// Two of the longest names, and a space.
pub const NAME_LENGTH: usize = 15;

/// Each of them passes for a given name and for a family name. Their order must never change.
const NAMES: [&str; 64] = [
    "Adair", "Amani", "Arden", "Ariel", "Avery", "Bailey", "Blair", "Blake", "Bruno", "Cameron",
    "Carson", "Casey", "Chen", "Dakota", "Dale", "Devon", "Drew", "Eden", "Elias", "Ellis",
    "Emery", "Finley", "Florian", "Francis", "Gale", "Hadley", "Harper", "Hayden", "Idris",
    "Imani", "Jordan", "Karim", "Kendall", "Kim", "Kiran", "Lane", "Lee", "Lennox", "Logan",
    "Luca", "Marin", "Marlow", "Mika", "Morgan", "Noel", "Noor", "Oakley", "Parker", "Perry",
    "Quinn", "Reese", "Remy", "Riley", "Robin", "Rowan", "Sage", "Sasha", "Sawyer", "Shay",
    "Sidney", "Taylor", "Vidal", "Wren", "Yuki",
];

pub fn mask(key: &Key, text: &str) -> String {
    let hash = key.name.of(&[text.as_bytes()]);
    let words = Vec::from_iter(text.split_whitespace());
    let pick = |&byte: &u8| {
        let from_there = NAMES.iter().cycle().skip(byte.into());
        let mut candidates = from_there.take(NAMES.len()).copied();
        let is_real = |name: &str| words.iter().any(|word| word.eq_ignore_ascii_case(name));
        candidates.find(|name| !is_real(name)).unwrap_or_default()
    };
    let count = words.len().clamp(1, 2);
    Vec::from_iter(hash.iter().take(count).map(pick)).join(" ")
}
