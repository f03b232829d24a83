//! Shell completion. kubectl runs `kubectl_complete-pg` with the words so far, and reads a candidate from each line.

use std::time::Duration;

use clap::{Arg, Args, Command, FromArgMatches};
use kube::ResourceExt;
use pg_api::{
    Backup, BackupSchedule, BackupStore, PostgresCluster, PostgresConnection, Restore, names,
};

use crate::error::Result;
use crate::flags::Global;
use crate::kubernetes::{Kind, Session};
use crate::output;

pub const SCRIPT: &str = "#!/bin/sh\nexec kubectl pg __complete \"$@\"";
pub const HELP: &str = "\
kubectl's own completion must be set up for your shell. Then, in a folder on your PATH:
  kubectl pg completion >kubectl_complete-pg && chmod +x kubectl_complete-pg";
/// Tells the shell not to offer file names.
const NO_FILES: &str = ":4";

#[derive(Debug, PartialEq)]
enum Wanted {
    Words(Vec<String>),
    /// The names of the objects that commands call this.
    Names(String),
}

/// The last word is the one that is being typed.
pub async fn run(mut root: Command, words: &[String]) -> Result {
    root.build();
    let (typed, before) = words
        .split_last()
        .map_or(("", words), |(last, before)| (last.as_str(), before));
    let (mut before, mut typed) = (Vec::from_iter(before.iter().map(String::as_str)), typed);
    if let Some((flag, value)) = typed.split_once('=').filter(|_| typed.starts_with("--")) {
        before.push(flag);
        typed = value;
    }
    let (wanted, global) = parse(&root, &before, typed);
    let candidates = match wanted {
        Wanted::Words(words) => words,
        Wanted::Names(noun) => {
            let matches = Global::augment_args(Command::new(""))
                .no_binary_name(true)
                .try_get_matches_from(global);
            let flags = matches
                .and_then(|matches| Global::from_arg_matches(&matches))
                .ok();
            let listed = async { object_names(&Session::new(flags?).await, &noun).await.ok() };
            tokio::time::timeout(Duration::from_secs(3), listed)
                .await
                .ok()
                .flatten()
                .unwrap_or_default()
        }
    };
    let lines = candidates
        .iter()
        .map(String::as_str)
        .filter(|candidate| candidate.starts_with(typed));
    output::print(&Vec::from_iter(lines.chain([NO_FILES])).join("\n"))
}

/// Also gives the global flags among the words.
fn parse<'a>(root: &Command, before: &[&'a str], typed: &str) -> (Wanted, Vec<&'a str>) {
    let (mut path, mut global, mut awaiting) = (vec![root], Vec::new(), None::<&Arg>);
    for &word in before {
        let command = path.last().copied().unwrap_or(root);
        let (name, has_value) = word
            .split_once('=')
            .map_or((word, false), |(name, _)| (name, true));
        let is_named = |flag: &&Arg| {
            flag.get_long()
                .is_some_and(|long| name == format!("--{long}"))
                || flag
                    .get_short()
                    .is_some_and(|short| name == format!("-{short}"))
        };
        if let Some(flag) = awaiting.take() {
            global.extend(flag.is_global_set().then_some(word));
        } else if let Some(flag) = command.get_arguments().find(is_named) {
            global.extend(flag.is_global_set().then_some(word));
            awaiting = Some(flag).filter(|flag| {
                flag.get_action().takes_values() && !flag.is_require_equals_set() && !has_value
            });
        } else {
            path.extend(command.find_subcommand(word));
        }
    }
    let command = path.last().copied().unwrap_or(root);
    let words = |words: Vec<&str>| Wanted::Words(words.into_iter().map(String::from).collect());
    let wanted = match (awaiting, &path[..]) {
        (Some(flag), _) => match flag.get_long().unwrap_or_default() {
            "backup" | "from-backup" => Wanted::Names("backup".into()),
            "connection" | "from" | "to" | "restore-from" => Wanted::Names("connection".into()),
            "store" | "backup-store" => Wanted::Names("store".into()),
            _ => Wanted::Words(
                flag.get_possible_values()
                    .iter()
                    .map(|value| value.get_name().into())
                    .collect(),
            ),
        },
        _ if typed.starts_with('-') => {
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            Wanted::Words(
                flags
                    .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
                    .collect(),
            )
        }
        (_, [_, noun, verb])
            if command.get_positionals().count() > 0
                && !matches!(verb.get_name(), "add" | "create") =>
        {
            Wanted::Names(noun.get_name().into())
        }
        _ => words(
            command
                .get_subcommands()
                .filter(|inner| !inner.is_hide_set())
                .map(Command::get_name)
                .collect(),
        ),
    };
    (wanted, global)
}

async fn object_names(session: &Session, noun: &str) -> Result<Vec<String>> {
    async fn of<K: Kind>(session: &Session) -> Result<Vec<String>> {
        Ok(session
            .api::<K>()?
            .list_metadata(&Default::default())
            .await?
            .iter()
            .map(ResourceExt::name_any)
            .collect())
    }
    match noun {
        Backup::COMMAND => Ok([vec![names::LATEST.into()], of::<Backup>(session).await?].concat()),
        PostgresCluster::COMMAND => of::<PostgresCluster>(session).await,
        Restore::COMMAND => of::<Restore>(session).await,
        BackupSchedule::COMMAND => of::<BackupSchedule>(session).await,
        BackupStore::COMMAND => of::<BackupStore>(session).await,
        PostgresConnection::COMMAND => of::<PostgresConnection>(session).await,
        _ => Ok(Vec::new()),
    }
}
