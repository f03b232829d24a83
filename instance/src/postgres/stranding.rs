//! Finding out that only a clone can help a standby. A clone erases its data, so this is decided from the WAL that the
//! two servers have, and never from a log, in which a client can put any words.

use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

use pg_api::cluster::record::Record;

use super::{Postgres, scripts, since};
use crate::protocol::Mode;
use crate::{say, volume};

/// initdb's default, which every cluster has.
const SEGMENT: u64 = 16 << 20;
const BETWEEN_INQUIRIES: Duration = Duration::from_secs(2);
const OLDEST_SEGMENT: &str = "SELECT name FROM pg_ls_dir('pg_wal', false, false) AS name
                              WHERE name ~ '^[0-9A-F]{24}$' AND NOT pg_is_in_recovery()
                              ORDER BY substr(name, 9) COLLATE \"C\" LIMIT 1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    timeline: u32,
    start: u64,
}

impl Segment {
    fn of_name(name: &str) -> Option<Self> {
        let part = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
        let start = (u64::from(part(8)?) << 32) + u64::from(part(16)?) * SEGMENT;
        (name.len() == 24).then_some(Self {
            timeline: part(0)?,
            start,
        })
    }
}

/// What a standby that does not stream has.
struct OwnWal {
    segments: Vec<Segment>,
    /// Known once it has opened, and has run out of WAL.
    end: Option<u64>,
    replayed: Option<u64>,
}

#[derive(Debug, PartialEq)]
enum Stranding {
    WalRemoved,
    Diverged,
}

fn stranding(own: &OwnWal, oldest_of_primary: Segment, record: &Record) -> Option<Stranding> {
    let newest = own.segments.iter().map(|segment| segment.start).max()?;
    if oldest_of_primary.start > own.end.unwrap_or(newest + SEGMENT) {
        return Some(Stranding::WalRemoved);
    }
    let timeline = own.segments.iter().map(|segment| segment.timeline).max()?;
    let next = record
        .epochs
        .iter()
        .find(|epoch| epoch.timeline > timeline)?;
    (own.replayed? > next.fork).then_some(Stranding::Diverged)
}

/// Those that have been written to. One that is recycled has a future name, and still its old address in its header.
fn own_segments() -> std::io::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(volume::path(volume::DATA).join("pg_wal"))? {
        let entry = entry?;
        let Some(segment) = entry.file_name().to_str().and_then(Segment::of_name) else {
            continue;
        };
        // xlp_pageaddr is the second 8 bytes of XLogPageHeaderData.
        let mut header = [0; 16];
        File::open(entry.path())?.read_exact(&mut header)?;
        if header[8..] == segment.start.to_ne_bytes() {
            segments.push(segment);
        }
    }
    Ok(segments)
}

/// It may wait for a primary that is gone, so it gets a thread of its own.
fn ask_for_the_oldest_segment(address: &str) -> Option<Segment> {
    let mut child = scripts::question(address, OLDEST_SEGMENT).spawn().ok()?;
    let mut answer = String::new();
    let read = child
        .stdout
        .take()
        .map(|mut output| output.read_to_string(&mut answer));
    // The agent reaps every child, and may have been first.
    child.wait().ok();
    read?.ok()?;
    Segment::of_name(answer.trim())
}

impl Postgres {
    pub(super) fn look_for_stranding(&mut self, record: &Record) {
        let is_following =
            self.server.mode == Mode::Standby && self.server.following == Some(record.term);
        let is_streaming = self
            .run
            .state
            .as_ref()
            .is_some_and(|state| state.timeline.is_some());
        let Some(primary) = record.serving().filter(|_| is_following && !is_streaming) else {
            return;
        };
        if let Some(inquiry) = self.run.inquiry.take_if(|inquiry| inquiry.is_finished()) {
            let (Ok(Some(oldest)), Ok(segments)) = (inquiry.join(), own_segments()) else {
                return;
            };
            let state = self.run.state.as_ref();
            let own = OwnWal {
                segments,
                end: state.and_then(|state| state.reached),
                replayed: state.map(|state| state.replayed),
            };
            let Some(stranding) = stranding(&own, oldest, record) else {
                return;
            };
            say(match stranding {
                Stranding::WalRemoved => {
                    "the primary no longer has the WAL that this replica needs"
                }
                Stranding::Diverged => {
                    "this replica has replayed WAL that the primary does not have"
                }
            });
            self.server.needs_clone = true;
        } else if self.run.inquiry.is_none() && since(self.run.inquired_at) >= BETWEEN_INQUIRIES {
            let address = primary.address.clone();
            self.run.inquiry = Some(std::thread::spawn(move || {
                ask_for_the_oldest_segment(&address)
            }));
            self.run.inquired_at = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::Epoch;

    use super::*;

    const FORK: u64 = 5 * SEGMENT + 100;

    fn judge(segments: &[&str], end: Option<u64>, oldest: &str) -> Option<Stranding> {
        let segments = segments
            .iter()
            .map(|name| Segment::of_name(name).unwrap())
            .collect();
        let epochs = vec![
            Epoch {
                timeline: 1,
                ..Default::default()
            },
            Epoch {
                timeline: 2,
                fork: FORK,
                ..Default::default()
            },
        ];
        let own = OwnWal {
            segments,
            end,
            replayed: end,
        };
        stranding(
            &own,
            Segment::of_name(oldest).unwrap(),
            &Record {
                epochs,
                ..Default::default()
            },
        )
    }

    #[test]
    fn a_standby_is_stranded_only_once_the_segment_that_it_needs_is_gone() {
        let own = ["000000010000000000000003"];
        assert_eq!(
            judge(&own, Some(3 * SEGMENT + 8), "000000010000000000000003"),
            None
        );
        assert_eq!(
            judge(&own, Some(4 * SEGMENT), "000000010000000000000004"),
            None
        );
        assert_eq!(
            judge(&own, Some(3 * SEGMENT + 8), "000000010000000000000004"),
            Some(Stranding::WalRemoved)
        );
    }

    #[test]
    fn a_standby_that_has_not_opened_is_taken_to_have_all_of_its_newest_segment() {
        let own = ["0000000100000000000000FF"];
        assert_eq!(judge(&own, None, "000000020000000100000000"), None);
        assert_eq!(
            judge(&own, None, "000000020000000100000001"),
            Some(Stranding::WalRemoved)
        );
    }

    #[test]
    fn a_standby_has_diverged_if_it_is_past_the_fork_on_the_old_timeline() {
        let old = "000000010000000000000005";
        assert_eq!(judge(&[old], Some(FORK), old), None);
        assert_eq!(
            judge(&[old], Some(FORK + 8), old),
            Some(Stranding::Diverged)
        );
        assert_eq!(
            judge(&[old, "000000020000000000000005"], Some(FORK + 8), old),
            None
        );
    }
}
