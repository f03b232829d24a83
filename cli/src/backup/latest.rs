//! What `latest` stands for.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::{good_backups, last_of_another_server};
use pg_api::{Backup, text};

use crate::cluster::Cluster;
use crate::error::{self, Error, Result};

/// The newest good backup of a connection, which need not be named where all backups are of one.
pub async fn find(cluster: &Cluster, connection: Option<&str>, before: Option<Timestamp>) -> Result<Backup> {
    cluster.api::<Backup>()?;
    let mut backups = cluster.list::<Backup>().await?;
    let all: BTreeSet<_> = backups.iter().map(|backup| backup.spec.connection.as_str()).collect();
    if connection.is_none() && all.len() > 1 {
        let cause = format!("there are backups of several connections: {}", text::some_of(&Vec::from_iter(all)));
        return Err(Error::new(cause, "name the backup, or in a restore choose the connection with --from"));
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
