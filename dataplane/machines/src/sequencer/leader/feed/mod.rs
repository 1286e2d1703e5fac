//! The leader sends records to every shard replica, each at that replica's own pace.
//!
//! A batch goes only to the shards that it has records for, so its cost does not grow with the shards. The others hear
//! how far the log has got in *rounds*: on each tick, before a read, and when the sequencers need room. Nothing is
//! freed until all have stored that. In `memory` mode a gap would begin where the last shard has got to, so rounds
//! then also follow each other as fast as the shards store them.
//!
//! A replica with a reader at its tail is *offered* small batches before they are final.

mod replica;

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{Final, OFFERS_MAX, Offer, Store, Stored};
use tailrace_wire::{
    BatchNumber, ClusterState, Durability, Endpoint, Frame, LinkId, Malformed, Message, Monotonic,
    NodeId, Outbox, Position, Service, StateVersion,
};

use self::replica::Replica;
use crate::sequencer::ledger::Ledger;
use crate::sequencer::state::State;
use crate::sequencer::striping::Striping;

const BACKLOG_BYTES_MAX: usize = MIB;
/// Small batches share a message up to about this size.
const MESSAGE_BYTES: usize = 256 * KIB;
/// One `poll` sends to this many replicas at most.
const SLICE_REPLICAS: usize = 8;
/// A shard writes no more often than this anyway.
const ROUND_NS_MIN: u64 = 10_000_000;

#[derive(Default)]
struct Shard {
    /// Where its replicas are among the feed's.
    replicas: Range<usize>,
    /// The last batch that is known to have records for it.
    newest: BatchNumber,
    /// Of its records since the last round.
    bytes: usize,
}

pub(super) struct Feed {
    version: StateVersion,
    striping: Striping,
    shards: Vec<Shard>,
    replicas: Vec<Replica>,
    by_link: FxHashMap<LinkId, usize>,
    /// The replicas that are owed something, in the order of their turns.
    listed: VecDeque<usize>,
    /// The last batch that `shards` takes account of, and the last of those that was not small.
    scanned: BatchNumber,
    large: BatchNumber,
    /// The batch that every replica is to hear of, the one before that, and the last such that is final.
    round: BatchNumber,
    earlier_round: BatchNumber,
    final_round: BatchNumber,
    round_began: Monotonic,
    wants_round: bool,
    /// A round begins when a sequencer or a payload buffer holds this much.
    round_bytes: usize,
    /// Whether any replica has a waiting reader, any such takes no offers, and any has a full disk.
    has_demand: bool,
    has_demand_for_final: bool,
    is_full: bool,
    /// The least that any replica has stored, and how many are there. `None` if it has to be worked out again.
    least_reach: Option<(Position, usize)>,
    /// Kept only for its memory.
    parts: Vec<&'static [u8]>,
}

impl Feed {
    /// All that is not `freed` has to be sent.
    pub fn new(cluster: &ClusterState, freed: BatchNumber, window_bytes: usize) -> Self {
        let mut feed = Self {
            version: cluster.version,
            striping: Striping::new(&cluster.layout),
            shards: Vec::new(),
            replicas: Vec::new(),
            by_link: FxHashMap::default(),
            listed: VecDeque::new(),
            scanned: freed,
            large: freed,
            round: freed,
            earlier_round: freed,
            final_round: freed,
            round_began: Monotonic(0),
            wants_round: true,
            round_bytes: window_bytes / 4,
            has_demand: false,
            has_demand_for_final: false,
            is_full: false,
            least_reach: None,
            parts: Vec::new(),
        };
        feed.handle_state(cluster);
        feed
    }

    /// A new replica is sent all that is not freed, and nothing more is freed until it has that.
    pub fn handle_state(&mut self, cluster: &ClusterState) {
        let mut old: FxHashMap<_, _> =
            self.replicas.drain(..).map(|replica| (replica.endpoint(), replica)).collect();
        let layout = &cluster.layout;
        (self.version, self.striping) = (cluster.version, Striping::new(layout));
        self.shards.resize_with(layout.shards.len(), Shard::default);
        for (id, shard) in layout.shard_ids().zip(&mut self.shards) {
            let first = self.replicas.len();
            for &tailrace_wire::Replica { node, since, .. } in layout.replicas(id) {
                let old = old.remove(&Endpoint { node, service: Service::Shard(id) });
                let mut replica = old.unwrap_or_else(|| Replica::new(node, id));
                replica.handle_state(since, layout.shard(id).positions.end);
                self.replicas.push(replica);
            }
            shard.replicas = first..self.replicas.len();
        }
        let links = self.replicas.iter().enumerate();
        self.by_link = links.filter_map(|(index, replica)| Some((replica.link?, index))).collect();
        self.listed.clear();
        self.list(0..self.replicas.len());
        self.least_reach = None;
        self.sum_up();
    }

