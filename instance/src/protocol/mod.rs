//! The failover protocol, as pure functions of what an instance sees. docs/failover.md explains why
//! it is safe.
//!
//! [`turn`] builds a view of the cluster, and `decide` chooses one [`Action`] from it.

mod action;
mod bootstrap;
mod decide;
mod election;
pub mod fence;
mod primary;
mod server_state;
#[cfg(test)]
mod simulation;
mod standby;
pub mod timing;
pub mod turn;
mod upgrade;
mod view;
mod volume_state;

pub use self::action::{Action, Outcome};
pub use self::election::next_term;
pub use self::server_state::{Mode, ServerState, StopReason, TimelineStart};
pub use self::volume_state::{Promotion, VolumeState};
