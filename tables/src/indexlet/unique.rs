//! How an indexlet keeps a key to one row.
//!
//! It takes no entry while another row has one with that key. That *rival* may be stale, or its write may yet fail, so the indexlet
//! *probes* its tablet, and passes the verdict on. An indexlet that is being built cannot judge. It leaves that to those that
//! serve its range, or has the write wait.

use tailrace_tables_session::field::quote;
use tailrace_tables_session::key::split_entry;
use tailrace_tables_session::message::{Contender, Inserted, Probe, Probed, Tag};
use tailrace_tables_session::page::put_piece;
use tailrace_tables_session::{EntryId, Stage, hash, refusal};
use tailrace_wire::{Refusal, RequestId, encode};
use tracing::debug;

use super::Indexlet;
use crate::partition::{Context, Taken, VIEW};

const PROBE_TICKS: u32 = 10;

/// The search for two rows with one key, among those that an indexlet has gathered. No row can gain a key meanwhile.
#[derive(Default)]
pub(super) struct Census {
    /// No two entries below this have one key.
    from: Vec<u8>,
    /// Two that have, until their tablets have said that they hold it.
    suspects: Vec<Vec<u8>>,
    unconfirmed: usize,
    ticks: u32,
    pub duplicate: Option<String>,
}

impl Census {
    /// A probe may be lost.
    pub fn handle_tick(&mut self) {
        self.ticks += 1;
        if self.ticks >= PROBE_TICKS {
            self.suspects.clear();
        }
    }
}

/// Whether two entries are of different rows, and `key` is that of both.
fn are_rivals(key: &[u8], one: &[u8], other: &[u8]) -> bool {
    let place = |entry| split_entry(entry).map(|(place, _)| place);
    other.starts_with(key) && place(one) != place(other)
}

impl Indexlet {
    /// Whether others serve all of its range.
    pub(super) fn is_covered(&self) -> bool {
        let serves = |index: &tailrace_tables_session::Index| {
            index.covers(&self.range, |other| {
                other.stage == Stage::Serving && other.epoch != self.epoch
            })
        };
        self.table.index(self.index).is_ok_and(serves)
    }

    pub(super) fn rival_of(&self, entry: &[u8], passed: &[u8]) -> Option<Vec<u8>> {
        let (key, mut rival) = (self.spec.unique_key(entry)?, None);
        self.tree.visit(key, |other| {
            rival = (other != passed && are_rivals(key, entry, other)).then(|| other.into());
            rival.is_none() && other.starts_with(key)
        });
        rival
    }

    /// If that is lost, the contender starts again by itself.
    pub(super) fn probe(&mut self, rival: &[u8], contender: Contender, context: &mut Context) {
        if self.spec.primary_key(rival, &mut self.key).is_ok() {
            debug!(name: "KeyContested", epoch = %self.epoch, "a unique key has an entry already");
            let tablet = self.table.tablets[self.table.tablet_of(hash(&self.key))];
            let head = Probe {
                to: context.address(tablet.epoch, Tag::default()),
                from: self.epoch,
                contender,
            };
            context
                .shared
                .peers
                .send(tablet.assignment, context.outbox, |bytes| encode(bytes, VIEW, &head, rival));
        }
    }

    pub(super) fn take_probed(
        &mut self,
        (Probed { contender, code, .. }, rival): (Probed, &[u8]),
        context: &mut Context,
    ) -> Taken {
        split_entry(rival)?;
        if code == 0 {
            let mut piece = Vec::new();
            put_piece(&mut piece, rival);
            self.remove(&piece, context)?;
        }
        let tablet = self.table.tablets[self.table.tablet_of(contender.hash)];
        if tablet.epoch == contender.tablet {
            let to = context.address(
                tablet.epoch,
                Tag { request: RequestId(self.index.0.into()), ..Tag::default() },
            );
            let code = if code == 0 { Refusal::Busy.code() } else { code };
            let head = Inserted { to, id: contender.id, hash: contender.hash, code };
            context
                .shared
                .peers
                .send(tablet.assignment, context.outbox, |bytes| encode(bytes, VIEW, &head, rival));
        } else if contender.id == EntryId(self.attempts) {
            self.take_verdict(code, context);
        }
        Ok(None)
    }

    fn take_verdict(&mut self, code: u64, context: &mut Context) {
        let Some(census) = self.census.as_mut().filter(|census| !census.suspects.is_empty()) else {
            return;
        };
        census.unconfirmed = census.unconfirmed.saturating_sub(1);
        if code != refusal::DUPLICATE.code() {
            census.suspects.clear();
        } else if let (0, [one, other]) = (census.unconfirmed, &census.suspects[..]) {
            let [one, other] = [one, other].map(|entry| {
                _ = self.spec.primary_key(entry, &mut self.key);
                quote(&String::from_utf8_lossy(&self.key))
            });
            let why = format!(
                "the rows {one:?} and {other:?} have the same key in the unique index {:?}",
                self.spec.name
            );
            (census.duplicate, context.shared.has_news) = (Some(why), true);
        }
    }

    /// Returns whether it has got further.
    pub(super) fn take_census(&mut self, context: &mut Context) -> bool {
        let Some(census) =
            self.census.as_mut().filter(|own| own.suspects.is_empty() && own.duplicate.is_none())
        else {
            return false;
        };
        let (mut left, mut last) = (context.shared.tuning.slice_rows + 1, Vec::new());
        self.tree.visit(&census.from, |entry| {
            match self.spec.unique_key(&last).is_some_and(|key| are_rivals(key, &last, entry)) {
                true => census.suspects = vec![last.clone(), entry.into()],
                false => entry.clone_into(&mut last),
            }
            left -= 1;
            left > 0 && census.suspects.is_empty()
        });
        self.has_progressed |= census.from != last;
        // Once a suspect is gone, the entry before it may have a rival.
        census.from = self
            .spec
            .unique_key(&last)
            .filter(|_| !census.suspects.is_empty())
            .unwrap_or(&last)
            .into();
        (census.unconfirmed, census.ticks, self.attempts) =
            (census.suspects.len(), 0, self.attempts + 1);
        if left > 0 && census.suspects.is_empty() {
            self.census = None;
            return true;
        }
        for suspect in census.suspects.clone() {
            self.probe(
                &suspect,
                Contender { id: EntryId(self.attempts), ..Contender::default() },
                context,
            );
        }
        true
    }
}
