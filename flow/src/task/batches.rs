//! The steps of a task with channels: it takes an item of its inbox, or releases one that has waited.

use tailrace_flow_logic::Value;
use tailrace_wire::Malformed;
use tracing::{debug, trace};

use super::runner::{Ending, Runner, chain};
use crate::Trouble;
use crate::batch::{Head, Item};
use crate::chain::{Chain, Culprit, Record};
use crate::envelope::Envelope;
use crate::progress::{InputPlace, InputPosition};

/// The batch that a task is in.
#[derive(Default)]
pub(super) struct OpenBatch {
    head: Head,
    items: Vec<u8>,
    taken_bytes: usize,
}

/// A checkpoint has only the places of the items that wait, so a task that starts from one reads them again.
pub(super) struct Requeue {
    pub next: InputPlace,
    /// As its mark has them.
    pub first_places: Vec<InputPlace>,
}

impl OpenBatch {
    #[inline]
    pub fn is_used_up(&self) -> bool {
        self.taken_bytes == self.items.len()
    }

    /// The next item with its bytes, and the batch's head if it is the last.
    #[inline]
    fn peek(&self) -> Result<(Item<'_>, &[u8], Option<Head>), Malformed> {
        let all = &self.items[self.taken_bytes..];
        let mut rest = all;
        let item = Item::take(&mut rest)?;
        Ok((item, &all[..all.len() - rest.len()], rest.is_empty().then_some(self.head)))
    }
}

impl Runner {
    /// The input must have one ready, unless the last is not used up.
    #[inline]
    fn open_batch(&mut self, first_item: u64) -> Result<(), Malformed> {
        if !self.batch.is_used_up() {
            return Ok(());
        }
        let stored = self.input.as_mut().expect("it is not starved").merge.take();
        (self.batch.head, self.batch.taken_bytes) =
            (Head::open(stored.value(), &mut self.batch.items)?, 0);
        if self.batch.head.channel as usize >= self.inbox.count() {
            return Err(Malformed("a batch of another task"));
        }
        for _ in 0..first_item {
            self.batch.taken_bytes += self.batch.peek()?.1.len();
        }
        Ok(())
    }

    /// Reads one more of the items before its input position.
    pub(super) fn requeue(&mut self, mut requeue: Requeue) -> Result<(), Trouble> {
        let InputPlace { offset, item } = requeue.next;
        requeue.next = match self.absence() {
            Some((why, until)) => {
                self.report_absence(why, offset..until)?;
                // If it goes past the input position, a step takes it.
                if until <= self.input_position().offset {
                    self.input.as_mut().expect("it is not starved").merge.take_skip();
                }
                InputPlace { offset: until, item: 0 }
            }
            None => {
                self.open_batch(item)?;
                let (channel, (own, bytes, ends)) =
                    (self.batch.head.channel as usize, self.batch.peek()?);
                if requeue.next >= requeue.first_places[channel] {
                    debug!(name: "QueueRestored", "restored held records");
                    self.inbox.push(channel, &own, bytes, (requeue.next, ends));
                }
                self.batch.taken_bytes += bytes.len();
                let (offset, item) =
                    if ends.is_some() { (offset.next(), 0) } else { (offset, item + 1) };
                InputPlace { offset, item }
            }
        };
        self.requeue = Some(requeue).filter(|requeue| requeue.next < self.input_position().place());
        Ok(())
    }

    /// Gives `None` if it has to know another definition version first, or to switch.
    #[inline]
    pub(super) fn take_item(&mut self) -> Result<Option<Ending>, Trouble> {
        let input_position = self.input_position();
        self.open_batch(input_position.item.into())?;
        let mut batch = std::mem::take(&mut self.batch);
        let (channel, (item, bytes, ends)) = (batch.head.channel as usize, batch.peek()?);
        let after = match ends {
            Some(_) => {
                InputPosition { offset: input_position.offset.next(), item: 0, ..input_position }
            }
            None => InputPosition { item: input_position.item + 1, ..input_position },
        };
        let mut ending = Ending { input_position: after, signal: self.output.signal, batch: None };
        if self.inbox.must_wait(channel, &item, &ending.signal) {
            let is_behind_marker = self.inbox.has_marker(ending.signal.definition_version);
            match is_behind_marker {
                true => trace!(name: "HeldForMarker", "holding records behind a marker"),
                false => trace!(name: "HeldForOrder", "holding records for the log's order"),
            }
            self.inbox.push(channel, &item, bytes, (input_position.place(), ends));
            self.inbox.combine(&mut ending.signal);
        } else if self.may_apply(&item) {
            ending.batch = ends;
            self.apply(channel, &item, input_position.place(), &mut ending);
        } else {
            self.batch = batch;
            return Ok(None);
        }
        batch.taken_bytes += bytes.len();
        self.batch = batch;
        Ok(Some(ending))
    }

    /// The same.
    pub(super) fn release(&mut self, channel: usize) -> Option<Ending> {
        let waiting = self.inbox.pop(channel);
        let item = Item::take(&mut &*waiting.bytes).expect("it has been taken before");
        if !self.may_apply(&item) {
            self.inbox.put_back(channel, waiting);
            return None;
        }
        let input_position =
            InputPosition { released: self.input_position().released + 1, ..self.input_position() };
        let mut ending = Ending { input_position, signal: self.output.signal, batch: waiting.ends };
        self.apply(channel, &item, waiting.place, &mut ending);
        Some(ending)
    }

    #[inline]
    fn may_apply(&mut self, item: &Item) -> bool {
        match item {
            Item::Record { envelope, .. } => {
                !(self.inbox.is_ordered && self.stops_at(envelope.position))
            }
            Item::Signal(signal) => {
                signal.definition_version <= self.output.signal.definition_version
                    || self.knows(signal.definition_version)
            }
        }
    }

    #[inline]
    fn apply(&mut self, channel: usize, item: &Item, place: InputPlace, ending: &mut Ending) {
        self.inbox.hear(channel, item, &mut ending.signal);
        let (mut envelope, packed) = match *item {
            Item::Record { envelope, packed, .. } => (envelope, packed),
            Item::Signal(told) => {
                if told.definition_version > ending.signal.definition_version
                    && self.is_aligned(told.definition_version)
                {
                    ending.signal.definition_version = told.definition_version;
                }
                return;
            }
        };
        if self.has_forgotten(place) {
            return;
        }
        if self.inbox.is_ordered {
            self.keep_order(&mut envelope, ending);
        }
        self.after_last_record = self.after_last_record.max(envelope.position.next());
        let (at, input) = (self.head, self.inbox.input_of(channel));
        let mut chain = chain!(self, ending.signal.watermark);
        if !envelope.role.has_value() {
            return chain.notify(at, input, &envelope);
        }
        chain.output.count_input();
        match Value::unpack(packed, chain.scope) {
            Ok(value) => chain.feed(at, input, Record { value, packed: Some(packed) }, &envelope),
            Err(fault) => chain.reject(at, Culprit::Bytes(packed), &envelope, &fault),
        }
    }

    /// Its receivers hear that it has reached a record's position no later than they get the record.
    #[inline]
    fn keep_order(&mut self, envelope: &mut Envelope, ending: &Ending) {
        envelope.position = envelope.position.min(ending.signal.position);
        self.output.signal.position = self.output.signal.position.max(envelope.position);
    }
}
