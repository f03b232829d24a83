//! Taking the place of a database. The old one gets a dated name in the transaction that gives the new one its own.

use jiff::{SignedDuration, Timestamp};
use pg_core::options::RestoreOptions;
use pg_core::replaced::{self, EarlierCopies};
use pg_core::{Failure, Reason, Result, text};

use super::subscriptions;
use super::target::Target;
use crate::postgres::errors::Doing;
use crate::postgres::sql;
use crate::tracker::Tracker;

pub async fn check(target: &Target) -> Result<()> {
    let query = "SELECT pg_get_userbyid(datdba)::text FROM pg_database WHERE datname = $1 AND NOT pg_has_role(datdba, 'USAGE')";
    let Some(row) = target
        .session
        .query_opt(query, &[&target.name])
        .await
        .doing("look at the database")?
    else {
        return Ok(());
    };
    let cause = format!(
        "only its owner, {:?}, may replace database {:?}",
        row.get::<_, &str>(0),
        target.name
    );
    Err(Failure::new(
        Reason::PermissionDenied,
        cause,
        "restore as that role, as a member of it, or as a superuser",
    ))
}

/// Slots and subscriptions belong to a database, and not to its name.
pub async fn warn_of_replication(target: &Target, tracker: &Tracker) -> Result<()> {
    let (session, name) = (&target.session, &target.name);
    let query = "SELECT slot_name::text FROM pg_replication_slots WHERE database = $1 ORDER BY 1";
    let slots = session
        .query(query, &[name])
        .await
        .doing("list the replication slots")?;
    let slots = Vec::from_iter(slots.iter().map(|row| row.get(0)));
    for (names, what, then) in [
        (
            slots,
            "logical slots",
            "their consumers stop, and the slots hold back WAL until they are dropped",
        ),
        (
            subscriptions::names(session, name).await?,
            "subscriptions",
            "they go on writing to it until they are disabled",
        ),
    ] {
        if !names.is_empty() {
            tracker.warn(format!(
                "the {what} {} stay with the old database {name:?}: {then}",
                text::some_of(&names)
            ));
        }
    }
    Ok(())
}

/// Without the backup's owner or grants, the new database gets those of the old one.
pub async fn hand_down_rights(target: &Target, options: &RestoreOptions) -> Result<()> {
    let query = "
        SELECT format('ALTER DATABASE %I OWNER TO %s', $2::text, datdba::regrole), 1 FROM pg_database WHERE datname = $1 AND $3
        UNION ALL SELECT format('REVOKE ALL ON DATABASE %I FROM PUBLIC', $2::text), 2 WHERE $4
        UNION ALL SELECT format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, $2::text,
                                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                                CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), 3
                  FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba))) WHERE datname = $1 AND $4
        ORDER BY 2";
    let (session, action) = (
        &target.session,
        "give the new database the old one's owner and grants",
    );
    for row in session
        .query(
            query,
            &[
                &target.name,
                &target.working_name(),
                &options.no_owner,
                &options.no_acl,
            ],
        )
        .await
        .doing(action)?
    {
        session.batch_execute(row.get(0)).await.doing(action)?;
    }
    Ok(())
}

async fn database_names(target: &Target) -> Result<Vec<String>> {
    target
        .session
        .texts(
            "SELECT datname::text FROM pg_database",
            "list the databases",
        )
        .await
}

/// What the restore is to do with the copies that earlier ones kept.
pub async fn earlier_copies(target: &Target, asked_at: Timestamp) -> Result<EarlierCopies> {
    Ok(EarlierCopies::plan(
        &target.name,
        &database_names(target).await?,
        asked_at,
    ))
}

/// A name for the old database that no earlier copy has.
pub async fn free_name(target: &Target) -> Result<String> {
    let taken = database_names(target).await?;
    let mut time = Timestamp::now();
    while taken.contains(&replaced::copy_name(&target.name, time)) {
        time += SignedDuration::from_secs(1);
    }
    Ok(replaced::copy_name(&target.name, time))
}

/// Gives those that it did drop. The restore has committed, so nothing here can fail it. A copy that is in use stays.
pub async fn drop_copies(target: &Target, copies: Vec<String>, tracker: &Tracker) -> Vec<String> {
    let mut dropped = Vec::new();
    for copy in copies {
        let result = async {
            subscriptions::drop_idle(target, &copy).await?;
            target
                .session
                .batch_execute(&format!("DROP DATABASE {}", sql::identifier(&copy)))
                .await
                .doing("drop it")
        };
        match result.await {
            Ok(()) => dropped.push(copy),
            Err(failure) => tracker.warn(format!(
                "the earlier copy {copy:?} is still there: {}",
                failure.cause
            )),
        }
    }
    dropped
}
