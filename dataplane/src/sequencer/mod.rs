//! A sequencer: it acknowledges entries at once, and orders them later.
//!
//! | File         | Phase                                                              |
//! |--------------|--------------------------------------------------------------------|
//! | `admit`      | Taking a writer's entries, and acknowledging them                  |
//! | `order`      | The leader numbers them, and learns when that is final             |
//! | `follow`     | A follower applies the leader's order                              |
//! | `questions`  | The leader answers opens, closes, stream look-ups and `check_tail` |
//! | `feed`       | The leader sends final records to the shards                       |
//! | `checkpoint` | Saving and restoring                                               |
//!
//! `ledger` is the state that all of them work on, and `queue` holds one writer's bytes.

mod admit;
mod checkpoint;
mod feed;
mod follow;
mod ledger;
mod order;
mod questions;
mod queue;

use std::collections::VecDeque;

use tailrace_ssd::{
    DiskMachine, Done, Journal, JournalOptions, Location, Request, StorageError, Volume,
};
use tailrace_wire::handshake::Endpoint;
use tailrace_wire::message::{Append, Entries, Order};
use tailrace_wire::record::Run;
use tailrace_wire::{
    Ceilings, ClusterMap, Frame, Handled, LinkId, Malformed, Message, Monotonic, NodeId, Now,
    OpenFrame, Outbox, ViewNumber, WriterId,
};

use self::admit::HeldAck;
pub(crate) use self::admit::parse_append;
use self::follow::Follower;
use self::ledger::Ledger;
use self::order::Leader;
use crate::{Machine, Peer};

/// The ledger, and the journal that each change goes into first.
struct State {
    view: ViewNumber,
    ledger: Ledger,
    journal: Journal,
    scratch: Vec<u8>,
}

impl State {
    #[inline]
    fn record(&mut self, head: &impl Message, payload: &[u8]) -> Location {
        if !self.journal.is_recording() {
            return Location::default();
        }
        self.scratch.clear();
        OpenFrame::begin(&mut self.scratch, self.view, head)
            .finish_detached(&mut self.scratch, payload.len());
        self.journal.append(&self.scratch, payload)
    }

    /// Takes the entries that come right after those held of an open writer.
    #[inline]
    fn admit(&mut self, writer: WriterId, run: Run) {
        let first = self.ledger.writers[&writer].admitted.next();
        let location = self.record(&Entries { writer, first }, run.bytes);
        self.ledger.admit(writer, run, location);
    }

    /// Applies the next batch, which [`Ledger::is_ready_for`] must have passed.
    fn order(&mut self, order: Order, payload: &[u8]) {
        let location = self.record(&order, payload);
        self.ledger.apply(order, payload, location);
    }
}

enum Part {
    Leader(Box<Leader>),
    Follower(Follower),
}

pub struct Sequencer {
    state: State,
    part: Part,
    /// Acknowledgements that wait for the journal, oldest first.
    held_acks: VecDeque<HeldAck>,
}

impl Sequencer {
    /// The sequencer of `node` in the map's view, with the state that `volume` holds.
    pub fn open(
        node: NodeId,
        map: &ClusterMap,
        ceilings: Ceilings,
        volume: &dyn Volume,
        options: JournalOptions,
    ) -> Result<Self, StorageError> {
        assert!(map.view.sequencers.contains(&node));
        let (view, mut ledger) = (map.view.number, Ledger::default());
        let journal = Journal::open(volume, options, |replayed| ledger.restore(view, replayed))?;
        let part = match map.view.leader() {
            leader if leader == node => Part::Leader(Box::new(Leader::new(map, ceilings, &ledger))),
            leader => Part::Follower(Follower::new(leader, &ledger)),
        };
        let state = State { view, ledger, journal, scratch: Vec::new() };
        Ok(Self { state, part, held_acks: VecDeque::new() })
    }

    /// Lets a leader number things up to new ceilings.
    pub fn handle_ceilings(&mut self, ceilings: Ceilings) {
        if let Part::Leader(leader) = &mut self.part {
            leader.ceilings = ceilings;
        }
    }

    /// The memory that unfreed entries take.
    pub fn held_bytes(&self) -> usize {
        self.state.ledger.held_bytes
    }
}

impl Machine for Sequencer {
    fn calls(&self) -> Vec<Endpoint> {
        match &self.part {
            Part::Leader(leader) => leader.calls(),
            Part::Follower(_) => Vec::new(),
        }
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match (&mut self.part, peer) {
            (Part::Leader(leader), Peer::Called(endpoint)) => leader.handle_open(link, endpoint),
            (Part::Follower(follower), Peer::Node(node)) => follower.handle_open(link, node),
            _ => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        match &mut self.part {
            Part::Leader(leader) => leader.handle_close(link),
            Part::Follower(follower) => follower.handle_close(link),
        }
    }

    #[inline]
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        frame.expect_view(self.state.view)?;
        if frame.kind == Append::KIND {
            return self.handle_append(link, frame, now, outbox);
        }
        let state = &mut self.state;
        match &mut self.part {
            Part::Leader(leader) if questions::is_question(frame.kind) => {
                leader.handle_question(state, link, frame, now)
            }
            Part::Leader(leader) => leader.handle_reply(state, link, frame, outbox),
            Part::Follower(_) if questions::is_question(frame.kind) => {
                questions::refuse(link, frame, outbox)
            }
            Part::Follower(follower) => follower.handle_frame(state, link, frame, outbox),
        }
    }

    fn handle_done(&mut self, done: Done, outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        self.state.journal.handle_done(done)?;
        self.release_acks(outbox);
        Ok(())
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        match &mut self.part {
            Part::Leader(leader) => leader.poll(&mut self.state, now, outbox),
            Part::Follower(follower) => follower.poll(&mut self.state, now, outbox),
        }
    }

    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        let State { view, ledger, journal, .. } = &mut self.state;
        if let Some(cut) = journal.checkpoint_due() {
            journal.checkpoint(cut, &ledger.save(*view, cut));
        }
        journal.poll_request()
    }

    fn deadline(&self) -> Option<Monotonic> {
        match &self.part {
            Part::Leader(leader) => leader.deadline(&self.state.ledger),
            Part::Follower(follower) => follower.deadline(),
        }
    }

    fn stop(&mut self) {
        self.state.journal.stop();
    }

    fn is_stopped(&self) -> bool {
        self.state.journal.is_stopped()
    }
}
