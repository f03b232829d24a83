//! A recovered server that is only read, and that has only the files which the reading needs.
//!
//! Which files those are, only the server can say. So it is first recovered without any large file,
//! and asked. After the real recovery it is asked again, which proves that nothing is missing. If the
//! proof fails twice, or anything else does, all files are recovered.

use std::sync::Arc;

use pg_core::credential::Credential;
use pg_core::{Failure, Reason, Result};

use super::shell::Shell;
use super::{download_and_replay, replay};
use crate::physical::recover::{Extent, Files, Recovered, Request};
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session, sql};
use crate::tracker::Tracker;

/// The survey, and two recoveries.
const TRIES_WITH_A_PART: usize = 3;

/// Their locks would block the reading.
const PREPARED: &str = "SELECT gid, database::text FROM pg_prepared_xacts";

pub struct Readable {
    pub server: Server,
    pub recovered: Recovered,
}

/// `needs` says which files must be there, those of the catalogs too.
pub async fn recover_for_reading(
    request: &Request,
    shell: &Shell,
    needs: impl AsyncFn(&Readable) -> Result<Files>,
    tracker: &Arc<Tracker>,
) -> Result<Readable> {
    let mut wanted = Files::new();
    for number in 0..TRIES_WITH_A_PART {
        let is_survey = number == 0;
        let extent = if is_survey {
            Extent::Survey
        } else {
            Extent::Only(wanted.clone())
        };
        let readable = match recover(request, extent, shell, tracker).await {
            Ok(Ok(readable)) if readable.recovered.omitted.is_empty() => return Ok(readable),
            Ok(Ok(readable)) => readable,
            Ok(Err(lacking)) => {
                wanted.extend(lacking);
                continue;
            }
            Err(failure) if may_be_for_a_missing_file(&failure) => break,
            Err(failure) => return Err(failure),
        };
        match tracker.unless_stopped(needs(&readable)).await {
            Ok(needed) if !is_survey && needed.is_disjoint(&readable.recovered.omitted) => {
                return Ok(readable);
            }
            Ok(needed) => wanted.extend(needed),
            Err(failure) if may_be_for_a_missing_file(&failure) => break,
            // What is asked for may be younger than the base backup.
            Err(failure) if is_survey && failure.reason != Reason::Interrupted => {}
            Err(failure) => return Err(failure),
        }
    }
    tracker.say("a part of the server's files is not enough, so all are recovered");
    let whole = recover(request, Extent::Whole, shell, tracker).await?;
    whole.map_err(|_| Failure::internal("a whole recovery lacks files"))
}

fn may_be_for_a_missing_file(failure: &Failure) -> bool {
    [Reason::DatabaseError, Reason::DatabaseUnreachable].contains(&failure.reason)
}

/// The inner error has the files that the WAL cannot be replayed without.
async fn recover(
    request: &Request,
    extent: Extent,
    shell: &Shell,
    tracker: &Arc<Tracker>,
) -> Result<Result<Readable, Files>> {
    tracker.reset();
    if shell.data.exists() {
        tracker.unless_stopped(replay::remove(shell)).await?;
    }
    let request = Request {
        extent,
        ..request.clone()
    };
    let recovered = download_and_replay(&request, shell, |_| Ok(()), tracker).await?;
    if !recovered.lacking.is_empty() {
        return Ok(Err(recovered.lacking));
    }
    tracker.step("starting the recovered server");
    let server = tracker.unless_stopped(open(shell, &recovered)).await?;
    Ok(Ok(Readable { server, recovered }))
}

async fn open(shell: &Shell, recovered: &Recovered) -> Result<Server> {
    let password = rand::random::<u128>().to_string();
    replay::open_for_the_reader(shell, recovered.major, &password).await?;
    let server = Server {
        port: shell.port,
        database: "template1".into(),
        username: Credential::Given(replay::READER.into()),
        password: Credential::Given(password),
        ..crate::verify::throwaway_server()
    };
    let session = Session::open(&server, &server.database).await?;
    replay::check_the_end(&session, recovered).await?;
    let action = "roll back a prepared transaction";
    for row in session.query(PREPARED, &[]).await.doing(action)? {
        let statement = format!("ROLLBACK PREPARED {}", sql::literal(row.get("gid")));
        let in_its_database = Session::open(&server, row.get("database")).await?;
        in_its_database
            .batch_execute(&statement)
            .await
            .doing(action)?;
    }
    Ok(server)
}
