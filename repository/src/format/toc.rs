//! pg_dump's table of contents: read from the start of a custom archive or from `toc.dat`, and written as `toc.dat`.
//! Its strings are bytes in the dump's encoding. No length in it is trusted further than the bytes that follow.

use std::collections::HashMap;
use std::ops::RangeInclusive;

/// A million entries or so.
pub const MAX_BYTES: usize = 512 << 20;
/// Archive 1.14 is that of PostgreSQL 13 to 15, 1.15 of 16, and 1.16 of 17 and 18.
const MINORS: RangeInclusive<u8> = 14..=16;
const FORMAT_AT: usize = 10;
const CUSTOM: u8 = 1;
const DIRECTORY: u8 = 3;

const NO_SECTION: i32 = 1;
const PRE_DATA: i32 = 2;

type Text = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
pub enum Error {
    /// More bytes may complete it.
    Short,
    Invalid(&'static str),
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Invalid(what) = self {
            what
        } else {
            "it is cut short"
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Toc {
    /// Everything before the count of entries.
    header: Vec<u8>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub id: i32,
    pub has_data: bool,
    catalog: Text,
    oid: Text,
    tag: Text,
    kind: Text,
    section: i32,
    definition: Text,
    drop: Text,
    copy: Text,
    schema: Text,
    tablespace: Text,
    access_method: Text,
    relkind: Option<i32>,
    owner: Text,
    pub dependencies: Vec<i32>,
    file: Vec<u8>,
}

impl Entry {
    pub fn is(&self, kind: &str) -> bool {
        self.kind() == kind.as_bytes()
    }

    pub fn kind(&self) -> &[u8] {
        self.kind.as_deref().unwrap_or_default()
    }

    pub fn tag(&self) -> &[u8] {
        self.tag.as_deref().unwrap_or_default()
    }

    pub fn schema(&self) -> &[u8] {
        self.schema.as_deref().unwrap_or_default()
    }

    pub fn tablespace(&self) -> &[u8] {
        self.tablespace.as_deref().unwrap_or_default()
    }

    pub fn owner(&self) -> &[u8] {
        self.owner.as_deref().unwrap_or_default()
    }

    pub fn definition(&self) -> &[u8] {
        self.definition.as_deref().unwrap_or_default()
    }

    pub fn drop_statement(&self) -> &[u8] {
        self.drop.as_deref().unwrap_or_default()
    }

    pub fn copy_statement(&self) -> &[u8] {
        self.copy.as_deref().unwrap_or_default()
    }

    pub fn file(&self) -> &[u8] {
        &self.file
    }

    pub fn oid(&self) -> Option<u32> {
        number(self.oid.as_deref()?)
    }

    /// The OIDs of its catalog and of itself, as `pg_depend` names it.
    pub fn address(&self) -> Option<(u32, u32)> {
        Some((number(self.catalog.as_deref()?)?, self.oid()?))
    }

    pub fn access_method(&self) -> &[u8] {
        self.access_method.as_deref().unwrap_or_default()
    }

    pub fn redefine(&mut self, definition: Vec<u8>) {
        self.definition = Some(definition);
    }

    pub fn is_any(&self, kinds: &[&str]) -> bool {
        kinds.iter().any(|kind| self.is(kind))
    }

    /// Something that every archive has, whatever part of a database is in it.
    pub fn is_frame(&self) -> bool {
        self.is_any(&["ENCODING", "STDSTRINGS", "SEARCHPATH", "DATABASE"])
            || self.is_of_the_database()
    }

    /// For a message, such as `view public.totals`.
    pub fn label(&self) -> String {
        let [kind, schema, tag] =
            [self.kind(), self.schema(), self.tag()].map(String::from_utf8_lossy);
        let kind = if kind == "FK CONSTRAINT" {
            "foreign key".into()
        } else {
            kind.to_lowercase()
        };
        format!(
            "{kind} {schema}{}{tag}",
            if schema.is_empty() { "" } else { "." }
        )
    }

    pub fn is_grant(&self) -> bool {
        self.is("ACL") || self.is("ACL LANGUAGE") || self.is("DEFAULT ACL")
    }

    /// A setting, grant, comment or label of the database itself.
    pub fn is_of_the_database(&self) -> bool {
        let is_attached = self.is("ACL") || self.is("COMMENT") || self.is("SECURITY LABEL");
        self.is("DATABASE PROPERTIES") || (is_attached && self.tag().starts_with(b"DATABASE "))
    }
}

impl Toc {
    /// Bytes after the last entry, such as a custom archive's data, are ignored.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut input = Input { rest: bytes };
        let &[
            b'P',
            b'G',
            b'D',
            b'M',
            b'P',
            1,
            minor,
            _,
            4,
            offset_size,
            format,
        ] = input.take(11)?
        else {
            return Err(Error::Invalid("it is not a pg_dump archive"));
        };
        if !MINORS.contains(&minor) || !matches!(format, CUSTOM | DIRECTORY) {
            return Err(Error::Invalid("its archive version is not supported"));
        }
        // The compression, then seven numbers of the time, the database's name and two versions.
        input.take(if minor == 14 { 5 } else { 1 } + 7 * 5)?;
        for _ in 0..3 {
            input.text()?;
        }
        let mut header = bytes[..bytes.len() - input.rest.len()].to_vec();
        header[FORMAT_AT] = DIRECTORY;
        let mut entries = Vec::new();
        for _ in 0..input.int()? {
            let mut entry = input.entry(minor)?;
            if format == CUSTOM {
                input.take(1 + usize::from(offset_size))?;
            } else {
                entry.file = input.text()?.unwrap_or_default();
            }
            entries.push(entry);
        }
        Ok(Self { header, entries })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut output = Output(self.header.clone());
        output.int(self.entries.len() as i32);
        self.entries.iter().for_each(|entry| output.entry(entry));
        output.0
    }

    /// The encoding of all its strings, and of the rows.
    pub fn encoding(&self) -> Option<&str> {
        let statement = std::str::from_utf8(
            self.entries
                .iter()
                .find(|entry| entry.is("ENCODING"))?
                .definition(),
        )
        .ok()?;
        statement
            .split('\'')
            .nth(1)
            .filter(|name| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_'))
    }

    /// The COPY statement of each file.
    pub fn copy_statements(&self) -> HashMap<&[u8], &[u8]> {
        self.entries
            .iter()
            .filter(|entry| entry.has_data)
            .map(|entry| (entry.file(), entry.copy_statement()))
            .collect()
    }

    /// Each entry, and whether it belongs before the rows. Comments and the like go with the entry that they follow.
    pub fn with_sections(&self) -> impl Iterator<Item = (&Entry, bool)> {
        self.entries.iter().scan(PRE_DATA, |section, entry| {
            if entry.section != NO_SECTION {
                *section = entry.section;
            }
            Some((entry, *section == PRE_DATA))
        })
    }

    /// Gives each `TABLE DATA` entry the files that `files_of` names, and says whether they must load in order.
    ///
    /// `pg_restore -j` truncates a table before its last `TABLE DATA` entry, and lets indexes wait for that one
    /// alone. So each file gets a new entry, and the original follows as an empty barrier that depends on them all.
    /// A `copy` in lower case is a second guard: pg_restore truncates only where it recognizes the statement.
    pub fn attach_files(&mut self, mut files_of: impl FnMut(&Entry) -> (Vec<String>, bool)) {
        let ids = self
            .entries
            .iter()
            .flat_map(|entry| entry.dependencies.iter().copied().chain([entry.id]));
        let mut last_id = ids.max().unwrap_or_default();
        for mut original in std::mem::take(&mut self.entries) {
            if original.is("TABLE DATA") {
                let (files, in_order) = files_of(&original);
                let mut chunk = original.clone();
                if let Some(verb) = chunk.copy.as_mut().and_then(|copy| copy.get_mut(..4)) {
                    verb.make_ascii_lowercase();
                }
                for (index, file) in files.into_iter().enumerate() {
                    let mut dependencies = chunk.dependencies.clone();
                    dependencies.extend((in_order && index > 0).then_some(last_id));
                    last_id += 1;
                    self.entries.push(Entry {
                        id: last_id,
                        file: file.into(),
                        dependencies,
                        ..chunk.clone()
                    });
                    original.dependencies.push(last_id);
                }
                (original.has_data, original.definition, original.copy) = (false, None, None);
            }
            self.entries.push(original);
        }
    }
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

struct Input<'a> {
    rest: &'a [u8],
}

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..length).ok_or(Error::Short)
    }

