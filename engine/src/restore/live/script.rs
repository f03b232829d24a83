//! The statements that pg_restore would send for an entry.

use pg_core::Result;
use pg_repository::format::toc::Entry;

use crate::postgres::sql;
use crate::restore::context::Context;

/// These kinds of object cannot be given an owner with ALTER.
const WITHOUT_OWNER: &[&str] = &[
    "INDEX",
    "TRIGGER",
    "RULE",
    "POLICY",
    "EXTENSION",
    "CAST",
    "TRANSFORM",
];

/// `tablespaces` are those that the server has.
pub async fn for_entry(
    context: Context<'_>,
    entry: &Entry,
    definition: &str,
    tablespaces: &[String],
) -> Result<String> {
    let text = |bytes| context.contents.text(&context.claim.session, bytes);
    let mut tablespace = text(entry.tablespace()).await?;
    if !tablespaces.contains(&tablespace) {
        tablespace.clear();
    }
    let mut script = format!("SET default_tablespace = {};", sql::literal(&tablespace));
    if !entry.access_method().is_empty() {
        let method = sql::literal(&text(entry.access_method()).await?);
        script += &format!("SET default_table_access_method = {method};");
    }
    script += definition;

    let has_owner = !entry.owner().is_empty() && !entry.is_any(WITHOUT_OWNER);
    if has_owner && !context.contents.options.no_owner {
        let drop_statement = text(entry.drop_statement()).await?;
        if let Some(object) = dropped_object(&drop_statement) {
            let owner = sql::identifier(&text(entry.owner()).await?);
            script += &format!("\nALTER {object} OWNER TO {owner};");
        }
    }
    Ok(script)
}

/// The kind and name in a DROP statement. ALTER names the object in the same way.
fn dropped_object(drop_statement: &str) -> Option<&str> {
    let rest = drop_statement.trim_end().strip_prefix("DROP ")?;
    Some(rest.strip_suffix(';')?.trim_end_matches(" CASCADE"))
}

/// Before PostgreSQL 14, the entry that creates a partition also attaches it. Returns the
/// definition without that statement, and that statement.
pub fn split_off_attach(definition: &str) -> (String, Option<String>) {
    let statements = sql::statements(definition);
    let attach = statements
        .iter()
        .find(|statement| statement.position("ATTACH").is_some());
    match attach {
        Some(attach) => {
            let rest = definition.replacen(attach.text(), "", 1);
            (rest, Some(attach.text().into()))
        }
        None => (definition.into(), None),
    }
}
