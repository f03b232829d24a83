//! What happens to rows between their source and COPY. To add a stage, implement [`Stage`] and list
//! it in [`for_batch`].

use std::sync::Arc;

use pg_core::Result;
use pg_masking::RowStream;
use pg_repository::format::{chunk, malformed};

use super::batch::Batch;
use crate::tracker::Tracker;

/// A stage sees one batch. If it fails, the restore fails.
pub trait Stage: Send {
    /// Takes the next piece of text, and returns what the next stage gets.
    fn pass(&mut self, piece: Vec<u8>) -> Result<Vec<u8>>;

    /// Called at the end, with the number of rows that the server took.
    fn finish(&mut self, copied_rows: u64) -> Result<()>;
}

/// The stages that a batch's text passes through, in order. The first two count the original
/// bytes, so masking comes after them.
pub fn for_batch(batch: &Batch, tracker: &Arc<Tracker>) -> Vec<Box<dyn Stage>> {
    let size_check = SizeCheck {
        origin: batch.origin.clone(),
        table: batch.destination.table.clone(),
        rows: batch.rows,
        merges_rows: batch.destination.merges_rows,
        bytes_left: batch.text_bytes + chunk::END_BYTES,
    };
    let progress = Progress {
        tracker: tracker.clone(),
        rows: batch.rows,
        bytes_left: batch.text_bytes,
        unconfirmed_bytes: 0,
    };
    let mut stages: Vec<Box<dyn Stage>> = vec![Box::new(size_check), Box::new(progress)];
    let mask = batch.destination.mask.as_ref();
    if let Some(masking) = mask.and_then(|mask| mask.stream(batch.text_bytes.unsigned_abs())) {
        stages.push(Box::new(masking));
    }
    stages
}

impl Stage for RowStream {
    fn pass(&mut self, piece: Vec<u8>) -> Result<Vec<u8>> {
        self.mask(&piece)
    }

    fn finish(&mut self, _copied_rows: u64) -> Result<()> {
        Ok(())
    }
}

/// Checks that a batch has the rows that the manifest records, and no more text.
struct SizeCheck {
    origin: String,
    table: String,
    rows: i64,
    merges_rows: bool,
    bytes_left: i64,
}

impl Stage for SizeCheck {
    fn pass(&mut self, piece: Vec<u8>) -> Result<Vec<u8>> {
        self.bytes_left -= piece.len() as i64;
        if self.bytes_left < 0 {
            let origin = &self.origin;
            return Err(malformed(format!(
                "{origin} is longer than the manifest records"
            )));
        }
        Ok(piece)
    }

    fn finish(&mut self, copied_rows: u64) -> Result<()> {
        if copied_rows == self.rows.unsigned_abs() || self.merges_rows {
            return Ok(());
        }
        Err(malformed(format!(
            "{} gave table {:?} {copied_rows} rows, and the manifest records {}",
            self.origin, self.table, self.rows
        )))
    }
}

/// Counts bytes as they pass, and rows when they are loaded.
struct Progress {
    tracker: Arc<Tracker>,
    rows: i64,
    /// The end mark is not counted.
    bytes_left: i64,
    /// These are taken back if the server refuses the batch.
    unconfirmed_bytes: i64,
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.tracker.moved(0, -self.unconfirmed_bytes);
    }
}

impl Stage for Progress {
    fn pass(&mut self, piece: Vec<u8>) -> Result<Vec<u8>> {
        let bytes = self.bytes_left.min(piece.len() as i64);
        self.bytes_left -= bytes;
        self.unconfirmed_bytes += bytes;
        self.tracker.moved(0, bytes);
        Ok(piece)
    }

    fn finish(&mut self, _copied_rows: u64) -> Result<()> {
        self.unconfirmed_bytes = 0;
        self.tracker.moved(self.rows, 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use pg_core::Reason;

    use super::*;

    #[test]
    fn more_text_or_another_number_of_rows_than_the_manifest_records_is_damage() {
        let mut check = SizeCheck {
            origin: "data/1.dat.zst".into(),
            table: "public.orders".into(),
            rows: 2,
            merges_rows: false,
            bytes_left: 4,
        };
        assert_eq!(check.pass(b"a\nb\n".to_vec()).unwrap(), b"a\nb\n");
        assert_eq!(check.finish(2), Ok(()));
        assert_eq!(check.finish(1).unwrap_err().reason, Reason::BackupDamaged);
        let too_long = check.pass(b"c".to_vec()).unwrap_err();
        assert_eq!(too_long.reason, Reason::BackupDamaged);
    }
}
