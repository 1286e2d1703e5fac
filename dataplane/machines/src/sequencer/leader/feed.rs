//! The leader sends final records to every shard replica, each at that replica's own pace.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tailrace_wire::control::{SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{Demand, Store, Stored};
use tailrace_wire::{
    BatchNumber, ClusterState, Endpoint, Frame, Layout, LinkId, Malformed, Message, NodeId,
    OpenFrame, Outbox, Position, Service, ShardId, StateVersion, Stripes,
};
use tracing::debug;

use crate::sequencer::ledger::Destination;
use crate::sequencer::state::State;

const BACKLOG_BYTES_MAX: usize = MIB;
/// Small batches share a message up to about this size.
const MESSAGE_BYTES: usize = 256 * KIB;

/// One `poll` sends to this many replicas at most.
const SLICE_REPLICAS: usize = 8;

/// The ticks for which the leader has waited for a peer, without progress.
#[derive(Default)]
pub(super) struct Patience(u32);

impl Patience {
    #[inline]
    pub fn note(&mut self, progress: bool) {
        self.0 = if progress { 0 } else { self.0 };
    }

    /// Halfway, it tries a new link: TCP can take far longer to get over a partition.
    pub fn handle_tick(&mut self, waiting: bool, link: Option<LinkId>, outbox: &mut dyn Outbox) {
        self.0 = if waiting { self.0.saturating_add(1) } else { 0 };
        if let Some(link) = link.filter(|_| self.0 % STUCK_TICKS == 2 * SILENCE_TICKS) {
            debug!(?link, ticks = self.0, "trying a new link to a peer that makes no progress");
            outbox.close(link);
        }
    }

    pub fn is_out(&self) -> bool {
        self.0 >= STUCK_TICKS
    }
}

struct Replica {
    node: NodeId,
    shard: ShardId,
    since: StateVersion,
    /// Where its shard has retired, or [`Position::MAX`].
    until: Position,
    link: Option<LinkId>,
    /// The last batch sent on the present link. `None` until the replica has been told anything.
    sent: Option<BatchNumber>,
    stored: Position,
    /// `stored` as last heard on any link. To say it again on a new one is no progress.
    furthest: Position,
    has_waiting_reader: bool,
    is_full: bool,
    is_excused: bool,
    patience: Patience,
}

impl Replica {
    /// A retired shard that has all its records holds nothing back.
    fn reach(&self) -> Position {
        if self.stored >= self.until { Position::MAX } else { self.stored }
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint { node: self.node, service: Service::Shard(self.shard) }
    }
}

pub(super) struct Feed {
    version: StateVersion,
    layout: Layout,
    /// Those that were last needed.
    stripes: Stripes,
    replicas: Vec<Replica>,
    by_link: FxHashMap<LinkId, usize>,
    /// The replica that was last looked at.
    turn: usize,
    /// Whether any replica has a waiting reader, and whether any has a full disk.
    has_demand: bool,
    is_full: bool,
    /// Set while every connected replica has been sent this batch, so that an idle `poll` need
    /// not look at each.
    all_sent: Option<BatchNumber>,
    /// The least of the replicas' `stored`, or `None` if it has to be worked out again.
    stored: Option<Position>,
}

impl Feed {
    pub fn new(cluster: &ClusterState) -> Self {
        let mut feed = Self {
            version: cluster.version,
            layout: cluster.layout.clone(),
            stripes: Stripes::default(),
            replicas: Vec::new(),
            by_link: FxHashMap::default(),
            turn: 0,
            has_demand: false,
            is_full: false,
            all_sent: None,
            stored: None,
        };
        feed.handle_state(cluster);
        feed
    }

    /// A new replica is sent all that is not freed, and nothing more is freed until it has that.
    pub fn handle_state(&mut self, cluster: &ClusterState) {
        let mut old: FxHashMap<_, _> =
            self.replicas.drain(..).map(|replica| (replica.endpoint(), replica)).collect();
        (self.version, self.layout) = (cluster.version, cluster.layout.clone());
        for shard in self.layout.shard_ids() {
            for &tailrace_wire::Replica { node, since, .. } in self.layout.replicas(shard) {
                let old = old.remove(&Endpoint { node, service: Service::Shard(shard) });
                let mut replica = old.unwrap_or(Replica {
                    node,
                    shard,
                    since,
                    until: Position::MAX,
                    link: None,
                    sent: None,
                    stored: Position(0),
                    furthest: Position(0),
                    has_waiting_reader: false,
                    is_full: false,
                    is_excused: false,
                    patience: Patience::default(),
                });
                if std::mem::replace(&mut replica.since, since) != since {
                    replica.sent = None;
                }
                replica.until = self.layout.shard(shard).positions.end;
                self.replicas.push(replica);
            }
        }
        let links = self
            .replicas
            .iter()
            .enumerate()
            .filter_map(|(index, replica)| Some((replica.link?, index)));
        (self.by_link, self.all_sent, self.stored) = (links.collect(), None, None);
        self.sum_up();
    }

