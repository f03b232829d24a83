//! The cluster and namespace that the flags and the kubeconfig name, and the requests that commands share.

use std::cell::OnceCell;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::DeserializeGuard;
use kube::{Api, Client, Config, Resource, ResourceExt};
use pg_api::{
    Backup, BackupSchedule, BackupStore, Object, PostgresCluster, PostgresConnection, Restore,
};
use serde_json::{Value, json};

use crate::error::{self, Error, Result};
use crate::flags::{DryRun, Global};

/// One of our kinds.
pub trait Kind: Object {
    /// The word for it in commands.
    const COMMAND: &'static str;
    /// The rest of a command that makes one.
    const TO_MAKE_ONE: &'static str;
}

impl Kind for PostgresConnection {
    const COMMAND: &'static str = "connection";
    const TO_MAKE_ONE: &'static str = "add NAME --secret SECRET";
}

impl Kind for BackupStore {
    const COMMAND: &'static str = "store";
    const TO_MAKE_ONE: &'static str = "add NAME --url s3://BUCKET --secret SECRET";
}

impl Kind for Backup {
    const COMMAND: &'static str = "backup";
    const TO_MAKE_ONE: &'static str = "create";
}

impl Kind for Restore {
    const COMMAND: &'static str = "restore";
    const TO_MAKE_ONE: &'static str = "create --backup latest --database NAME";
}

impl Kind for BackupSchedule {
    const COMMAND: &'static str = "schedule";
    const TO_MAKE_ONE: &'static str = "create nightly --cron '0 2 * * *' --keep-daily 7";
}

impl Kind for PostgresCluster {
    const COMMAND: &'static str = "cluster";
    const TO_MAKE_ONE: &'static str = "create NAME --storage-size 10Gi";
}

pub struct Session {
    pub flags: Global,
    pub namespace: String,
    /// A dry run needs no cluster, so a kubeconfig that is missing is an error only once it is used.
    config: Result<Config, String>,
    client: OnceCell<Client>,
}

impl Session {
    pub async fn new(flags: Global) -> Self {
        let config = load(&flags).await;
        let of_context = config
            .as_ref()
            .map_or("default", |config| &config.default_namespace);
        Self {
            namespace: flags.namespace.as_deref().unwrap_or(of_context).into(),
            flags,
            config,
            client: OnceCell::new(),
        }
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let unusable = |why| {
            Error::new(
                format!("cannot use the kubeconfig: {why}"),
                "check KUBECONFIG, --kubeconfig and --context",
            )
        };
        let client = Client::try_from(self.config.clone().map_err(unusable)?)?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    /// The API in the one namespace that a command works in.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Result<Api<K>> {
        self.require_one_namespace()?;
        Ok(Api::namespaced(self.client()?, &self.namespace))
    }

    fn require_one_namespace(&self) -> Result {
        match self.flags.all_namespaces {
            true => Err(Error::new(
                "-A works only with list and status",
                "name one namespace with -n",
            )),
            false => Ok(()),
        }
    }

    pub async fn list<K: Kind>(&self) -> Result<Vec<K>> {
        self.list_in(self.flags.all_namespaces).await
    }

