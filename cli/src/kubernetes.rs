//! The session with Kubernetes' API server, and the requests that commands share.

use std::cell::{Cell, OnceCell, RefCell};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DeserializeGuard;
use kube::{Api, Client, Config, Resource, ResourceExt};
use pg_core::text;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::flags::{DryRun, Global};
use crate::kind::Kind;
use crate::{kubeconfig, terminal};

pub const FIELD_MANAGER: &str = "kubectl-pg";
const PAGE_SIZE: u32 = 500;

/// Where to list objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Namespace,
    AllNamespaces,
}

/// The Kubernetes cluster and the namespace that one command works in.
pub struct Session {
    pub flags: Global,
    pub namespace: String,
    /// A dry run needs no API server, so a missing kubeconfig is an error only when it is used.
    config: Result<Config, String>,
    client: OnceCell<Client>,
    has_looked_up_namespace: Cell<bool>,
    /// The objects that lists have left out so far, each as its kind and name.
    pub unreadable: RefCell<Vec<String>>,
}

impl Session {
    pub fn new(flags: Global) -> Self {
        let config = kubeconfig::load(&flags);
        let namespace = match (&flags.namespace, &config) {
            (Some(namespace), _) => namespace.clone(),
            (None, Ok(config)) => config.default_namespace.clone(),
            (None, Err(_)) => "default".into(),
        };
        Self {
            namespace,
            flags,
            config,
            client: OnceCell::new(),
            has_looked_up_namespace: Cell::new(false),
            unreadable: RefCell::default(),
        }
    }