    /// `position` is how far the order is final.
    pub fn handle_tick(&mut self, position: Position, outbox: &mut dyn Outbox) {
        for replica in &mut self.replicas {
            let is_late = replica.reach() < position && !replica.is_full && !replica.is_excused;
            replica.patience.handle_tick(is_late, replica.link, outbox);
        }
    }

    pub fn stuck_on(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().filter(|replica| replica.patience.is_out()).map(|replica| replica.node)
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.replicas.iter().map(Replica::endpoint)
    }

    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) {
        let index = self.calls().position(|call| call == endpoint).expect("we called it");
        (self.replicas[index].link, self.replicas[index].sent) = (Some(link), None);
        self.by_link.insert(link, index);
        self.all_sent = None;
    }

    pub fn handle_close(&mut self, link: LinkId) {
        if let Some(index) = self.by_link.remove(&link) {
            let replica = &mut self.replicas[index];
            // What it has said may not be true of whatever answers there next.
            (replica.link, replica.stored, self.stored) = (None, Position(0), None);
            (replica.has_waiting_reader, replica.is_full, replica.is_excused) = Default::default();
            self.sum_up();
        }
    }

    pub fn handle_reply(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        let &index =
            self.by_link.get(&link).ok_or(Malformed("a shard's message from elsewhere"))?;
        let replica = &mut self.replicas[index];
        if frame.kind == Stored::KIND {
            (replica.stored, self.stored) = (frame.head::<Stored>()?.through, None);
            replica
                .patience
                .note(std::mem::replace(&mut replica.furthest, replica.stored) < replica.stored);
        } else {
            let Demand { waiting, full, excused } = frame.head()?;
            (replica.has_waiting_reader, replica.is_full) = (waiting != 0, full != 0);
            replica.is_excused = excused != 0;
            self.sum_up();
        }
        Ok(())
    }

    fn sum_up(&mut self) {
        self.has_demand = self.replicas.iter().any(|replica| replica.has_waiting_reader);
        self.is_full =
            self.replicas.iter().any(|replica| replica.is_full && replica.reach() < Position::MAX);
    }

    #[inline]
    pub fn has_demand(&self) -> bool {
        self.has_demand
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether every replica has its records below `position` on disk.
    #[inline]
    pub fn has_stored(&mut self, position: Position) -> bool {
        let least = || self.replicas.iter().map(Replica::reach).min().unwrap_or_default();
        *self.stored.get_or_insert_with(least) >= position
    }

    /// Sends one message each to some replicas that are behind and have room, in turn. Returns
    /// whether any was sent.
    #[inline]
    pub fn poll(
        &mut self,
        state: &State,
        final_batch: BatchNumber,
        outbox: &mut dyn Outbox,
    ) -> bool {
        if self.all_sent == Some(final_batch) {
            return false;
        }
        assert!(final_batch <= state.ledger.head().batch, "only an applied batch is final");
        let (mut served, mut behind) = (0, false);
        for _ in 0..self.replicas.len() {
            if served == SLICE_REPLICAS {
                return true;
            }
            self.turn = (self.turn + 1) % self.replicas.len();
            let replica = &mut self.replicas[self.turn];
            let Some(link) = replica.link.filter(|_| replica.sent != Some(final_batch)) else {
                continue;
            };
            let after = replica.sent.unwrap_or_default().max(state.ledger.freed().batch);
            if replica.sent.is_some() && replica.reach() == Position::MAX {
                replica.sent = Some(final_batch);
            } else if outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX {
                let shard = replica.shard;
                let sent = self.encode(state, shard, after..final_batch, outbox.buffer(link));
                self.replicas[self.turn].sent = Some(sent);
                served += 1;
            }
            behind |= self.replicas[self.turn].sent != Some(final_batch);
        }
        self.all_sent = (!behind).then_some(final_batch);
        served > 0
    }

    /// Encodes the shard's part of some batches that follow `batches.start`, and returns the last
    /// of them.
    fn encode(
        &mut self,
        State { view, ledger, .. }: &State,
        shard: ShardId,
        batches: Range<BatchNumber>,
        buffer: &mut Vec<u8>,
    ) -> BatchNumber {
        let until = self.layout.shard(shard).positions.end;
        let end_of = |batch| ledger.counters(batch).position.min(until);
        let previous = end_of(batches.start);
        let head = |progress| Store { version: self.version, previous, progress };
        let frame = OpenFrame::begin(buffer, *view, &head(previous));
        let (mut last, mut bytes) = (batches.start, 0);
        while last < batches.end && bytes < MESSAGE_BYTES {
            last = last.next();
            for piece in &ledger.batch(last).pieces {
                if !self.stripes.positions.contains(&piece.position) {
                    self.stripes = self.layout.stripes(piece.position);
                }
                let is_for_shard = match piece.destination {
                    Destination::Stripe => self.stripes.shard_of(piece.position) == shard,
                    destination => destination == Destination::PayloadBuffer(shard),
                };
                if is_for_shard {
                    bytes += piece.stored_bytes.max(piece.bytes.len());
                    let slices = ledger.writers()[piece.writer].slices(piece.bytes.clone());
                    slices.for_each(|records| buffer.extend_from_slice(records));
                }
            }
        }
        frame.finish_with(buffer, &head(end_of(last)));
        last
    }
}
