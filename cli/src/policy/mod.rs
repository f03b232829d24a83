//! `kubectl pg policy`. A policy is cluster-wide, so -n and -A mean nothing here.

mod create;
mod describe;
mod replace;
mod selector;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, ListParams};
use kube::core::{DeserializeGuard, SelectorExt};
use kube::{Api, ResourceExt};
use pg_api::names::LABEL_POLICY;
use pg_api::{BackupPolicy, condition};
use pg_core::text;

use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kind::Kind;
use crate::kubernetes::Session;
use crate::output::findings::Finding;
use crate::prompt::Confirmation;
use crate::{output, terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a policy. Every connection in the namespaces that match gets a store and a schedule.
    Create(Box<create::Create>),
    /// List the policies.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    /// Show a policy's settings, and who is covered, who is failing and who has opted out.
    Describe {
        /// The policy's name [default: the only one]
        #[arg(value_parser = object_name)]
        name: Option<String>,
    },
    /// Delete a policy, with its schedules and archives. The stores and all backups stay.
    Delete {
        /// The policy's name.
        #[arg(value_parser = object_name)]
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List => describe::print_list(session, &list(session).await?),
            Self::Describe { name } => {
                describe::print(session, &get(session, name.as_deref()).await?)
            }
            Self::Delete { name, confirmation } => delete(session, &name, &confirmation).await,
        }
    }
}

fn api(session: &Session) -> Result<Api<BackupPolicy>> {
    Ok(Api::all(session.client()?))
}

pub async fn list(session: &Session) -> Result<Vec<BackupPolicy>> {
    let api = Api::<DeserializeGuard<BackupPolicy>>::all(session.client()?);
    let mut policies = Vec::new();
    for item in api.list(&ListParams::default()).await? {
        match item.0 {
            Ok(policy) => policies.push(policy),
            Err(invalid) => {
                let name = invalid.metadata.name.unwrap_or_default();
                terminal::warn(&format!("cannot read policy {name:?}: {}", invalid.error));
            }
        }
    }
    Ok(policies)
}

/// The name of a policy that applies in this namespace, as far as the user may know.
pub async fn of_namespace(session: &Session) -> Option<String> {
    let policies = list(session).await.ok().filter(|all| !all.is_empty())?;
    let namespaces = Api::<Namespace>::all(session.client().ok()?);
    let namespace = namespaces.get_metadata(&session.namespace).await.ok()?;
    let applies = |policy: &&BackupPolicy| {
        policy
            .selector()
            .is_ok_and(|selector| selector.matches(namespace.labels()))
    };
    policies.iter().find(applies).map(ResourceExt::name_any)
}

async fn get(session: &Session, name: Option<&str>) -> Result<BackupPolicy> {
    let mut policies = list(session).await?;
    let all = text::some_quoted(policies.iter().map(ResourceExt::name_any));
    let has_none = policies.is_empty();
    policies.retain(|policy| name.is_none_or(|name| policy.name_any() == name));
    match (policies.pop(), name) {
        (Some(only), _) if policies.is_empty() => Ok(only),
        _ if has_none => Err(Error::new(
            "there is no policy",
            "kubectl pg policy create --help",
        )),
        (_, Some(name)) => Err(Error::new(
            format!("there is no policy {name:?}"),
            format!("the policies are {all}"),
        )),
        (_, None) => Err(Error::new(
            format!("there are several policies: {all}"),
            "name one",
        )),
    }
}

async fn delete(session: &Session, name: &str, confirmation: &Confirmation) -> Result {
    let policy = get(session, Some(name)).await?;
    let status = policy.status.clone().unwrap_or_default();
    let enrolled = status.covered + status.pending + status.failing;
    if enrolled > 0 {
        let connections = text::count(enrolled.into(), "connection");
        let warning = format!(
            "This STOPS the policy's backups and archives of {connections}. The stores and all \
             backups stay, and are no longer pruned."
        );
        confirmation.ask(session, &warning)?;
    }
    let params = DeleteParams {
        dry_run: session.is_dry_run(),
        ..DeleteParams::background()
    };
    api(session)?.delete(name, &params).await?;
    print_change(session, &policy, "deleted; its stores and backups stay")
}

fn print_change(session: &Session, policy: &BackupPolicy, outcome: &str) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, policy);
    }
    let note = output::dry_run_note(session);
    output::print(&format!("policy {:?} {outcome}{note}", policy.name_any()))
}

/// Fails for an object that a policy has made, because the controller would undo the change.
pub fn refuse_change<K: Kind>(object: &K) -> Result {
    let Some(policy) = object.labels().get(LABEL_POLICY) else {
        return Ok(());
    };
    let name = object.name_any();
    let namespace = object.namespace().unwrap_or_default();
    let mut hint = format!(
        "change the policy, or leave it: \
         kubectl pg connection set CONNECTION --opt-out REASON -n {namespace}"
    );
    // Only a store outlives its policy.
    if object.owner_references().is_empty() {
        hint += &format!(
            "\nif the policy no longer applies here: \
             kubectl label pg{} {name} {LABEL_POLICY}- -n {namespace}",
            K::COMMAND
        );
    }
    Err(Error::new(
        format!("{} {name:?} is part of policy {policy:?}", K::COMMAND),
        hint,
    ))
}

/// One for each policy. There are none for a user who may not list them.
pub async fn findings(session: &Session) -> Vec<Finding> {
    let finding = |policy: &BackupPolicy| {
        let name = policy.name_any();
        let subject = format!("policy {name:?}");
        let describe = session.command_in(None, &format!("policy describe {name}"));
        let problem = condition::find_ready(policy.conditions()).and_then(condition::failure);
        match (problem, &policy.status) {
            (Some(failure), _) => Finding::problem(&subject, failure.cause, failure.hint),
            (None, None) => Finding::problem(
                &subject,
                "the controller has not seen it",
                "kubectl pg install",
            ),
            (None, Some(status)) if status.failing > 0 => {
                Finding::problem(&subject, describe::summary(status), describe)
            }
            (None, Some(status)) => Finding::ok(&subject, describe::summary(status)),
        }
    };
    list(session)
        .await
        .unwrap_or_default()
        .iter()
        .map(finding)
        .collect()
}
