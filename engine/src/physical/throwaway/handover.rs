//! Makes a recovered server fit to serve as a new cluster, and stops it.

use pg_core::{Failure, Reason, Result, text};

use super::Copy;
use super::collations::Changed;
use super::shell::Shell;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

/// The copy would take the changes that are meant for its source.
const STOP_SUBSCRIPTIONS: &str =
    "UPDATE pg_subscription SET subenabled = false WHERE subenabled RETURNING subname::text";

/// Only a prepared transaction can hold a lock here, and nobody would ever end it.
const BEFORE_BUILDING: &str = "RESET search_path; SET lock_timeout = '10s'";

/// Of the source's settings, only those stay that initdb derives from the locale.
const STOP: &str = r#"
cd "$PGDATA"
pg_ctl stop --mode fast --timeout 86400
cat postgresql.conf.source postgresql.auto.conf.source 2>/dev/null |
  grep -iEo "^(default_text_search_config|datestyle) = '[a-z_., ]+'" >postgresql.conf || true
sync -f ."#;

pub async fn run(copy: &Copy, shell: &Shell, tracker: &Tracker) -> Result<()> {
    let session = copy.session("postgres").await?;
    let has_tablespaces = "SELECT count(*) > 2 FROM pg_tablespace";
    if session
        .is_true(has_tablespaces, &[], "look for tablespaces")
        .await?
    {
        return Err(does_not_fit("tablespaces"));
    }
    let stopped = session
        .texts(STOP_SUBSCRIPTIONS, "stop the subscriptions")
        .await?;
    if !stopped.is_empty() {
        tracker.warn(format!(
            "these subscriptions are disabled, so that they take nothing from the source's: {}",
            text::some_quoted(stopped)
        ));
    }
    let prepared = "SELECT gid FROM pg_prepared_xacts ORDER BY 1";
    let prepared = session
        .texts(prepared, "look for prepared transactions")
        .await?;
    if !prepared.is_empty() {
        tracker.warn(format!(
            "these transactions are prepared, and hold their locks until you commit them or roll them \
             back: {}",
            text::some_quoted(prepared)
        ));
    }
    for database in &copy.databases {
        tracker.database(Some(database));
        fit_to_the_image(&copy.session(database).await?, database, tracker).await?;
    }
    tracker.database(None);
    tracker.step("syncing");
    shell.run("stop the recovered server", STOP).await?;
    Ok(())
}

async fn fit_to_the_image(session: &Session, database: &str, tracker: &Tracker) -> Result<()> {
    let changed = Changed::find(session).await?;
    let indexes = changed.indexes().await?;
    let tables = changed.tables_partitioned_by_range().await?;
    changed.record_the_new_versions().await?;
    if !indexes.is_empty() {
        tracker.warn(format!(
            "this image may sort text in another way than the source did, so the indexes on text of \
             database {database:?} are built again"
        ));
        build_again(session, &indexes, tracker).await?;
    }
    if !tables.is_empty() {
        tracker.warn(format!(
            "this image may sort text in another way than the source did, so rows of these tables of \
             database {database:?} may be in the wrong partition, and then no query finds them: {}",
            text::some_of(&tables)
        ));
    }
    Ok(())
}

async fn build_again(session: &Session, indexes: &[String], tracker: &Tracker) -> Result<()> {
    tracker.step_of("building indexes on text again", indexes.len());
    session
        .batch_execute(BEFORE_BUILDING)
        .await
        .doing("set up the session")?;
    for index in indexes {
        let built = session
            .batch_execute(&format!("REINDEX INDEX {index}"))
            .await;
        let built = built.doing(&format!("build the index {index} again"));
        built.map_err(|failure| {
            failure.with_hint(
                "recover with --image, and an image that has the source's C library and ICU",
            )
        })?;
        tracker.item_done();
    }
    Ok(())
}

pub fn does_not_fit(what: &str) -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        format!("the source has {what}, and a PostgresCluster cannot have those"),
        "recover it into a folder, with pg-executor recover",
    )
}
