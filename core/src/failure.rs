//! Why something failed or waits: a stable reason, the cause, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The `reason` of a condition or an Event that reports a problem. These names are part of the API.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
pub enum Reason {
    // With these, a run waits until its deadline.
    Queued,
    ConnectionNotFound,
    StoreNotFound,
    BackupNotFound,
    BackupNotReady,
    NotSynced,
    SecretNotFound,
    ImagePullFailed,
    QuotaExceeded,
    Unschedulable,
    JobRejected,
    PodStuck,
    // These end a run.
    InvalidConfiguration,
    NotAllowed,
    Cancelled,
    DeadlineExceeded,
    TooLate,
    JobDeleted,
    PodFailed,
    OutOfMemory,
    Interrupted,
    DatabaseUnreachable,
    AuthenticationFailed,
    DatabaseNotFound,
    NoMatch,
    PermissionDenied,
    UnsupportedVersion,
    ConcurrentChange,
    DatabaseError,
    ExtensionMissing,
    TargetNotEmpty,
    TargetBusy,
    StoreUnreachable,
    BucketNotFound,
    StoreAccessDenied,
    StoreError,
    BackupFailed,
    BackupDamaged,
    BackupGone,
    BackupMissed,
    WrongKey,
    ContentDiffers,
    CheckFailed,
    UnsupportedFormat,
    OutsideWindow,
    WalDamaged,
    CannotUndo,
    MaskRejected,
    InternalError,
    // These are problems of a PostgresCluster.
    NoPrimary,
    NoQuorum,
    Degraded,
    VolumeNotGrown,
    UpgradeFailed,
    // These are problems of a WalArchive.
    ArchiverDown,
    ArchiveBehind,
    ArchiveGap,
    // These are problems of a connection's notifications.
    EndpointUnreachable,
    EndpointRefused,
}

impl Reason {
    /// True if a verification that fails with this reason proves that the backup is bad.
    pub fn is_damage(self) -> bool {
        matches!(
            self,
            Self::BackupDamaged | Self::BackupNotFound | Self::ContentDiffers
        )
    }

    /// True if a wait with this reason will not end by itself. A wait for a quota, or for room in
    /// the cluster, may.
    pub fn needs_a_person(self) -> bool {
        use Reason::*;
        matches!(
            self,
            ConnectionNotFound
                | StoreNotFound
                | BackupNotFound
                | SecretNotFound
                | ImagePullFailed
                | JobRejected
        )
    }
}

/// A problem, in words for the person who must fix it. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub cause: String,
    pub hint: String,
}

const HINT: &str = "\nhint: ";

impl Failure {
    pub fn new(reason: Reason, cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            reason,
            cause: cause.into(),
            hint: hint.into(),
        }
    }

    /// Something that no input should be able to cause.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(
            Reason::InternalError,
            cause.to_string(),
            "try again, and report this as a bug if it happens twice",
        )
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: hint.into(),
            ..self
        }
    }

    /// Puts the subject of the problem in front of its cause.
    pub fn within(self, subject: &str) -> Self {
        Self {
            cause: format!("{subject}: {}", self.cause),
            ..self
        }
    }

    /// The cause and the hint of a condition's message, as `Display` wrote them.
    pub fn split_message(message: &str) -> (&str, Option<&str>) {
        message
            .rsplit_once(HINT)
            .map_or((message, None), |(cause, hint)| (cause, Some(hint)))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An Event's message and a pod's termination message are small, and the hint must fit.
        let cause = crate::text::clip(&self.cause, 2000);
        let hint = crate::text::clip(&self.hint, 1000);
        write!(f, "{cause}{HINT}{hint}")
    }
}

impl std::error::Error for Failure {}

/// It ends the cause of damage that is in a backup's content, and so in each of its copies.
pub const DESPITE_ITS_HASHES: &str = ", although the backup's hashes match";

/// The value is never repeated: it may be a private key that was given by mistake.
pub fn not_a_recipient() -> Failure {
    Failure::new(
        Reason::InvalidConfiguration,
        "a recipient is not an age public key",
        "give the whole key that starts with age1, as `age-keygen -y FILE` prints it",
    )
}

pub fn of_another_installation(installation: Option<&str>) -> Failure {
    let take_over = installation.map(|id| {
        format!(", or if it is gone, take its place: kubectl pg install --installation {id}")
    });
    let hint = format!(
        "delete it where it was taken{}",
        take_over.unwrap_or_default()
    );
    Failure::new(
        Reason::NotAllowed,
        "another installation took the backup",
        hint,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_fix_for_every_reason_and_no_other() {
        let page = include_str!("../../docs/troubleshooting.md");
        let listed: Vec<_> = page
            .lines()
            .filter_map(|line| Some(line.strip_prefix("| `")?.split_once("` |")?.0))
            .collect();
        assert_eq!(
            listed,
            Vec::from_iter(
                <Reason as strum::IntoEnumIterator>::iter().map(|reason| reason.to_string())
            )
        );
    }

    #[test]
    fn a_message_splits_into_its_cause_and_hint_whatever_the_cause_holds() {
        let message =
            Failure::new(Reason::DatabaseError, "table \"a\nhint: b\"", "fix it").to_string();
        assert_eq!(
            Failure::split_message(&message),
            ("table \"a\nhint: b\"", Some("fix it"))
        );
    }
}
