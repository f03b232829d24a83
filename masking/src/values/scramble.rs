//! The rule `scramble`: a keyed permutation of a value's digits, and one of its letters. The length,
//! the punctuation and the letters' case stay.

use aes::Aes256;
use fpe::ff1::{FF1, FlexibleNumeralString};

use crate::key::Key;

/// FF1 is defined only for this many possible values, or more.
const MIN_VALUES_OF_FF1: u128 = 1_000_000;
const SHUFFLE_ROUNDS: u8 = 48;
/// FF1 takes quadratic time, so a long value is permuted in blocks.
const BLOCK: usize = 64;
/// The lowest smallint, integer and bigint, without their signs. No number crosses one of these, so
/// each still fits its type, and gets the same mask in a wider one.
const LIMITS: [u128; 3] = [1 << 15, 1 << 31, 1 << 63];

pub fn number(key: &Key, number: &str) -> Option<String> {
    let is_finite = !number.bytes().any(|byte| byte.is_ascii_alphabetic());
    if is_finite {
        text(key, number)
    } else {
        Some(number.into())
    }
}

pub fn text(key: &Key, text: &str) -> Option<String> {
    let mut bytes = in_ascii(key, text);
    let numerals = |is_wanted: fn(&u8) -> bool, zero: u8| {
        let wanted = bytes.iter().filter(|byte| is_wanted(byte));
        Vec::from_iter(wanted.map(|byte| byte.to_ascii_lowercase() - zero))
    };
    let mut digits = numerals(u8::is_ascii_digit, b'0');
    let mut letters = numerals(u8::is_ascii_alphabetic, b'a');
    let of_letters = Permutation {
        key,
        cipher: &key.letters,
        radix: 26,
    };
    of_letters.in_blocks(&mut letters, &digits)?;
    permute_digits(key, &mut digits, &letters)?;

    let mut digits = digits.into_iter();
    let mut letters = letters.into_iter();
    for byte in &mut bytes {
        match byte {
            b'0'..=b'9' => *byte = b'0' + digits.next()?,
            b'a'..=b'z' => *byte = b'a' + letters.next()?,
            b'A'..=b'Z' => *byte = b'A' + letters.next()?,
            _ => {}
        }
    }
    String::from_utf8(bytes).ok()
}

/// Each other character becomes a letter that depends on the whole text.
fn in_ascii(key: &Key, text: &str) -> Vec<u8> {
    if text.is_ascii() {
        return text.into();
    }
    let of_the_text = key.scramble.of(&[b"text", text.as_bytes()]);
    let in_ascii = |(place, character): (usize, char)| {
        if character.is_ascii() {
            return character as u8;
        }
        let place = (place as u64).to_be_bytes();
        let hash = key.scramble.number_of(&[b"letter", &of_the_text, &place]);
        b'a' + (hash % 26) as u8
    };
    text.chars().enumerate().map(in_ascii).collect()
}

/// Leading zeros stay, and the number after them is permuted until it is in its own band again.
fn permute_digits(key: &Key, digits: &mut [u8], tweak: &[u8]) -> Option<()> {
    let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
    let number = &mut digits[zeros..];
    let Some(own_band) = band(number) else {
        return Some(());
    };
    let permutation = Permutation {
        key,
        cipher: &key.digits,
        radix: 10,
    };
    loop {
        permutation.in_blocks(number, tweak)?;
        if band(number) == Some(own_band) {
            return Some(());
        }
    }
}

/// How many limits are below the number. `None` for a limit itself, and with a leading zero.
fn band(digits: &[u8]) -> Option<usize> {
    let value = value_of(digits, 10);
    let is_in_a_band = *digits.first()? != 0 && !LIMITS.contains(&value);
    is_in_a_band.then(|| LIMITS.iter().filter(|&&limit| limit < value).count())
}

fn value_of(numerals: &[u8], radix: u128) -> u128 {
    numerals.iter().fold(0, |value: u128, &numeral| {
        value.saturating_mul(radix).saturating_add(numeral.into())
    })
}

struct Permutation<'a> {
    key: &'a Key,
    cipher: &'a FF1<Aes256>,
    radix: u128,
}

impl Permutation<'_> {
    /// Each tweak chooses another permutation.
    fn in_blocks(&self, numerals: &mut [u8], tweak: &[u8]) -> Option<()> {
        let mut tweak = self.key.scramble.of(&[b"tweak", tweak]);
        for block in numerals.chunks_mut(BLOCK) {
            let values = self.radix.saturating_pow(block.len() as u32);
            if values < MIN_VALUES_OF_FF1 {
                self.shuffle(block, values, &tweak);
            } else {
                self.encrypt(block, &tweak)?;
            }
            tweak = self.key.scramble.of(&[b"block", &tweak, block]);
        }
        Some(())
    }

    fn encrypt(&self, block: &mut [u8], tweak: &[u8]) -> Option<()> {
        let numerals = Vec::from_iter(block.iter().map(|&numeral| u16::from(numeral)));
        let plain = FlexibleNumeralString::from(numerals);
        let encrypted: Vec<u16> = self.cipher.encrypt(tweak, &plain).ok()?.into();
        for (numeral, new) in block.iter_mut().zip(encrypted) {
            *numeral = new as u8;
        }
        Some(())
    }

    /// The shuffle "swap or not" of Hoang, Morris and Rogaway, which works for any number of values.
    fn shuffle(&self, block: &mut [u8], values: u128, tweak: &[u8]) {
        let hash = |round: u8, input: u128| {
            let numbers = [input as u32, values as u32].map(u32::to_be_bytes);
            let parts = [tweak, &[round], numbers.as_flattened()];
            self.key.scramble.number_of(&parts)
        };
        let mut value = value_of(block, self.radix);
        for round in 0..SHUFFLE_ROUNDS {
            let pivot = hash(round, values) % values;
            let partner = (pivot + values - value) % values;
            if hash(round, value.max(partner)).is_multiple_of(2) {
                value = partner;
            }
        }
        for numeral in block.iter_mut().rev() {
            *numeral = (value % self.radix) as u8;
            value /= self.radix;
        }
    }
}
