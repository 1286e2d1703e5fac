//! What a slot remembers of idempotent producers: the last five batches of each, in each partition.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use tailrace_wire::{ClusterId, Offset, Position, StreamId, ids};

use crate::PartitionHash;

/// No client has more in flight.
const BATCHES_MAX: usize = 5;
const SENDERS_MAX: usize = 1 << 16;
const SERIAL_BITS: u32 = 46;

ids! {
    /// Some bits of the cluster's id, and then a serial number. So a producer that outlives its cluster is not taken for
    /// another one by the cluster that a backup is restored into.
    ProducerId(u64);
}

impl ProducerId {
    pub fn new(cluster: ClusterId, serial: Offset) -> Self {
        Self((cluster.0 & 0x7f) << SERIAL_BITS | serial.0)
    }

    fn serial(self) -> u64 {
        self.0 & ((1 << SERIAL_BITS) - 1)
    }
}

/// One producer in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sender(pub ProducerId, pub PartitionHash);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub stream: StreamId,
    pub epoch: i16,
    pub sequence: i32,
    pub records: u32,
}

impl Batch {
    fn next_sequence(&self) -> i32 {
        self.sequence.wrapping_add_unsigned(self.records) & i32::MAX
    }
}

/// Where a batch's first record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub position: Position,
    /// Only the broker that has appended it knows this without a read.
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judgement {
    New,
    /// It has been sent before, and is still in flight if it is not stored.
    Repeated(Option<Stored>),
    OutOfOrder,
    OldEpoch,
}

/// Oldest first, all of one epoch and one stream, and never empty.
pub(crate) type History = VecDeque<(Batch, Option<Stored>)>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Producers {
    pub(crate) senders: BTreeMap<Sender, History>,
    /// No producer with this serial number or a higher one has ever been forgotten.
    pub(crate) remembered_from: u64,
}

impl Producers {
    pub fn judge(&self, sender: Sender, batch: Batch) -> Judgement {
        let unless_gap = |is_next| if is_next { Judgement::New } else { Judgement::OutOfOrder };
        let history = self.senders.get(&sender);
        let Some((history, &(last, _))) = history.zip(history.and_then(History::back)) else {
            // Otherwise a second batch could overtake a first one that another broker has turned away.
            return unless_gap(batch.sequence == 0 || sender.0.serial() < self.remembered_from);
        };
        if batch.epoch < last.epoch {
            return Judgement::OldEpoch;
        }
        if batch.epoch > last.epoch {
            return unless_gap(batch.sequence == 0);
        }
        // The topic has been deleted and made again. Some clients then count on, and some start afresh.
        if batch.stream != last.stream {
            return unless_gap(batch.sequence == 0 || batch.sequence >= last.next_sequence());
        }
        if let Some(&(_, stored)) = history.iter().find(|(earlier, _)| *earlier == batch) {
            return Judgement::Repeated(stored);
        }
        unless_gap(batch.sequence == last.next_sequence())
    }

    pub fn add(&mut self, sender: Sender, batch: Batch, stored: Option<Stored>) {
        if self.senders.len() >= SENDERS_MAX && !self.senders.contains_key(&sender) {
            self.forget_oldest();
        }
        let history = self.senders.entry(sender).or_default();
        history
            .retain(|(earlier, _)| (earlier.epoch, earlier.stream) == (batch.epoch, batch.stream));
        if history.len() >= BATCHES_MAX {
            history.pop_front();
        }
        history.push_back((batch, stored));
    }

    /// A batch that was in flight has been stored.
    pub fn settle(&mut self, sender: Sender, batch: Batch, stored: Stored) {
        let mut history = self.senders.get_mut(&sender).into_iter().flatten();
        if let Some((_, own)) = history.find(|(own, _)| *own == batch) {
            *own = Some(stored);
        }
    }

    /// Drops the eighth that have been silent for longest.
    fn forget_oldest(&mut self) {
        let last_position = |history: &History| {
            let stored = history.back().and_then(|&(_, stored)| stored);
            stored.map_or(Position::MAX, |stored| stored.position)
        };
        let mut positions = Vec::from_iter(self.senders.values().map(last_position));
        let (_, &mut kept_from, _) = positions.select_nth_unstable(self.senders.len() / 8);
        let gone = self.senders.extract_if(.., |_, history| last_position(history) < kept_from);
        let serials = gone.map(|(Sender(producer, _), _)| producer.serial() + 1);
        self.remembered_from = serials.fold(self.remembered_from, u64::max);
    }
}
