//! Reading the table of contents from the start of pg_dump's output.

use std::time::Duration;

use pg_core::{Failure, Reason, Result};
use pg_repository::format::toc::{self, Toc};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

/// Output that stops for this long may be a whole table of contents.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(PartialEq)]
enum Output {
    Continues,
    Paused,
    Ended,
}

/// `None` if the output ends before the table of contents does.
pub async fn read(stream: &mut UnixStream) -> Result<Option<Toc>> {
    let mut bytes = Vec::new();
    let mut parsed = 0;
    while bytes.len() <= toc::MAX_BYTES {
        bytes.reserve(64 << 10);
        let has_unparsed = parsed < bytes.len();
        let timeout = if has_unparsed { PAUSE } else { Duration::MAX };
        let output = match tokio::time::timeout(timeout, stream.read_buf(&mut bytes)).await {
            Ok(Ok(0)) => Output::Ended,
            Ok(Ok(_)) => Output::Continues,
            Ok(Err(error)) => return Err(Failure::internal(error)),
            Err(_elapsed) => Output::Paused,
        };
        // Parsing again after each read would take quadratic time. So parse only when the size has
        // doubled, or the output has stopped.
        if output == Output::Continues && bytes.len() < 2 * parsed {
            continue;
        }
        parsed = bytes.len();
        match Toc::parse(&bytes) {
            Ok(toc) => return Ok(Some(toc)),
            Err(toc::Error::Short) if output == Output::Ended => return Ok(None),
            Err(toc::Error::Short) => {}
            Err(invalid) => {
                let cause = format!("cannot read what pg_dump wrote: {invalid}");
                return Err(Failure::new(
                    Reason::UnsupportedVersion,
                    cause,
                    "upgrade kubectl pg",
                ));
            }
        }
    }
    Err(Failure::new(
        Reason::DatabaseError,
        "the schema's definition is larger than 512 MiB",
        "back this database up with pg_dump",
    ))
}