    /// A sign byte, then four bytes from the lowest.
    fn int(&mut self) -> Result<i32, Error> {
        let &[sign, a, b, c, d] = self.take(5)? else {
            return Err(Error::Short);
        };
        let size = i32::try_from(u32::from_le_bytes([a, b, c, d]))
            .map_err(|_| Error::Invalid("a number is too large"))?;
        Ok(if sign == 0 { size } else { -size })
    }

    fn text(&mut self) -> Result<Text, Error> {
        let Ok(length) = usize::try_from(self.int()?) else {
            return Ok(None);
        };
        Ok(Some(self.take(length)?.to_vec()))
    }

    fn entry(&mut self, minor: u8) -> Result<Entry, Error> {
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
            relkind: if minor >= 16 { Some(self.int()?) } else { None },
            owner: self.text()?,
            ..Default::default()
        };
        self.text()?; // Whether the table has OIDs: always "false".
        while let Some(id) = self.text()? {
            entry
                .dependencies
                .push(number(&id).ok_or(Error::Invalid("a dependency is not a number"))?);
        }
        Ok(entry)
    }
}

struct Output(Vec<u8>);

impl Output {
    fn int(&mut self, value: i32) {
        self.0.push(u8::from(value < 0));
        self.0.extend(value.unsigned_abs().to_le_bytes());
    }

