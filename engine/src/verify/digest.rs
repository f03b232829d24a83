//! A hash of rows in COPY's text format that depends on neither the order of the rows nor that of
//! the columns. A restore reorders rows, and partitions of one table may order columns differently.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub rows: i64,
    sum: u128,
}

impl std::ops::AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            rows: self.rows + other.rows,
            sum: self.sum.wrapping_add(other.sum),
        };
    }
}

#[derive(Clone)]
pub struct Hasher {
    seeds: Vec<u64>,
    /// The start of a row whose end has not come yet.
    unfinished: Vec<u8>,
    pub digest: Digest,
}

impl Hasher {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        let seeds = columns
            .into_iter()
            .map(|name| xxh3_64(name.as_bytes()))
            .collect();
        Self {
            seeds,
            unfinished: Vec::new(),
            digest: Digest::default(),
        }
    }

    /// Takes any piece of the text. No server encoding has a tab or a line feed within a character.
    pub fn update(&mut self, mut text: &[u8]) {
        while let Some(end) = memchr::memchr(b'\n', text) {
            let mut start = std::mem::take(&mut self.unfinished);
            if start.is_empty() {
                self.row(&text[..end]);
            } else {
                start.extend_from_slice(&text[..end]);
                self.row(&start);
            }
            text = &text[end + 1..];
        }
        self.unfinished.extend_from_slice(text);
    }

    fn row(&mut self, row: &[u8]) {
        let hashes = row
            .split(|&byte| byte == b'\t')
            .zip(&self.seeds)
            .map(|(value, &seed)| xxh3_64_with_seed(value, seed));
        let row_hash = hashes.fold(0, u64::wrapping_add);
        self.digest += Digest {
            rows: 1,
            sum: xxh3_128(&row_hash.to_le_bytes()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(columns: [&str; 2], pieces: &[&str]) -> Digest {
        let mut hasher = Hasher::new(columns);
        for piece in pieces {
            hasher.update(piece.as_bytes());
        }
        hasher.digest
    }

    #[test]
    fn order_does_not_count_and_every_value_does() {
        let original = digest(["a", "b"], &["1\tx\n2\ty\n"]);
        assert_eq!(digest(["b", "a"], &["y\t", "2\nx", "\t1\n"]), original);
        for other in ["1\ty\n2\tx\n", "x\t1\ny\t2\n", "1\tx\n1\tx\n", "1\tx\n"] {
            assert_ne!(digest(["a", "b"], &[other]), original);
        }
    }
}