    /// `position` is how far the order is final.
    pub fn handle_tick(&mut self, position: Position, outbox: &mut dyn Outbox) {
        self.replicas.iter_mut().for_each(|replica| replica.handle_tick(position, outbox));
        self.want_round();
    }

    #[inline]
    pub fn want_round(&mut self) {
        self.wants_round = true;
    }

    pub fn stuck_on(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().filter(|replica| replica.is_stuck()).map(|replica| replica.node)
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.replicas.iter().map(Replica::endpoint)
    }

    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) {
        let index = self.calls().position(|call| call == endpoint).expect("we called it");
        self.by_link.insert(link, index);
        self.use_link(index, Some(link));
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(index) = self.by_link.remove(&link) {
            self.use_link(index, None);
        }
    }

    fn use_link(&mut self, index: usize, link: Option<LinkId>) {
        self.replicas[index].use_link(link);
        self.list(index..index + 1);
        self.least_reach = None;
        self.sum_up();
    }

    pub fn handle_reply(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        let &index =
            self.by_link.get(&link).ok_or(Malformed("a shard's message from elsewhere"))?;
        let replica = &mut self.replicas[index];
        if frame.kind == Stored::KIND {
            let before = replica.reach();
            replica.handle_stored(frame.head()?);
            let after = replica.reach();
            self.least_reach = self.least_reach.and_then(|(least, count)| {
                let count = count + usize::from(after == least) - usize::from(before == least);
                (count > 0 && after >= least).then_some((least, count))
            });
        } else {
            replica.handle_demand(frame.head()?);
            self.sum_up();
        }
        Ok(())
    }

    fn sum_up(&mut self) {
        let mut waiting = self.replicas.iter().filter(|replica| replica.has_waiting_reader());
        self.has_demand = waiting.clone().next().is_some();
        self.has_demand_for_final = waiting.any(|replica| !replica.takes_offers());
        self.is_full = self.replicas.iter().any(Replica::is_full);
    }

    #[inline]
    pub fn has_demand(&self) -> bool {
        self.has_demand
    }

    /// Whether any reader gets a record only after the leader has heard that it is final.
    #[inline]
    pub fn has_demand_for_final(&self) -> bool {
        self.has_demand_for_final
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether every replica has its records below `position` on disk.
    #[inline]
    pub fn has_stored(&mut self, position: Position) -> bool {
        let (least, _) = *self.least_reach.get_or_insert_with(|| {
            let reaches = self.replicas.iter().map(Replica::reach);
            let least = reaches.clone().min().unwrap_or_default();
            (least, reaches.filter(|&reach| reach == least).count())
        });
        least >= position
    }

    /// When the next round is due though nothing asks for it.
    #[inline]
    pub fn deadline(&self, state: &State) -> Option<Monotonic> {
        let is_timed = state.durability() == Durability::Memory
            && self.shards.len() > 1
            && self.round < state.ledger.head().batch
            && self.round == self.final_round
            && self.earlier_round <= state.ledger.freed().batch;
        is_timed.then(|| self.round_began.plus(ROUND_NS_MIN))
    }

    #[inline]
    fn list(&mut self, replicas: Range<usize>) {
        for index in replicas {
            if !std::mem::replace(&mut self.replicas[index].is_listed, true) {
                self.listed.push_back(index);
            }
        }
    }

    /// Finds the shards that the next batch has records for.
    #[inline]
    fn scan(&mut self, ledger: &Ledger) {
        self.scanned = self.scanned.next();
        let batch = ledger.batch(self.scanned);
        if !batch.is_small() {
            self.large = self.scanned;
        }
        for piece in &batch.pieces {
            let id = self.striping.shard_of(piece);
            let Some(shard) = id.and_then(|id| self.shards.get_mut(usize::from(id.0))) else {
                continue;
            };
            (shard.newest, shard.bytes) = (self.scanned, shard.bytes + piece.stored_bytes);
            self.wants_round |= shard.bytes >= self.round_bytes;
            let replicas = shard.replicas.clone();
            self.list(replicas);
        }
    }

    /// Sends one message each to some replicas that are behind and have room, in turn. Returns
    /// whether any was sent.
    #[inline]
    pub fn poll(
        &mut self,
        state: &State,
        final_batch: BatchNumber,
        now: Monotonic,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let ledger = &state.ledger;
        assert!(final_batch <= state.durable(), "only a durable batch is final");
        while self.scanned < state.durable() {
            self.scan(ledger);
        }
        self.poll_rounds(state, final_batch, now);
        let mut served = 0;
        for _ in 0..self.listed.len() {
            if served == SLICE_REPLICAS {
                break;
            }
            let index = self.listed.pop_front().expect("this many are listed");
            served += usize::from(self.serve(index, state, final_batch, outbox));
            match self.is_owed(&self.replicas[index]) {
                true => self.listed.push_back(index),
                false => self.replicas[index].is_listed = false,
            }
        }
        served > 0
    }

    /// One round is final before the next begins, or under load none would ever be.
    #[inline]
    fn poll_rounds(&mut self, state: &State, final_batch: BatchNumber, now: Monotonic) {
        let ledger = &state.ledger;
        self.finalise_round(final_batch);
        self.wants_round |= self.deadline(state).is_some_and(|due| due <= now)
            || ledger.held_bytes() >= self.round_bytes && self.round <= ledger.freed().batch;
        if self.round == self.final_round
            && std::mem::take(&mut self.wants_round)
            && self.round < ledger.head().batch
        {
            (self.earlier_round, self.round, self.round_began) =
                (self.round, ledger.head().batch, now);
            self.shards.iter_mut().for_each(|shard| shard.bytes = 0);
            self.finalise_round(final_batch);
        }
    }

    #[inline]
    fn finalise_round(&mut self, final_batch: BatchNumber) {
        if self.final_round < self.round && self.round <= final_batch {
            self.final_round = self.round;
            self.list(0..self.replicas.len());
        }
    }

    #[inline]
    fn is_owed(&self, replica: &Replica) -> bool {
        let due = self.shards[usize::from(replica.shard.0)].newest.max(self.final_round);
        replica.link.is_some() && (replica.sent < Some(due) || replica.told_final < replica.offered)
    }

    /// Sends a replica what it can have now. Returns whether there was anything.
    #[inline]
    fn serve(
        &mut self,
        index: usize,
        state: &State,
        final_batch: BatchNumber,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let replica = &mut self.replicas[index];
        let Some(link) = replica.link else { return false };
        let newest = self.shards[usize::from(replica.shard.0)].newest;
        let after = replica.sent.unwrap_or_default().max(state.ledger.freed().batch);
        let is_told = replica.told_final < replica.offered.min(final_batch);
        if is_told {
            replica.told_final = final_batch;
            outbox.send(link, state.view, &Final { through: final_batch }, &[]);
        }
        let has_records = newest > after;
        let may_offer = self.large <= final_batch && newest <= final_batch.plus(OFFERS_MAX as u64);
        let last = match replica.takes_offers() && may_offer {
            true if has_records && newest > final_batch => newest,
            _ if replica.sent.is_none() => final_batch,
            _ if after < final_batch && (has_records || after < self.final_round) => final_batch,
            _ => {
                // What is freed needs no sending.
                replica.sent = Some(after);
                return is_told;
            }
        };
        if replica.sent.is_some() && replica.reach() == Position::MAX {
            replica.sent = Some(last);
            return is_told;
        }
        let has_room = outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX;
        if has_room {
            self.send((index, link), state, after..last, final_batch, outbox);
        }
        has_room || is_told
    }

    /// Sends the shard's part of some batches that follow `batches.start`.
    fn send(
        &mut self,
        (index, link): (usize, LinkId),
        State { view, ledger, .. }: &State,
        batches: Range<BatchNumber>,
        final_batch: BatchNumber,
        outbox: &mut dyn Outbox,
    ) {
        let replica = &mut self.replicas[index];
        let newest = self.shards[usize::from(replica.shard.0)].newest;
        let (mut last, mut bytes) = (batches.start, 0);
        let mut parts = recycle(std::mem::take(&mut self.parts));
        while last < batches.end.min(newest) && bytes < MESSAGE_BYTES {
            last = last.next();
            for piece in &ledger.batch(last).pieces {
                if self.striping.shard_of(piece) == Some(replica.shard) {
                    bytes += piece.stored_bytes.max(piece.bytes.len());
                    parts.extend(ledger.writers()[piece.writer].slices(piece.bytes.clone()));
                }
            }
        }
        if last >= newest {
            last = batches.end;
        }
        let [previous, progress] =
            [batches.start, last].map(|batch| ledger.counters(batch).position.min(replica.until));
        let store = Store { version: self.version, previous, progress };
        if last <= final_batch {
            outbox.send_bulk(link, *view, &store, &parts);
        } else {
            outbox.send_bulk(link, *view, &Offer { store, batch: last }, &parts);
            replica.offered = last;
        }
        (replica.sent, self.parts) = (Some(last), recycle(parts));
    }
}

/// An empty vector in the same memory, for slices that live for another time.
#[inline]
fn recycle<'a>(mut parts: Vec<&[u8]>) -> Vec<&'a [u8]> {
    parts.clear();
    parts.into_iter().map(|_| &[][..]).collect()
}
