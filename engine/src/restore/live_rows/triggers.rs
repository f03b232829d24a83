//! Keeps the application's writers, triggers and rules away from the tables while their rows change.
//! Foreign keys stay in force.

use std::collections::BTreeSet;

use pg_core::{Reason, Result};

use super::table::Table;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

/// The statements that switch each one off, and on again as it was.
const SWITCHES: &str = "
    WITH RECURSIVE family (oid) AS (
        SELECT unnest($1::oid[]) UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid)
    SELECT format('ALTER TABLE ONLY %s DISABLE %s %I', relation, kind, name) AS off,
           format('ALTER TABLE ONLY %s ENABLE %s %s %I', relation,
                  CASE enabled WHEN 'A' THEN 'ALWAYS' END, kind, name) AS on
    FROM (SELECT tgrelid::regclass, 'TRIGGER', tgname, tgenabled FROM pg_trigger
          WHERE NOT EXISTS (SELECT FROM pg_constraint c WHERE c.oid = tgconstraint AND contype <> 't')
          UNION ALL SELECT ev_class::regclass, 'RULE', rulename, ev_enabled FROM pg_rewrite)
        AS switch (relation, kind, name, enabled)
    WHERE enabled IN ('O', 'A') AND relation::oid IN (TABLE family)";

pub struct SwitchedOff {
    to_switch_on: String,
}

/// Readers go on. The lock also stops a new child from referring to one of the rows.
pub async fn lock_and_switch_off(session: &Session, tables: &[&Table]) -> Result<SwitchedOff> {
    for name in BTreeSet::from_iter(tables.iter().map(|table| table.in_sql())) {
        let locking = session
            .batch_execute(&format!("LOCK {name} IN EXCLUSIVE MODE"))
            .await;
        locking.doing(&format!("lock {}", name.trim_start_matches("ONLY ")))?;
    }
    let oids = Vec::from_iter(tables.iter().map(|table| table.oid));
    let switches = session
        .query(SWITCHES, &[&oids])
        .await
        .doing("look for triggers")?;
    let script = |column: &str| {
        Vec::from_iter(switches.iter().map(|row| row.get::<_, &str>(column))).join(";")
    };
    let switching = session.batch_execute(&script("off")).await;
    switching
        .doing("switch off the triggers")
        .map_err(|failure| match failure.reason {
            Reason::PermissionDenied => {
                failure.with_hint("restore as the tables' owner, or a member of that role")
            }
            _ => failure,
        })?;
    Ok(SwitchedOff {
        to_switch_on: script("on"),
    })
}

impl SwitchedOff {
    pub async fn switch_on(self, session: &Session) -> Result<()> {
        session
            .batch_execute(&self.to_switch_on)
            .await
            .doing("switch on the triggers")
    }
}
