//! Sends one batch of rows to the server.

use bytes::Bytes;
use futures::SinkExt;
use pg_core::Result;

use super::batch::{Destination, Text};
use super::stages::Stage;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::mark::RECORD_LOAD;
use crate::restore::plan::Target;

pub async fn run(
    session: &Session,
    target: Target,
    destination: &Destination,
    text: Text,
    mut stages: Vec<Box<dyn Stage>>,
) -> Result<()> {
    let action = &format!("load table {:?}", destination.table);
    // Others can write to this kind of target meanwhile. So the transaction's id is recorded, and a
    // cleanup can tell our rows from theirs.
    let is_recorded = target == Target::Empty;
    if is_recorded {
        let begin = format!("BEGIN; {RECORD_LOAD}");
        session.batch_execute(&begin).await.doing(action)?;
    }
    let sink = session.copy_in::<_, Bytes>(&destination.copy_statement);
    // If the sink is dropped before it is finished, the COPY is aborted.
    let mut sink = std::pin::pin!(sink.await.doing(action)?);
    for piece in text {
        let mut piece = piece?;
        for stage in &mut stages {
            piece = stage.pass(piece)?;
        }
        sink.send(piece.into()).await.doing(action)?;
    }
    let copied_rows = sink.finish().await.doing(action)?;
    for stage in &mut stages {
        stage.finish(copied_rows)?;
    }
    if is_recorded {
        session.batch_execute("COMMIT").await.doing(action)?;
    }
    Ok(())
}
