//! Replaces a database. One transaction gives the old database a name with the date in it, and
//! gives the new database the target's name.

use jiff::{SignedDuration, Timestamp};
use pg_core::options::RestoreOptions;
use pg_core::replaced::{self, EarlierCopies};
use pg_core::{Failure, Reason, Result, text};

use super::rename::rename;
use crate::postgres::errors::Doing;
use crate::postgres::sql;
use crate::restore::claim::Claim;
use crate::restore::subscriptions;
use crate::tracker::Tracker;

const FOREIGN_OWNER: &str = "
    SELECT pg_get_userbyid(datdba)::text AS owner FROM pg_database
    WHERE datname = $1 AND NOT pg_has_role(datdba, 'USAGE')";

/// The statements that give database `$2` the owner of database `$1` if `$3` is true, and its
/// grants if `$4` is true.
const COPY_RIGHTS: &str = "
    SELECT format('ALTER DATABASE %I OWNER TO %s', $2::text, datdba::regrole) AS statement,
           1 AS step
    FROM pg_database WHERE datname = $1 AND $3
    UNION ALL
    SELECT format('REVOKE ALL ON DATABASE %I FROM PUBLIC', $2::text), 2 WHERE $4
    UNION ALL
    SELECT format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, $2::text,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), 3
    FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba)))
    WHERE datname = $1 AND $4
    ORDER BY step";

pub async fn check(claim: &Claim) -> Result<()> {
    let name = &claim.name;
    let row = claim
        .session
        .query_opt(FOREIGN_OWNER, &[name])
        .await
        .doing("look at the database")?;
    let Some(row) = row else {
        return Ok(());
    };
    let owner: &str = row.get("owner");
    Err(Failure::new(
        Reason::PermissionDenied,
        format!("only its owner, {owner:?}, may replace database {name:?}"),
        "restore as that role, as a member of it, or as a superuser",
    ))
}

/// Slots and subscriptions belong to a database, and stay with it when it is renamed.
pub async fn warn_of_replication(claim: &Claim, tracker: &Tracker) -> Result<()> {
    let name = &claim.name;
    let query = "SELECT slot_name::text FROM pg_replication_slots WHERE database = $1 ORDER BY 1";
    let rows = claim
        .session
        .query(query, &[name])
        .await
        .doing("list the replication slots")?;
    let slots: Vec<String> = rows.iter().map(|row| row.get("slot_name")).collect();
    if !slots.is_empty() {
        tracker.warn(format!(
            "the logical slots {} stay with the old database {name:?}: their consumers stop, and \
             the slots hold back WAL until they are dropped",
            text::some_of(&slots)
        ));
    }
    let subscriptions = subscriptions::names(&claim.session, name).await?;
    if !subscriptions.is_empty() {
        tracker.warn(format!(
            "the subscriptions {} stay with the old database {name:?}: they go on writing to it \
             until they are disabled",
            text::some_of(&subscriptions)
        ));
    }
    Ok(())
}

pub struct Replacement {
    /// The name that the old database gets.
    pub kept_as: String,
    /// What to do with the copies that earlier replacements kept.
    earlier_copies: EarlierCopies,
}

impl Replacement {
    pub fn copies_to_drop(&self) -> &[String] {
        &self.earlier_copies.dropped
    }

    pub async fn plan(claim: &Claim, asked_at: Timestamp) -> Result<Self> {
        let query = "SELECT datname::text FROM pg_database";
        let databases = claim.session.texts(query, "list the databases").await?;
        Ok(Self {
            kept_as: free_copy_name(&claim.name, &databases, Timestamp::now()),
            earlier_copies: EarlierCopies::plan(&claim.name, &databases, asked_at),
        })
    }

    /// Renames the old database, in the transaction that finishes the restore.
    pub async fn move_aside(&self, claim: &Claim, options: &RestoreOptions) -> Result<()> {
        copy_rights(claim, options).await?;
        // If this pod vanishes from here on, the old database must not stay locked until TCP
        // notices.
        claim
            .session
            .batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            .await
            .doing("finish the restore")?;
        rename(claim, &claim.name, &self.kept_as).await
    }

    /// The restore has committed, so nothing here fails it. A copy that is in use stays.
    pub async fn drop_earlier_copies(self, claim: &Claim, tracker: &Tracker) -> EarlierCopies {
        let mut dropped = Vec::new();
        for copy in self.earlier_copies.dropped {
            match drop_copy(claim, &copy).await {
                Ok(()) => dropped.push(copy),
                Err(failure) => tracker.warn(format!(
                    "the earlier copy {copy:?} is still there: {}",
                    failure.cause
                )),
            }
        }
        EarlierCopies {
            kept: self.earlier_copies.kept,
            dropped,
        }
    }
}

fn free_copy_name(database: &str, taken: &[String], mut time: Timestamp) -> String {
    while taken.contains(&replaced::copy_name(database, time)) {
        time += SignedDuration::from_secs(1);
    }
    replaced::copy_name(database, time)
}

/// If the backup's owner or grants are not restored, the new database gets those of the old one.
async fn copy_rights(claim: &Claim, options: &RestoreOptions) -> Result<()> {
    let action = "give the new database the old one's owner and grants";
    let session = &claim.session;
    let old = &claim.name;
    let new = &claim.working_name();
    let rows = session
        .query(COPY_RIGHTS, &[old, new, &options.no_owner, &options.no_acl])
        .await
        .doing(action)?;
    for row in rows {
        let statement: &str = row.get("statement");
        session.batch_execute(statement).await.doing(action)?;
    }
    Ok(())
}

async fn drop_copy(claim: &Claim, copy: &str) -> Result<()> {
    subscriptions::drop_unused(claim, copy).await?;
    let statement = format!("DROP DATABASE {}", sql::identifier(copy));
    claim
        .session
        .batch_execute(&statement)
        .await
        .doing("drop it")
}