    /// The same session, as if `-n` had been given.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let flags = Global {
            namespace: Some(namespace.into()),
            all_namespaces: false,
            ..self.flags.clone()
        };
        Self {
            flags,
            namespace: namespace.into(),
            config: self.config.clone(),
            client: self.client.clone(),
            has_looked_up_namespace: Cell::new(true),
            unreadable: RefCell::default(),
        }
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let config = self.config.clone().map_err(|cause| {
            Error::new(
                format!("cannot use the kubeconfig: {cause}"),
                "check KUBECONFIG, --kubeconfig and --context",
            )
        })?;
        let client = Client::try_from(config)?;
        Ok(self.client.get_or_init(|| client).clone())
    }

    /// The API in the session's namespace. It is an error if `-A` was given.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Result<Api<K>> {
        self.require_one_namespace()?;
        Ok(Api::namespaced(self.client()?, &self.namespace))
    }

    pub fn api_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        scope: Scope,
    ) -> Result<Api<K>> {
        match scope {
            Scope::Namespace => self.api(),
            Scope::AllNamespaces => Ok(Api::all(self.client()?)),
        }
    }

    pub fn require_one_namespace(&self) -> Result {
        match self.scope() {
            Scope::Namespace => Ok(()),
            Scope::AllNamespaces => Err(Error::new(
                "-A works only with list, status, doctor and discover",
                "name one namespace with -n",
            )),
        }
    }

    /// The scope that the flags ask for.
    pub fn scope(&self) -> Scope {
        if self.flags.all_namespaces {
            Scope::AllNamespaces
        } else {
            Scope::Namespace
        }
    }

    pub async fn list<K: Kind>(&self) -> Result<Vec<K>> {
        self.list_in(self.scope()).await
    }

    pub async fn list_in<K: Kind>(&self, scope: Scope) -> Result<Vec<K>> {
        self.list_matching(scope, None).await
    }

    /// An object that cannot be parsed is left out, with a warning.
    pub async fn list_matching<K: Kind>(
        &self,
        scope: Scope,
        labels: Option<&str>,
    ) -> Result<Vec<K>> {
        let api = self.api_in::<DeserializeGuard<K>>(scope)?;
        let mut objects = Vec::new();
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = labels.map(Into::into);
        loop {
            let page = api.list(&params).await?;
            for item in page.items {
                match item.0 {
                    Ok(object) => objects.push(object),
                    Err(invalid) => {
                        let name = invalid.metadata.name.unwrap_or_default();
                        let subject = format!("{} {name:?}", K::COMMAND);
                        terminal::warn(&format!("cannot read {subject}: {}", invalid.error));
                        self.unreadable.borrow_mut().push(subject);
                    }
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }

        if objects.is_empty() && scope == Scope::Namespace {
            self.warn_if_there_is_no_namespace().await;
        }
        Ok(objects)
    }

    /// To Kubernetes, a misspelt namespace is only an empty one. Not every user may look it up.
    async fn warn_if_there_is_no_namespace(&self) {
        let Ok(client) = self.client() else { return };
        if self.has_looked_up_namespace.replace(true) {
            return;
        }
        let namespace = &self.namespace;
        if let Ok(None) = Api::<Namespace>::all(client)
            .get_metadata_opt(namespace)
            .await
        {
            terminal::warn(&format!(
                "there is no namespace {namespace:?}; to list them: kubectl get namespaces"
            ));
        }
    }

    /// Like `list_in`, but the list is empty if the kind is not installed.
    pub async fn list_if_installed<K: Kind>(&self, scope: Scope) -> Result<Vec<K>> {
        let api = self.api_in::<K>(scope)?;
        match api.list_metadata(&ListParams::default().limit(1)).await {
            // The answer can be 403, because our roles do not name a kind that is not installed.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(Vec::new()),
            _ => self.list_in(scope).await,
        }
    }

    /// True only if the list could be read and is empty.
    pub async fn has_none<K: Kind>(&self) -> bool {
        self.list::<K>()
            .await
            .is_ok_and(|objects| objects.is_empty())
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<K> {
        match self.api()?.get(name).await {
            Err(kube::Error::Api(status))
                if status.code == 404
                    && status
                        .details
                        .as_ref()
                        .is_some_and(|details| details.name == name) =>
            {
                self.warn_if_there_is_no_namespace().await;
                let noun = K::COMMAND;
                let namespace = &self.namespace;
                let list = self.command(&format!("{noun} list"));
                Err(Error::new(
                    format!("there is no {noun} {name:?} in namespace {namespace:?}"),
                    format!("to list the {noun}s: {list}"),
                ))
            }
            result => Ok(result?),
        }
    }

    /// The named object, or else the only one in the namespace. If there are several, the hint
    /// tells the user to choose one with `argument`.
    pub async fn named_or_only<K: Kind>(&self, name: Option<&str>, argument: &str) -> Result<K> {
        if let Some(name) = name {
            return self.get(name).await;
        }
        let noun = K::COMMAND;
        let namespace = &self.namespace;
        let mut objects = self.list_in::<K>(Scope::Namespace).await?;
        if objects.len() > 1 {
            let names: Vec<_> = objects.iter().map(ResourceExt::name_any).collect();
            let names = text::some_of(&names);
            return Err(Error::new(
                format!("namespace {namespace:?} has several {noun}s: {names}"),
                format!("choose one with {argument}"),
            ));
        }
        objects.pop().ok_or_else(|| {
            Error::new(
                format!("namespace {namespace:?} has no {noun}"),
                self.create_command::<K>(),
            )
        })
    }

    /// With `--dry-run=client`, this sends no request.
    pub async fn create<K: Kind>(&self, mut object: K) -> Result<K> {
        self.require_one_namespace()?;
        object.meta_mut().namespace = Some(self.namespace.clone());
        if self.is_client_dry_run() {
            return Ok(object);
        }
        Ok(self.api()?.create(&self.post_params(), &object).await?)
    }

    /// Gives `existing` the spec of `new`, and adds the annotations of `new` to its own.
    pub async fn replace<K: Kind>(&self, existing: &K, mut new: K) -> Result<K> {
        let annotations = std::mem::take(new.annotations_mut());
        *new.meta_mut() = existing.meta().clone();
        new.annotations_mut().extend(annotations);
        let name = existing.name_any();
        Ok(self
            .api()?
            .replace(&name, &self.post_params(), &new)
            .await?)
    }

    pub fn post_params(&self) -> PostParams {
        PostParams {
            dry_run: self.is_dry_run(),
            field_manager: Some(FIELD_MANAGER.into()),
        }
    }

    /// Sends a merge patch. With any `--dry-run`, the API server only checks it.
    pub async fn patch<K: Kind>(&self, object: &K, patch: Value) -> Result<K> {
        let params = PatchParams {
            dry_run: self.is_dry_run(),
            field_manager: Some(FIELD_MANAGER.into()),
            ..Default::default()
        };
        let api = self.api::<K>()?;
        Ok(api
            .patch(&object.name_any(), &params, &Patch::Merge(patch))
            .await?)
    }

    pub async fn annotate<K: Kind>(&self, object: &K, key: &str, value: &str) -> Result<K> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.patch(object, patch).await
    }

    /// Deletes the object by its UID, so that a newer object of the same name is safe.
    pub async fn delete<K: Kind>(&self, object: &K) -> Result {
        let params = DeleteParams {
            dry_run: self.is_dry_run(),
            preconditions: Some(Preconditions {
                uid: object.uid(),
                resource_version: None,
            }),
            ..DeleteParams::background()
        };
        self.api::<K>()?.delete(&object.name_any(), &params).await?;
        Ok(())
    }

    /// Whether the user has this permission in the scope, as `kubectl auth can-i` reports it.
    pub async fn is_allowed(&self, verb: &str, group: &str, resource: &str) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            namespace: (self.scope() == Scope::Namespace).then(|| self.namespace.clone()),
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            ..Default::default()
        };
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                ..Default::default()
            },
            ..Default::default()
        };
        let api = Api::all(self.client()?);
        let answer = api.create(&PostParams::default(), &review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// With `-A`, a name is shown with its namespace.
    pub fn display_name(&self, namespace: &str, name: &str) -> String {
        match self.scope() {
            Scope::AllNamespaces => format!("{namespace}/{name}"),
            Scope::Namespace => name.into(),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.flags.dry_run != DryRun::None
    }

    pub fn is_client_dry_run(&self) -> bool {
        self.flags.dry_run == DryRun::Client
    }

    /// A command to suggest that creates an object of this kind.
    pub fn create_command<K: Kind>(&self) -> String {
        self.command(&format!("{} {}", K::COMMAND, K::CREATE_ARGUMENTS))
    }

    /// A command to suggest. It repeats the flags that chose the namespace and the cluster.
    pub fn command(&self, arguments: &str) -> String {
        self.command_in(self.flags.namespace.as_deref(), arguments)
    }

    pub fn command_in(&self, namespace: Option<&str>, arguments: &str) -> String {
        let mut command = format!("kubectl pg {arguments}");
        if let Some(namespace) = namespace {
            command += &format!(" -n {namespace}");
        }
        if let Some(context) = &self.flags.context {
            command += &format!(" --context {context}");
        }
        if let Some(path) = &self.flags.kubeconfig {
            command += &format!(" --kubeconfig {}", path.display());
        }
        command
    }
}
