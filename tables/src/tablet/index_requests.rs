//! What indexlets ask of a tablet.
//!
//! A request waits until the tablet has the state that its indexlet has. From then on each write
//! goes to that indexlet too, so it misses no key: neither of a row that the scan has passed, nor of
//! one that it has yet to reach. The rows include those that the log has not yet acknowledged, and
//! the answer that ends a scan waits for those, since the rows that they replace might come back.
//! A scan also waits for the outcome of the intents that are older than its indexlet.

use tailrace_tables_session::key::{put_entry, split_entry};
use tailrace_tables_session::message::{EntryPage, Gather, Probe, Probed, Sift, Tag};
use tailrace_tables_session::note::IntentHead;
use tailrace_tables_session::page::{each, put_piece, take_piece};
use tailrace_tables_session::{EntryId, Index, TransactionId, hash, refusal};
use tailrace_wire::{LinkId, Malformed, Offset, Refusal, encode};

use super::Tablet;
use super::keys::{holds, key_in};
use crate::partition::{Context, PAGE_BYTES, Taken, VIEW, Wait};

/// What an entry is to its row.
#[derive(PartialEq, Eq)]
enum Standing {
    Held,
    /// It is that of a write which waits for its entries.
    Inserting(EntryId, TransactionId),
    /// This intent would give it to the row, or take it away.
    Prepared(IntentHead),
    Stale,
}

impl Tablet {
    pub(super) fn gather(&mut self, link: LinkId, head: Gather, context: &mut Context) -> Taken {
        let table = self.table.clone();
        let Some((index, indexlet)) =
            table.indexlets().find(|(_, indexlet)| indexlet.epoch == head.from)
        else {
            return Ok(None);
        };
        if self.intents.has_writer_below(self.indexed_from) {
            return Ok(Some(Wait::Intents(self.indexed_from)));
        }
        let (key, entry, entries) =
            (&mut self.scratch.key, &mut self.scratch.entry, &mut self.scratch.body);
        let (mut left, mut misfit) = (context.shared.tuning.slice_rows, None);
        entries.clear();
        let resume = self.rows.visit(head.hash, |row| {
            if (left == 0 || entries.len() >= PAGE_BYTES) && row.hash != head.hash {
                return false;
            }
            left = left.saturating_sub(1);
            match key_in(index, row, key) {
                Ok(Some(held)) => {
                    entry.clear();
                    put_entry(entry, held.key, row.key, Some(held.id));
                    if indexlet.range.contains(entry) {
                        put_piece(entries, entry);
                    }
                }
                Ok(None) => {}
                Err(why) => misfit = Some(why),
            }
            misfit.is_none()
        });
        if let Some(why) = misfit {
            self.note_misfit(index.id, why, context);
            return Ok(None);
        }
        let to = context.address(head.from, head.to.tag);
        let head = EntryPage { to, hash: resume.unwrap_or(0), more: resume.is_some().into() };
        let shown = resume.map_or(self.log.next(), |_| Offset(0));
        self.log.answer(link, context, |buffer| {
            encode(buffer, VIEW, &head, entries);
            shown
        });
        Ok(None)
    }

    /// An id is never given out twice, so an entry that is stale now is so for good. Those of earlier
    /// tablets can no longer be committed, and the indexlet has none of a later one: it would have
    /// asked that.
    pub(super) fn sift(
        &mut self,
        link: LinkId,
        (head, entries): (Sift, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let table = self.table.clone();
        let Some((index, _)) = table.indexlets().find(|(_, indexlet)| indexlet.epoch == head.from)
        else {
            return Ok(None);
        };
        if entries.len() > 2 * PAGE_BYTES {
            return Err(Malformed("too many entries at once"));
        }
        let mut stale = Vec::new();
        for entry in each(entries, take_piece) {
            if self.standing_of(index, entry?)? == Standing::Stale {
                put_piece(&mut stale, entry?);
            }
        }
        let head = EntryPage { to: context.address(head.from, head.to.tag), hash: 0, more: 0 };
        let shown = self.log.next();
        self.log.answer(link, context, |buffer| {
            encode(buffer, VIEW, &head, &stale);
            shown
        });
        Ok(None)
    }

    fn standing_of(&mut self, index: &Index, entry: &[u8]) -> Result<Standing, Malformed> {
        let (entry @ (place, id), key) = (split_entry(entry)?, &mut self.scratch.entry);
        index.spec.primary_key(place, key)?;
        let (hash, buffer) = (hash(key), &mut self.scratch.key);
        let is_held = holds(index, self.rows.get(hash, key), entry, buffer);
        let intent =
            self.intents.writer_of(hash).and_then(|intent| Some((intent, intent.row(key)?)));
        Ok(
            match intent.filter(|(_, next)| {
                next.effect.writes() && holds(index, next.row(), entry, buffer) != is_held
            }) {
                Some((intent, _)) if intent.is_in_log() => Standing::Prepared(intent.head),
                _ if is_held => Standing::Held,
                Some((intent, _)) => Standing::Inserting(id, intent.head.transaction),
                None if self.waiting.get(&hash).is_some_and(|write| write.id == id) => {
                    Standing::Inserting(id, TransactionId::default())
                }
                None => Standing::Stale,
            },
        )
    }

    /// Says whether a row holds the unique key that a contender wants. While that is open, the contender waits only if no
    /// circle of waits can come of it.
    pub(super) fn probe(
        &mut self,
        link: LinkId,
        (Probe { from, contender, .. }, entry): (Probe, &[u8]),
        context: &mut Context,
    ) -> Taken {
        let table = self.table.clone();
        let Some((index, _)) = table.indexlets().find(|(_, indexlet)| indexlet.epoch == from)
        else {
            return Ok(None);
        };
        let (own, epoch) = (contender.transaction, table.tablets[self.number].epoch);
        let refusal = match self.standing_of(index, entry)? {
            Standing::Stale => None,
            Standing::Held => Some(refusal::DUPLICATE),
            Standing::Prepared(IntentHead { transaction, .. })
            | Standing::Inserting(_, transaction)
                if transaction == own && own != TransactionId::default() =>
            {
                Some(refusal::DUPLICATE)
            }
            _ if own.needs_decision() => Some(refusal::LOCKED),
            Standing::Inserting(id, _) if (id, epoch) < (contender.id, contender.tablet) => {
                Some(refusal::LOCKED)
            }
            Standing::Prepared(IntentHead { id, .. }) | Standing::Inserting(id, _) => {
                return Ok(Some(Wait::Rival(id)));
            }
        };
        let (to, shown) = (context.address(from, Tag::default()), self.log.next());
        self.log.answer(link, context, |buffer| {
            encode(
                buffer,
                VIEW,
                &Probed { to, contender, code: refusal.map_or(0, Refusal::code) },
                entry,
            );
            shown
        });
        Ok(None)
    }
}
