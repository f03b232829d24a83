//! The rule `scramble`: a keyed permutation of a value's digits, and one of its letters. The length,
//! the punctuation and the letters' case stay.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes256, Aes256Enc};
use fpe::ff1::{FF1, FlexibleNumeralString};

use crate::key::Key;

/// FF1 is defined only for this many possible values, or more.
const MIN_VALUES_OF_FF1: u128 = 1_000_000;
const SHUFFLE_ROUNDS: u32 = 48;
/// FF1 takes quadratic time, so a long value is permuted in blocks.
const BLOCK: usize = 64;
/// The lowest smallint, integer and bigint, without their signs. No number crosses one of these, so
/// each still fits its type, and gets the same mask in a wider one.
const LIMITS: [u128; 3] = [1 << 15, 1 << 31, 1 << 63];

/// Numbers that differ only in their trailing zeros are equal, and so are their masks.
pub fn number(key: &Key, number: &str) -> Option<String> {
    let is_finite = !number.bytes().any(|byte| byte.is_ascii_alphabetic());
    if !is_finite {
        return Some(number.into());
    }
    let Some((whole, fraction)) = number.split_once('.') else {
        return text(key, number);
    };
    let whole = text(key, whole)?;

    // Read backwards, its trailing zeros are leading ones, which stay.
    let numerals = fraction.chars().rev().map(|digit| digit.to_digit(10));
    let numerals = numerals.map(|numeral| numeral.map(|numeral| numeral as u8));
    let mut digits: Vec<u8> = numerals.collect::<Option<_>>()?;
    permute_digits(key, &mut digits, whole.as_bytes())?;
    let fraction = String::from_iter(digits.iter().rev().map(|digit| char::from(b'0' + digit)));
    Some(format!("{whole}.{fraction}"))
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
                self.shuffle(block, values as u32, &tweak);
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
    /// The tweak comes from the key, so it is secret, and serves as the key of the rounds.
    fn shuffle(&self, block: &mut [u8], values: u32, tweak: &[u8; 32]) {
        let cipher = Aes256Enc::new(tweak.into());
        let hash = |round: u32, input: u32| {
            let numbers =
                (u128::from(round) << 64) | (u128::from(values) << 32) | u128::from(input);
            let mut block = numbers.to_be_bytes().into();
            cipher.encrypt_block(&mut block);
            u128::from_be_bytes(block.into()) as u64
        };

        let mut value = value_of(block, self.radix) as u32;
        for round in 0..SHUFFLE_ROUNDS {
            let pivot = (hash(round, values) % u64::from(values)) as u32;
            let partner = (pivot + values - value) % values;
            if hash(round, value.max(partner)).is_multiple_of(2) {
                value = partner;
            }
        }
        for numeral in block.iter_mut().rev() {
            *numeral = (value % self.radix as u32) as u8;
            value /= self.radix as u32;
        }
    }
}
