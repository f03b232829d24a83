//! Why an instance is not well: words for people, and a typed fault for programs.

use std::error::Error;

use pg_api::cluster::record::Fault;

use crate::secrets::MissingKey;

#[derive(Clone, Debug)]
pub struct Problem {
    /// `None` where it only waits.
    pub fault: Option<Fault>,
    pub message: String,
}

impl Problem {
    /// `fault` is used unless the error has one of its own.
    pub fn of_error(error: &(dyn Error + Send + Sync + 'static), fault: Fault, task: &str) -> Self {
        let fault = if error.is::<MissingKey>() {
            Fault::Secret
        } else {
            fault
        };
        Self {
            fault: Some(fault),
            message: format!("{task} failed: {error}"),
        }
    }
}
