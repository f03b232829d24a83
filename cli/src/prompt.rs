//! Asking the user before an action that cannot be undone.

use std::io::{IsTerminal, stdin};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::terminal;

#[derive(Clone, Copy, clap::Args)]
pub struct Confirmation {
    /// Do not ask for confirmation.
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    pub fn is_needed(&self, session: &Session) -> bool {
        !self.yes && !session.is_dry_run()
    }

    /// Prints the warning, and fails unless the user answers yes.
    pub fn ask(&self, session: &Session, warning: &str) -> Result {
        if !self.is_needed(session) {
            return Ok(());
        }
        for line in warning.lines() {
            terminal::inform(line);
        }
        if !stdin().is_terminal() {
            return Err(Error::new(
                "cannot ask for confirmation without a terminal, so nothing was done",
                "add --yes",
            ));
        }
        eprint!("Continue? [y/N] ");
        let answer = match stdin().lines().next() {
            Some(Ok(line)) => line.trim().to_lowercase(),
            _ => String::new(),
        };
        match answer.as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new("nothing was done", "")),
        }
    }
}
