//! The controller's errors.

use kube::core::Status;
use pg_core::{Failure, Reason};

use crate::diagnosis;

pub type Result<T = (), E = kube::Error> = std::result::Result<T, E>;

/// An error that stops the controller.
pub type FatalError = Box<dyn std::error::Error>;

/// Why a step of a reconcile could not be done.
pub enum ReconcileError {
    /// The user should know of this. It is reported in the object's status.
    Problem(Failure),
    /// A request failed for a reason that may pass. The reconcile is retried.
    Api(kube::Error),
}

impl From<Failure> for ReconcileError {
    fn from(failure: Failure) -> Self {
        Self::Problem(failure)
    }
}

impl From<kube::Error> for ReconcileError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if is_namespace_terminating(&status) => {
                Self::Problem(Failure::new(
                    Reason::NotAllowed,
                    "the namespace is being deleted",
                    "use another namespace",
                ))
            }
            kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422) => {
                Self::Problem(diagnosis::rejection(&status.message))
            }
            error => Self::Api(error),
        }
    }
}

fn is_namespace_terminating(status: &Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}
