//! How the Job gets the Lease from the primary, holds it, and passes it on.

use std::time::{Duration, Instant};

use pg_api::cluster::record::{Holder, Record, Resignation};
use pg_api::cluster::upgrade::{HOLDER, Handover, Upgraded};

use crate::error::Result;
use crate::leases::Leases;
use crate::protocol::next_term;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// A primary that has not stopped after 30 seconds is killed.
const TIME_TO_STOP: Duration = Duration::from_secs(45);
/// For the controller to replace the instance's pod. The node has the new image already.
const TIME_TO_START: Duration = Duration::from_secs(120);

const PRIMARY_CHANGED: &str = "the primary changed while its data was copied";

pub struct PrimaryLease<'a> {
    leases: &'a Leases,
    /// The term of the primary that was copied. The Job holds the Lease in the next one.
    term: u64,
}

impl<'a> PrimaryLease<'a> {
    pub fn new(leases: &'a Leases, term: u64) -> Self {
        Self { leases, term }
    }

    /// The record and its version. `None` if it cannot be read just now.
    async fn read(&self) -> Option<(Record, String)> {
        let board = self.leases.board().await.ok()?;
        Some((board.record?, board.version))
    }

    /// A write that fails is seen, and repeated, with the next read.
    async fn write(&self, version: &str, mut record: Record) {
        record.revision += 1;
        self.leases.compare_and_swap(version, &record).await.ok();
    }

    fn holds(&self, record: &Record) -> bool {
        record.term == self.term + 1
            && record
                .holder
                .as_ref()
                .is_some_and(|holder| holder.name == HOLDER)
    }

    /// Ends the work if there is an election, because the copy is then of no use.
    pub async fn while_the_primary_stays(&self, work: impl Future<Output = Result>) -> Result {
        let change = async {
            while self
                .read()
                .await
                .is_none_or(|(record, _)| record.term == self.term)
            {
                tokio::time::sleep(RENEW_INTERVAL).await;
            }
        };
        tokio::select! {
            result = work => result,
            () = change => Err(PRIMARY_CHANGED.into()),
        }
    }

    /// Returns the position of the primary's shutdown checkpoint, after which it wrote nothing.
    pub async fn take(&self) -> Result<u64> {
        let deadline = Instant::now() + TIME_TO_STOP;
        while Instant::now() < deadline {
            if let Some((mut record, version)) = self.read().await {
                let resignation = record.resignation.clone().unwrap_or_default();
                let is_for_us = resignation.successor.as_deref() == Some(HOLDER);
                if record.term == self.term {
                    if record.handover.is_none() {
                        record.handover = Some(Handover::Requested);
                        self.write(&version, record).await;
                    }
                } else if record.term != self.term + 1 || !is_for_us {
                    return Err(PRIMARY_CHANGED.into());
                } else if self.holds(&record) {
                    return Ok(resignation
                        .floor
                        .ok_or("the primary did not shut down cleanly")?);
                } else if record.holder.is_none() {
                    let holder = Holder {
                        name: HOLDER.into(),
                        address: String::new(),
                    };
                    record.holder = Some(holder);
                    self.write(&version, record).await;
                } else {
                    return Err("an instance took the Lease first".into());
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Err("the primary did not stop in time".into())
    }

    /// Renews the Lease during the work, and fails if it is lost.
    pub async fn holding<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            _ = self.renew_until_lost(None) => Err("it lost the Lease, so the instances went on".into()),
        }
    }

    /// Returns the first record in which the Job does not hold the Lease.
    async fn renew_until_lost(&self, handover: Option<Handover>) -> Record {
        loop {
            if let Some((record, version)) = self.read().await {
                if !self.holds(&record) {
                    return record;
                }
                let handover = handover.clone();
                self.write(&version, Record { handover, ..record }).await;
            }
            tokio::time::sleep(RENEW_INTERVAL).await;
        }
    }

    /// Succeeds when the instance has put the upgraded data into the record.
    pub async fn offer(&self, upgraded: Upgraded) -> Result {
        let prepared = Handover::Prepared(Box::new(upgraded.clone()));
        let renewing = self.renew_until_lost(Some(prepared));
        match tokio::time::timeout(TIME_TO_START, renewing).await {
            Ok(record) if record.system_identifier == upgraded.system_identifier => Ok(()),
            Ok(_) => Err("it lost the Lease, so the instances went on".into()),
            Err(_) => Err(format!(
                "{} did not start with the new image in time",
                upgraded.instance
            )
            .into()),
        }
    }

    /// Lets the instances elect a primary at once. Without this, they wait until the Lease expires.
    pub async fn give_up(&self) {
        if let Some((record, version)) = self.read().await
            && self.holds(&record)
        {
            let resignation = Resignation {
                successor: None,
                ..record.resignation.clone().unwrap_or_default()
            };
            self.write(&version, next_term(&record, Some(resignation)))
                .await;
        }
    }
}
