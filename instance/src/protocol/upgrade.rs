//! An instance's part in a major upgrade.
//!
//! The upgrade's Job holds the Lease while it works, so an ordinary election follows if it dies. One
//! write completes the upgrade: the instance that has the upgraded data puts that into the record.

use pg_api::cluster::record::{Epoch, Quorum, QuorumState, Record};
use pg_api::cluster::upgrade::Upgraded;

use super::action::Action;
use super::server_state::Mode;
use super::view::View;

/// pg_upgrade begins the WAL anew.
const FIRST_TIMELINE: u32 = 1;

/// `None` if no upgrade has anything for this instance to do.
pub fn next_step(view: &View, record: &Record) -> Option<Action> {
    let mode = view.server.mode;
    if let Some(prepared) = record.prepared_upgrade()
        && can_take(view, prepared)
        && mode == Mode::Down
        && !view.is_terminating
    {
        return Some(Action::Write(completed(view, record, prepared)));
    }
    let upgraded = record.upgraded.as_ref()?;
    let is_first_primary = record.last_primary() == view.me.name;
    (is_first_primary && can_take(view, upgraded) && mode == Mode::Down)
        .then_some(Action::InstallUpgrade)
}

fn can_take(view: &View, upgraded: &Upgraded) -> bool {
    upgraded.instance == view.me.name
        && view.volume.program_major == Some(upgraded.major)
        && view.volume.upgraded_identifier.as_ref() == Some(&upgraded.system_identifier)
}

/// As in a new cluster, the replicas join the quorum when they have been cloned.
fn completed(view: &View, record: &Record, upgraded: &Upgraded) -> Record {
    let term = record.term + 1;
    Record {
        revision: record.revision + 1,
        term,
        holder: Some(view.me.clone()),
        system_identifier: upgraded.system_identifier.clone(),
        epochs: vec![Epoch {
            term,
            primary: view.me.name.clone(),
            timeline: FIRST_TIMELINE,
            fork: 0,
        }],
        quorum: Quorum::default(),
        quorum_state: QuorumState::InForce,
        resignation: None,
        handover: None,
        upgraded: Some(Box::new(upgraded.clone())),
        ..record.clone()
    }
}

pub fn replace_former_data(view: &View, record: &Record) -> Action {
    let major = record.upgraded.as_ref().map(|upgraded| upgraded.major);
    match view.server.mode {
        Mode::Standby => Action::Stop(None),
        Mode::Down if view.volume.program_major != major => {
            Action::wait_because("the cluster was upgraded, and its pod needs the new image")
        }
        Mode::Down if record.serving().is_some() => Action::Clone,
        Mode::Down => {
            Action::wait_because("the cluster was upgraded, and there is no primary to clone")
        }
        _ => Action::IDLE,
    }
}