    fn text(&mut self, text: Option<&[u8]>) {
        self.int(text.map_or(-1, |text| text.len() as i32));
        self.0.extend(text.unwrap_or_default());
    }

    fn entry(&mut self, e: &Entry) {
        self.int(e.id);
        self.int(e.has_data.into());
        for text in [&e.catalog, &e.oid, &e.tag, &e.kind] {
            self.text(text.as_deref());
        }
        self.int(e.section);
        for text in [
            &e.definition,
            &e.drop,
            &e.copy,
            &e.schema,
            &e.tablespace,
            &e.access_method,
        ] {
            self.text(text.as_deref());
        }
        if let Some(relkind) = e.relkind {
            self.int(relkind);
        }
        self.text(e.owner.as_deref());
        self.text(Some(b"false"));
        for id in &e.dependencies {
            self.text(Some(id.to_string().as_bytes()));
        }
        self.text(None);
        self.text(Some(&e.file));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Toc {
        let mut header = Output(b"PGDMP\x01\x0f\x00\x04\x08\x03\x00".to_vec());
        (0..7).for_each(|_| header.int(0));
        (0..3).for_each(|_| header.text(Some(b"x")));
        let entry = |id, kind: &str, dependencies| Entry {
            id,
            kind: Some(kind.into()),
            dependencies,
            ..Default::default()
        };
        let copy = Some(b"COPY t (\xe9) FROM stdin;\n".to_vec());
        let data = Entry {
            has_data: true,
            copy,
            ..entry(2, "TABLE DATA", vec![1])
        };
        Toc {
            header: header.0,
            entries: vec![
                entry(1, "TABLE", vec![]),
                data,
                entry(3, "INDEX", vec![1, 9]),
            ],
        }
    }

    #[test]
    fn chunks_come_before_an_empty_barrier_that_depends_on_them() {
        let mut toc = sample();
        toc.attach_files(|_| (vec!["a".into(), "b".into()], true));
        let shape: Vec<_> = toc
            .entries
            .iter()
            .map(|e| (e.id, e.has_data, e.file(), &e.dependencies[..]))
            .collect();
        let expected: [(_, _, &[u8], &[i32]); 3] = [
            (10, true, b"a", &[1]),
            (11, true, b"b", &[1, 10]),
            (2, false, b"", &[1, 10, 11]),
        ];
        assert_eq!(shape[1..4], expected);
        assert!(
            toc.entries[1].copy_statement().starts_with(b"copy t") && toc.entries[3].copy.is_none()
        );
        assert_eq!(Toc::parse(&toc.to_bytes()), Ok(toc));
    }

    #[test]
    fn every_proper_prefix_asks_for_more() {
        let bytes = sample().to_bytes();
        assert!((0..bytes.len()).all(|length| Toc::parse(&bytes[..length]) == Err(Error::Short)));
    }

    #[test]
    fn an_unknown_archive_version_is_refused() {
        let mut bytes = sample().to_bytes();
        bytes[6] = 17;
        assert_eq!(
            Toc::parse(&bytes),
            Err(Error::Invalid("its archive version is not supported"))
        );
    }

    proptest! {
        #[test]
        fn whatever_damage_parses_is_written_back_alike(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = sample().to_bytes();
            for (at, value) in changes {
                *at.get_mut(&mut bytes) = value;
            }
            if let Ok(toc) = Toc::parse(&bytes) {
                prop_assert_eq!(Toc::parse(&toc.to_bytes()), Ok(toc));
            }
        }
    }
}
