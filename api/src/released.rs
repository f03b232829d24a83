//! The paths under which a release exported what lives elsewhere, or has another name. Programs
//! that were written against that release use them. The other crates use the items' own paths.
//!
//! The crate's root re-exports the public modules. A module `in_X` holds what the module `X`
//! re-exports.

pub mod failure {
    pub use pg_core::failure::{Failure, Reason, ReasonIter};
}

pub mod login {
    pub use pg_core::login::Login;
}

pub mod manner {
    pub use pg_core::options::RestoreOptions as Manner;
}

pub mod reading {
    pub use pg_core::options::ReadOptions as Reading;
}

pub mod roles {
    pub use crate::rbac::*;
}

pub mod selection {
    pub use pg_core::options::{Filter, MAX_PATTERN_LENGTH, MAX_PATTERNS, Selection};
}

pub mod text {
    pub use pg_core::text::*;
}

pub(crate) mod in_backup;

pub(crate) mod in_connection {
    pub use pg_core::names::{check_database_name, check_host};
    pub use pg_core::options::MissingRoles;
    pub use pg_core::postgres_url::SslMode;
}

pub(crate) mod in_encryption {
    pub use pg_core::failure::not_a_recipient;
}

pub(crate) mod in_names {
    pub use pg_core::names::{digest, is_object_name, segment, shorten};
}

pub(crate) mod in_object {
    pub use crate::deletion::{delete_data_patch as doom, finalizers_with_ours};
}

pub(crate) mod in_restore {
    pub use pg_core::options::DatabaseChoice as Choice;
    pub use pg_core::progress::Commit;
}

pub(crate) mod in_run {
    pub use pg_core::options::MAX_JOBS;
    pub use pg_core::progress::Progress;
}

pub(crate) mod in_store {
    pub use pg_core::failure::of_another_installation;
    pub use pg_core::store::{Addressing, S3Url, StoreMode, check_endpoint, default_region};
}

pub(crate) mod in_verification {
    pub use pg_core::options::Check;
}
