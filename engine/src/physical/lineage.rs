//! Finds the lineage that a server continues, or begins a new one.
//!
//! An identifier and a timeline do not name a history. A copy of a volume has both of its source, and
//! two recoveries of one backup begin the same timeline. So the server must also have the same bytes
//! as the newest WAL that is stored.

use chrono::Utc;
use pg_core::{Failure, Reason, Result};
use pg_repository::ConnectionFolder;
use pg_repository::format::physical::{History, Inventory, Lsn, WalObject};
use pg_repository::physical::{Gap, LineageFolder};

use super::source::Source;
use super::stream::{Stop, WalStream};
use crate::postgres::replication::Position;
use crate::tracker::Tracker;

/// What the comparison of a server with a lineage shows.
enum Likeness {
    Same,
    /// The lineage has no WAL that the server could have too.
    NothingToCompare,
    /// The server has removed the WAL that would be compared.
    Unknown,
    Different(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Archiver,
    BaseBackup,
}

pub struct Found {
    pub lineage: LineageFolder,
    pub inventory: Inventory,
    /// The lineage is new, because the server has removed the WAL with which the last one ends.
    pub follows_a_gap: bool,
}

/// A new lineage's name follows from the server and from the lineages that exist. So an archiver and a
/// base backup that begin together choose the same one.
pub async fn find_or_create(
    parent: &ConnectionFolder,
    source: &Source,
    writer: Writer,
    tracker: &Tracker,
) -> Result<Found> {
    let family = format!(
        "{}-{}-",
        source.identity.system_identifier,
        source.history.first_timeline_of_its_own()
    );
    let number_of = |lineage: &LineageFolder| {
        let number = lineage.name().strip_prefix(&family)?;
        number.parse::<u32>().ok()
    };
    let existing = parent.lineages().await?;
    let mut relatives = Vec::from_iter(existing.iter().filter(|one| number_of(one).is_some()));
    relatives.sort_by_key(|lineage| number_of(lineage));

    let mut last_difference = None;
    let mut unproven = None;
    for &lineage in relatives.iter().rev() {
        let (inventory, likeness) = look_at(lineage, source).await?;
        let found = Found {
            lineage: lineage.clone(),
            inventory,
            follows_a_gap: false,
        };
        match likeness {
            Likeness::Same => return Ok(found),
            Likeness::Different(how) => {
                last_difference.get_or_insert(format!("does not continue {lineage}: {how}"));
            }
            likeness => {
                unproven.get_or_insert((found, likeness));
            }
        }
    }
    // Without an archiver, no base backup can prove that it follows the one before it. That does no
    // harm, because no WAL joins the two.
    let broken_off = match unproven {
        Some((found, Likeness::Unknown)) if !found.inventory.wal.is_empty() => Some(found),
        Some((found, _)) => return Ok(found),
        None => None,
    };
    if broken_off.is_some() && writer == Writer::BaseBackup && source.is_standby().await? {
        return Err(standby_lacks_the_wal());
    }

    let number = relatives
        .last()
        .and_then(|last| number_of(last))
        .unwrap_or(0)
        + 1;
    let name = format!("{family}{number}");
    let lineage = parent.create_lineage(&name, &source.identity).await?;
    if let Some(before) = &broken_off {
        record_gap(before, &lineage, source, tracker).await?;
    } else if !existing.is_empty() {
        let why = last_difference
            .unwrap_or("was upgraded, is a recovered copy, or is another one than before".into());
        tracker.warn(format!(
            "the server {why}; so it gets a lineage of its own, {name}. If the earlier server still runs, \
             drop the archive's slot there"
        ));
    }
    Ok(Found {
        lineage,
        inventory: Inventory::default(),
        follows_a_gap: broken_off.is_some(),
    })
}

/// A busy server may remove WAL right after it was listed, so that needs a second look.
async fn look_at(lineage: &LineageFolder, source: &Source) -> Result<(Inventory, Likeness)> {
    let mut inventory = lineage.inventory().await?;
    let mut likeness = compare(lineage, &inventory, source).await?;
    if matches!(likeness, Likeness::Unknown) && !inventory.wal.is_empty() {
        inventory = lineage.inventory().await?;
        likeness = compare(lineage, &inventory, source).await?;
    }
    Ok((inventory, likeness))
}

/// The server cannot be told from a copy of it, so even the record goes into the new lineage.
async fn record_gap(
    before: &Found,
    lineage: &LineageFolder,
    source: &Source,
    tracker: &Tracker,
) -> Result<()> {
    let ends = before.inventory.wal.iter().map(|object| object.end);
    let (_, position) = source.address().connect().await?;
    let gap = Gap {
        from: ends.max().unwrap_or_default(),
        to: position.lsn,
        found_at: Utc::now(),
    };
    lineage.record_gap(&gap).await?;
    tracker.warn(format!(
        "the archive has a GAP: the server no longer has the WAL with which {} ends, so it gets a new \
         lineage, {}. The gap ends with the next base backup",
        before.lineage,
        lineage.name()
    ));
    Ok(())
}

/// Its primary may have that WAL, and a new lineage would then part the backup from the archive.
fn standby_lacks_the_wal() -> Failure {
    Failure::new(
        Reason::ConcurrentChange,
        "the standby no longer has the archive's last WAL, so it cannot show that it is the same server",
        "take this base backup from the primary, and raise wal_keep_size on the standby",
    )
}

async fn compare(
    lineage: &LineageFolder,
    inventory: &Inventory,
    source: &Source,
) -> Result<Likeness> {
    if lineage.identity != source.identity {
        return Ok(Likeness::Different(
            "it has another version, or another size of segments",
        ));
    }
    // The position is read after the listing, so that nothing stored can be newer.
    let (_, position) = source.address().connect().await?;
    let is_standby = source.is_standby().await?;
    let sample = match compare_positions(inventory, &source.history, position.lsn, is_standby) {
        Err(difference) => return Ok(Likeness::Different(difference)),
        Ok(None) => return Ok(Likeness::NothingToCompare),
        Ok(Some(sample)) => sample,
    };
    match read_again(sample, source).await {
        Ok(wal) if WalObject::hash(&wal) == sample.sha256 => Ok(Likeness::Same),
        Ok(_) => Ok(Likeness::Different(
            "its WAL has other bytes than the stored WAL",
        )),
        Err(Stop::Removed(_)) => Ok(Likeness::Unknown),
        Err(Stop::Failed(failure)) => Err(failure),
    }
}

/// Returns the newest object that the server must have too, or how the server differs. A standby may
/// be behind the archive.
fn compare_positions<'a>(
    inventory: &'a Inventory,
    history: &History,
    position: Lsn,
    is_standby: bool,
) -> Result<Option<&'a WalObject>, &'static str> {
    let of_bases = inventory.bases.iter().map(|base| &base.manifest.history);
    let mut stored_histories = inventory.histories.values().chain(of_bases);
    let contradicts = |stored: &History| {
        let own = history.up_to(stored.timeline);
        own.is_some_and(|own| own != *stored)
    };
    if stored_histories.any(contradicts) {
        return Err("one of its timelines has forked at another place");
    }
    let is_related = |newest: &History| {
        history.descends_from(newest) || (is_standby && newest.descends_from(history))
    };
    if !inventory.newest_history().as_ref().is_none_or(is_related) {
        return Err("its timeline does not descend from the archive's");
    }

    let of_bases = inventory.bases.iter().flat_map(|base| &base.manifest.wal);
    let stored = Vec::from_iter(inventory.wal.iter().chain(of_bases.map(|wal| &wal.object)));
    let is_ahead =
        |object: &&WalObject| object.timeline == history.timeline && object.end > position;
    if !is_standby && stored.iter().any(is_ahead) {
        return Err("it is behind the stored WAL");
    }
    let is_on_the_server = |object: &&WalObject| {
        let end = history.end_of(object.timeline);
        object.bytes() > 0 && end.is_some_and(|end| object.end <= end.min(position))
    };
    let mut comparable = Vec::from_iter(stored.into_iter().filter(is_on_the_server));
    comparable.sort_by_key(|object| (object.end, object.bytes()));
    Ok(comparable.into_iter().rfind(|object| !is_padding(object)))
}

