//! An executor's volumes. A task gets only the Secrets that it needs, and only the keys that it
//! reads.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, DownwardAPIProjection, DownwardAPIVolumeFile, EmptyDirVolumeSource,
    KeyToPath, ObjectFieldSelector, ProjectedVolumeSource, SecretProjection,
    ServiceAccountTokenProjection, Volume, VolumeMount, VolumeProjection,
};
use pg_api::connection::{CaSecret, LoginSecret, PostgresConnectionSpec};
use pg_api::store::BackupStoreSpec;
use pg_api::task::{Chore, Task, Work, mounts};
use pg_api::verification::Depth;
use pg_core::store::Provider;

/// Gives the volume its name, and returns it with a mount at `path`.
pub fn mounted(name: &str, path: &str, mut volume: Volume) -> (Volume, VolumeMount) {
    volume.name = name.into();
    let has_secrets = volume.secret.is_some() || volume.projected.is_some();
    let mount = VolumeMount {
        name: name.into(),
        mount_path: path.into(),
        read_only: has_secrets.then_some(true),
        ..Default::default()
    };
    (volume, mount)
}

fn projected(sources: Vec<VolumeProjection>) -> Volume {
    Volume {
        projected: Some(ProjectedVolumeSource {
            sources: Some(sources),
            default_mode: None,
        }),
        ..Default::default()
    }
}

pub fn in_memory() -> Volume {
    Volume {
        empty_dir: Some(EmptyDirVolumeSource {
            medium: Some("Memory".into()),
            size_limit: None,
        }),
        ..Default::default()
    }
}

/// The keys of a Secret to mount at `path`. If no key is named, all keys are mounted.
struct SecretKeys<'a> {
    path: &'static str,
    secret: &'a str,
    /// The pod does not start until the Secret has these keys.
    required: Vec<&'a str>,
    optional: Vec<&'a str>,
}

impl<'a> SecretKeys<'a> {
    fn required(path: &'static str, secret: &'a str, required: Vec<&'a str>) -> Self {
        Self {
            path,
            secret,
            required,
            optional: Vec::new(),
        }
    }

    fn of_authority(path: &'static str, authority: &'a CaSecret) -> Self {
        Self::required(path, &authority.name, vec![&authority.key])
    }

    /// Starts with the key of the URL, if the login has one. The caller adds the other keys.
    fn of_login(path: &'static str, login: &'a LoginSecret) -> Self {
        Self::required(path, &login.name, Vec::from_iter(login.keys.url.as_deref()))
    }

    /// The password is optional if a URL or a client certificate can replace it.
    fn add_password(&mut self, login: &'a LoginSecret, has_certificate: bool) {
        if login.keys.url.is_some() || has_certificate {
            self.optional.push(&login.keys.password);
        } else {
            self.required.push(&login.keys.password);
        }
    }

    /// In Kubernetes, either all keys of a source are optional or none is. So the required and the
    /// optional keys are two sources of one projected volume.
    fn mount(self) -> (Volume, VolumeMount) {
        let required = BTreeSet::from_iter(self.required);
        let mut optional = BTreeSet::from_iter(self.optional);
        optional.retain(|key| !required.contains(key));
        let mut sources = Vec::new();
        if !required.is_empty() || optional.is_empty() {
            sources.push(secret_source(self.secret, &required, false));
        }
        if !optional.is_empty() {
            sources.push(secret_source(self.secret, &optional, true));
        }
        let name = self.path.rsplit('/').next().unwrap_or_default();
        mounted(name, self.path, projected(sources))
    }
}

fn secret_source(secret: &str, keys: &BTreeSet<&str>, is_optional: bool) -> VolumeProjection {
    let items = keys.iter().map(|&key| KeyToPath {
        key: key.into(),
        path: key.into(),
        mode: None,
    });
    VolumeProjection {
        secret: Some(SecretProjection {
            name: secret.into(),
            items: (!keys.is_empty()).then(|| items.collect()),
            optional: is_optional.then_some(true),
        }),
        ..Default::default()
    }
}

