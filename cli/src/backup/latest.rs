//! What `latest` stands for.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::{good_backups, last_of_another_server};
use pg_api::{Backup, names, text};

use crate::cluster::Cluster;
use crate::error::{self, Error, Result};
use crate::output;

/// The backup that a new restore or cluster is to begin from. With no name, it is the latest.
pub async fn choose(
    cluster: &Cluster,
    name: Option<&str>,
    from: Option<&str>,
    before: Option<Timestamp>,
) -> Result<Backup> {
    let Some(name) = name.filter(|name| *name != names::LATEST) else {
        let backup = find(cluster, from, before).await?;
        let before = before.map(|time| time.strftime(" before %Y-%m-%d %H:%M:%S UTC").to_string()).unwrap_or_default();
        let taken = output::moment(Some(Time(backup.started_at())));
        eprint!("{}", output::hanging("", &format!("latest{before} is backup {:?}, taken {taken}", backup.name_any())));
        return Ok(backup);
    };
    if before.is_some() {
        return Err(Error::new("--before chooses the backup, and --backup names one", "leave out one of them"));
    }
    let backup: Backup = cluster.get(name).await?;
    match from.filter(|from| *from != backup.spec.connection) {
        Some(from) => Err(Error::new(
            format!("backup {name:?} is of connection {:?}, not of {from:?}", backup.spec.connection),
            "leave out --from, or name another backup",
        )),
        None => Ok(backup),
    }
}

/// The newest good backup of a connection, which need not be named where all backups are of one.
pub async fn find(cluster: &Cluster, connection: Option<&str>, before: Option<Timestamp>) -> Result<Backup> {
    cluster.api::<Backup>()?;
    let mut backups = cluster.list::<Backup>().await?;
    let all: BTreeSet<_> = backups.iter().map(|backup| backup.spec.connection.as_str()).collect();
    if connection.is_none() && all.len() > 1 {
        let cause = format!("there are backups of several connections: {}", text::some_of(&Vec::from_iter(all)));
        return Err(Error::new(
            cause,
            "name the backup, or give `restore create` or `cluster create` --from CONNECTION",
        ));
    }
    let mut of = connection.map(|name| format!(" of connection {name:?}")).unwrap_or_default();
    let connection = connection.or(all.first().copied()).unwrap_or_default().to_owned();
    if let Some(time) = before {
        backups.retain(|backup| backup.is_from_before(time));
        of += &format!(" from before {}", time.strftime("%Y-%m-%d %H:%M:%S UTC"));
    }
    let good = good_backups(&backups, &connection);
    let newest = good.first().ok_or_else(|| {
        let cause = format!("there is no good backup{of} in namespace {:?}", cluster.namespace);
        Error::new(cause, format!("see what there is: {}", cluster.command("backup list")))
    })?;
    warn_of_a_new_server(&backups, newest, true);
    Ok((*newest).clone())
}

/// With `however_long_ago` false, only the first backup of a new server gets the warning.
pub fn warn_of_a_new_server(backups: &[Backup], newest: &Backup, however_long_ago: bool) {
    let mut good = good_backups(backups, &newest.spec.connection);
    good.truncate(if however_long_ago { usize::MAX } else { 2 });
    if let Some(older) = last_of_another_server(&good).filter(|_| good.first().is_some_and(|b| b.uid() == newest.uid()))
    {
        error::warn(&format!(
            "backup {:?} is of ANOTHER SERVER than backup {:?}: the system identifier changed. \
             If the database was lost and set up anew, your data is in the older one.",
            newest.name_any(),
            older.name_any()
        ));
    }
}
