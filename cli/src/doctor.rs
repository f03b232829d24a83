//! `kubectl pg doctor`.

use kube::ResourceExt;
use pg_api::names::{CONTROLLER, GROUP, SYSTEM_NAMESPACE};
use pg_api::{BackupStore, PostgresConnection};
use pg_core::text;
use pg_manifests::VERSION;
use serde_json::json;

use crate::connection::notifications::undelivered;
use crate::error::{Error, Result};
use crate::install::controller::Controller;
use crate::kubernetes::{Scope, Session};
use crate::output::findings::{self, Finding, Level};
use crate::output::{self, describe};
use crate::policy;
use crate::settings::{Settings, check};

/// The first minor version in which a Job's pod failure policy and sidecars are both always on.
const OLDEST_KUBERNETES: u32 = 31;

pub const HELP: &str = "\
Examples:
  kubectl pg doctor -n shop
  kubectl pg doctor -A

The exit code is 0 when all is well, and 3 when there is a problem.";

/// Something that a user may want to do, and the permission that it needs.
struct Permission {
    action: &'static str,
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
    /// A ClusterRole that grants it.
    role: &'static str,
}

const PERMISSIONS: [Permission; 7] = [
    Permission {
        action: "list backups",
        verb: "list",
        group: GROUP,
        resource: "backups",
        role: "kubectl-pg-viewer",
    },
    Permission {
        action: "back up",
        verb: "create",
        group: GROUP,
        resource: "backups",
        role: "kubectl-pg-operator",
    },
    Permission {
        action: "restore",
        verb: "create",
        group: GROUP,
        resource: "restores",
        role: "kubectl-pg-operator",
    },
    Permission {
        action: "schedule",
        verb: "create",
        group: GROUP,
        resource: "backupschedules",
        role: "kubectl-pg-operator",
    },
    Permission {
        action: "change connections",
        verb: "patch",
        group: GROUP,
        resource: "postgresconnections",
        role: "kubectl-pg-admin",
    },
    Permission {
        action: "change stores",
        verb: "patch",
        group: GROUP,
        resource: "backupstores",
        role: "kubectl-pg-admin",
    },
    Permission {
        action: "read logs",
        verb: "get",
        group: "",
        resource: "pods/log",
        role: "view",
    },
];

pub async fn run(session: &Session) -> Result {
    let mut report = Report {
        session,
        findings: Vec::new(),
    };
    report.add(kubernetes_version(session).await?)?;
    let definitions = Finding::from_result("definitions", definitions(session).await)?;
    let controller = controller(session).await;
    let is_installed = !definitions.is_problem() && !controller.is_problem();
    report.add(definitions)?;
    report.add(controller)?;
    report.add(permissions(session).await?)?;
    if is_installed {
        if session.scope() == Scope::AllNamespaces {
            for finding in policy::findings(session).await {
                report.add(finding)?;
            }
        }
        let connections = report.request_checks::<PostgresConnection>().await?;
        let stores = report.request_checks::<BackupStore>().await?;
        report.wait_for_checks(connections).await?;
        report.wait_for_checks(stores).await?;
        for connection in session.list::<PostgresConnection>().await? {
            if let Some(note) = undelivered(&connection, &report.subject(&connection)) {
                report.add(Finding::problem(&note.subject, note.message, note.hint))?;
            }
        }
    }

    let is_healthy = !findings::has_problem(&report.findings);
    let conclusion = if is_healthy {
        let status = match session.scope() {
            Scope::AllNamespaces => "status -A",
            Scope::Namespace => "status",
        };
        format!("\nAll is well. Next: {}", session.command(status))
    } else {
        "\nSomething is wrong.".into()
    };
    let json = json!({"healthy": is_healthy, "findings": report.findings});
    findings::print(session, &json, &conclusion)?;
    findings::fail_on_problem(&report.findings)
}

async fn kubernetes_version(session: &Session) -> Result<Finding> {
    let server = session.client()?.apiserver_version().await?;
    let minor = server.minor.trim_end_matches('+').parse::<u32>();
    if minor.is_ok_and(|minor| minor < OLDEST_KUBERNETES) {
        let hint = format!("upgrade to 1.{OLDEST_KUBERNETES} or later");
        return Ok(Finding::problem("Kubernetes", server.git_version, hint));
    }
    Ok(Finding::ok("Kubernetes", server.git_version))
}

async fn definitions(session: &Session) -> Result<String> {
    let api_version = format!("{GROUP}/v1alpha1");
    let served = session
        .client()?
        .list_api_group_resources(&api_version)
        .await?
        .resources;
    let required = pg_api::crd::of_backups();
    let missing: Vec<_> = required
        .iter()
        .filter_map(|crd| crd["spec"]["names"]["kind"].as_str())
        .filter(|kind| served.iter().all(|resource| resource.kind != *kind))
        .collect();
    if !missing.is_empty() {
        let cause = format!("these are missing: {}", missing.join(", "));
        return Err(Error::new(cause, "kubectl pg install"));
    }
    Ok("all are installed".into())
}