pub fn of_executor(task: &Task) -> Vec<(Volume, VolumeMount)> {
    let decrypts = match task.work {
        Work::Recover(_) | Work::Inspect { .. } => true,
        Work::Verify { depth, .. } => depth == Depth::Full,
        ref work => work.restores(),
    };
    let mut secrets = if task.work.logs_in() {
        of_connection(&task.connection, other_login(task))
    } else {
        Vec::new()
    };
    secrets.extend(of_store(&task.store, mounts::STORE, mounts::STORE_CA));
    if let Some(identity) = task.store.encryption.identity.as_ref().filter(|_| decrypts) {
        let keys = Vec::from_iter(identity.key.as_deref());
        secrets.push(SecretKeys::required(mounts::IDENTITY, &identity.name, keys));
    }
    let mask = task.connection.restore.mask.as_ref();
    if let Some(mask) = mask.filter(|_| task.work.restores()) {
        secrets.push(SecretKeys::required(
            mounts::MASK_KEY,
            &mask.key_secret,
            Vec::new(),
        ));
    }
    match &task.work {
        Work::Copy { from, .. } => {
            secrets.extend(of_store(
                from,
                mounts::SOURCE_STORE,
                mounts::SOURCE_STORE_CA,
            ));
        }
        Work::Chore(Chore::Notify { secret, .. }) => {
            secrets.push(SecretKeys::required(mounts::NOTIFY, secret, Vec::new()));
        }
        _ => {}
    }
    // pg_restore reads the table of contents from a file in /tmp. No rows are written there.
    secrets
        .into_iter()
        .map(SecretKeys::mount)
        .chain([mounted("tmp", "/tmp", in_memory()), api_token()])
        .collect()
}

/// The login that the task uses instead of the connection's own, and where it is mounted.
fn other_login(task: &Task) -> Option<(&'static str, &LoginSecret)> {
    let connection = &task.connection;
    match &task.work {
        work if work.restores() => {
            Some((mounts::RESTORE_LOGIN, connection.restore.secret.as_ref()?))
        }
        work if work.replicates() => Some((
            mounts::REPLICATION_LOGIN,
            &connection.replication.as_ref()?.secret,
        )),
        _ => None,
    }
}

fn of_connection<'a>(
    connection: &'a PostgresConnectionSpec,
    other_login: Option<(&'static str, &'a LoginSecret)>,
) -> Vec<SecretKeys<'a>> {
    let certificate = connection.tls.client_certificate_secret.as_deref();
    let keys = &connection.secret.keys;
    let mut own = SecretKeys::of_login(mounts::CONNECTION, &connection.secret);
    own.optional
        .extend([keys.host.as_str(), &keys.port, &keys.database]);
    let mut secrets = Vec::new();
    match other_login {
        Some((path, login)) => {
            let mut other = SecretKeys::of_login(path, login);
            other.optional.push(&login.keys.username);
            other.add_password(login, certificate.is_some());
            secrets.push(other);
        }
        None => {
            own.optional.push(&keys.username);
            own.add_password(&connection.secret, certificate.is_some());
        }
    }
    // With no required key, the pod would start even if the Secret is missing. The executor would
    // then use the default port, and not the one in the Secret.
    if own.required.is_empty() {
        if connection.host.is_none() {
            own.required.push(&keys.host);
        } else if connection.database.is_none() {
            own.required.push(&keys.database);
        } else if connection.port.is_none() && certificate.is_none() {
            own.required.push(&keys.password);
        }
    }
    secrets.insert(0, own);
    if let Some(authority) = &connection.tls.ca {
        secrets.push(SecretKeys::of_authority(mounts::CONNECTION_CA, authority));
    }
    if let Some(secret) = certificate {
        secrets.push(SecretKeys::required(
            mounts::CLIENT_CERTIFICATE,
            secret,
            vec!["tls.crt", "tls.key"],
        ));
    }
    secrets
}

