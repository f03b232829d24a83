//! The rows that a record inserts, updates or deletes, and the rows on a page.

use std::fmt;

use pg_repository::format::physical::RelationFile;

use super::blocks::{Block, Cursor, Parts};
use super::record::{MANAGER_HEAP, MANAGER_HEAP2, Record};
use super::{u16_at, u32_at};

const OPERATION: u8 = 0x70;
const INITIALIZES_PAGE: u8 = 0x80;
const INSERT: u8 = 0x00;
const DELETE: u8 = 0x10;
const UPDATE: u8 = 0x20;
const HOT_UPDATE: u8 = 0x40;
const IN_PLACE: u8 = 0x70;
const MULTI_INSERT: u8 = 0x50;

const DELETE_WITHDRAWS: u8 = 0x08;
const DELETE_MOVES: u8 = 0x10;
const UPDATE_HAS_PREFIX: u8 = 0x20;
const UPDATE_HAS_SUFFIX: u8 = 0x40;
const KEYS_UPDATED: u8 = 0x10;

/// A record leaves out this much of a row's header.
const FIXED_HEADER_BYTES: usize = 23;

/// The place of one version of a row in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid {
    pub block: u32,
    pub offset: u16,
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.block, self.offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Insert,
    Update,
    /// It may have changed a column of a unique index.
    UpdateOfKey,
    Delete,
    /// An update moves the row to another partition. Its insert follows.
    MoveOut,
    /// INSERT ... ON CONFLICT takes back the row that it has just inserted.
    Withdraw,
    /// A catalog's row is overwritten, which no rollback takes back.
    Overwrite,
}

pub struct RowChange<'a> {
    pub action: Action,
    pub file: RelationFile,
    pub old: Option<Tid>,
    pub new: Option<Tid>,
    /// How many bytes at the start of the new values are as in the old ones, and so are left out.
    pub same_bytes: usize,
    /// What follows those. The end may be left out too. `None` if only the page's image has them.
    pub values: Option<&'a [u8]>,
}

impl Record {
    /// `parts` must be this record's. `None` if it is not as the format says.
    pub fn row_changes<'a>(&self, parts: &Parts<'a>) -> Option<Vec<RowChange<'a>>> {
        let (manager, info) = self.kind();
        let main = parts.main_data;
        let Some(block) = parts.blocks.first() else {
            return Some(Vec::new());
        };
        let change = match (manager, info & OPERATION) {
            (MANAGER_HEAP, INSERT) => inserted(block, u16_at(main, 0)?, after_header(block.data)),
            (MANAGER_HEAP, DELETE) => {
                let flags = *main.get(7)?;
                let action = match flags {
                    _ if flags & DELETE_WITHDRAWS != 0 => Action::Withdraw,
                    _ if flags & DELETE_MOVES != 0 => Action::MoveOut,
                    _ => Action::Delete,
                };
                without_new_version(block, action, u16_at(main, 4)?)
            }
            (MANAGER_HEAP, IN_PLACE) => RowChange {
                action: Action::Overwrite,
                ..inserted(block, u16_at(main, 0)?, Some(block.data))
            },
            (MANAGER_HEAP, UPDATE | HOT_UPDATE) => {
                // Pages of the visibility map can follow those of the table.
                let old = parts.blocks.iter().rfind(|block| block.is_in_main_fork)?;
                updated(block, old, main)?
            }
            (MANAGER_HEAP2, MULTI_INSERT) => {
                return all_inserted(block, main, info & INITIALIZES_PAGE != 0);
            }
            _ => return Some(Vec::new()),
        };
        Some(vec![change])
    }
}

fn tid(block: &Block, offset: u16) -> Option<Tid> {
    Some(Tid {
        block: block.number,
        offset,
    })
}

/// A logged row begins with two masks, the length of its header, and the header's rest.
fn after_header(logged: &[u8]) -> Option<&[u8]> {
    let rest_of_header = usize::from(*logged.get(4)?).checked_sub(FIXED_HEADER_BYTES)?;
    logged.get(5 + rest_of_header..)
}

