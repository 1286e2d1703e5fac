//! The sum of a replica's records, for `tailrace verify`.

use crc_fast::{CrcAlgorithm, Digest};
use tailrace_ssd::Store;
use tailrace_wire::message::{Refused, Verified, Verify};
use tailrace_wire::record::Records;
use tailrace_wire::{LinkId, Outbox, Position, Refusal, ViewNumber};

use super::runs::{Cursor, Read, Runs};

pub(super) struct Verification {
    pub link: LinkId,
    until: Position,
    /// The answer so far.
    answer: Verified,
    /// What the runs had read and repaired before.
    before: (u64, u64),
    /// `None` while the files are being checked and repaired.
    pub cursor: Option<Cursor>,
    digest: Digest,
    summed_bytes: u64,
}

fn upkeep(runs: &Runs) -> (u64, u64) {
    (
        runs.all().iter().map(Store::checked_bytes).sum(),
        runs.all().iter().map(Store::repaired).sum(),
    )
}

impl Verification {
    pub fn new(link: LinkId, Verify { request, until }: Verify, runs: &mut Runs) -> Self {
        runs.all_mut().iter_mut().for_each(|run| run.check_all(true));
        let (answer, digest) =
            (Verified { request, ..Verified::default() }, Digest::new(CrcAlgorithm::Crc64Nvme));
        Self { link, until, answer, before: upkeep(runs), cursor: None, digest, summed_bytes: 0 }
    }

    pub fn tell(&mut self, runs: &Runs, outbox: &mut dyn Outbox) {
        let (checked_bytes, repaired) = upkeep(runs);
        self.answer.read_bytes = checked_bytes - self.before.0 + self.summed_bytes;
        (self.answer.repaired, self.answer.checksum) =
            (repaired - self.before.1, self.digest.finalize());
        outbox.send(self.link, ViewNumber(0), &self.answer, &[]);
    }

    /// Returns whether it did anything, or `None` once it is over.
    pub fn poll(
        &mut self,
        runs: &mut Runs,
        progress: Position,
        is_at_a_loss: bool,
        outbox: &mut dyn Outbox,
    ) -> Option<bool> {
        let Some(cursor) = &mut self.cursor else {
            let mending = runs
                .all()
                .iter()
                .any(|run| run.is_mending() || run.wound().is_some() && !is_at_a_loss);
            let ready = !mending && !runs.all().iter().any(Store::is_checking);
            self.cursor = ready.then(|| Cursor::of_log(Position(0)..self.until));
            return Some(ready);
        };
        let mut records = Vec::new();
        let read = runs.read(cursor, &mut records);
        self.digest.update(&records);
        self.summed_bytes += records.len() as u64;
        self.answer.records += Records(&records).count() as u64;
        let refusal = match read {
            Ok(Read::Moved | Read::Lost(_)) => return Some(true),
            Ok(Read::Waiting) => return Some(false),
            Ok(Read::AtEnd) if progress < self.until => return Some(false),
            Ok(Read::AtEnd | Read::Done) => {
                runs.all().iter().any(|run| run.damaged() > 0).then_some(Refusal::Damaged)
            }
            Ok(Read::Hole) => Some(Refusal::Behind),
            Err(_) => Some(Refusal::Damaged),
        };
        runs.release(cursor);
        self.answer.done = refusal.is_none().into();
        self.tell(runs, outbox);
        if let Some(refusal) = refusal {
            outbox.send(
                self.link,
                ViewNumber(0),
                &Refused { request: self.answer.request, code: refusal.code() },
                &[],
            );
        }
        None
    }
}
