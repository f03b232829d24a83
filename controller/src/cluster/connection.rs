//! The PostgresConnection through which a cluster is backed up and restored.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use pg_api::cluster::names::{ARCHIVE_ROLE, REPLICATION_PASSWORD, restore_secret};
use pg_api::health::History;
use pg_api::schedule::Outcome;
use pg_api::{Backup, PostgresCluster, PostgresConnection};
use serde_json::{Value, json};

use super::instance::Instance;
use super::metadata::{self, suffix};
use super::{drift, template};
use crate::caches::borrowed;
use crate::context::Context;
use crate::error::ReconcileError;
use crate::manifest::Manifest;

/// On a connection whose restores use the limited role, which is not a superuser.
const ANNOTATION_LIMITED: &str = "kubectl-pg.dev/limited-restores";

/// Which role a restore into the cluster logs in as.
#[derive(Debug, PartialEq)]
enum RestoreLogin<'a> {
    /// The superuser, to fill a new cluster with a backup of this connection and all its roles.
    FirstRestore(&'a str),
    Limited,
    /// The role that the admin has chosen, or else the superuser.
    Unmanaged,
}

/// `first_backup` is the backup that is still to be restored into a new cluster.
pub async fn ensure(
    cluster: &PostgresCluster,
    first_backup: Option<&Backup>,
    instances: &[Instance],
    context: &Context,
) -> Result<(), ReconcileError> {
    let name = cluster.name_any();
    let cache = &context.caches.connections;
    let existing = cache.named(cluster, &name);
    let existing = existing.as_deref();
    let mut pods = instances.iter().filter_map(Instance::pod);
    let has_limited_role = pods.all(template::has_restore_login);
    let login = match first_backup {
        Some(backup) => RestoreLogin::FirstRestore(&backup.spec.connection),
        None => restore_login(&name, existing, has_limited_role),
    };
    let wanted = manifest(cluster, &login, has_limited_restores(existing));
    drift::ensure(context, cluster, Some(cache), &wanted).await?;
    Ok(())
}

/// False for a connection from an earlier release. Its restores may need the superuser, so they
/// keep that login.
fn has_limited_restores(existing: Option<&PostgresConnection>) -> bool {
    existing.is_none_or(|connection| connection.annotations().contains_key(ANNOTATION_LIMITED))
}

fn restore_login(
    cluster: &str,
    existing: Option<&PostgresConnection>,
    has_limited_role: bool,
) -> RestoreLogin<'static> {
    let secret = existing.and_then(|connection| connection.spec.restore.secret.as_ref());
    let is_admins_choice = secret.is_some_and(|secret| secret.name != restore_secret(cluster));
    if has_limited_role && has_limited_restores(existing) && !is_admins_choice {
        RestoreLogin::Limited
    } else {
        RestoreLogin::Unmanaged
    }
}

/// The admin may set the fields that this leaves out, such as `restore.allow`.
fn manifest(
    cluster: &PostgresCluster,
    login: &RestoreLogin,
    has_limited_restores: bool,
) -> Manifest<PostgresConnection> {
    let name = cluster.name_any();
    let mut metadata = metadata::named(cluster, name.clone());
    if has_limited_restores {
        let annotations = metadata.annotations.get_or_insert_default();
        annotations.insert(ANNOTATION_LIMITED.into(), "true".into());
    }
    let tls = match cluster.spec.tls_secret {
        Some(_) => json!({"mode": "require"}),
        None => json!({"mode": "verify-full", "ca": {"name": metadata::tls_secret_name(cluster)}}),
    };
    let restore = match login {
        RestoreLogin::FirstRestore(source) => json!({"from": [name, source], "roles": "Whole"}),
        RestoreLogin::Limited => json!({"secret": {"name": restore_secret(&name)}}),
        RestoreLogin::Unmanaged => Value::Null,
    };
    let superuser_secret = name + suffix::SUPERUSER_SECRET;
    let spec = json!({
        "host": metadata::host(cluster, suffix::READ_WRITE_SERVICE),
        "replicas": replica_hosts(cluster),
        "secret": {"name": superuser_secret},
        "replication": {
            "secret": {"name": superuser_secret, "keys": {"password": REPLICATION_PASSWORD}},
            "username": ARCHIVE_ROLE,
        },
        "tls": tls,
        "restore": restore,
        "verification": {"image": cluster.spec.image(), "runAsUser": cluster.spec.run_as_user},
    });
    Manifest::partial(metadata, spec)
}

/// Any instance can be a replica, so all are listed. Ordinal 0, the first primary, is last.
fn replica_hosts(cluster: &PostgresCluster) -> Option<Vec<String>> {
    if cluster.spec.instances <= 1 {
        return None;
    }
    let domain = metadata::host(cluster, suffix::HEADLESS_SERVICE);
    let pods = cluster.wanted().into_iter().rev();
    Some(pods.map(|pod| format!("{pod}.{domain}")).collect())
}

/// The newest good backup of the cluster's connection.
pub fn last_backup(cluster: &PostgresCluster, context: &Context) -> Option<Outcome> {
    let caches = &context.caches;
    let connection = caches.connections.named(cluster, &cluster.name_any())?;
    if !metadata::is_labelled_for(connection.as_ref(), cluster) {
        return None;
    }
    let backups = caches.backups.in_namespace_of(cluster);
    let last = History::of_connection(borrowed(&backups), &connection).last_success()?;
    Some(Outcome {
        backup: last.name_any(),
        at: Time(last.started_at()),
    })
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::PostgresClusterSpec;

    use super::*;

    fn connection(is_limited: bool, secret: Option<&str>) -> PostgresConnection {
        let annotations = is_limited.then(|| json!({ANNOTATION_LIMITED: "true"}));
        let restore = json!({"secret": secret.map(|name| json!({"name": name}))});
        let connection = json!({
            "metadata": {"annotations": annotations},
            "spec": {"secret": {"name": "s"}, "restore": restore},
        });
        serde_json::from_value(connection).unwrap()
    }

    #[test]
    fn a_new_cluster_restores_as_the_limited_role_unless_the_admin_has_chosen_a_login() {
        let login = |existing: PostgresConnection| restore_login("db", Some(&existing), true);
        assert_eq!(restore_login("db", None, false), RestoreLogin::Unmanaged);
        assert_eq!(restore_login("db", None, true), RestoreLogin::Limited);
        assert_eq!(login(connection(true, None)), RestoreLogin::Limited);
        assert_eq!(
            login(connection(true, Some("db-pg-restore"))),
            RestoreLogin::Limited
        );
        assert_eq!(
            login(connection(true, Some("db-superuser"))),
            RestoreLogin::Unmanaged
        );
        assert_eq!(login(connection(false, None)), RestoreLogin::Unmanaged);
    }

    #[test]
    fn the_manifest_has_only_fields_of_a_connection_and_leaves_allow_to_the_admin() {
        let spec = PostgresClusterSpec {
            instances: 3,
            run_as_user: Some(26),
            ..Default::default()
        };
        let cluster = PostgresCluster::new("db", spec);
        for login in [RestoreLogin::FirstRestore("old"), RestoreLogin::Limited] {
            let manifest = manifest(&cluster, &login, true);
            assert!(manifest.is_satisfied_by(&manifest.to_object().unwrap()));
            assert_eq!(manifest.to_patch()["spec"]["restore"].get("allow"), None);
        }
    }
}
