//! The part of `cluster create` that recovers another server as of one moment.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::cluster::recovery::Recovery;
use pg_api::cluster::{PostgresClusterSpec, names};
use pg_api::names::LATEST;
use pg_api::object::is_owned_by;
use pg_api::{
    Backup, BackupStore, Phase, PostgresCluster, PostgresConnection, Restore, Run, WalArchive,
    condition,
};
use pg_core::time::{self, Moment};
use pg_core::{Reason, version};

use super::{delete, wait};
use crate::archive::moment::{refuse_if_certainly_outside, why_latest_may_be_old};
use crate::archive::source::pinned;
use crate::backup::latest::in_utc_and_local_time;
use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::{number_in, object_name};
use crate::kubernetes::{Scope, Session};
use crate::output::describe;
use crate::run::follow::{self, WhenBlocked};
use crate::terminal;
use crate::watch::Watch;

const PRELOADED_LIBRARIES: &str = "shared_preload_libraries";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct RecoveryFlags {
    /// Start as the archived server was at this moment: a timestamp (in UTC, unless it has an offset),
    /// how long ago, such as 5m, or latest.
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    at: Option<Moment>,
    /// The store to recover from [default: the only one that has base backups of the connection]
    #[arg(long, value_name = "STORE", value_parser = object_name, requires = "at")]
    from_store: Option<String>,
    /// Follow this timeline, to get commits that a failover has lost.
    #[arg(long, value_name = "N", value_parser = number_in(1..=i32::MAX), requires = "at")]
    timeline: Option<i32>,
}

/// What the other flags say of the source.
pub struct Source<'a> {
    pub backup: Option<&'a str>,
    pub connection: Option<&'a str>,
    pub namespace: Option<&'a str>,
}

pub struct Plan {
    pub base: Backup,
    recovery: Recovery,
}

impl RecoveryFlags {
    pub fn has_time(&self) -> bool {
        self.at.is_some()
    }

    /// `None` if the cluster begins empty, or with a logical backup.
    pub async fn plan(&self, session: &Session, source: Source<'_>) -> Result<Option<Plan>> {
        let named = source.backup.filter(|name| *name != LATEST);
        if self.at.is_none() && named.is_none() {
            return Ok(None);
        }
        let backups = session.list::<Backup>().await?;
        let is_named_base =
            |backup: &Backup| backup.is_physical() && backup.metadata.name.as_deref() == named;
        if self.at.is_none() && !backups.iter().any(is_named_base) {
            return Ok(None);
        }
        let mut recovery = Recovery {
            connection: source.connection.map(Into::into),
            namespace: source.namespace.map(Into::into),
            store: self.from_store.clone(),
            at: self.at.map(pinned),
            timeline: self.timeline,
        };
        let base = recovery.base(named, &Vec::from_iter(&backups))?.clone();
        let store: BackupStore = session.get(&base.spec.store).await?;
        store.admit_import(base.source_namespace())?;
        if source
            .connection
            .is_some_and(|name| name != base.spec.connection)
        {
            let cause = format!(
                "backup {:?} is of connection {:?}",
                base.name_any(),
                base.spec.connection
            );
            return Err(Error::new(
                cause,
                "leave out --from, or name another backup",
            ));
        }
        // What is synced later must not make this ambiguous.
        let takes_any_base = named.is_none();
        recovery.connection = takes_any_base.then(|| base.spec.connection.clone());
        recovery.namespace = takes_any_base.then(|| base.source_namespace().into());
        recovery.store = takes_any_base.then(|| base.spec.store.clone());

        let archives = session
            .list_if_installed::<WalArchive>(Scope::Namespace)
            .await?;
        let archive = archives.iter().find(|archive| archive.has_base(&base));
        if let Some(Moment::At(time)) = recovery.moment()? {
            terminal::inform(&format!("recovering to {}", in_utc_and_local_time(time)));
            let may_use_other_wal = self.timeline.is_some() || !takes_any_base;
            refuse_if_certainly_outside(
                time,
                archive.filter(|_| !may_use_other_wal),
                Timestamp::now(),
            )?;
        } else if takes_any_base && let Some(warning) = why_latest_may_be_old(&base, &archives) {
            terminal::warn(&warning);
        }
        Ok(Some(Plan { base, recovery }))
    }
}