    pub async fn list_in<K: Kind>(&self, everywhere: bool) -> Result<Vec<K>> {
        let api: Api<DeserializeGuard<K>> = if everywhere {
            Api::all(self.client()?)
        } else {
            self.api()?
        };
        let (mut all, mut params) = (Vec::new(), ListParams::default().limit(500));
        loop {
            let page = api.list(&params).await?;
            for item in page.items {
                match item.0 {
                    Ok(object) => all.push(object),
                    Err(bad) => error::warn(&format!(
                        "cannot read {} {:?}: {}",
                        K::COMMAND,
                        bad.metadata.name.unwrap_or_default(),
                        bad.error
                    )),
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<K> {
        match self.api()?.get(name).await {
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status.details.as_ref().is_some_and(|d| d.name == name) =>
            {
                let cause = format!(
                    "there is no {} {name:?} in namespace {:?}",
                    K::COMMAND,
                    self.namespace
                );
                Err(Error::new(
                    cause,
                    format!(
                        "see which there are: {}",
                        self.command(&format!("{} list", K::COMMAND))
                    ),
                ))
            }
            result => Ok(result?),
        }
    }

    /// The one that is named, or else the namespace's only one. `flag` is how to name it.
    pub async fn choose<K: Kind>(&self, name: Option<&str>, flag: &str) -> Result<K> {
        if let Some(name) = name {
            return self.get(name).await;
        }
        self.require_one_namespace()?;
        let (mut all, noun, namespace) = (self.list::<K>().await?, K::COMMAND, &self.namespace);
        if all.len() > 1 {
            let names =
                pg_api::text::some_of(&all.iter().map(ResourceExt::name_any).collect::<Vec<_>>());
            return Err(Error::new(
                format!("namespace {namespace:?} has several {noun}s: {names}"),
                format!("choose one with {flag}"),
            ));
        }
        all.pop().ok_or_else(|| {
            Error::new(
                format!("namespace {namespace:?} has no {noun}"),
                self.to_make::<K>(),
            )
        })
    }

    /// Honours `--dry-run`.
    pub async fn create<K: Kind>(&self, mut object: K) -> Result<K> {
        self.require_one_namespace()?;
        object.meta_mut().namespace = Some(self.namespace.clone());
        let params = PostParams {
            dry_run: self.flags.dry_run == DryRun::Server,
            field_manager: Some("kubectl-pg".into()),
        };
        if self.flags.dry_run == DryRun::Client {
            Ok(object)
        } else {
            Ok(self.api()?.create(&params, &object).await?)
        }
    }

    /// Creates the object, or gives its spec and annotations to the one that has its name.
    pub async fn overwrite<K: Kind>(&self, object: K) -> Result<K> {
        let name = object.name_any();
        let there = if self.flags.dry_run == DryRun::Client {
            None
        } else {
            self.api::<K>()?.get_opt(&name).await?
        };
        let Some(there) = there else {
            return self.create(object).await;
        };
        let mut new = object;
        let annotations = std::mem::take(new.annotations_mut());
        *new.meta_mut() = there.meta().clone();
        new.annotations_mut().extend(annotations);
        let params = PostParams {
            dry_run: self.is_dry_run(),
            field_manager: Some("kubectl-pg".into()),
        };
        Ok(self.api()?.replace(&name, &params, &new).await?)
    }

    /// Whether the user has this right in the namespace.
    pub async fn may(&self, verb: &str, group: &str, resource: &str) -> Result<bool> {
        let (resource, part) = resource.split_once('/').unwrap_or((resource, ""));
        let right = json!({"namespace": self.namespace, "verb": verb, "group": group, "resource": resource, "subresource": part});
        let review: SelfSubjectAccessReview =
            serde_json::from_value(json!({"spec": {"resourceAttributes": right}}))
                .map_err(pg_api::Failure::internal)?;
        let answer = Api::all(self.client()?)
            .create(&PostParams::default(), &review)
            .await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// A merge patch. Any `--dry-run` makes it one that the server only checks.
    pub async fn change<K: Kind>(&self, object: &K, patch: Value) -> Result<K> {
        let params = PatchParams {
            dry_run: self.is_dry_run(),
            field_manager: Some("kubectl-pg".into()),
            ..Default::default()
        };
        Ok(self
            .api()?
            .patch(&object.name_any(), &params, &Patch::Merge(patch))
            .await?)
    }

    /// Deletes this very object, and not a later one of its name.
    pub async fn delete<K: Kind>(&self, object: &K) -> Result {
        let params = DeleteParams {
            dry_run: self.is_dry_run(),
            ..DeleteParams::background()
        };
        let params = params.preconditions(Preconditions {
            uid: object.uid(),
            resource_version: None,
        });
        Ok(self
            .api::<K>()?
            .delete(&object.name_any(), &params)
            .await
            .map(drop)?)
    }

    pub fn is_dry_run(&self) -> bool {
        self.flags.dry_run != DryRun::None
    }

    /// Only a warning, since the Secret may be on its way, and only where the user may look. Says whether it warned.
    pub async fn warn_if_missing(&self, secret: &str) -> bool {
        if self.flags.dry_run != DryRun::Client
            && let Ok(api) = self.api::<Secret>()
            && matches!(api.get_metadata_opt(secret).await, Ok(None))
        {
            error::warn(&format!(
                "there is no Secret {secret:?} in namespace {:?} yet; runs will wait for it",
                self.namespace
            ));
            return true;
        }
        false
    }

    pub fn to_make<K: Kind>(&self) -> String {
        self.command(&format!("{} {}", K::COMMAND, K::TO_MAKE_ONE))
    }

    /// A command to suggest, with the flags that make it reach the same place as this one.
    pub fn command(&self, words: &str) -> String {
        self.command_in(self.flags.namespace.clone(), words)
    }

    pub fn command_in(&self, namespace: Option<String>, words: &str) -> String {
        let kubeconfig = self
            .flags
            .kubeconfig
            .as_ref()
            .map(|path| path.display().to_string());
        let flags = [
            ("-n", &namespace),
            ("--context", &self.flags.context),
            ("--kubeconfig", &kubeconfig),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", value.as_ref()?)));
        format!("kubectl pg {words}{}", given.collect::<String>())
    }
}

async fn load(flags: &Global) -> Result<Config, String> {
    let options = KubeConfigOptions {
        context: flags.context.clone(),
        cluster: flags.cluster.clone(),
        user: flags.user.clone(),
    };
    let is_chosen = flags.kubeconfig.is_some()
        || flags.context.is_some()
        || flags.cluster.is_some()
        || flags.user.is_some();
    let mut config = match flags
        .kubeconfig
        .as_ref()
        .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    {
        Ok(file) => Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| error.to_string())?,
        Err(error) => Config::incluster()
            .ok()
            .filter(|_| !is_chosen)
            .ok_or_else(|| error.to_string())?,
    };
    config.connect_timeout = Some(Duration::from_secs(10));
    if flags.as_user.is_some() {
        config.auth_info.impersonate.clone_from(&flags.as_user);
    }
    if !flags.as_group.is_empty() {
        config.auth_info.impersonate_groups = Some(flags.as_group.clone());
    }
    Ok(config)
}
