//! How a restore appears in `restore list` and `restore describe`.

use kube::ResourceExt;
use pg_api::Restore;
use pg_core::skipped::Skipped;
use pg_core::text;

use crate::kubernetes::Session;
use crate::output::describe::{self, Field};
use crate::output::list::Row;
use crate::run::{self, RunKind};
use crate::terminal;

const DATABASE_COLUMN_WIDTH: usize = 63;

impl Row for Restore {
    const COLUMNS: &[&str] = &["BACKUP", "DATABASE", "STATUS", "DURATION", "AGE"];
    const WIDE_COLUMNS: &[&str] = &["CONNECTION", "ROWS"];
    const LEAST_USEFUL: &[&str] = &["DURATION", "BACKUP", "AGE"];

    fn cells(&self) -> Vec<String> {
        let database = databases(self) + &options_suffix(self);
        let rows = self.status.as_ref().and_then(|status| status.rows);
        vec![
            self.spec.source.backup.clone(),
            text::clip(&database, DATABASE_COLUMN_WIDTH),
            run::state(self),
            run::duration(self),
            describe::age(self.creation_timestamp()),
            self.spec.target.connection.clone().unwrap_or_default(),
            rows.map(|rows| rows.to_string()).unwrap_or_default(),
        ]
    }
}

impl RunKind for Restore {
    fn noun_in_messages(&self) -> &'static str {
        if self.spec.target.verify.is_some() {
            "verification"
        } else {
            "restore"
        }
    }

    async fn description_fields(&self, _: &Session) -> Vec<Field> {
        let spec = &self.spec;
        let status = self.status.clone().unwrap_or_default();
        vec![
            ("Backup", spec.source.backup.clone()),
            ("As of", spec.source.at.clone().unwrap_or_default()),
            ("Undoes", spec.undo.clone().unwrap_or_default()),
            ("URL", status.url.unwrap_or_default()),
            (
                "Connection",
                spec.target.connection.clone().unwrap_or_default(),
            ),
            ("Database", text::printable(&databases(self))),
            ("Only", tables_and_schemas(self).join(", ")),
            ("Into", spec.manner.into.clone().unwrap_or_default()),
            ("Old one", status.kept_as.unwrap_or_default()),
            ("Dropped", status.dropped.join(", ")),
            ("Without", spec.manner.exclude_extensions.join(", ")),
            ("Created", text::printable(&status.created.join(", "))),
            ("Rows", status.rows.map(text::number).unwrap_or_default()),
            (
                if spec.manner.plan { "Plan" } else { "Changes" },
                status.changes.join("\n"),
            ),
        ]
    }

    async fn description_footer(&self, _: &Session) -> String {
        let skipped = self.status.as_ref().map(|status| &status.skipped[..]);
        sql_to_finish(skipped.unwrap_or_default())
    }

    async fn print_after_success(&self, session: &Session) {
        let status = self.status.clone().unwrap_or_default();
        for line in &status.changes {
            terminal::inform(line);
        }
        if !status.created.is_empty() {
            let created = text::printable(&text::some_of(&status.created));
            terminal::inform(&format!("created {created}"));
        }
        if self.spec.target.verify.is_none() {
            eprint!("{}", sql_to_finish(&status.skipped));
        }
        if status.kept_as.is_some()
            && let Some(connection) = &self.spec.target.connection
        {
            let back_up = session.command(&format!("backup create --connection {connection}"));
            eprintln!("The earlier backups are of the old database. Take a new one: {back_up}");
        }
    }
}

/// A script for psql, with each cause as a comment. Empty if nothing was skipped.
fn sql_to_finish(skipped: &[Skipped]) -> String {
    let mut script = String::new();
    for object in skipped {
        let Skipped {
            database,
            object,
            cause,
            sql,
        } = object;
        let heading = text::printable(&format!("{object} (database {database:?}): {cause}"));
        let sql = text::printable_lines(&sql.replace('\t', "    "));
        script += &format!("\n-- {heading}\n{sql}\n");
    }
    if script.is_empty() {
        return script;
    }
    format!("\nSkipped. Remove each cause, and then run its SQL:\n{script}")
}

fn databases(restore: &Restore) -> String {
    if restore.spec.target.verify.is_some() {
        return "<verification>".into();
    }
    if restore.spec.target.inspect.is_some() {
        return "<inspection>".into();
    }
    if let Some(cluster) = &restore.spec.target.cluster {
        return format!("<cluster:{cluster}>");
    }
    match &restore.status {
        Some(status) if !status.databases.is_empty() => status.databases.join(","),
        _ if restore.spec.source.all_databases => "<all>".into(),
        _ => restore.spec.target.database.clone().unwrap_or_default(),
    }
}

fn tables_and_schemas(restore: &Restore) -> Vec<String> {
    let options = &restore.spec.manner;
    [options.tables.as_slice(), &options.schemas].concat()
}

/// What follows the database's name in a list, such as `(orders->copy)`. It adds no spaces.
fn options_suffix(restore: &Restore) -> String {
    let options = &restore.spec.manner;
    if options.plan {
        return "(plan)".into();
    }
    if let Some(event) = &restore.spec.undo {
        return format!("(undo:{event})");
    }
    if options.replace {
        return "(replace)".into();
    }
    let selected = tables_and_schemas(restore).join(",");
    if selected.is_empty() {
        return String::new();
    }
    match &options.into {
        Some(into) => format!("({selected}->{into})"),
        None => format!("({selected})"),
    }
}