async fn controller(session: &Session) -> Finding {
    let subject = "controller";
    let controller = match Controller::read(session).await {
        Ok(Some(controller)) => controller,
        Ok(None) => {
            let hint = "kubectl pg install --image IMAGE";
            return Finding::problem(subject, "it is not installed", hint);
        }
        Err(_) => {
            let message = format!("you may not read its Deployment; this plugin is {VERSION}");
            return Finding::note(subject, message, "");
        }
    };
    if controller.ready_pods == 0 {
        let hint = format!("kubectl describe deployment {CONTROLLER} -n {SYSTEM_NAMESPACE}");
        return Finding::problem(subject, "none of its pods is ready", hint);
    }
    let namespace = &session.namespace;
    let watched = &controller.options.watch;
    if !watched.is_empty() && session.scope() == Scope::AllNamespaces {
        let message = format!("it watches only {}", text::some_quoted(watched));
        return Finding::problem(subject, message, "run doctor with -n for each of them");
    }
    if !watched.is_empty() && !watched.contains(namespace) {
        let message = format!("it does not watch namespace {namespace:?}");
        let hint = format!(
            "kubectl pg install --watch {},{namespace}",
            watched.join(",")
        );
        return Finding::problem(subject, message, hint);
    }
    if controller.version != VERSION {
        let message = format!("it is {}, and this plugin is {VERSION}", controller.version);
        let hint = "upgrade the older one: kubectl krew upgrade pg, or kubectl pg install";
        return Finding::note(subject, message, hint);
    }
    let pods = text::count(controller.ready_pods, "pod");
    Finding::ok(
        subject,
        format!("{VERSION}, the same as this plugin, with {pods} ready"),
    )
}

async fn permissions(session: &Session) -> Result<Finding> {
    let subject = "your rights";
    let mut allowed = Vec::new();
    let mut denied = Vec::new();
    let mut first_missing_role = None;
    for permission in PERMISSIONS {
        let Permission {
            action,
            verb,
            group,
            resource,
            role,
        } = permission;
        if session.is_allowed(verb, group, resource).await? {
            allowed.push(action);
        } else {
            denied.push(action);
            first_missing_role.get_or_insert(role);
        }
    }
    let Some(role) = first_missing_role else {
        let message = format!("you may {}", allowed.join(", "));
        return Ok(Finding::ok(subject, message));
    };
    let message = format!("you may not {}", denied.join(", "));
    let place = match session.scope() {
        Scope::AllNamespaces => "all namespaces".into(),
        Scope::Namespace => format!("namespace {:?}", session.namespace),
    };
    let hint = format!("ask an admin to bind the ClusterRole {role} to you in {place}");
    if allowed.is_empty() {
        Ok(Finding::problem(subject, message, hint))
    } else {
        Ok(Finding::note(subject, message, hint))
    }
}

/// Collects the findings. It prints each one at once, because checks take seconds.
struct Report<'a> {
    session: &'a Session,
    findings: Vec<Finding>,
}

impl Report<'_> {
    fn add(&mut self, finding: Finding) -> Result {
        if output::is_human_readable(self.session) {
            output::print(&finding.render())?;
        }
        self.findings.push(finding);
        Ok(())
    }

    /// Returns the objects whose checks were requested. If the user may not request checks, this
    /// reports the result of each object's last check instead.
    async fn request_checks<K: Settings>(&mut self) -> Result<Vec<K>> {
        let session = self.session;
        let resource = K::plural(&());
        if !session.is_allowed("list", GROUP, &resource).await? {
            return Ok(Vec::new());
        }
        let objects = session.list::<K>().await?;
        let may_patch = session.is_allowed("patch", GROUP, &resource).await?;
        if objects.is_empty() {
            let subject = format!("{}s", K::COMMAND);
            let hint = session.create_command::<K>();
            self.add(Finding::note(&subject, "there are none", hint))?;
        }
        let mut requested = Vec::new();
        for object in &objects {
            if may_patch && !session.is_dry_run() {
                requested.push(check::request(&self.session_of(object), object).await?);
            } else {
                self.add(last_check(&self.subject(object), object)?)?;
            }
        }
        Ok(requested)
    }

    fn session_of(&self, object: &impl ResourceExt) -> Session {
        self.session
            .in_namespace(&object.namespace().unwrap_or_default())
    }

    fn subject<K: Settings>(&self, object: &K) -> String {
        let namespace = object.namespace().unwrap_or_default();
        let name = self.session.display_name(&namespace, &object.name_any());
        format!("{} {name:?}", K::COMMAND)
    }

    async fn wait_for_checks<K: Settings>(&mut self, requested: Vec<K>) -> Result {
        for object in requested {
            let subject = self.subject(&object);
            let checked = check::wait(&self.session_of(&object), object).await;
            let result = checked.and_then(|object| check::last_result(&object));
            self.add(Finding::from_result(&subject, result)?)?;
        }
        Ok(())
    }
}

/// An old success is only a note, because the settings may no longer work.
fn last_check<K: Settings>(subject: &str, object: &K) -> Result<Finding> {
    let mut finding = Finding::from_result(subject, check::last_result(object))?;
    if finding.level == Level::Ok {
        finding.level = Level::Note;
    }
    let check = object.status().and_then(|status| status.check.clone());
    finding.message = match check {
        Some(check) if !finding.message.is_empty() => {
            let age = describe::age(Some(check.at));
            format!("not checked now; {age} ago: {}", finding.message)
        }
        _ => "not checked, and only an admin can request a check".into(),
    };
    Ok(finding)
}
