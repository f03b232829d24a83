//! The pages that a record refers to. Its body has a header for each, and then all their data.

use pg_repository::format::physical::RelationFile;

use super::image::Image;
use super::record::Record;

pub(super) const SHORT_DATA: u8 = 255;
pub(super) const LONG_DATA: u8 = 254;
pub(super) const ORIGIN: u8 = 253;
pub(super) const TOP_TRANSACTION: u8 = 252;
const LAST_BLOCK_ID: u8 = 32;

const FORK: u8 = 0x0F;
const HAS_IMAGE: u8 = 0x10;
const SAME_RELATION: u8 = 0x80;

pub struct Parts<'a> {
    pub blocks: Vec<Block<'a>>,
    pub(super) main_data: &'a [u8],
}

pub struct Block<'a> {
    pub file: RelationFile,
    /// False for the free space map and the visibility map.
    pub is_in_main_fork: bool,
    pub number: u32,
    /// The page as it is after the change.
    pub image: Option<Image<'a>>,
    pub(super) data: &'a [u8],
}

/// Takes values from the front of some bytes.
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u16(&mut self) -> Option<u16> {
        super::u16_at(self.bytes(2)?, 0)
    }

    pub fn u32(&mut self) -> Option<u32> {
        super::u32_at(self.bytes(4)?, 0)
    }
}

impl Record {
    /// `None` if the body is not as the format says, or is too long to be kept.
    pub fn parts(&self, major: u32) -> Option<Parts<'_>> {
        let mut body = Cursor(&self.body);
        let mut blocks: Vec<Block> = Vec::new();
        let mut data_lengths = [0; LAST_BLOCK_ID as usize + 1];
        let mut payload_bytes = 0;
        while body.0.len() > payload_bytes {
            match body.u8()? {
                SHORT_DATA => {
                    body.u8()?;
                    break;
                }
                LONG_DATA => {
                    body.u32()?;
                    break;
                }
                ORIGIN => drop(body.u16()?),
                TOP_TRANSACTION => drop(body.u32()?),
                ..=LAST_BLOCK_ID => {
                    let (block, data_bytes) = read_header(&mut body, blocks.last(), major)?;
                    let image_bytes = block.image.as_ref().map_or(0, |image| image.stored_bytes);
                    payload_bytes += image_bytes + data_bytes;
                    *data_lengths.get_mut(blocks.len())? = data_bytes;
                    blocks.push(block);
                }
                _ => return None,
            }
        }
        for (block, data_bytes) in blocks.iter_mut().zip(data_lengths) {
            if let Some(image) = &mut block.image {
                image.stored = body.bytes(image.stored_bytes)?;
            }
            block.data = body.bytes(data_bytes)?;
        }
        Some(Parts {
            blocks,
            main_data: body.0,
        })
    }
}

/// Also returns the length of the block's data.
fn read_header<'a>(
    body: &mut Cursor,
    previous: Option<&Block>,
    major: u32,
) -> Option<(Block<'a>, usize)> {
    let flags = body.u8()?;
    let data_bytes = body.u16()?;
    let image = match flags & HAS_IMAGE {
        0 => None,
        _ => Some(Image::read_header(body, major)?),
    };
    let file = if flags & SAME_RELATION == 0 {
        let _tablespace = body.u32()?;
        RelationFile {
            database: body.u32()?,
            number: body.u32()?,
        }
    } else {
        previous?.file
    };
    let block = Block {
        file,
        is_in_main_fork: flags & FORK == 0,
        number: body.u32()?,
        image,
        data: &[],
    };
    Some((block, data_bytes.into()))
}
