//! `kubectl pg doctor` and `kubectl pg version`.

use kube::ResourceExt;
use pg_api::names::{CONTROLLER, GROUP, SYSTEM_NAMESPACE};
use pg_api::{BackupStore, PostgresConnection};
use serde_json::json;

use crate::check::{self, Settings};
use crate::error::{Error, Result};
use crate::findings::{self, Finding, Level};
use crate::install::Installed;
use crate::kubernetes::Session;
use crate::output;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The first in which a Job's pod failure policy and sidecars are both on for good.
const OLDEST_KUBERNETES: u32 = 31;

pub const HELP: &str = "\
Example:
  kubectl pg doctor -n shop

The exit code is 0 when all is well, and 3 when there is a problem.";

pub async fn version(session: &Session, plugin_only: bool) -> Result {
    let controller = if plugin_only {
        None
    } else {
        Some(Installed::read(session).await)
    };
    let words = match &controller {
        Some(Ok(Some(installed))) => {
            format!("{} ({})", installed.version, installed.settings.image)
        }
        Some(Ok(None)) => "not installed".into(),
        Some(Err(Error::Failed { cause, .. })) => format!("unknown: {cause}"),
        _ => String::new(),
    };
    let controller = controller
        .and_then(Result::ok)
        .flatten()
        .map(|installed| json!({"version": installed.version, "image": installed.settings.image}));
    findings::print(
        session,
        &json!({"plugin": VERSION, "controller": controller}),
        &output::fields(&[("Plugin", VERSION.into()), ("Controller", words)]),
    )
}

/// Shows each finding as it comes, since checks take seconds.
struct Report<'a>(&'a Session, Vec<Finding>);

impl Report<'_> {
    fn add(&mut self, finding: Finding) -> Result {
        if output::is_for_people(self.0) {
            output::print(&finding.lines())?;
        }
        self.1.push(finding);
        Ok(())
    }
}

pub async fn run(session: &Session) -> Result {
    session.api::<BackupStore>()?;
    let mut report = Report(session, Vec::new());
    let server = session.client()?.apiserver_version().await?;
    report.add(match server.minor.trim_end_matches('+').parse::<u32>() {
        Ok(minor) if minor < OLDEST_KUBERNETES => Level::Problem.of(
            "Kubernetes",
            server.git_version,
            format!("upgrade to 1.{OLDEST_KUBERNETES} or later"),
        ),
        _ => Level::Ok.of("Kubernetes", server.git_version, ""),
    })?;
    let definitions = Finding::from_result("definitions", definitions(session).await)?;
    let controller = controller(session).await;
    let is_installed = findings::are_fine([&definitions, &controller]);
    [definitions, controller]
        .into_iter()
        .try_for_each(|finding| report.add(finding))?;
    report.add(rights(session).await?)?;
    if is_installed {
        let (connections, stores) = (
            ask::<PostgresConnection>(&mut report).await?,
            ask::<BackupStore>(&mut report).await?,
        );
        hear(&mut report, connections).await?;
        hear(&mut report, stores).await?;
    }
    let is_well = findings::are_fine(&report.1);
    let last = if is_well {
        format!("\nAll is well. Next: {}", session.command("status"))
    } else {
        "\nSomething is wrong.".into()
    };
    findings::print(
        session,
        &json!({"healthy": is_well, "findings": report.1}),
        &last,
    )?;
    if is_well { Ok(()) } else { Err(Error::Unwell) }
}

async fn definitions(session: &Session) -> Result<String> {
    let served = session
        .client()?
        .list_api_group_resources(&format!("{GROUP}/v1alpha1"))
        .await?
        .resources;
    let mut lacking = Vec::from_iter(
        pg_api::crd::of_backups()
            .iter()
            .filter_map(|crd| crd["spec"]["names"]["kind"].as_str().map(String::from)),
    );
    lacking.retain(|kind| served.iter().all(|resource| resource.kind != *kind));
    if lacking.is_empty() {
        Ok("all are installed".into())
    } else {
        Err(Error::new(
            format!("there is none of {}", lacking.join(", ")),
            "kubectl pg install",
        ))
    }
}

