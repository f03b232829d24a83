//! The commands that fetch and restore one backup with stock tools, as docs/stock-tools.md explains
//! them.

use pg_core::names;
use pg_core::text::shell_word;

use crate::backup::Backup;
use crate::store::BackupStoreSpec;

/// With `_restored` after it, a name of this many bytes reaches PostgreSQL's limit of 63.
const MAX_NAME_BYTES: usize = 54;
const CHECK: &str = "cd backup && test -f manifest.json && sha256sum --check --quiet SHA256SUMS";
const DECRYPT: &str =
    r#"find . -name '*.age' | while read -r f; do age -d -i "$KEY" -o "${f%.age}" "$f"; done"#;
const DECOMPRESS: &str = "find . -name '*.zst' -exec zstd -dq --rm {} +";

/// There are no commands for a base backup, or for one that cannot be restored. Each database gets
/// its old name with `_restored` after it.
pub fn commands(backup: &Backup, store: Option<&BackupStoreSpec>) -> Vec<String> {
    let Ok(url) = backup.restorable_url() else {
        return Vec::new();
    };
    let Some(status) = backup.status.as_ref().filter(|_| !backup.is_physical()) else {
        return Vec::new();
    };
    let endpoint = store.and_then(|store| store.endpoint.as_deref());
    let download = match url.strip_prefix("az://") {
        Some(path) => download_from_azure(path, store),
        None => download(url, endpoint),
    };
    let mut commands = vec![download, CHECK.into()];
    if status.encrypted {
        commands.push(DECRYPT.into());
    }
    commands.push(DECOMPRESS.into());
    for database in &status.databases {
        commands.extend(restore(&database.name));
    }
    commands
}

fn download(url: &str, endpoint: Option<&str>) -> String {
    let endpoint_option = match endpoint {
        Some(endpoint) => format!(" --endpoint-url {}", shell_word(endpoint)),
        None => String::new(),
    };
    let url = shell_word(url);
    format!("aws s3 cp{endpoint_option} --recursive --only-show-errors {url} backup")
}

/// With `env-auth`, rclone takes the login of `az login`, or the `AZURE_*` variables.
fn download_from_azure(path: &str, store: Option<&BackupStoreSpec>) -> String {
    let account = store.and_then(|store| store.account.as_deref());
    let account = account.unwrap_or("ACCOUNT");
    let mut command = format!("rclone copy --azureblob-env-auth --azureblob-account {account}");
    if let Some(endpoint) = store.and_then(|store| store.endpoint.as_deref()) {
        command += &format!(" --azureblob-endpoint {}", shell_word(endpoint));
    }
    format!(
        "{command} {} backup",
        shell_word(&format!(":azureblob:{path}"))
    )
}

fn restore(database: &str) -> [String; 4] {
    let folder = format!("databases/{}", names::segment(database));
    let large_objects = format!("{folder}/large-objects.dump");
    let shortened = &database[..database.floor_char_boundary(MAX_NAME_BYTES)];
    let new_name = shell_word(&format!("{shortened}_restored"));
    [
        // A name after --dbname could be read as a connection string. One in PGDATABASE never is.
        format!("export PGDATABASE={new_name} && createdb -T template0"),
        format!("pg_restore -e -j 4 -d '' {folder}"),
        format!("test ! -f {large_objects} || pg_restore -e -d '' {large_objects}"),
        format!("psql -Xq -v ON_ERROR_STOP=1 -c ANALYZE -f {folder}/database.sql"),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(super::shell_word("a'; $(x)\n\\"), r"$'a\'; $(x)\u000a\\'");
    }
}
