//! One entry of a table of contents: an object, its rows, or something that is said about it.

use pg_core::text;

/// The kinds of entry that have a body.
pub const ROUTINES: &[&str] = &["FUNCTION", "PROCEDURE"];
/// The kinds of entry whose tag has the types of their arguments.
pub const CALLABLE: &[&str] = &["FUNCTION", "PROCEDURE", "AGGREGATE"];

const PARTS: &[&str] = &[
    "TABLE DATA",
    "TABLE ATTACH",
    "INDEX ATTACH",
    "SEQUENCE SET",
    "SEQUENCE OWNED BY",
    "MATERIALIZED VIEW DATA",
    "ROW SECURITY",
];

/// A string of the archive. pg_dump tells a missing one from an empty one.
pub(super) type Text = Option<Vec<u8>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub id: i32,
    pub has_data: bool,
    pub(super) catalog: Text,
    pub(super) oid: Text,
    pub(super) tag: Text,
    pub(super) kind: Text,
    pub(super) section: i32,
    pub(super) definition: Text,
    pub(super) drop: Text,
    pub(super) copy: Text,
    pub(super) schema: Text,
    pub(super) tablespace: Text,
    pub(super) access_method: Text,
    pub(super) relkind: Option<i32>,
    pub(super) owner: Text,
    pub dependencies: Vec<i32>,
    pub(super) file: Vec<u8>,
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

    /// The tag, without the types of a function's arguments.
    pub fn name(&self) -> &[u8] {
        let tag = self.tag();
        if !self.is_any(CALLABLE) {
            return tag;
        }
        &tag[..memchr::memchr(b'(', tag).unwrap_or(tag.len())]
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
        let catalog = number(self.catalog.as_deref()?)?;
        Some((catalog, self.oid()?))
    }

    pub fn access_method(&self) -> &[u8] {
        self.access_method.as_deref().unwrap_or_default()
    }

    /// Only archives of PostgreSQL 17 and later say so.
    pub fn is_partitioned_table(&self) -> bool {
        self.relkind == Some(i32::from(b'p'))
    }

    /// pg_dump breaks a circle through a view by creating a placeholder first. This entry then gives
    /// the view its real query.
    pub fn is_body_of_a_view(&self) -> bool {
        self.is("RULE") && self.tag().ends_with(b" _RETURN")
    }

    pub fn redefine(&mut self, definition: Vec<u8>) {
        self.definition = Some(definition);
    }

    pub fn is_any(&self, kinds: &[&str]) -> bool {
        kinds.iter().any(|kind| self.is(kind))
    }

    /// True for the entries that every archive has, whichever part of a database is in it.
    pub fn is_frame(&self) -> bool {
        self.is_any(&["ENCODING", "STDSTRINGS", "SEARCHPATH", "DATABASE"])
            || self.is_of_the_database()
    }

    /// For a message, such as `view public.totals`.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind_in_words(), self.qualified_tag())
    }

    pub fn kind_in_words(&self) -> String {
        if self.is("FK CONSTRAINT") {
            "foreign key".into()
        } else {
            String::from_utf8_lossy(self.kind()).to_lowercase()
        }
    }

    /// For a message, such as `public.totals`.
    pub fn qualified_tag(&self) -> String {
        let schema = text::of_name(self.schema());
        let tag = text::of_name(self.tag());
        if schema.is_empty() {
            tag
        } else {
            format!("{schema}.{tag}")
        }
    }

    /// False for an entry that only fills an object, or attaches it to another.
    pub fn defines_something(&self) -> bool {
        !self.is_frame() && !self.is_any(PARTS)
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

pub(super) fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}
