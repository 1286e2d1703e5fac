//! The leader of a view. A batch is final once every sequencer has it, and nobody outside them acts on it
//! before that.
//!
//! | Part              | Job                                                       |
//! |-------------------|-----------------------------------------------------------|
//! | `order`           | Queues the admitted entries, and makes the batches        |
//! | `followers`       | Keeps track of what each follower has                     |
//! | `feed`            | Sends records to the shards                               |
//! | `queries`         | Answers clients, about `writers` and `streams`            |
//! | `relayed`         | Passes admin requests on to the controller                |
//! | `payload_buffers` | Learns which split payloads the shards have               |
//! | `verdict`         | Decides what becomes of an entry without its payload      |
//! | `expiry`          | Closes the writers of clients that have gone              |
//! | `retention`       | Trims the streams that have grown too large or too old    |

mod cursor_readers;
mod expiry;
mod feed;
mod followers;
mod order;
mod patience;
mod payload_buffers;
mod queries;
mod quotas;
mod relayed;
mod reply;
mod retention;
mod streams;
mod verdict;
mod writers;

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_wire::catalog::Amendment;
use tailrace_wire::control::SequencerReport;
use tailrace_wire::message::{
    Demand, Echo, Fetch, Join, Ordered, Outcomes, Propose, Release, Stored,
};
use tailrace_wire::record::EntryRange;
use tailrace_wire::{
    Action, AdminRequest, BatchNumber, ClusterState, Ending, Endpoint, Frame, Handled, Level,
    LinkId, Malformed, Message, Monotonic, NodeId, Now, Outbox, Refusal, Service, StreamId,
    TokenNumber, WriterId,
};
use tracing::{debug, trace};

use self::expiry::Expiry;
use self::feed::Feed;
use self::followers::Followers;
use self::order::Orderer;
use self::payload_buffers::PayloadBuffers;
use self::queries::Queries;
pub(super) use self::queries::{is_query, refuse_query};
use self::quotas::Quotas;
use self::relayed::Relayed;
use self::retention::RetentionRound;
use self::verdict::PayloadSearch;
use super::backup::Backups;
use super::follow;
use super::ledger::{Arrival, Batch, Ledger};
use super::state::{Role, State};
use crate::{Peer, Tuning};

/// Past this many batches that are not final, urgent entries gather instead of each taking one.
const URGENT_BATCHES_MAX: u64 = 32;

/// The parts of the leader that it lends to its queries and to its search for payloads.
struct Context<'a> {
    state: &'a mut State,
    orderer: &'a mut Orderer,
    buffers: &'a mut PayloadBuffers,
    now: Now,
}

pub(super) struct Leader {
    orderer: Orderer,
    followers: Followers,
    feed: Feed,
    queries: Queries,
    relayed: Relayed,
    quotas: Quotas,
    payload_buffers: PayloadBuffers,
    payload_search: PayloadSearch,
    expiry: Expiry,
    retention: RetentionRound,
    backups: Backups,
    /// Between the ledger's last freed batch and its head.
    final_batch: BatchNumber,
    has_news: bool,
}

impl Leader {
    /// The leader of a view that every member has installed, so that all of its batches are final.
    pub fn new(cluster: &Arc<ClusterState>, state: &mut State, tuning: Tuning, now: Now) -> Self {
        let (mut orderer, final_batch) = (Orderer::new(cluster), state.ledger.head().batch);
        orderer.handle_arrivals(state.ledger.pending(), true, now);
        orderer.reset_time(state, now);
        Self {
            orderer,
            followers: Followers::new(cluster, final_batch),
            feed: Feed::new(cluster, state.ledger.freed().batch, tuning.window_bytes),
            queries: Queries::default(),
            relayed: Relayed::default(),
            quotas: Quotas::default(),
            payload_buffers: PayloadBuffers::default(),
            payload_search: PayloadSearch::new(tuning.window_bytes / 8),
            expiry: Expiry::default(),
            retention: RetentionRound::default(),
            backups: Backups::default(),
            final_batch,
            has_news: false,
        }
    }

    #[inline]
    pub fn final_batch(&self) -> BatchNumber {
        self.final_batch
    }

    #[inline]
    pub fn role(&self) -> Role {
        Role::Leader { has_followers: self.followers.calls().next().is_some() }
    }

    /// The followers that it has a link to.
    pub fn peers(&self) -> impl Iterator<Item = (NodeId, LinkId)> + Clone {
        self.followers.links()
    }

    /// Whether a shard replica has a full disk.
    #[inline]
    pub fn is_log_full(&self) -> bool {
        self.feed.is_full()
    }

    pub fn handle_state(&mut self, cluster: &Arc<ClusterState>, outbox: &mut dyn Outbox) {
        self.orderer.handle_state(cluster);
        self.feed.handle_state(cluster);
        self.relayed.handle_state(cluster, outbox);
    }

