//! The sum of a replica's live records, for `tailrace verify`.
//!
//! Replicas clean at different times, so the caller says which records count: it sends the trim
//! point of every stream. A replica that may have dropped any of those refuses as `Behind`.

use crc_fast::{CrcAlgorithm, Digest};
use rustc_hash::FxHashMap;
use tailrace_ssd::Store;
use tailrace_wire::message::{Refused, TrimPoint, Verified, Verify};
use tailrace_wire::record::Records;
use tailrace_wire::{
    Frame, LinkId, Malformed, Offset, Outbox, Position, Refusal, StreamId, ViewNumber, items,
};

use super::runs::{Cursor, Read, Runs, Upkeep};
use crate::trims::Trims;

pub(super) struct Verification {
    pub link: LinkId,
    until: Position,
    /// Other streams do not count. If there are none, the replica goes by its own trim points.
    points: FxHashMap<StreamId, Offset>,
    was_ahead: bool,
    /// The answer so far.
    answer: Verified,
    before: Upkeep,
    /// `None` while the files are being checked and repaired.
    pub cursor: Option<Cursor>,
    digest: Digest,
    summed_bytes: u64,
}

impl Verification {
    /// Takes a [`Verify`].
    pub fn new(
        link: LinkId,
        frame: Frame,
        runs: &mut Runs,
        trims: &Trims,
    ) -> Result<Self, Malformed> {
        let (Verify { request, until }, points) = frame.split()?;
        let points = items(points)?.map(|TrimPoint { stream, before }| (stream, before));
        let mut verification = Self {
            link,
            until,
            points: points.collect(),
            was_ahead: false,
            answer: Verified { request, ..Verified::default() },
            before: runs.upkeep(),
            cursor: None,
            digest: Digest::new(CrcAlgorithm::Crc64Nvme),
            summed_bytes: 0,
        };
        verification.was_ahead = verification.is_ahead(trims);
        if !verification.was_ahead {
            runs.all_mut().iter_mut().for_each(|run| run.check_all(true));
        }
        Ok(verification)
    }

    /// Whether the replica knows records to be dead that the caller takes for live.
    fn is_ahead(&self, trims: &Trims) -> bool {
        self.points.iter().any(|(&stream, &before)| trims.before(stream) > before)
    }

    fn sum(&mut self, records: &[u8], trims: &Trims) {
        for record in Records(records).flatten() {
            let before = match self.points.get(&record.header.stream) {
                Some(&before) => before,
                None if self.points.is_empty() => trims.before(record.header.stream),
                None => Offset::MAX,
            };
            if record.header.offset >= before {
                self.digest.update(record.bytes());
                self.answer.records += 1;
            }
        }
        self.summed_bytes += records.len() as u64;
    }

    pub fn tell(&mut self, runs: &Runs, outbox: &mut dyn Outbox) {
        let Upkeep { checked_bytes, repaired, .. } = runs.upkeep();
        self.answer.read_bytes = checked_bytes - self.before.checked_bytes + self.summed_bytes;
        (self.answer.repaired, self.answer.checksum) =
            (repaired - self.before.repaired, self.digest.finalize());
        outbox.send(self.link, ViewNumber(0), &self.answer, &[]);
    }

    fn end(&mut self, refusal: Option<Refusal>, runs: &mut Runs, outbox: &mut dyn Outbox) {
        self.cursor.iter_mut().for_each(|cursor| _ = runs.release(cursor));
        self.answer.done = refusal.is_none().into();
        self.tell(runs, outbox);
        if let Some(refusal) = refusal {
            let refused = Refused { request: self.answer.request, code: refusal.code() };
            outbox.send(self.link, ViewNumber(0), &refused, &[]);
        }
    }

    /// Returns whether it did anything, or `None` once it is over.
    pub fn poll(
        &mut self,
        runs: &mut Runs,
        trims: &Trims,
        is_at_a_loss: bool,
        outbox: &mut dyn Outbox,
    ) -> Option<bool> {
        if self.was_ahead {
            self.end(Some(Refusal::Behind), runs, outbox);
            return None;
        }
        let Some(cursor) = &mut self.cursor else {
            let repairing = runs
                .all()
                .iter()
                .any(|run| run.is_repairing() || run.damage().is_some() && !is_at_a_loss);
            let ready = !repairing && !runs.all().iter().any(Store::is_checking);
            self.cursor = ready.then(|| Cursor::of_log(Position(0)..self.until));
            return Some(ready);
        };
        let mut records = Vec::new();
        let read = runs.read(cursor, &mut records);
        self.sum(&records, trims);
        let refusal = match read {
            Ok(Read::Moved | Read::Lost(_)) => return Some(true),
            Ok(Read::Waiting) => return Some(false),
            Ok(Read::AtEnd) if runs.progress() < self.until => return Some(false),
            Ok(Read::AtEnd | Read::Done) => {
                runs.all().iter().any(|run| run.damaged() > 0).then_some(Refusal::Damaged)
            }
            Ok(Read::Hole) => Some(Refusal::Behind),
            Err(_) => Some(Refusal::Damaged),
        };
        // Repairing drops dead records, and so does cleaning if a disk is full.
        let Upkeep { repaired, replaced, .. } = runs.upkeep();
        let has_changed = (repaired, replaced) != (self.before.repaired, self.before.replaced);
        let is_stale = has_changed && self.is_ahead(trims);
        self.end(refusal.or(is_stale.then_some(Refusal::Behind)), runs, outbox);
        None
    }
}
