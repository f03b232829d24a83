//! What the tests set up. Each test has servers, buckets and namespaces of its own, so that tests
//! can run side by side.

mod api;
mod archive;
mod archived;
mod authority;
mod azurite;
mod bucket;
mod cluster;
mod identity;
mod keys;
mod markers;
mod migration;
mod namespace;
mod packet_drop;
mod pod;
mod postgres;
mod process;
mod project;
mod proxy;
mod receiver;
mod registry;
mod relay;
mod reports;
mod scene;
mod service;
mod session;
mod terminal;
mod testbed;
mod upgrade;
mod values;
mod wait;
mod workers;
mod writers;

pub use self::archive::{BOUNDED_SLOTS, Ledger, archiving, clock, recover, recovered};
pub use self::archived::Archived;
pub use self::authority::Authority;
pub use self::azurite::Azurite;
pub use self::bucket::{
    Bucket, edit_json, flip_a_byte, key_with, manifest, mc, read_object, restore, write_object,
};
pub use self::cluster::Cluster;
pub use self::identity::{IdentityService, ROLE_ARN};
pub use self::keys::AgeKey;
pub use self::markers::{MASK_KEY, assert_has_no_marker, files_with_markers, personal_rules};
pub use self::migration::{back_up_during, count_steps, step};
pub use self::namespace::{Backup, Namespace};
pub use self::packet_drop::PacketDrop;
pub use self::pod::{Pod, SYSTEM, ctr};
pub use self::postgres::{
    LARGE_OBJECT, PASSWORD, Postgres, assert_same, noise, programs, same, unprivileged,
};
pub use self::process::{Cmd, Finished, Process, date, run};
pub use self::project::{
    assert_serves_the_shipped_metrics, documented, documented_nth, project, template,
};
pub use self::proxy::{ANSWER, Fault, Gate, Proxy};
pub use self::receiver::Receiver;
pub use self::registry::PrivateRegistry;
pub use self::relay::{Asked, Relay, Verdict};
pub use self::scene::Scene;
pub use self::service::Service;
pub use self::session::Session;
pub use self::terminal::Terminal;
pub use self::testbed::{IMAGE, LOOPBACK, NODE, free_port, seeds, setting, testbed, unique};
pub use self::upgrade::UpgradeStep;
pub use self::values::{assert_says, condition, text};
pub use self::wait::{wait_for, wait_until};
pub use self::workers::{Node, NodeFault, Workers};
pub use self::writers::Writers;
