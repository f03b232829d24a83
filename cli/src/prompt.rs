//! Asking before something that cannot be taken back.

use std::io::{IsTerminal, stdin};

use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first.
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub fn would_ask(&self, session: &Session) -> bool {
        !self.yes && !session.is_dry_run()
    }

    /// `what` says what is about to happen.
    pub fn require(&self, session: &Session, what: &str) -> Result {
        if !self.would_ask(session) {
            return Ok(());
        }
        what.lines()
            .for_each(|line| eprint!("{}", output::hanging("", line)));
        if !stdin().is_terminal() {
            return Err(Error::new(
                "there is no terminal to ask on, so nothing was done",
                "add --yes",
            ));
        }
        eprint!("Go on? [y/N] ");
        let answer = stdin()
            .lines()
            .next()
            .and_then(Result::ok)
            .unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new("nothing was done", "")),
        }
    }
}
