//! The commands that fetch and restore one backup with stock tools, as docs/stock-tools.md explains them.

use crate::store::BackupStoreSpec;
use crate::text::shell_word;
use crate::{Backup, names};

/// Nothing for a backup that cannot be restored. Each database gets its old name with `_restored` after it.
pub fn commands(backup: &Backup, store: Option<&BackupStoreSpec>) -> Vec<String> {
    let (Ok(url), Some(status)) = (backup.restorable_url(), &backup.status) else {
        return Vec::new();
    };
    let endpoint = store
        .and_then(|store| store.endpoint.as_deref())
        .map(|url| format!(" --endpoint-url {}", shell_word(url)));
    let mut commands = vec![
        format!(
            "aws s3 cp{} --recursive --only-show-errors {} backup",
            endpoint.unwrap_or_default(),
            shell_word(url)
        ),
        "cd backup && test -f manifest.json && sha256sum --check --quiet SHA256SUMS".into(),
    ];
    if status.encrypted {
        commands
            .push(r#"find . -name '*.age' | while read -r f; do age -d -i "$KEY" -o "${f%.age}" "$f"; done"#.into());
    }
    commands.push("find . -name '*.zst' -exec zstd -dq --rm {} +".into());
    for database in &status.databases {
        let folder = format!("databases/{}", names::segment(&database.name));
        // A name in PGDATABASE is never read as a connection string, as one after --dbname is.
        let name = format!(
            "{}_restored",
            &database.name[..database.name.floor_char_boundary(54)]
        );
        commands.extend([
            format!("export PGDATABASE={} && createdb -T template0", shell_word(&name)),
            format!("pg_restore -e -j 4 -d '' {folder}"),
            format!("test ! -f {folder}/large-objects.dump || pg_restore -e -d '' {folder}/large-objects.dump"),
            format!("psql -Xq -v ON_ERROR_STOP=1 -c ANALYZE -f {folder}/database.sql"),
        ]);
    }
    commands
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(super::shell_word("a'; $(x)\n\\"), r"$'a\'; $(x)\u000a\\'");
    }
}
