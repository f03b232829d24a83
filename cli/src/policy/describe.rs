//! How a policy appears in `policy list` and `policy describe`.

use kube::ResourceExt;
use pg_api::policy::{MemberState, PolicyBackup, PolicyStatus};
use pg_api::schedule::Verify;
use pg_api::store::BackupStoreSpec;
use pg_api::{BackupPolicy, condition};
use pg_core::store::{StoreMode, StoreUrl};
use pg_core::text;

use crate::error::Result;
use crate::kubernetes::Session;
use crate::output::findings::Finding;
use crate::output::table::Table;
use crate::output::{self, describe};
use crate::schedule::describe::verification;

pub fn print_list(session: &Session, policies: &[BackupPolicy]) -> Result {
    if !output::is_human_readable(session) {
        return output::print_objects(session, policies);
    }
    if policies.is_empty() {
        eprintln!("No policies. To create one: kubectl pg policy create --help");
        return Ok(());
    }
    let header = [
        "NAME",
        "STATE",
        "NAMESPACES",
        "COVERED",
        "PENDING",
        "FAILING",
        "OPTED-OUT",
        "AGE",
    ];
    let mut table = Table::with_header(&header);
    for policy in policies {
        let status = policy.status.clone().unwrap_or_default();
        let ready = condition::find_ready(&status.conditions);
        let mut row = vec![
            policy.name_any(),
            match status.failing {
                0 => ready.map(|ready| ready.reason.clone()).unwrap_or_default(),
                _ => MemberState::Failing.to_string(),
            },
        ];
        let counts = [
            status.namespaces,
            status.covered,
            status.pending,
            status.failing,
            status.opted_out,
        ];
        row.extend(counts.map(|count| count.to_string()));
        row.push(describe::age(policy.creation_timestamp()));
        table.push(row);
    }
    output::print(
        &table
            .leaving_out_first(&["AGE", "NAMESPACES", "PENDING"])
            .render_for_terminal(),
    )
}

pub fn print(session: &Session, policy: &BackupPolicy) -> Result {
    if !output::is_human_readable(session) {
        return output::print_object(session, policy);
    }
    let status = policy.status.clone().unwrap_or_default();
    let ready = condition::find_ready(&status.conditions);
    let state = match ready {
        Some(ready) if ready.status == "True" => summary(&status),
        Some(ready) => ready.message.clone(),
        None => "the controller has not seen it yet".into(),
    };
    let mut fields = vec![("Name", policy.name_any()), ("State", state)];
    fields.extend(settings(policy));
    let mut screen = describe::fields(&fields);

    let mut table = Table::with_header(&["NAMESPACE", "CONNECTION", "STATE", "REASON"]);
    for member in &status.connections {
        table.push(vec![
            member.namespace.clone(),
            member.name.clone(),
            member.state.to_string(),
            member.reason.clone(),
        ]);
    }
    screen += &format!("\n{}\n", table.render());
    for member in status
        .connections
        .iter()
        .filter(|member| member.state == MemberState::Failing)
    {
        let subject = format!("{}/{}", member.namespace, member.name);
        let hint = session.command_in(Some(&member.namespace), "status");
        screen += &Finding::problem(&subject, &member.message, hint).render();
    }
    output::print(&screen)
}

pub fn settings(policy: &BackupPolicy) -> Vec<describe::Field> {
    let spec = &policy.spec;
    let schedule = &spec.schedule;
    let selector = policy
        .selector()
        .map(|selector| selector.to_string())
        .unwrap_or_default();
    let mut cron = format!("{} ({})", schedule.cron, schedule.time_zone);
    if schedule.spread_seconds > 0 {
        cron += &format!(", spread over {}", text::duration(schedule.spread_seconds));
    }
    if schedule.suspend {
        cron += "; SUSPENDED";
    }
    let verify = (schedule.verify_every > 0).then_some(Verify {
        every: schedule.verify_every,
        depth: schedule.verify_depth,
    });
    let copies = schedule.copy_to.as_ref().map(|copy_to| {
        let store = spec
            .copy_store
            .as_ref()
            .map_or(copy_to.store.clone(), store);
        let retention = copy_to.retention.as_ref().unwrap_or(&schedule.retention);
        format!("{store}; keeps {}", retention.describe())
    });
    let archive = spec.archive.as_ref().map(|settings| {
        let keep_for = text::duration(settings.keep_for_seconds);
        format!("the last {keep_for}, where a connection has a login for replication")
    });
    vec![
        (
            "Namespaces",
            if selector.is_empty() {
                "all".into()
            } else {
                selector
            },
        ),
        ("Store", store(&spec.store)),
        ("Backs up", what_is_backed_up(&schedule.backup)),
        ("Cron", cron),
        ("Keeps", schedule.retention.describe()),
        ("Verifies", verification(verify.as_ref())),
        ("Copies to", copies.unwrap_or_default()),
        ("Archives", archive.unwrap_or_default()),
    ]
}

fn store(spec: &BackupStoreSpec) -> String {
    let url = StoreUrl {
        provider: spec.provider,
        bucket: spec.bucket.clone(),
        key: spec.prefix.clone().unwrap_or_default(),
    };
    let credentials = match (&spec.secret, &spec.service_account_name) {
        (Some(secret), _) => format!("Secret {}", secret.name),
        (None, account) => format!("service account {}", account.as_deref().unwrap_or_default()),
    };
    let mut parts = vec![format!("{url}, with each namespace's {credentials}")];
    if !spec.encryption.recipients.is_empty() {
        parts.push("encrypted".into());
    }
    if spec.mode == StoreMode::AppendOnly {
        parts.push("append-only, so NOTHING IS PRUNED".into());
    }
    if let Some(seconds) = spec.minimum_age_seconds {
        parts.push(format!(
            "nothing younger than {} is deleted",
            text::duration(seconds)
        ));
    }
    parts.join("; ")
}

fn what_is_backed_up(backup: &PolicyBackup) -> String {
    if !backup.method.is_logical() {
        return "the whole server, as base backups".into();
    }
    let selection = &backup.selection;
    let databases = if selection.all_databases {
        "all databases".into()
    } else if selection.databases.is_empty() {
        "each connection's database".into()
    } else {
        text::some_quoted(selection.databases.iter().cloned())
    };
    let way = if backup.full {
        "in full"
    } else {
        "incrementally"
    };
    if selection.filter.is_empty() {
        return format!("{databases}, {way}");
    }
    let filter = selection.filter.flags();
    format!("ONLY A PART of {databases}, {way}: {filter}")
}

pub fn summary(status: &PolicyStatus) -> String {
    let PolicyStatus {
        covered,
        pending,
        failing,
        opted_out,
        ..
    } = status;
    let namespaces = text::count(status.namespaces.into(), "namespace");
    format!(
        "{covered} covered, {pending} pending, {failing} failing and {opted_out} opted out, \
         in {namespaces}"
    )
}