fn of_store<'a>(
    store: &'a BackupStoreSpec,
    path: &'static str,
    path_of_authority: &'static str,
) -> Vec<SecretKeys<'a>> {
    let mut secrets = Vec::new();
    match (&store.secret, store.provider) {
        (Some(secret), Provider::S3) => secrets.push(SecretKeys {
            path,
            secret: &secret.name,
            required: vec![&secret.keys.access_key_id, &secret.keys.secret_access_key],
            optional: vec![&secret.keys.session_token],
        }),
        // No one key is required, and yet the pod must wait for the Secret.
        (Some(secret), Provider::Azure) => {
            secrets.push(SecretKeys::required(path, &secret.name, Vec::new()));
        }
        (None, _) => {}
    }
    if let Some(authority) = &store.ca {
        secrets.push(SecretKeys::of_authority(path_of_authority, authority));
    }
    secrets
}

/// The service account's token. Kubernetes would mount it into every container of the pod, but only
/// the executor may have it.
fn api_token() -> (Volume, VolumeMount) {
    let token = ServiceAccountTokenProjection {
        path: "token".into(),
        expiration_seconds: Some(3607),
        audience: None,
    };
    let authority = ConfigMapProjection {
        name: "kube-root-ca.crt".into(),
        ..Default::default()
    };
    let field_ref = Some(ObjectFieldSelector {
        field_path: "metadata.namespace".into(),
        api_version: None,
    });
    let namespace = DownwardAPIVolumeFile {
        path: "namespace".into(),
        field_ref,
        ..Default::default()
    };
    let sources = vec![
        VolumeProjection {
            service_account_token: Some(token),
            ..Default::default()
        },
        VolumeProjection {
            config_map: Some(authority),
            ..Default::default()
        },
        VolumeProjection {
            downward_api: Some(DownwardAPIProjection {
                items: Some(vec![namespace]),
            }),
            ..Default::default()
        },
    ];
    let path = "/var/run/secrets/kubernetes.io/serviceaccount";
    mounted("api-token", path, projected(sources))
}

#[cfg(test)]
mod tests {
    use pg_api::task::Chore;
    use serde_json::{from_value, json};

    use super::*;

    /// Each key that is mounted as SECRET/KEY, with a `?` where it is optional.
    fn mounted_keys(work: Work) -> Vec<String> {
        let connection = json!({
            "secret": {"name": "reader"},
            "restore": {"secret": {"name": "writer", "keys": {"url": "uri"}}},
            "tls": {"ca": {"name": "ca"}},
        });
        let task = Task {
            masked_by: None,
            namespace: "n".into(),
            name: "r".into(),
            uid: "u".into(),
            installation: "i".into(),
            connection: from_value(connection).unwrap(),
            store: from_value(json!({"bucket": "b", "encryption": {"identity": {"name": "age"}}}))
                .unwrap(),
            work,
        };
        let sources = of_executor(&task)
            .into_iter()
            .filter_map(|(volume, _)| volume.projected?.sources)
            .flatten();
        let mut keys = Vec::new();
        for secret in sources.filter_map(|source| source.secret) {
            let mark = if secret.optional == Some(true) {
                "?"
            } else {
                ""
            };
            let names = secret.items.map_or(vec!["*".into()], |items| {
                items.into_iter().map(|item| item.key).collect()
            });
            keys.extend(
                names
                    .iter()
                    .map(|key| format!("{}/{key}{mark}", secret.name)),
            );
        }
        keys
    }

    #[test]
    fn each_task_has_only_the_keys_that_it_needs() {
        let verify = |depth| Work::Verify {
            method: Default::default(),
            backup: "b".into(),
            url: String::new(),
            major: 18,
            depth,
            jobs: None,
        };
        assert_eq!(
            mounted_keys(Work::Backup(Default::default())).join(" "),
            "reader/password reader/dbname? reader/host? reader/port? reader/username? ca/ca.crt"
        );
        assert_eq!(
            mounted_keys(Work::Restore {
                url: String::new(),
                spec: Default::default()
            })
            .join(" "),
            "reader/host reader/dbname? reader/port? writer/uri writer/password? \
             writer/username? ca/ca.crt age/*"
        );
        assert_eq!(mounted_keys(verify(Depth::Full)), ["age/*"]);
        assert!(mounted_keys(verify(Depth::Quick)).is_empty());
        assert!(mounted_keys(Work::Chore(Chore::Delete { url: String::new() })).is_empty());
    }
}
