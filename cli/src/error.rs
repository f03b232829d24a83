//! What the user is told when a command fails: the cause, and what to do.

use std::process::ExitCode;

use console::style;
use pg_api::{Failure, text};

use crate::output;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

pub enum Error {
    Failed {
        cause: String,
        hint: String,
    },
    /// The API server does not know the kind.
    NotInstalled,
    /// Another has written the object since we read it.
    Overtaken(String),
    /// Ctrl-C. The run goes on.
    Detached,
    /// `status` or `doctor` has found a problem, and shown it.
    Unwell,
    /// The exit code of a program that we ran, and that has said why.
    Passed(u8),
    /// Whoever was reading our output has had enough, as `head` does.
    OutputClosed,
}

impl Error {
    pub fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Failed {
            cause: cause.into(),
            hint: hint.into(),
        }
    }

    /// What `NotInstalled` says, unless a command knows better.
    pub fn not_installed() -> Self {
        Self::new(
            "kubectl pg is not installed in this cluster",
            "kubectl pg install --image IMAGE",
        )
    }

    pub fn report(self) -> ExitCode {
        match self {
            Self::Failed { cause, hint } => {
                let leads = [style("error: ").for_stderr().red().bold().to_string()]
                    .into_iter()
                    .chain(std::iter::repeat(String::new()));
                leads
                    .zip(cause.lines())
                    .for_each(|(lead, line)| eprint!("{}", output::hanging(&lead, line)));
                // A hint is often a command, and must stay whole to be pasted.
                for line in hint.lines() {
                    eprintln!(
                        "{} {}",
                        style("hint:").for_stderr().cyan(),
                        text::printable(line)
                    );
                }
                ExitCode::FAILURE
            }
            Self::NotInstalled => Self::not_installed().report(),
            Self::Overtaken(cause) => {
                Self::new(cause, "it was changed meanwhile: try again").report()
            }
            Self::Passed(code) => ExitCode::from(code),
            Self::Unwell => ExitCode::from(3),
            // As a shell reports SIGINT and SIGPIPE.
            Self::Detached => ExitCode::from(130),
            Self::OutputClosed => ExitCode::from(141),
        }
    }
}

/// For reading an object and then changing it, which the controller's own writes can come between.
pub async fn until_not_overtaken<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 0..5 {
        match attempt().await {
            Err(Error::Overtaken(_)) => {}
            result => return result,
        }
    }
    attempt().await
}

pub fn warn(warning: &str) {
    eprint!(
        "{}",
        output::hanging(
            &style("warning: ").for_stderr().yellow().bold().to_string(),
            warning
        )
    );
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.cause, failure.hint)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            let hint =
                "check that kubectl reaches the cluster with the same kubeconfig and context";
            return Self::new(
                format!("cannot talk to the cluster: {}", text::root_cause(&error)),
                hint,
            );
        };
        // An object that is missing comes with its name. A whole kind that is missing does not.
        let names_an_object = status
            .details
            .as_ref()
            .is_some_and(|details| !details.name.is_empty());
        let hint = match status.code {
            404 if !names_an_object => return Self::NotInstalled,
            401 => "log in to the cluster again",
            403 => "ask the cluster's admin for this right",
            404 => "check the name and the namespace",
            409 if status.is_conflict() => return Self::Overtaken(status.message),
            409 if status.message.starts_with("object is being deleted") => {
                "try again once it is gone"
            }
            409 => {
                "choose another name, or change the existing one with kubectl edit; to `add`, you can give --overwrite"
            }
            400 | 422 => "correct the value that the message names",
            _ => "try again, and check the health of the API server",
        };
        Self::new(status.message, hint)
    }
}
