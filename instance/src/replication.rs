//! The names and settings with which replicas connect to the primary.

use pg_api::cluster::names;
use pg_api::cluster::record::Quorum;

use crate::run_files;

pub const REPLICATION_ROLE: &str = "kubectl_pg_replication";
/// The only database in which that role may read the files that pg_rewind needs.
pub const REWIND_DATABASE: &str = "kubectl_pg_rewind";
pub const SLOT_PREFIX: &str = "kubectl_pg_";
/// This is initdb's default, which every cluster has.
pub const SEGMENT_BYTES: u64 = 16 << 20;

/// A slot is for one term. So a replica that has missed an election cannot stream, and cannot
/// acknowledge a commit.
pub fn slot_name(instance: &str, term: u64) -> String {
    let ordinal = names::ordinal(instance).unwrap_or_default();
    format!("{SLOT_PREFIX}{ordinal}_{term}")
}

/// The connection string for the primary at `address`.
///
/// Channel binding proves that the server knows the password, whoever has signed its certificate.
/// The primary's end of the connection needs a timeout too: a WAL sender that cannot send its last
/// message keeps its slot, and that blocks checkpoints.
pub fn conninfo(address: &str) -> String {
    let passfile = run_files::path("pgpass");
    format!(
        "host={address} user={REPLICATION_ROLE} dbname=postgres passfile={} \
         sslmode=require channel_binding=require connect_timeout=3 \
         keepalives_idle=5 keepalives_interval=2 keepalives_count=3 tcp_user_timeout=20000 \
         options='-ctcp_user_timeout=15000 -cstatement_timeout=0'",
        passfile.display()
    )
}

/// The value of synchronous_standby_names.
pub fn standby_names(quorum: &Quorum) -> String {
    if quorum.acks == 0 {
        return String::new();
    }
    let quoted: Vec<String> = quorum
        .replicas
        .iter()
        .map(|name| format!("\"{name}\""))
        .collect();
    format!("ANY {} ({})", quorum.acks, quoted.join(", "))
}
