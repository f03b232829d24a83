//! The image of a whole page, which a record has for the page's first change after a checkpoint.

use super::PAGE_BYTES;
use super::blocks::Cursor;

const HAS_HOLE: u8 = 0x01;

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    None,
    Pglz,
    Lz4,
    Zstd,
}

impl Compression {
    fn of(flags: u8, major: u32) -> Self {
        match major {
            ..=14 if flags & 0x02 != 0 => Self::Pglz,
            15.. if flags & 0x04 != 0 => Self::Pglz,
            15.. if flags & 0x08 != 0 => Self::Lz4,
            15.. if flags & 0x10 != 0 => Self::Zstd,
            _ => Self::None,
        }
    }
}

pub struct Image<'a> {
    pub(super) stored_bytes: usize,
    pub(super) stored: &'a [u8],
    /// The free space in the middle of the page is left out.
    hole_at: usize,
    compression: Compression,
}

impl Image<'_> {
    pub(super) fn read_header(body: &mut Cursor, major: u32) -> Option<Self> {
        let stored_bytes = body.u16()?.into();
        let hole_at = body.u16()?.into();
        let flags = body.u8()?;
        let compression = Compression::of(flags, major);
        if flags & HAS_HOLE != 0 && compression != Compression::None {
            let _hole_bytes = body.u16()?;
        }
        Some(Self {
            stored_bytes,
            stored: &[],
            hole_at,
            compression,
        })
    }

    /// `None` if the image is not as the format says.
    pub fn page(&self) -> Option<Vec<u8>> {
        let page_bytes = PAGE_BYTES as usize;
        let mut page = match self.compression {
            Compression::None => self.stored.to_vec(),
            Compression::Pglz => unpack_pglz(self.stored)?,
            Compression::Lz4 => lz4_flex::decompress(self.stored, page_bytes).ok()?,
            Compression::Zstd => zstd::bulk::decompress(self.stored, page_bytes).ok()?,
        };
        let hole_bytes = page_bytes.checked_sub(page.len())?;
        if self.hole_at > page.len() {
            return None;
        }
        page.splice(
            self.hole_at..self.hole_at,
            std::iter::repeat_n(0, hole_bytes),
        );
        Some(page)
    }
}

/// PostgreSQL's own format. Each bit of a control byte says whether the next item is one byte, or
/// repeats earlier bytes.
fn unpack_pglz(packed: &[u8]) -> Option<Vec<u8>> {
    const SHORTEST_MATCH: usize = 3;
    const HAS_MORE_LENGTH: usize = 18;
    let mut input = Cursor(packed);
    let mut plain = Vec::new();
    while let Some(control) = input.u8() {
        for bit in 0..8 {
            let Some(first) = input.u8() else {
                break;
            };
            if control & (1 << bit) == 0 {
                plain.push(first);
                continue;
            }
            let distance = usize::from(first >> 4) << 8 | usize::from(input.u8()?);
            let mut length = usize::from(first & 0x0F) + SHORTEST_MATCH;
            if length == HAS_MORE_LENGTH {
                length += usize::from(input.u8()?);
            }
            for _ in 0..length {
                plain.push(*plain.get(plain.len().checked_sub(distance)?)?);
            }
        }
        if plain.len() > PAGE_BYTES as usize {
            return None;
        }
    }
    Some(plain)
}
