//! The rules `token` and `email`: 128 bits of a keyed hash, in a form that the column's type takes.

use std::net::Ipv6Addr;

use crate::key::Key;
use crate::schema::Kind;

/// The top-level domain `.invalid` is reserved, so no mail can be delivered there.
const DOMAIN: &str = "@mask.invalid";
pub const TOKEN_LENGTH: usize = 32;
pub const EMAIL_LENGTH: usize = TOKEN_LENGTH + DOMAIN.len();
const DASHES_OF_A_UUID: [usize; 4] = [8, 13, 18, 23];

pub fn email(key: &Key, text: &str) -> String {
    in_hex(key.email.number_of(&[text.as_bytes()])) + DOMAIN
}

/// A text that holds a UUID gets the same mask as a value of the type uuid.
pub fn mask(key: &Key, kind: &Kind, text: &str) -> String {
    let bits = key.token.number_of(&[text.as_bytes()]);
    match kind {
        Kind::Bytea => format!("\\x{}", in_hex(bits)),
        Kind::Inet => private_address(bits).to_string(),
        _ if is_a_uuid(text) => random_uuid(bits),
        _ => in_hex(bits),
    }
}

fn in_hex(bits: u128) -> String {
    format!("{bits:032x}")
}

/// It is in fd00::/8, which is never routed on the internet.
fn private_address(bits: u128) -> Ipv6Addr {
    let mut octets = bits.to_be_bytes();
    octets[0] = 0xfd;
    octets.into()
}

fn is_a_uuid(text: &str) -> bool {
    let is_right = |(place, byte): (usize, u8)| {
        if DASHES_OF_A_UUID.contains(&place) {
            byte == b'-'
        } else {
            byte.is_ascii_hexdigit()
        }
    };
    text.len() == 36 && text.bytes().enumerate().all(is_right)
}

/// It has the version and the variant of a random one, because some applications check those.
fn random_uuid(bits: u128) -> String {
    let mut octets = bits.to_be_bytes();
    octets[6] = 0x40 | (octets[6] & 0x0f);
    octets[8] = 0x80 | (octets[8] & 0x3f);
    let mut uuid = in_hex(u128::from_be_bytes(octets));
    for place in DASHES_OF_A_UUID {
        uuid.insert(place, '-');
    }
    uuid
}
