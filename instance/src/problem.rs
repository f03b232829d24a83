//! Why an instance is not healthy: a message for people, and a typed fault for programs.

use pg_api::cluster::record::Fault;

use crate::error::Error;
use crate::secrets::MissingKey;

#[derive(Clone, Debug)]
pub struct Problem {
    /// `None` if nothing has failed, and the instance only waits.
    pub fault: Option<Fault>,
    pub message: String,
}

impl Problem {
    pub fn waiting(reason: String) -> Self {
        Self {
            fault: None,
            message: reason,
        }
    }

    /// The controller and the plugin of an earlier release look for " failed: " in the message.
    pub fn failed(fault: Fault, task: &str, cause: &str) -> Self {
        Self {
            fault: Some(fault),
            message: format!("{task} failed: {cause}"),
        }
    }

    /// `fault` is used unless a Secret is the cause.
    pub fn of_error(error: &Error, fault: Fault, task: &str) -> Self {
        let fault = if error.is::<MissingKey>() {
            Fault::Secret
        } else {
            fault
        };
        Self::failed(fault, task, &error.to_string())
    }

    pub fn of_maintenance(error: &Error) -> Self {
        Self::of_error(
            error,
            Fault::Upkeep,
            "updating its slots, roles and settings",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets;

    #[test]
    fn a_missing_secret_is_the_fault_whichever_task_needed_it() {
        let missing = secrets::read("/no/such/folder", "password").unwrap_err();
        let problem = Problem::of_maintenance(&missing.into());
        assert_eq!(problem.fault, Some(Fault::Secret));

        let problem = Problem::of_maintenance(&"no answer".into());
        assert_eq!(problem.fault, Some(Fault::Upkeep));
    }
}