async fn controller(session: &Session) -> Finding {
    let (level, message, hint) = match Installed::read(session).await {
        Err(_) => (
            Level::Note,
            format!("you may not look at it; this plugin is {VERSION}"),
            String::new(),
        ),
        Ok(None) => (
            Level::Problem,
            "it is not installed".into(),
            "kubectl pg install --image IMAGE".into(),
        ),
        Ok(Some(Installed { ready: 0, .. })) => (
            Level::Problem,
            "none of its pods is ready".into(),
            format!("kubectl describe deployment {CONTROLLER} -n {SYSTEM_NAMESPACE}"),
        ),
        Ok(Some(Installed { settings, .. }))
            if !settings.watch.is_empty() && !settings.watch.contains(&session.namespace) =>
        {
            (
                Level::Problem,
                format!("it does not watch namespace {:?}", session.namespace),
                format!(
                    "kubectl pg install --watch {},{}",
                    settings.watch.join(","),
                    session.namespace
                ),
            )
        }
        Ok(Some(Installed { version, .. })) if version != VERSION => (
            Level::Note,
            format!("it is {version}, and this plugin is {VERSION}"),
            "upgrade the older one: kubectl krew upgrade pg, or kubectl pg install".into(),
        ),
        Ok(Some(Installed { ready, .. })) => (
            Level::Ok,
            format!(
                "{VERSION} as this plugin is, with {} ready",
                pg_api::text::count(ready, "pod")
            ),
            String::new(),
        ),
    };
    level.of("controller", message, hint)
}

async fn rights(session: &Session) -> Result<Finding> {
    let (mut may, mut may_not, mut role) = (Vec::new(), Vec::new(), None);
    for (what, verb, group, resource, needs) in [
        ("look", "list", GROUP, "backups", "kubectl-pg-viewer"),
        ("back up", "create", GROUP, "backups", "kubectl-pg-operator"),
        (
            "restore",
            "create",
            GROUP,
            "restores",
            "kubectl-pg-operator",
        ),
        (
            "schedule",
            "create",
            GROUP,
            "backupschedules",
            "kubectl-pg-operator",
        ),
        (
            "change connections",
            "patch",
            GROUP,
            "postgresconnections",
            "kubectl-pg-admin",
        ),
        (
            "change stores",
            "patch",
            GROUP,
            "backupstores",
            "kubectl-pg-admin",
        ),
        ("read logs", "get", "", "pods/log", "view"),
    ] {
        if session.may(verb, group, resource).await? {
            may.push(what);
        } else {
            may_not.push(what);
            role.get_or_insert(needs);
        }
    }
    Ok(match role {
        None => Level::Ok.of("your rights", format!("you may {}", may.join(", ")), ""),
        Some(role) => (if may.is_empty() {
            Level::Problem
        } else {
            Level::Note
        })
        .of(
            "your rights",
            format!("you may not {}", may_not.join(", ")),
            format!(
                "for more, have an admin bind the ClusterRole {role} to you in namespace {:?}",
                session.namespace
            ),
        ),
    })
}

fn subject<K: Settings>(object: &K) -> String {
    format!("{} {:?}", K::COMMAND, object.name_any())
}

/// Gives those whose checks are under way.
async fn ask<K: Settings>(report: &mut Report<'_>) -> Result<Vec<K>> {
    let (session, mut asked) = (report.0, Vec::new());
    if !session.may("list", GROUP, &K::plural(&())).await? {
        return Ok(asked);
    }
    let (all, may_ask) = (
        session.list::<K>().await?,
        session.may("patch", GROUP, &K::plural(&())).await? && !session.is_dry_run(),
    );
    if all.is_empty() {
        report.add(Level::Note.of(
            &format!("{}s", K::COMMAND),
            "there are none",
            session.to_make::<K>(),
        ))?;
    }
    for object in &all {
        if may_ask {
            asked.push(check::ask(session, object).await?);
            continue;
        }
        let last = Finding::from_result(&subject(object), check::verdict(object))?;
        let message = match object
            .status()
            .and_then(|status| status.check.clone())
            .filter(|_| !last.message.is_empty())
        {
            Some(check) => format!(
                "not checked now; {} ago: {}",
                output::age(Some(check.at)),
                last.message
            ),
            None => "not checked, and only an admin can ask for that".into(),
        };
        report.add(Finding {
            level: if last.level == Level::Ok {
                Level::Note
            } else {
                last.level
            },
            message,
            ..last
        })?;
    }
    Ok(asked)
}

async fn hear<K: Settings>(report: &mut Report<'_>, asked: Vec<K>) -> Result {
    for object in asked {
        let (subject, answered) = (subject(&object), check::answer(report.0, object).await);
        report.add(Finding::from_result(
            &subject,
            answered.and_then(|object| check::verdict(&object)),
        )?)?;
    }
    Ok(())
}
