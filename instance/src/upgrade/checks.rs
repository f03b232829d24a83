//! What is checked before an upgrade, apart from its rehearsal.

use std::fs;
use std::process::Command;

use pg_api::cluster::upgrade::{OLD_C_LIBRARY, Plan};
use pg_core::text;

use super::live::LiveServer;
use crate::error::Result;
use crate::{control, volume};

/// For the new server's catalogs, and the WAL of both.
const SPARE_BYTES: i64 = 256 << 20;

pub fn images(plan: &Plan) -> Result {
    let major = control::program_major().unwrap_or("none".into());
    if major != plan.to.to_string() {
        return Err(format!(
            "the image has PostgreSQL {major}, and not {}; name the new image in spec.pod.image",
            plan.to
        )
        .into());
    }
    let old = fs::read_to_string(OLD_C_LIBRARY)?;
    let new = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()?
        .stdout;
    let new = String::from_utf8_lossy(&new);
    if old.trim() != new.trim() {
        return Err(format!(
            "the old image has {} and the new one {}, which may sort text differently and so break \
             indexes; name an image of the same Debian release in spec.pod.image",
            old.trim(),
            new.trim()
        )
        .into());
    }
    Ok(())
}

pub async fn room(plan: &Plan, live: &LiveServer) -> Result {
    let size = "SELECT sum(pg_database_size(oid)) FROM pg_database";
    let data_bytes: i64 = live.value(size).await?.parse()?;
    let (free_bytes, _) = volume::free_and_total_bytes()?;
    // Some volumes are folders on a larger disk.
    let free_bytes = free_bytes.min(plan.volume_bytes - data_bytes).max(0);
    let needed = data_bytes + data_bytes / 10 + SPARE_BYTES;
    if free_bytes >= needed {
        return Ok(());
    }
    Err(format!(
        "a copy of the data needs {} on the volume of {}, which has {} free; raise storageSize",
        text::size(needed),
        plan.instance,
        text::size(free_bytes)
    )
    .into())
}

/// What the rehearsal cannot show, or could not explain. One error names all that is found.
pub async fn contents(live: &LiveServer) -> Result {
    let results = [
        closed_databases(live).await,
        names_in_another_encoding(live).await,
        prepared_transactions(live).await,
        unlogged_tables(live).await,
        unlogged_sequences(live).await,
    ];
    let errors = results.into_iter().filter_map(Result::err);
    let mut causes = Vec::from_iter(errors.map(|error| error.to_string()));
    causes.dedup();
    if causes.is_empty() {
        return Ok(());
    }
    Err(causes.join(". Also, ").into())
}

/// pg_upgrade converts such a name when it creates the database, and then cannot find it.
async fn names_in_another_encoding(live: &LiveServer) -> Result {
    let query = r"SELECT quote_ident(datname) FROM pg_database
                  WHERE datname ~ '[^\x01-\x7f]' AND pg_encoding_to_char(encoding) <> 'SQL_ASCII'
                    AND encoding <> (SELECT encoding FROM pg_database WHERE datname = 'template0')";
    let databases = live.values("postgres", query).await?;
    if databases.is_empty() {
        return Ok(());
    }
    Err(format!(
        "pg_upgrade fails on a database that has an encoding of its own and a name that is not ASCII: \
         {}; rename it for the upgrade",
        text::some_of(&databases)
    )
    .into())
}

async fn closed_databases(live: &LiveServer) -> Result {
    let query = "SELECT quote_ident(datname) FROM pg_database WHERE NOT datallowconn AND datname <> 'template0'";
    let databases = live.values("postgres", query).await?;
    if databases.is_empty() {
        return Ok(());
    }
    Err(format!(
        "pg_upgrade refuses databases that allow no connections: {}; run ALTER DATABASE ... \
         ALLOW_CONNECTIONS true, or drop them",
        text::some_of(&databases)
    )
    .into())
}

async fn prepared_transactions(live: &LiveServer) -> Result {
    let query =
        "SELECT quote_literal(gid) FROM pg_prepared_xacts WHERE database = current_database()";
    let transactions = live.in_each_database(query).await?;
    if transactions.is_empty() {
        return Ok(());
    }
    Err(format!(
        "pg_upgrade refuses prepared transactions: {}; run COMMIT PREPARED or ROLLBACK PREPARED",
        listed(&transactions)
    )
    .into())
}

/// The copy is made as a replica's is, so it would lack their rows.
async fn unlogged_tables(live: &LiveServer) -> Result {
    let query = "SELECT oid::regclass FROM pg_class
                 WHERE relpersistence = 'u' AND relkind = 'r' AND pg_relation_size(oid) > 0";
    let tables = live.in_each_database(query).await?;
    if tables.is_empty() {
        return Ok(());
    }
    Err(format!(
        "unlogged tables would lose their rows: {}; run ALTER TABLE ... SET LOGGED, or TRUNCATE them",
        listed(&tables)
    )
    .into())
}

/// Likewise, they would give out their numbers a second time.
async fn unlogged_sequences(live: &LiveServer) -> Result {
    let query = "SELECT oid::regclass FROM pg_class
                 WHERE CASE WHEN relpersistence = 'u' AND relkind = 'S'
                       THEN pg_sequence_last_value(oid) IS NOT NULL END";
    let sequences = live.in_each_database(query).await?;
    if sequences.is_empty() {
        return Ok(());
    }
    Err(format!(
        "unlogged sequences would start again: {}; run ALTER SEQUENCE ... SET LOGGED, or RESTART them",
        listed(&sequences)
    )
    .into())
}

pub async fn extensions(plan: &Plan, live: &LiveServer, available: &[String]) -> Result {
    let mut missing = live
        .in_each_database("SELECT extname FROM pg_extension")
        .await?;
    missing.retain(|(name, _)| !available.contains(name));
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!(
        "the image of PostgreSQL {} lacks extensions: {}; drop them, or use an image that has them",
        plan.to,
        listed(&missing)
    )
    .into())
}

fn listed(found: &[(String, String)]) -> String {
    let describe = |(name, database): &(String, String)| format!("{name} in database {database:?}");
    text::some_of(&Vec::from_iter(found.iter().map(describe)))
}
