//! The outcomes of the transactions in a tablet's stream, read ahead of its source.
//!
//! A tablet appends a transaction's rows after the commit, and so after the records that were committed with them. For those to meet
//! the rows, a source gives them in the place of their intent. From there on the rows were locked, so no get has seen the old ones.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_client_machines::{Failure, Merge, ReadRange, Step};
use tailrace_tables_session::EntryId;
use tailrace_tables_session::note::Note;
use tailrace_wire::record::{Header, Record};
use tailrace_wire::{Offset, Position, RequestId, StreamId};

use crate::Context;

/// A reader that has fallen further behind the source is opened anew.
const CATCH_UP_MAX: u64 = 4096;

pub(super) struct Outcomes {
    stream: StreamId,
    ahead: Option<(RequestId, Merge)>,
    /// The intents that it has passed, and the source has not.
    open: BTreeMap<EntryId, Outcome>,
    /// The same, by the offset of their first record.
    places: BTreeSet<(Offset, EntryId)>,
}

#[derive(Default)]
struct Outcome {
    /// That of each put or delete, by key.
    changes: BTreeMap<Box<[u8]>, Header>,
    is_finished: bool,
}

/// Of a record that would change a row.
#[inline]
fn intent_of(record: Record) -> Option<EntryId> {
    match Note::decode(record.value()) {
        Ok(Note::Intent(head, effect)) if effect.writes() => Some(head.id),
        _ => None,
    }
}

impl Outcomes {
    pub fn new(stream: StreamId) -> Self {
        Self { stream, ahead: None, open: BTreeMap::new(), places: BTreeSet::new() }
    }

    /// Whether the source has to wait before it takes this record.
    #[inline]
    pub fn lacks(&self, next: Record) -> bool {
        intent_of(next).is_some_and(|id| self.open.get(&id).is_none_or(|own| !own.is_finished))
    }

    /// The header of the put or delete that a record of an intent has led to.
    pub fn change_of(&self, id: EntryId, key: &[u8]) -> Option<Header> {
        self.open.get(&id)?.changes.get(key).copied()
    }

    /// Reads on until it has the outcome for the source's next record. Returns `None` until then.
    pub fn learn(&mut self, next: Record, context: &mut Context) -> Option<Result<(), Failure>> {
        let (from, wanted) = (next.header.offset, intent_of(next));
        for (_, id) in self.places.extract_if(..(from, EntryId(0)), |&(_, id)| Some(id) != wanted) {
            self.open.remove(&id);
        }
        if self
            .ahead
            .as_ref()
            .is_some_and(|(_, merge)| merge.next_offset().plus(CATCH_UP_MAX) < from)
        {
            self.close(context);
            self.ahead = None;
        }
        let range =
            ReadRange { stream: self.stream, from, until: Offset::MAX, tail: Position::MAX };
        while self.lacks(next) {
            let (reader, merge) =
                self.ahead.get_or_insert_with(|| context.session.add_reader(range));
            let record = match context.session.read(*reader, merge)? {
                Ok(Step::Ready(_)) => merge.take(),
                Ok(_) => {
                    merge.take_skip();
                    continue;
                }
                Err(failure) => return Some(Err(failure)),
            };
            if let Some(id) = intent_of(record).filter(|id| !self.open.contains_key(id)) {
                self.open.insert(id, Outcome::default());
                self.places.insert((record.header.offset, id));
            }
            match Note::decode(record.value()) {
                Ok(Note::Put(origin, _) | Note::Delete(origin)) => {
                    if let Some(own) = origin.intent().and_then(|id| self.open.get_mut(&id)) {
                        own.changes.insert(record.key().unwrap_or_default().into(), record.header);
                    }
                }
                Ok(Note::Finished(id)) => {
                    _ = self.open.entry(id).and_modify(|own| own.is_finished = true)
                }
                _ => {}
            }
        }
        Some(Ok(()))
    }

    pub fn close(&self, context: &mut Context) {
        self.ahead
            .iter()
            .for_each(|&(reader, _)| context.session.remove_reader(reader, context.outbox));
    }
}
