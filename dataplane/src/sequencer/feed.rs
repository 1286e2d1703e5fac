//! The leader sends final records to every shard replica, each at that replica's own pace.

use rustc_hash::FxHashMap;
use tailrace_wire::handshake::{Endpoint, Service};
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::message::{Demand, Store, Stored};
use tailrace_wire::{
    BatchNumber, ClusterMap, Frame, Layout, LinkId, Malformed, Message, NodeId, OpenFrame, Outbox,
    Position, ShardId,
};

use super::State;

const BACKLOG_BYTES_MAX: usize = MIB;
/// Small batches share a message up to about this size.
const MESSAGE_BYTES: usize = 256 * KIB;

/// One `poll` sends to this many replicas at most.
const SLICE_REPLICAS: usize = 8;

struct Replica {
    node: NodeId,
    shard: ShardId,
    link: Option<LinkId>,
    /// The last batch sent on the present link. `None` until the replica has been told anything.
    sent: Option<BatchNumber>,
    stored: Position,
    has_waiting_reader: bool,
}

impl Replica {
    fn endpoint(&self) -> Endpoint {
        Endpoint { node: self.node, service: Service::Shard(self.shard) }
    }
}

pub(super) struct Feed {
    layout: Layout,
    replicas: Vec<Replica>,
    by_link: FxHashMap<LinkId, usize>,
    /// The replica that was last looked at.
    turn: usize,
    /// The replicas with a waiting reader.
    demand: usize,
    /// Set while every connected replica has been sent this batch, so that an idle `poll` need
    /// not look at each.
    all_sent: Option<BatchNumber>,
    /// The least of the replicas' `stored`, or `None` if it has to be worked out again.
    stored: Option<Position>,
}

impl Feed {
    pub fn new(map: &ClusterMap) -> Self {
        let layout = map.layout.clone();
        let replicas = layout.shard_ids().flat_map(|shard| {
            layout.replicas(shard).iter().map(move |&node| Replica {
                node,
                shard,
                link: None,
                sent: None,
                stored: Position(0),
                has_waiting_reader: false,
            })
        });
        let replicas = replicas.collect();
        Self {
            layout,
            replicas,
            by_link: FxHashMap::default(),
            turn: 0,
            demand: 0,
            all_sent: None,
            stored: None,
        }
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
            self.replicas[index].link = None;
            self.set_demand(index, false);
        }
    }

    pub fn handle_reply(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        let &index =
            self.by_link.get(&link).ok_or(Malformed("a shard's message from elsewhere"))?;
        if frame.kind == Stored::KIND {
            (self.replicas[index].stored, self.stored) = (frame.head::<Stored>()?.through, None);
        } else {
            self.set_demand(index, frame.head::<Demand>()?.waiting != 0);
        }
        Ok(())
    }

    fn set_demand(&mut self, index: usize, waiting: bool) {
        let before = std::mem::replace(&mut self.replicas[index].has_waiting_reader, waiting);
        self.demand = self.demand + usize::from(waiting) - usize::from(before);
    }

    #[inline]
    pub fn has_demand(&self) -> bool {
        self.demand > 0
    }

    /// Whether every replica has its records below `position` on disk.
    #[inline]
    pub fn has_stored(&mut self, position: Position) -> bool {
        let least = || self.replicas.iter().map(|replica| replica.stored).min().unwrap_or_default();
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
            if outbox.backlog_bytes(link) < BACKLOG_BYTES_MAX {
                let after = replica.sent.unwrap_or_default().max(state.ledger.freed.batch);
                let buffer = outbox.buffer(link);
                replica.sent = Some(encode_store(
                    state,
                    &self.layout,
                    replica.shard,
                    after,
                    final_batch,
                    buffer,
                ));
                served += 1;
            }
            behind |= replica.sent != Some(final_batch);
        }
        self.all_sent = (!behind).then_some(final_batch);
        served > 0
    }
}

/// Encodes the shard's part of some batches that follow `after`, and returns the last of them.
fn encode_store(
    State { view, ledger, .. }: &State,
    layout: &Layout,
    shard: ShardId,
    after: BatchNumber,
    final_batch: BatchNumber,
    buffer: &mut Vec<u8>,
) -> BatchNumber {
    let end_of =
        |batch| if batch == ledger.freed.batch { ledger.freed } else { ledger.batch(batch).after };
    let pieces = |batch| {
        ledger.batch(batch).pieces.iter().filter(|piece| layout.shard_of(piece.position) == shard)
    };
    let (mut last, mut bytes) = (after, 0);
    while last < final_batch && bytes < MESSAGE_BYTES {
        last = last.next();
        bytes += pieces(last).map(|piece| piece.bytes.len()).sum::<usize>();
    }

    let previous = layout.end_below(shard, end_of(after).position);
    let frame =
        OpenFrame::begin(buffer, *view, &Store { previous, progress: end_of(last).position });
    buffer.reserve(bytes);
    for piece in (after.next().0..=last.0).map(BatchNumber).flat_map(pieces) {
        let slices = ledger.writers[&piece.writer].queue.slices(piece.bytes.clone());
        slices.for_each(|records| buffer.extend_from_slice(records));
    }
    frame.finish(buffer);
    last
}