impl Plan {
    pub async fn apply_to(
        &self,
        name: &str,
        spec: &mut PostgresClusterSpec,
        session: &Session,
    ) -> Result {
        let namesake = session.api::<PostgresConnection>()?.get_opt(name).await?;
        if namesake
            .is_some_and(|connection| !connection.labels().contains_key(names::LABEL_CLUSTER))
        {
            return Err(Error::new(
                format!(
                    "a connection has the name {name:?}, and the new cluster needs that for its own"
                ),
                "give the new cluster another name",
            ));
        }
        let major = self.base.major();
        if version::major(&spec.version) != Some(major) {
            return Err(Error::new(
                format!("the source has PostgreSQL {major}, and a recovery cannot change that"),
                "leave out --version; to upgrade, take a logical backup of the recovered cluster",
            ));
        }
        let mut databases = self.base.status.iter().flat_map(|status| &status.databases);
        if let Some(database) = &spec.database
            && !databases.any(|one| one.name == *database)
        {
            terminal::warn(&format!(
                "the base backup has no database {database:?}, and a recovery creates none"
            ));
        }
        if self.recovery.connection.is_some() {
            spec.from_backup = None;
        }
        spec.recovery = Some(self.recovery.clone());
        if let Ok(source) = session
            .get::<PostgresCluster>(&self.base.spec.connection)
            .await
            && !self.base.is_foreign()
            && version::major(&source.spec.version) == Some(major)
        {
            take_what_the_data_needs(spec, &source);
        }
        Ok(())
    }
}

/// Of what no flag has set.
fn take_what_the_data_needs(spec: &mut PostgresClusterSpec, source: &PostgresCluster) {
    if spec.pod.image.is_none() && source.spec.pod.image.is_some() {
        spec.pod.image = source.spec.pod.image.clone();
        spec.pod
            .image_pull_secrets
            .extend(source.spec.pod.image_pull_secrets.clone());
    }
    spec.run_as_user = spec.run_as_user.or(source.spec.run_as_user);
    if let Some(libraries) = source.spec.parameters.get(PRELOADED_LIBRARIES) {
        spec.parameters
            .entry(PRELOADED_LIBRARIES.into())
            .or_insert(libraries.clone());
    }
    if spec.storage_bytes() < source.spec.storage_bytes() {
        let size = &source.spec.storage_size;
        terminal::warn(&format!(
            "the volumes get {}, and those of cluster {:?} have {size}; if the data does not fit, use \
             --storage-size {size}",
            spec.storage_size,
            source.name_any()
        ));
    }
}

/// Shows the recovery's progress, until it has succeeded.
pub async fn follow(session: &Session, cluster: &PostgresCluster) -> Result {
    let name = cluster.name_any();
    let restore = tokio::select! {
        restore = until_finished(session, cluster) => restore?,
        _ = tokio::signal::ctrl_c() => {
            let describe = session.command(&format!("cluster describe {name}"));
            eprintln!("\nDetached; the work continues. To see its state: {describe}");
            return Err(Error::Detached);
        }
    };
    let Some(failure) = restore.ready().and_then(condition::failure) else {
        terminal::inform(&describe::message(restore.ready()));
        return Ok(());
    };
    if failure.reason == Reason::OutsideWindow {
        // Its volume is empty, and its time cannot be changed.
        retry_on_conflict(async || delete::mark_data_for_deletion(session, cluster).await).await?;
        session.delete(cluster).await?;
        Watch::new(session, cluster.clone())?
            .until("", |_| false)
            .await?;
        return Err(failure
            .within(&format!("cluster {name:?} is not created"))
            .into());
    }
    let delete = session.command(&format!("cluster delete {name}"));
    let how_to_go_on = match restore.phase() {
        Phase::Failed => format!(
            "to try again: kubectl delete pgrestore {} -n {}",
            restore.name_any(),
            session.namespace
        ),
        _ => "it keeps waiting, and starts if you fix this".into(),
    };
    Err(Error::new(
        format!("cluster {name:?} is not recovered: {}", failure.cause),
        format!(
            "{}\n{how_to_go_on}\nto create it with other flags, first run: {delete}",
            failure.hint
        ),
    ))
}

async fn until_finished(session: &Session, cluster: &PostgresCluster) -> Result<Restore> {
    let name = names::restore(&cluster.name_any());
    let appearing = async {
        loop {
            let restore = session.api::<Restore>()?.get_opt(&name).await?;
            if let Some(restore) = restore.filter(|restore| is_owned_by(restore, cluster)) {
                return Ok::<_, Error>(restore);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    // The cluster's own status says why its Restore does not appear.
    let restore = tokio::select! {
        biased;
        restore = appearing => restore?,
        Err(error) = wait::until(session, cluster.clone(), wait::Subject::Spec, |_| false) => return Err(error),
    };
    let mut printed = Vec::new();
    let restore = follow::show_progress(session, restore, WhenBlocked::Fail, &mut printed).await?;
    follow::print_other_warnings(&restore, &printed);
    Ok(restore)
}