fn inserted<'a>(block: &Block, offset: u16, values: Option<&'a [u8]>) -> RowChange<'a> {
    RowChange {
        action: Action::Insert,
        file: block.file,
        old: None,
        new: tid(block, offset),
        same_bytes: 0,
        values,
    }
}

fn without_new_version<'a>(block: &Block, action: Action, offset: u16) -> RowChange<'a> {
    RowChange {
        action,
        file: block.file,
        old: tid(block, offset),
        new: None,
        same_bytes: 0,
        values: None,
    }
}

fn updated<'a>(new: &Block<'a>, old: &Block, main: &[u8]) -> Option<RowChange<'a>> {
    let changes_key = main.get(6)? & KEYS_UPDATED != 0;
    let flags = *main.get(7)?;
    let mut data = Cursor(new.data);
    let mut same_bytes = 0;
    if flags & UPDATE_HAS_PREFIX != 0 {
        same_bytes = data.u16().unwrap_or_default().into();
    }
    if flags & UPDATE_HAS_SUFFIX != 0 {
        data.u16();
    }
    Some(RowChange {
        action: if changes_key {
            Action::UpdateOfKey
        } else {
            Action::Update
        },
        file: new.file,
        old: tid(old, u16_at(main, 4)?),
        new: tid(new, u16_at(main, 12)?),
        same_bytes,
        values: after_header(data.0),
    })
}

fn all_inserted<'a>(
    block: &Block<'a>,
    main: &[u8],
    is_new_page: bool,
) -> Option<Vec<RowChange<'a>>> {
    /// Each row's length, its two masks and the length of its header.
    const ROW_HEADER_BYTES: usize = 7;
    let mut changes = Vec::new();
    let mut at = 0;
    for index in 0..u16_at(main, 2)? {
        let offset = if is_new_page {
            index + 1
        } else {
            u16_at(main, 4 + 2 * usize::from(index))?
        };
        let end = at + ROW_HEADER_BYTES + usize::from(u16_at(block.data, at).unwrap_or_default());
        let values = block.data.get(at + 2..end).and_then(after_header);
        changes.push(inserted(block, offset, values));
        at = end.next_multiple_of(2);
    }
    Some(changes)
}

/// One version of a row, as a page has it.
pub struct Tuple<'a> {
    pub offset: u16,
    pub values: &'a [u8],
    xmax: u32,
    hints: u16,
}

const XMAX_ONLY_LOCKS: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_ABORTED: u16 = 0x0200;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;

impl Tuple<'_> {
    /// A frozen row has both hints.
    pub fn is_known_as_inserted(&self) -> bool {
        self.hints & XMIN_COMMITTED != 0
    }

    pub fn may_be_deleted(&self) -> bool {
        self.xmax != 0 && self.hints & (XMAX_INVALID | XMAX_ONLY_LOCKS) == 0
    }

    pub fn is_known_as_dead(&self) -> bool {
        let is_aborted = self.hints & XMIN_ABORTED != 0 && !self.is_known_as_inserted();
        is_aborted || (self.may_be_deleted() && self.hints & XMAX_COMMITTED != 0)
    }
}

/// Every version that the page has, dead or not.
pub fn tuples(page: &[u8]) -> impl Iterator<Item = Tuple<'_>> {
    const ITEMS_AT: usize = 24;
    const NORMAL: u32 = 1;
    let items_end = usize::from(u16_at(page, 12).unwrap_or_default());
    let items = page.get(ITEMS_AT..items_end).unwrap_or_default();
    items.chunks_exact(4).zip(1..).filter_map(|(item, offset)| {
        let item = u32_at(item, 0).filter(|item| item >> 15 & 3 == NORMAL)?;
        let tuple = page
            .get((item & 0x7FFF) as usize..)?
            .get(..(item >> 17) as usize)?;
        Some(Tuple {
            offset,
            values: tuple.get(usize::from(*tuple.get(22)?)..)?,
            xmax: u32_at(tuple, 4)?,
            hints: u16_at(tuple, 20)?,
        })
    })
}
