//! The steps of a task with channels: it takes an item of its inbox, or releases one that has waited.

use tailrace_flow_logic::Value;
use tailrace_wire::Malformed;
use tracing::{debug, trace};

use super::runner::{Ending, Requeue, Runner, chain};
use crate::Trouble;
use crate::batch::Item;
use crate::chain::{Chain, Culprit, Record};
use crate::envelope::Envelope;
use crate::progress::{InputPlace, InputPosition};

impl Runner {
    /// The input must have one ready, unless the last is not used up.
    #[inline]
    fn open_batch(&mut self, first_item: u64) -> Result<(), Malformed> {
        if !self.batch.is_used_up() {
            return Ok(());
        }
        let stored = self.input.as_mut().expect("it is not starved").merge.take();
        self.batch.open(stored.value(), self.inbox.count(), first_item)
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
                let (channel, (own, bytes, ends)) = (self.batch.channel(), self.batch.peek()?);
                if requeue.next >= requeue.first_places[channel] {
                    debug!(name: "QueueRestored", "restored held records");
                    self.inbox.push(channel, &own, bytes, (requeue.next, ends));
                }
                self.batch.pass(bytes.len());
                let (offset, item) =
                    if ends.is_some() { (offset.next(), 0) } else { (offset, item + 1) };
                InputPlace { offset, item }
            }
        };
        self.requeue = Some(requeue).filter(|requeue| requeue.next < self.input_position().place());
        Ok(())
    }

    /// Gives `None` if it has to know another revision first, or to switch.
    #[inline]
    pub(super) fn take_item(&mut self) -> Result<Option<Ending>, Trouble> {
        let input_position = self.input_position();
        self.open_batch(input_position.item.into())?;
        let mut batch = std::mem::take(&mut self.batch);
        let (channel, (item, bytes, ends)) = (batch.channel(), batch.peek()?);
        let after = match ends {
            Some(_) => {
                InputPosition { offset: input_position.offset.next(), item: 0, ..input_position }
            }
            None => InputPosition { item: input_position.item + 1, ..input_position },
        };
        let mut ending = Ending { input_position: after, signal: self.output.signal, batch: None };
        if self.inbox.must_wait(channel, &item, &ending.signal) {
            let is_behind_marker = self.inbox.has_marker(ending.signal.revision);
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
        batch.pass(bytes.len());
        self.batch = batch;
        Ok(Some(ending))
    }

    /// Takes the channel's first item that waits. Gives `None` for the same reasons.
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
                signal.revision <= self.output.signal.revision || self.knows(signal.revision)
            }
        }
    }

    #[inline]
    fn apply(&mut self, channel: usize, item: &Item, place: InputPlace, ending: &mut Ending) {
        self.inbox.hear(channel, item, &mut ending.signal);
        let (mut envelope, packed) = match *item {
            Item::Record { envelope, packed, .. } => (envelope, packed),
            Item::Signal(told) => {
                if told.revision > ending.signal.revision && self.is_aligned(told.revision) {
                    ending.signal.revision = told.revision;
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
