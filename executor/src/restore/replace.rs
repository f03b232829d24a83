//! Taking the place of a database. The old one gets a dated name in the transaction that gives the new one its own.

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use pg_api::manner::Manner;
use pg_api::{Failure, Reason, names, text};

use super::subscriptions;
use super::target::Target;
use crate::Result;
use crate::postgres::errors::Doing;
use crate::postgres::sql;
use crate::tracker::Tracker;

const INFIX: &str = "_pg_replaced_";
const DATE: &str = "%Y%m%d_%H%M%S";

/// What fits before the infix and the date in 63 bytes.
fn stem(name: &str) -> String {
    names::shorten(name, 35)
}

fn kept_name(name: &str, time: DateTime<Utc>) -> String {
    format!("{}{INFIX}{}", stem(name), time.format(DATE))
}

/// For the name of a replaced database, the stem of the one that it had.
pub fn original_of(name: &str) -> Option<&str> {
    name.rsplit_once(INFIX).filter(|(_, date)| NaiveDateTime::parse_from_str(date, DATE).is_ok()).map(|(stem, _)| stem)
}

pub async fn check(target: &Target) -> Result<()> {
    let query =
        "SELECT pg_get_userbyid(datdba)::text FROM pg_database WHERE datname = $1 AND NOT pg_has_role(datdba, 'USAGE')";
    let Some(row) = target.session.query_opt(query, &[&target.name]).await.doing("look at the database")? else {
        return Ok(());
    };
    let cause = format!("only its owner, {:?}, may replace database {:?}", row.get::<_, &str>(0), target.name);
    Err(Failure::new(Reason::PermissionDenied, cause, "restore as that role, as a member of it, or as a superuser"))
}

/// Slots and subscriptions belong to a database, and not to its name.
pub async fn warn_of_replication(target: &Target, tracker: &Tracker) -> Result<()> {
    let (session, name) = (&target.session, &target.name);
    let query = "SELECT slot_name::text FROM pg_replication_slots WHERE database = $1 ORDER BY 1";
    let slots = session.query(query, &[name]).await.doing("list the replication slots")?;
    let slots = Vec::from_iter(slots.iter().map(|row| row.get(0)));
    for (names, what, then) in [
        (slots, "logical slots", "their consumers stop, and the slots hold back WAL until they are dropped"),
        (
            subscriptions::names(session, name).await?,
            "subscriptions",
            "they go on writing to it until they are disabled",
        ),
    ] {
        if !names.is_empty() {
            tracker.warn(format!("the {what} {} stay with the old database {name:?}: {then}", text::some_of(&names)));
        }
    }
    Ok(())
}

/// Without the backup's owner or grants, the new database gets those of the old one.
pub async fn hand_down_rights(target: &Target, manner: &Manner) -> Result<()> {
    let query = "
        SELECT format('ALTER DATABASE %I OWNER TO %s', $2::text, datdba::regrole), 1 FROM pg_database WHERE datname = $1 AND $3
        UNION ALL SELECT format('REVOKE ALL ON DATABASE %I FROM PUBLIC', $2::text), 2 WHERE $4
        UNION ALL SELECT format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, $2::text,
                                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                                CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), 3
                  FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba))) WHERE datname = $1 AND $4
        ORDER BY 2";
    let (session, action) = (&target.session, "give the new database the old one's owner and grants");
    for row in session
        .query(query, &[&target.name, &target.working_name(), &manner.no_owner, &manner.no_acl])
        .await
        .doing(action)?
    {
        session.batch_execute(row.get(0)).await.doing(action)?;
    }
    Ok(())
}

async fn copies(target: &Target) -> Result<Vec<String>> {
    let mut all = target.session.texts("SELECT datname::text FROM pg_database", "list the databases").await?;
    all.retain(|other| original_of(other) == Some(&stem(&target.name)));
    Ok(all)
}

/// A name for the old database that no earlier copy has.
pub async fn free_name(target: &Target) -> Result<String> {
    let (taken, mut time) = (copies(target).await?, Utc::now());
    while taken.contains(&kept_name(&target.name, time)) {
        time += TimeDelta::seconds(1);
    }
    Ok(kept_name(&target.name, time))
}

/// The restore has committed, so nothing here can fail it. A copy that is in use stays.
pub async fn drop_earlier_copies(target: &Target, kept: &str, tracker: &Tracker) {
    for copy in copies(target).await.unwrap_or_default().iter().filter(|copy| *copy != kept) {
        let dropped = async {
            subscriptions::drop_idle(target, copy).await?;
            target.session.batch_execute(&format!("DROP DATABASE {}", sql::identifier(copy))).await.doing("drop it")
        };
        match dropped.await {
            Ok(()) => tracker.say(&format!("dropped the earlier copy {copy:?}")),
            Err(failure) => tracker.warn(format!("the earlier copy {copy:?} is still there: {}", failure.cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_name_fits_and_leads_back_to_its_own_database_alone() {
        assert_eq!(kept_name("shop", DateTime::UNIX_EPOCH), "shop_pg_replaced_19700101_000000");
        let [a, b] = ["a", "b"].map(|end| kept_name(&("ü".repeat(31) + end), DateTime::UNIX_EPOCH));
        assert!(a.len() <= 63 && original_of(&a).is_some() && original_of(&a) != original_of(&b));
        assert_eq!(["shop", "shop_pg_replaced_by_hand"].map(original_of), [None, None]);
    }
}
