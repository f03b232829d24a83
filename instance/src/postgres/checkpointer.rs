//! Finding out that PostgreSQL's checkpointer has read a new quorum.
//!
//! Commits wait for replicas only after the checkpointer has read that synchronous_standby_names is
//! no longer empty. A busy checkpointer reads nothing until its checkpoint ends. So the instance
//! requests a checkpoint after the reload. When that one has ended, the setting has been read.

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::probe;

#[derive(Default)]
pub enum Checkpointer {
    #[default]
    HasRead,
    MayNotHaveRead,
    CheckpointRequested(oneshot::Receiver<()>),
}

impl Checkpointer {
    pub fn has_read_the_quorum(&self) -> bool {
        matches!(self, Self::HasRead)
    }

    /// Requests a checkpoint, or sees whether it has ended. Call this only after the reload. It
    /// never waits, because the checkpoint runs in a task of its own.
    pub fn poll(&mut self) {
        match self {
            Self::HasRead => {}
            Self::MayNotHaveRead => {
                let (sender, receiver) = oneshot::channel();
                tokio::spawn(async move {
                    if checkpoint().await.is_ok() {
                        sender.send(()).ok();
                    }
                });
                *self = Self::CheckpointRequested(receiver);
            }
            Self::CheckpointRequested(receiver) => match receiver.try_recv() {
                Ok(()) => *self = Self::HasRead,
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Closed) => *self = Self::MayNotHaveRead,
            },
        }
    }
}

async fn checkpoint() -> Result<(), tokio_postgres::Error> {
    let client = probe::connect("postgres").await?;
    client.batch_execute("CHECKPOINT").await
}