    pub fn handle_tick(
        &mut self,
        state: &mut State,
        writer_ticks: u32,
        is_open: impl Fn(LinkId) -> bool,
        now: Now,
        outbox: &mut dyn Outbox,
    ) {
        let ledger = &state.ledger;
        self.payload_buffers.settle(state, true, outbox);
        self.followers.handle_tick(ledger.head().batch, self.queries.round(), outbox);
        self.feed.handle_tick(ledger.counters(self.final_batch).position, outbox);
        self.orderer.handle_tick(state);
        self.expiry.handle_tick(&mut self.orderer, state, writer_ticks, is_open, now);
    }

    /// A round of garbage collection has begun.
    /// Returns whether it has news for the controller.
    pub fn handle_collect(&mut self, state: &mut State, now: Now) -> bool {
        self.retention.begin();
        if let Some(cursor) = self.backups.handle_round(&state.ledger) {
            debug!(cursor, "deleting the cursor of a backup that has died");
            self.orderer.order(
                state,
                Action::Amend(StreamId::LOG, Amendment::DeleteCursor(&cursor)),
                now,
            );
        }
        // A stream's size has only what is ordered.
        if !self.quotas.used_bytes().is_empty() {
            self.orderer.order_all(state, &self.payload_buffers, now);
        }
        self.quotas.handle_round(state, self.orderer.cluster());
        self.quotas.news(self.orderer.cluster()).is_some()
    }

    /// Of each token that has a limit.
    pub fn stored_bytes(&self) -> &BTreeMap<TokenNumber, u64> {
        self.quotas.used_bytes()
    }

    /// Counts new entries against their token's storage.
    #[inline]
    pub fn charge(
        &mut self,
        state: &State,
        token: TokenNumber,
        entries: EntryRange,
    ) -> Result<(), Refusal> {
        self.quotas.admit(state, self.orderer.cluster(), token, entries)
    }