/// After a switch, the rest of a segment is zeros on every server.
fn is_padding(object: &WalObject) -> bool {
    object.sha256 == WalObject::hash(&vec![0; object.bytes() as usize])
}

async fn read_again(object: &WalObject, source: &Source) -> Result<Vec<u8>, Stop> {
    let from = Position {
        timeline: source
            .history
            .timeline_of_segment(object.start, source.size()),
        lsn: object.start,
    };
    let length = object.bytes() as usize;
    let mut stream = WalStream::start(source.address(), from);
    let mut wal = Vec::with_capacity(length);
    while wal.len() < length {
        let received = stream.next().await?.wal;
        wal.extend(received.slice(..received.len().min(length - wal.len())));
    }
    Ok(wal)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fork(timeline: u32, at: &str) -> History {
        History::parse(timeline, &format!("1\t{at}\tno recovery target specified")).unwrap()
    }

    fn archive(objects: &[(u32, u64, u64, i64)]) -> Inventory {
        let object = |&(timeline, start, end, second): &(u32, u64, u64, i64)| {
            WalObject::sample(timeline, start, end, second)
        };
        Inventory {
            wal: objects.iter().map(object).collect(),
            ..Default::default()
        }
    }

    fn sample_end(
        archive: &Inventory,
        history: &History,
        at: u64,
        is_standby: bool,
    ) -> Option<u64> {
        let sample = compare_positions(archive, history, Lsn(at), is_standby).ok()?;
        Some(sample.unwrap().end.0)
    }

    #[test]
    fn only_a_standby_or_a_promoted_one_may_be_behind_the_archive() {
        let archive = archive(&[(1, 0, 10, 1), (1, 10, 30, 2)]);
        let first = History::first();
        assert_eq!(sample_end(&archive, &first, 30, false), Some(30));
        assert_eq!(sample_end(&archive, &first, 20, false), None);
        assert_eq!(sample_end(&archive, &first, 20, true), Some(10));
        assert_eq!(sample_end(&archive, &fork(2, "0/14"), 25, false), Some(10));
    }

    #[test]
    fn padding_is_not_compared() {
        let mut archive = archive(&[(1, 0, 10, 1), (1, 10, 30, 2)]);
        archive.wal[1].sha256 = WalObject::hash(&[0; 20]);
        assert_eq!(sample_end(&archive, &History::first(), 30, false), Some(10));
    }

    #[test]
    fn a_deposed_primary_a_sibling_and_a_namesake_do_not_continue_a_lineage() {
        let mut archive = archive(&[(1, 0, 20, 1), (2, 0, 30, 2)]);
        archive.histories.insert(2, fork(2, "0/14"));
        assert_eq!(sample_end(&archive, &fork(2, "0/14"), 90, false), Some(30));
        for other in [History::first(), fork(3, "0/14"), fork(2, "0/15")] {
            assert_eq!(sample_end(&archive, &other, 90, false), None);
        }
    }
}
