//! Taking slots up and giving them up, as the cluster's state says.
//!
//! A slot is loaded when it is first needed. So a cluster that no Kafka client has used has none of their streams, and can
//! take a restore.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use tailrace_client_machines::Failure;
use tailrace_kafka_store::{Assignment, Brokers, SLOTS, SlotId};
use tailrace_wire::{Epoch, Monotonic, NodeId, Refusal, StreamId};
use tracing::debug;

use super::writer::{Writer, Writing};
use super::{Held, Slot};
use crate::limits::MS;
use crate::tails::Tails;
use crate::{Context, Rejection, Script, Tuning};

const REST_NS: u64 = 100 * MS;

#[derive(Default)]
enum Stage {
    #[default]
    Unloaded,
    Loading(Script<Result<Writer, Failure>>),
    Serving(Box<Slot>),
    /// It has failed, and is not loaded again before this time.
    Resting(Monotonic, Rejection),
}

pub(crate) struct Slots {
    /// The epoch of each that is this broker's.
    epochs: [Option<Epoch>; SLOTS],
    stages: [Stage; SLOTS],
    /// The writers of slots that have gone, until their last entries have ended.
    draining: Vec<Writer>,
    closing: Vec<Script<()>>,
    /// The log has refused an entry for one of these streams, which has cost a slot its writer.
    pub(super) suspects: BTreeSet<StreamId>,
    pub held: Vec<Held>,
    tuning: Tuning,
}

impl Slots {
    pub fn new(tuning: Tuning) -> Self {
        let (epochs, stages, draining, closing, suspects, held) = Default::default();
        Self { epochs, stages, draining, closing, suspects, held, tuning }
    }

    /// `node` is `None` while the broker may not serve.
    pub fn handle_state(&mut self, brokers: &Brokers, node: Option<NodeId>, context: &mut Context) {
        for (index, assignment) in brokers.slots.iter().enumerate() {
            let epoch =
                assignment.and_then(|Assignment(own, epoch)| (Some(own) == node).then_some(epoch));
            if std::mem::replace(&mut self.epochs[index], epoch) != epoch {
                match std::mem::take(&mut self.stages[index]) {
                    Stage::Loading(script) => script.cancel(context),
                    Stage::Serving(slot) => self.draining.push(slot.retire(&mut self.held)),
                    Stage::Unloaded | Stage::Resting(..) => {}
                }
            }
        }
    }

    pub fn is_own(&self, slot: SlotId) -> bool {
        self.epochs[slot.index()].is_some()
    }

    /// Returns false if a request for the slot has to wait, for a load or for room.
    pub fn prepare(&mut self, slot: SlotId, writing: Writing, context: &mut Context) -> bool {
        let (Some(epoch), stage, tuning) =
            (self.epochs[slot.index()], &mut self.stages[slot.index()], self.tuning)
        else {
            return true;
        };
        match stage {
            Stage::Serving(slot) => slot.writer.has_room(writing, context),
            Stage::Resting(until, _) if context.now < *until => true,
            Stage::Loading(_) => false,
            Stage::Unloaded | Stage::Resting(..) => {
                *stage = Stage::Loading(Script::new(async move |log| {
                    Writer::open(log, slot, epoch, tuning).await
                }));
                context.due = context.now;
                false
            }
        }
    }

    /// For a slot that is prepared. The error is one for a partition.
    pub fn get(&mut self, slot: SlotId) -> Result<&mut Slot, Rejection> {
        match &mut self.stages[slot.index()] {
            Stage::Serving(slot) => Ok(slot),
            Stage::Resting(_, rejection) => Err(rejection.clone()),
            Stage::Unloaded | Stage::Loading(_) => Err(ResponseError::NotLeaderOrFollower.into()),
        }
    }

    pub fn poll(&mut self, tails: &mut Tails, context: &mut Context) {
        for index in 0..SLOTS {
            let stage = &mut self.stages[index];
            if let Stage::Loading(script) = stage {
                match script.poll(context) {
                    Some(Ok(writer)) => {
                        *stage = Stage::Serving(Slot::new(writer, context.now).into())
                    }
                    Some(Err(failure)) => *stage = rest(&failure, context.now),
                    None => {}
                }
            }
            if let Stage::Serving(slot) = stage
                && let Err(failure) = slot.poll(tails, &mut self.held, context)
                && let Stage::Serving(slot) = std::mem::replace(stage, rest(&failure, context.now))
            {
                let writer = slot.retire(&mut self.held);
                if matches!(failure, Failure::Refused(Refusal::NoSuchStream | Refusal::StreamOwned))
                {
                    self.suspects.extend(writer.streams_in_flight());
                }
                self.closing.push(writer.close(rejection_for(&failure), context));
            }
        }
        let is_over =
            |writer: &mut Writer| writer.poll(tails, context).is_err() || writer.is_idle();
        for writer in Vec::from_iter(self.draining.extract_if(.., is_over)) {
            self.closing.push(writer.close(ResponseError::NotLeaderOrFollower.into(), context));
        }
        self.closing.retain_mut(|script| script.poll(context).is_none());
    }
}

fn rest(failure: &Failure, now: Monotonic) -> Stage {
    debug!(name: "SlotFailed", ?failure, "a slot has lost its writer");
    Stage::Resting(now.plus(REST_NS), rejection_for(failure))
}

/// It goes to all of the slot's partitions, so it cannot be one that blames a single one.
fn rejection_for(failure: &Failure) -> Rejection {
    match failure {
        Failure::Refused(refusal @ Refusal::DiskFull) => (*refusal).into(),
        Failure::Garbled(fault) => Rejection::new(ResponseError::KafkaStorageError, fault.0),
        _ => ResponseError::NotLeaderOrFollower.into(),
    }
}