    /// Takes note of the entries that the ledger has just admitted.
    #[inline]
    pub fn handle_arrivals<'a>(
        &mut self,
        arrivals: impl Iterator<Item = &'a Arrival>,
        eager: bool,
        now: Now,
    ) {
        self.orderer.handle_arrivals(arrivals, eager, now);
    }

    /// Closes a writer that has written to another's stream, behind what it has had admitted.
    pub fn fence(&mut self, state: &mut State, writer: WriterId, now: Now) {
        self.orderer.order_all(state, &self.payload_buffers, now);
        self.orderer.close(state, writer, Ending::Fenced, now);
    }

    /// Takes any frame of its view but an append. `peer` tells who is at the other end of `link`.
    #[inline]
    pub fn handle_frame(
        &mut self,
        state: &mut State,
        (link, peer): (LinkId, impl FnOnce() -> Option<Peer>),
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (orderer, buffers) = (&mut self.orderer, &mut self.payload_buffers);
        match frame.kind {
            Release::KIND => {
                if let Some(writer) = state.ledger.writer_mut(frame.head::<Release>()?.writer) {
                    writer.release(link);
                }
                Ok(Handled::Done)
            }
            Propose::KIND => {
                self.relayed.handle_frame(link, frame, (orderer.cluster(), state.services), outbox)
            }
            kind if is_query(kind) => self.queries.handle_query(
                &mut Context { state, orderer, buffers, now },
                link,
                frame,
            ),
            kind if PayloadBuffers::takes(kind) => {
                let Some(Peer::Node(node)) = peer() else {
                    return Err(Malformed("a payload buffer's message from elsewhere than a node"));
                };
                // A verdict asks the members. So nobody else may be enrolled, and acknowledge.
                if frame.kind == Join::KIND && !orderer.cluster().members.contains_key(&node) {
                    return Ok(Handled::Later);
                }
                buffers.handle_frame(
                    (link, node),
                    frame,
                    &orderer.cluster().layout,
                    now,
                    outbox,
                )?;
                Ok(Handled::Done)
            }
            _ => self.handle_reply(state, link, frame, outbox),
        }
    }

    /// Fills in what only a leader knows.
    pub fn report(&self, report: &mut SequencerReport) {
        let cluster = self.orderer.cluster();
        let own = self
            .quotas
            .news(cluster)
            .map(|full| (cluster.revision, AdminRequest::SetFullTokens(full)));
        report.relayed = own.or_else(|| self.relayed.next(cluster));
        report.is_log_full = self.is_log_full();
        report.stuck_on = self.stuck_on();
        self.payload_search.report(report);
    }

    fn stuck_on(&self) -> Vec<NodeId> {
        let mut nodes = Vec::from_iter(self.followers.stuck_on().chain(self.feed.stuck_on()));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.followers.calls().chain(self.feed.calls())
    }

    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) {
        match endpoint.service {
            Service::Sequencer => self.followers.handle_open(link, endpoint),
            _ => self.feed.handle_open(link, endpoint),
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.queries.handle_close(link);
        self.relayed.handle_close(link);
        self.followers.handle_close(link);
        self.feed.handle_close(link);
        self.payload_buffers.handle_close(link);
    }

    /// Takes a message from a follower or a shard.
    fn handle_reply(
        &mut self,
        state: &State,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        match (frame.kind, self.followers.on(link)) {
            (Ordered::KIND, Some(follower)) => {
                follower.handle_ordered(frame.head()?, state.ledger.head().batch)?
            }
            (Echo::KIND, Some(follower)) => {
                follower.handle_echo(frame.head()?, state.ledger.head().batch)
            }
            (Fetch::KIND, Some(_)) => follow::send_entries(state, link, frame.head()?, outbox),
            (Stored::KIND | Demand::KIND, None) => {
                let was_full = self.feed.is_full();
                self.feed.handle_reply(link, frame)?;
                // Until the services hear of it, their writes use up the room that is left.
                if self.feed.is_full() != was_full {
                    debug!(is_full = !was_full, "the room on the shards' disks has changed");
                    self.has_news = true;
                }
            }
            _ => return Err(Malformed("a message that a leader does not take from this sender")),
        }
        Ok(Handled::Done)
    }

    #[inline]
    fn free(&mut self, state: &mut State, outbox: &mut dyn Outbox) -> bool {
        let before = state.ledger.freed().batch;
        while state.ledger.freed().batch < self.final_batch
            && let Some(end) = state.ledger.batches().front().map(|batch| batch.after.position)
            && (self.feed.has_stored(end) || end <= self.payload_buffers.freed())
        {
            state.ledger.free();
        }
        let has_freed = state.ledger.freed().batch > before;
        if has_freed {
            trace!(through = %state.ledger.freed().batch, "freed batches");
            self.payload_buffers.settle(state, false, outbox);
        }
        has_freed
    }

    pub fn deadline(&self, state: &State) -> Option<Monotonic> {
        let due = self.orderer.deadline(state, &self.payload_buffers);
        due.into_iter().chain(self.payload_search.deadline()).chain(self.feed.deadline(state)).min()
    }

    /// Returns whether its report should not wait for a tick.
    #[inline]
    pub fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
            | self.orderer.poll_trimmed()
            | self.payload_search.poll_news()
    }

    #[inline]
    pub fn poll(&mut self, state: &mut State, now: Now, outbox: &mut dyn Outbox) -> bool {
        let (orderer, buffers) = (&mut self.orderer, &mut self.payload_buffers);
        let has_room = state.ledger.head().batch.since(self.final_batch) < URGENT_BATCHES_MAX;
        let is_awaited =
            orderer.has_eager() || self.feed.has_demand() || self.queries.has_deferred();
        let mut worked = orderer.poll(state, buffers, is_awaited && has_room, now);
        let context = &mut Context { state, orderer, buffers, now };
        worked |= self.payload_search.poll(context, outbox);
        worked |= self.queries.answer_deferred(context, outbox);
        worked |= has_room && self.retention.poll(orderer, state, now);
        self.queries.begin_round();
        // The followers come first, since everyone else waits for them too.
        let may_dawdle = self.orderer.cluster().level >= Level::DIRECT_FINALITY;
        let is_unhurried =
            |batch: &Batch| may_dawdle && is_unhurried(batch, &state.ledger, &self.feed);
        worked |= self.followers.send(state, self.queries.round(), is_unhurried, outbox);
        while state.poll_durable(self.role(), outbox).is_some() {
            worked = true;
        }
        worked |= self.finalise(state, outbox);
        self.orderer.handle_final(state, self.final_batch, now);
        if self.queries.poll_asked_for_tail() {
            self.feed.want_round();
        }
        worked |= self.feed.poll(state, self.final_batch, now.monotonic, outbox);
        worked | self.free(state, outbox)
    }

    /// Moves `final_batch` on, and sends the outcomes and answers that waited for it.
    #[inline]
    fn finalise(&mut self, state: &mut State, outbox: &mut dyn Outbox) -> bool {
        let (durable, State { view, ledger, .. }) = (state.durable(), state);
        assert!(ledger.freed().batch <= self.final_batch, "only a final batch is freed");
        assert!(self.final_batch <= durable, "only a durable batch is final");
        let (applied, before) =
            (self.followers.applied().fold(durable, Ord::min), self.final_batch);
        while self.final_batch < applied {
            let batch = self.final_batch.next();
            trace!(%batch, "a batch is final");
            ledger.visit_eager_writers(batch, |id, writer| {
                if !writer.counts_outcomes() {
                    writer.reveal(*view, &Outcomes { writer: id }, batch, outbox);
                }
            });
            self.final_batch = batch;
        }
        let echoed = self.followers.echoed().fold(self.queries.round(), Ord::min);
        self.queries.send_answers(self.final_batch, echoed, outbox) || self.final_batch != before
    }
}

/// Whether all who wait for a batch hear from the followers themselves. A query's probe hurries it anyway.
#[inline]
fn is_unhurried(batch: &Batch, ledger: &Ledger, feed: &Feed) -> bool {
    let mut writers = batch.pieces.iter().map(|piece| &ledger.writers()[piece.writer]);
    batch.is_small()
        && !feed.has_demand_for_final()
        && match batch.has_eager {
            true => writers.all(|writer| writer.counts_outcomes()),
            false => feed.has_demand(),
        }
}
