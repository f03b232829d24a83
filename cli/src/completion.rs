//! Shell completion. kubectl runs `kubectl_complete-pg` with the words typed so far, and reads one
//! candidate from each line of its output.

use std::time::Duration;

use clap::{Arg, Args, Command, FromArgMatches};
use kube::ResourceExt;
use pg_api::{
    Backup, BackupSchedule, BackupStore, PostgresCluster, PostgresConnection, Restore, WalArchive,
    names,
};

use crate::error::Result;
use crate::flags::Global;
use crate::kind::Kind;
use crate::kubernetes::Session;
use crate::output;

pub const SCRIPT: &str = "#!/bin/sh\nexec kubectl pg __complete \"$@\"";
pub const HELP: &str = "\
First set up kubectl's own completion for your shell. Then run this in a folder on your PATH:
  kubectl pg completion >kubectl_complete-pg && chmod +x kubectl_complete-pg";
/// Tells the shell not to offer file names.
const NO_FILES: &str = ":4";
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

enum Candidates {
    Words(Vec<String>),
    /// The names of the objects of a kind, which is given by its `Kind::COMMAND`.
    NamesOf(String),
}

/// The last of `words` is the one that is being typed.
pub async fn run(mut root: Command, words: &[String]) -> Result {
    root.build();
    let mut finished: Vec<&str> = words.iter().map(String::as_str).collect();
    let mut current = finished.pop().unwrap_or_default();
    if current.starts_with("--")
        && let Some((flag, value)) = current.split_once('=')
    {
        finished.push(flag);
        current = value;
    }
    let line = CommandLine::parse(&root, &finished);
    let mut candidates = match line.candidates(current) {
        Candidates::Words(words) => words,
        Candidates::NamesOf(noun) => {
            let listing = object_names(&line.global_flags, &noun);
            match tokio::time::timeout(LIST_TIMEOUT, listing).await {
                Ok(Some(names)) => names,
                _ => Vec::new(),
            }
        }
    };
    candidates.retain(|candidate| candidate.starts_with(current));
    candidates.push(NO_FILES.into());
    output::print(&candidates.join("\n"))
}

/// What the finished words of a command line say.
struct CommandLine<'a> {
    /// The innermost subcommand so far.
    command: &'a Command,
    /// The names of the subcommands so far, such as `backup` and `describe`.
    path: Vec<&'a str>,
    /// The global flags and their values.
    global_flags: Vec<&'a str>,
    /// The flag whose value comes next.
    open_flag: Option<&'a Arg>,
}

impl<'a> CommandLine<'a> {
    fn parse(root: &'a Command, words: &[&'a str]) -> Self {
        let mut line = Self {
            command: root,
            path: Vec::new(),
            global_flags: Vec::new(),
            open_flag: None,
        };
        for word in words {
            line.push(word);
        }
        line
    }

    fn push(&mut self, word: &'a str) {
        if let Some(flag) = self.open_flag.take() {
            if flag.is_global_set() {
                self.global_flags.push(word);
            }
        } else if let Some(flag) = find_flag(self.command, word) {
            if flag.is_global_set() {
                self.global_flags.push(word);
            }
            let takes_next_word = flag.get_action().takes_values() && !flag.is_require_equals_set();
            if takes_next_word && !word.contains('=') {
                self.open_flag = Some(flag);
            }
        } else if let Some(subcommand) = self.command.find_subcommand(word) {
            self.command = subcommand;
            self.path.push(subcommand.get_name());
        }
    }

    fn candidates(&self, current: &str) -> Candidates {
        if let Some(flag) = self.open_flag {
            return values_of(flag);
        }
        if current.starts_with('-') {
            let flags = self
                .command
                .get_arguments()
                .filter(|flag| !flag.is_hide_set())
                .filter_map(Arg::get_long)
                .map(|long| format!("--{long}"));
            return Candidates::Words(flags.collect());
        }
        if let [noun, verb] = self.path[..]
            && self.command.get_positionals().count() > 0
            && !matches!(verb, "add" | "create")
        {
            return Candidates::NamesOf(noun.into());
        }
        let subcommands = self
            .command
            .get_subcommands()
            .filter(|subcommand| !subcommand.is_hide_set())
            .map(|subcommand| subcommand.get_name().into());
        Candidates::Words(subcommands.collect())
    }
}

fn find_flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let name = word.split_once('=').map_or(word, |(name, _value)| name);
    command.get_arguments().find(|flag| {
        let long = flag.get_long().map(|long| format!("--{long}"));
        let short = flag.get_short().map(|short| format!("-{short}"));
        long.as_deref() == Some(name) || short.as_deref() == Some(name)
    })
}

fn values_of(flag: &Arg) -> Candidates {
    let noun = match flag.get_long().unwrap_or_default() {
        "backup" | "from-backup" => Backup::COMMAND,
        "to" if flag
            .get_value_names()
            .is_some_and(|names| names[0] == "STORE") =>
        {
            BackupStore::COMMAND
        }
        "connection" | "from" | "to" | "restore-from" => PostgresConnection::COMMAND,
        "store" | "backup-store" | "from-store" | "copy-to" => BackupStore::COMMAND,
        _ => {
            let values = flag.get_possible_values();
            let words = values.iter().map(|value| value.get_name().into());
            return Candidates::Words(words.collect());
        }
    };
    Candidates::NamesOf(noun.into())
}

/// Completion prints no errors, so any failure gives `None`.
async fn object_names(global_flags: &[&str], noun: &str) -> Option<Vec<String>> {
    let parser = Global::augment_args(Command::new("")).no_binary_name(true);
    let matches = parser.try_get_matches_from(global_flags).ok()?;
    let flags = Global::from_arg_matches(&matches).ok()?;
    let session = Session::new(flags);
    match noun {
        Backup::COMMAND => {
            let mut backups = names_of::<Backup>(&session).await?;
            backups.insert(0, names::LATEST.into());
            Some(backups)
        }
        PostgresCluster::COMMAND => names_of::<PostgresCluster>(&session).await,
        WalArchive::COMMAND => names_of::<WalArchive>(&session).await,
        Restore::COMMAND => names_of::<Restore>(&session).await,
        BackupSchedule::COMMAND => names_of::<BackupSchedule>(&session).await,
        BackupStore::COMMAND => names_of::<BackupStore>(&session).await,
        PostgresConnection::COMMAND => names_of::<PostgresConnection>(&session).await,
        "policy" => {
            let policies = crate::policy::list(&session).await.ok()?;
            Some(policies.iter().map(ResourceExt::name_any).collect())
        }
        _ => None,
    }
}

async fn names_of<K: Kind>(session: &Session) -> Option<Vec<String>> {
    let api = session.api::<K>().ok()?;
    let list = api.list_metadata(&Default::default()).await.ok()?;
    Some(list.iter().map(ResourceExt::name_any).collect())
}
