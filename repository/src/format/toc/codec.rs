//! How numbers, strings and entries are laid out in bytes.

use std::fmt;

use super::entry::{Entry, Text, number};

/// The first minor version of the archive format whose entries have a `relkind`.
const MINOR_WITH_RELKIND: u8 = 16;

#[derive(Debug, PartialEq)]
pub enum Error {
    /// More bytes may complete it.
    Short,
    Invalid(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short => f.write_str("it is cut short"),
            Self::Invalid(problem) => f.write_str(problem),
        }
    }
}

pub(super) struct Input<'a> {
    pub rest: &'a [u8],
}

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..length).ok_or(Error::Short)
    }

    /// A sign byte, then four bytes in little-endian order.
    pub fn int(&mut self) -> Result<i32, Error> {
        let &[sign, a, b, c, d] = self.take(5)? else {
            return Err(Error::Short);
        };
        let size = i32::try_from(u32::from_le_bytes([a, b, c, d]))
            .map_err(|_| Error::Invalid("a number is too large"))?;
        Ok(if sign == 0 { size } else { -size })
    }

    /// A length, which is negative for a missing string, and then the bytes.
    pub fn text(&mut self) -> Result<Text, Error> {
        let Ok(length) = usize::try_from(self.int()?) else {
            return Ok(None);
        };
        Ok(Some(self.take(length)?.to_vec()))
    }

    pub fn entry(&mut self, minor: u8) -> Result<Entry, Error> {
        let mut entry = Entry {
            id: self.int()?,
            has_data: self.int()? != 0,
            catalog: self.text()?,
            oid: self.text()?,
            tag: self.text()?,
            kind: self.text()?,
            section: self.int()?,
            definition: self.text()?,
            drop: self.text()?,
            copy: self.text()?,
            schema: self.text()?,
            tablespace: self.text()?,
            access_method: self.text()?,
            relkind: if minor >= MINOR_WITH_RELKIND {
                Some(self.int()?)
            } else {
                None
            },
            owner: self.text()?,
            ..Default::default()
        };
        self.text()?; // Whether the table has OIDs: always "false".
        while let Some(id) = self.text()? {
            let id = number(&id).ok_or(Error::Invalid("a dependency is not a number"))?;
            entry.dependencies.push(id);
        }
        Ok(entry)
    }
}

pub(super) struct Output(pub Vec<u8>);

impl Output {
    pub fn int(&mut self, value: i32) {
        self.0.push(u8::from(value < 0));
        self.0.extend(value.unsigned_abs().to_le_bytes());
    }

    pub fn text(&mut self, text: Option<&[u8]>) {
        self.int(text.map_or(-1, |text| text.len() as i32));
        self.0.extend(text.unwrap_or_default());
    }

    pub fn entry(&mut self, entry: &Entry) {
        self.int(entry.id);
        self.int(entry.has_data.into());
        for text in [&entry.catalog, &entry.oid, &entry.tag, &entry.kind] {
            self.text(text.as_deref());
        }
        self.int(entry.section);
        for text in [
            &entry.definition,
            &entry.drop,
            &entry.copy,
            &entry.schema,
            &entry.tablespace,
            &entry.access_method,
        ] {
            self.text(text.as_deref());
        }
        if let Some(relkind) = entry.relkind {
            self.int(relkind);
        }
        self.text(entry.owner.as_deref());
        self.text(Some(b"false"));
        for id in &entry.dependencies {
            self.text(Some(id.to_string().as_bytes()));
        }
        self.text(None);
        self.text(Some(&entry.file));
    }
}
