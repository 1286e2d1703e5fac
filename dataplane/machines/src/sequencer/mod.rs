//! A sequencer: it acknowledges entries at once, and orders them later.
//!
//! | File         | Phase                                                              |
//! |--------------|--------------------------------------------------------------------|
//! | `admit`      | Taking a writer's entries, and acknowledging them                  |
//! | `order`      | The leader numbers them, and learns when that is final             |
//! | `followers`  | The leader keeps track of what each follower has                   |
//! | `follow`     | A follower applies the leader's order                              |
//! | `queries`  | The leader answers clients, about `writers` and `streams`          |
//! | `relayed`    | The leader passes admin requests on to the controller              |
//! | `access`     | What a client without admin rights may not touch                   |
//! | `backup`     | The leader serves a backup, and a restore                          |
//! | `payload_buffers`      | The leader learns which split payloads the shards have             |
//! | `verdict`    | The leader decides what becomes of an entry without its payload    |
//! | `feed`       | The leader sends final records to the shards                       |
//! | `expiry`     | The leader closes the writers of clients that have gone            |
//! | `change`     | A view change: seal, install, start                                |
//! | `image`      | The source's ledger goes to the other members                      |
//! | `checkpoint` | Saving and restoring                                               |
//! | `salvage`    | Reading what is saved, without a cluster                           |
//!
//! `ledger` is the state that all of them work on, and `place` is how it applies an order. It has
//! each writer's bytes in a `queue`, and the streams in a `catalog`, with their `milestones`.

mod access;
mod admit;
mod backup;
mod catalog;
mod change;
mod checkpoint;
mod expiry;
mod feed;
mod follow;
mod followers;
mod image;
mod ledger;
mod milestones;
mod order;
mod payload_buffers;
mod place;
mod queries;
mod queue;
mod relayed;
pub(crate) mod salvage;
mod streams;
mod verdict;
mod writers;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tailrace_ssd::{
    Condition, Cut, DiskMachine, Done, Journal, JournalOptions, Location, Request, StorageError,
    Volume,
};
use tailrace_wire::control::{Collect, Directive, Holding, Phase, RolesReport, SequencerReport};
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::message::{Amended, Append, Entries, Free, Order, Propose, Release};
use tailrace_wire::record::EntryRange;
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{
    Action, BatchNumber, ClusterState, Durability, Endpoint, Frame, Handled, LinkId, Malformed,
    Message, Monotonic, Now, OpenFrame, Outbox, Position, Services, ShardId, StreamId, ViewNumber,
    WriterId,
};

use self::admit::HeldAck;
pub(crate) use self::admit::parse_append;
use self::change::Install;
use self::checkpoint::Saved;
use self::follow::Follower;
use self::image::Sending;
use self::ledger::Ledger;
use self::order::Leader;
use self::payload_buffers::PayloadBuffers;
use crate::metrics::{Metrics, SequencerMetrics};
use crate::{Machine, Peer, Setup};

const REPORTED_WRITERS_MAX: usize = 1024;

/// In `memory` mode, the sizes of streams are saved once in this many rounds.
const SIZING_ROUNDS: u64 = 40;

/// The ledger, and the journal that each change goes into first.
///
/// In `memory` mode the journal keeps only the catalog, which no shard has. All else gets
/// the default location, which counts as durable.
struct State {
    view: ViewNumber,
    holding: Holding,
    durability: Durability,
    services: Services,
    ledger: Ledger,
    journal: Journal,
    /// The last batch that the journal says is freed.
    recorded_free: BatchNumber,
    /// Without it, no record is given its place.
    time: Option<AgreedTime>,
    scratch: Vec<u8>,
    metrics: SequencerMetrics,
}

impl State {
    #[inline]
    fn record(&mut self, head: &impl Message, payload: &[u8]) -> Location {
        self.scratch.clear();
        OpenFrame::begin(&mut self.scratch, self.view, head)
            .finish_detached(&mut self.scratch, payload.len());
        self.journal.append(&self.scratch, payload)
    }

    /// Takes the entries that come right after those held of an open writer.
    #[inline]
    fn admit(&mut self, writer: WriterId, range: EntryRange) {
        let location = match self.durability {
            Durability::Memory => Location::default(),
            Durability::Disk => {
                let first = self.ledger.writers[&writer].admitted.next();
                self.record(&Entries { writer, first }, range.bytes)
            }
        };
        self.ledger.admit(writer, range, location);
        self.metrics.records += range.records;
        self.metrics.bytes += range.bytes.len() as u64;
    }

    /// Without this a restart would hold the whole journal unfreed, and its checkpoint might not fit the
    /// disk. It goes with a write that is due anyway, or else with a tick.
    fn record_free(&mut self) {
        let through = self.ledger.freed.batch;
        if self.durability == Durability::Disk
            && std::mem::replace(&mut self.recorded_free, through) < through
        {
            self.record(&Free { through }, &[]);
        }
    }

    /// Applies the next batch, which [`Ledger::is_ready_for`] must have passed.
    fn order(&mut self, order: Order, payload: &[u8]) {
        self.record_free();
        let location = match (self.durability, Action::decode(&order, payload)) {
            (Durability::Disk, _) => self.record(&order, payload),
            (_, Ok(Action::Amend(stream, _))) => {
                let version = self.ledger.catalog.versions.last.next();
                self.record(&Amended { stream, version }, payload)
            }
            _ => Location::default(),
        };
        self.ledger.apply(order, payload, location);
    }

    fn checkpoint(&mut self, cut: Cut, stopping: bool) {
        let is_kept = self.durability == Durability::Disk || stopping && self.journal.is_whole(cut);
        let image = if is_kept && self.holding > Holding::Names {
            self.ledger.save(self.view, self.holding, cut)
        } else {
            self.ledger.names_only().save(self.view, Holding::Names, cut)
        };
        self.journal.checkpoint(cut, &image);
    }
}

enum Mode {
    /// Also after every start. A sequencer never takes its view up again, so a seal need not be
    /// on the disk.
    Sealed,
    Installing(Box<Install>),
    Installed,
    Leader(Box<Leader>),
    Follower(Follower),
}

pub(crate) struct Sequencer {
    setup: Setup,
    cluster: Arc<ClusterState>,
    state: State,
    mode: Mode,
    promised: ViewNumber,
    links: BTreeMap<LinkId, Peer>,
    /// Acknowledgements that wait for the journal, oldest first.
    held_acks: VecDeque<HeldAck>,
    /// When the appends arrived that have been acknowledged since the last `poll`.
    acknowledged: Vec<Monotonic>,
    sending: Vec<Sending>,
    /// The last round of garbage collection, and the position at which sizes were last saved.
    round: u64,
    sized: Position,
    /// Whether its state is still the one that it read from its disk.
    has_restarted: bool,
    lacks_disk_space: bool,
    stopping: bool,
    has_news: bool,
    damage: Option<StorageError>,
}

impl Sequencer {
    pub fn open(setup: Setup, volume: &mut dyn Volume) -> Result<Self, StorageError> {
        let options =
            JournalOptions { cluster: setup.map.cluster, bytes: setup.tuning.journal_bytes };
        let mut saved = Saved::default();
        let (journal, condition) =
            Journal::open(volume, options, |replayed| saved.restore(replayed))?;
        let Saved { view, holding, ledger } = saved;
        let (holding, damage) = match condition {
            Condition::Intact => (holding, None),
            Condition::Torn => (holding.min(Holding::Torn), None),
            Condition::Damaged(damage) => (Holding::Names, Some(damage)),
        };
        let ledger = if holding == Holding::Names { ledger.names_only() } else { ledger };
        let (durability, services) = (setup.map.durability, setup.services);
        Ok(Self {
            cluster: setup.map.state.clone(),
            setup,
            state: State {
                view,
                holding,
                durability,
                services,
                ledger,
                journal,
                recorded_free: BatchNumber(0),
                time: None,
                scratch: Vec::new(),
                metrics: SequencerMetrics::default(),
            },
            mode: Mode::Sealed,
            promised: view,
            links: BTreeMap::new(),
            held_acks: VecDeque::new(),
            acknowledged: Vec::new(),
            sending: Vec::new(),
            round: 0,
            sized: Position(0),
            has_restarted: true,
            lacks_disk_space: false,
            stopping: false,
            has_news: damage.is_some(),
            damage,
        })
    }

    fn handle_collect(&mut self, &Collect { round, .. }: &Collect, now: Now) {
        if std::mem::replace(&mut self.round, round) == round || !self.is_running() {
            return;
        }
        if let Mode::Leader(leader) = &mut self.mode {
            leader.retaining.get_or_insert(StreamId::LOG);
            leader.expire_backups(&mut self.state, now);
        }
        let State { durability, ledger, journal, .. } = &mut self.state;
        if *durability == Durability::Memory
            && round.is_multiple_of(SIZING_ROUNDS)
            && std::mem::replace(&mut self.sized, ledger.freed.position) != self.sized
        {
            journal.settle(1);
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.mode, Mode::Leader(_) | Mode::Follower(_))
    }
}

impl Machine for Sequencer {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        match &self.mode {
            Mode::Leader(leader) => wanted.extend(leader.calls()),
            Mode::Installing(install) => wanted.extend(install.call()),
            _ => {}
        }
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        self.links.insert(link, peer);
        match (&mut self.mode, peer) {
            (Mode::Leader(leader), Peer::Called(endpoint)) => leader.handle_open(link, endpoint),
            (Mode::Follower(follower), Peer::Node(node)) => follower.handle_open(link, node),
            (Mode::Installing(install), Peer::Called(_)) => install.use_link(Some(link)),
            _ => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.links.remove(&link);
        self.sending.retain(|sending| sending.link != link);
        match &mut self.mode {
            Mode::Leader(leader) => {
                leader.relayed.handle_close(link);
                leader.handle_close(link);
            }
            Mode::Follower(follower) => follower.handle_close(link),
            Mode::Installing(install) if install.link == Some(link) => install.use_link(None),
            _ => {}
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
        if frame.view != self.state.view || !self.is_running() {
            return self.handle_outside_view(link, frame, outbox);
        }
        if frame.kind == Append::KIND {
            return self.handle_append(link, frame, now, outbox);
        }
        let state = &mut self.state;
        match &mut self.mode {
            Mode::Leader(_) if frame.kind == Release::KIND => {
                state.ledger.release(frame.head::<Release>()?.writer, link);
                Ok(Handled::Done)
            }
            Mode::Leader(leader) if frame.kind == Propose::KIND => {
                self.has_news = true;
                leader.relayed.handle_frame(link, frame, &self.cluster, outbox)
            }
            Mode::Leader(leader) if queries::is_query(frame.kind) => {
                leader.handle_query(state, link, frame, now)
            }
            _ if queries::is_query(frame.kind) => queries::refuse(link, frame, outbox),
            _ if change::is_transfer(frame.kind) => self.handle_outside_view(link, frame, outbox),
            Mode::Leader(leader) if PayloadBuffers::takes(frame.kind) => {
                let Some(&Peer::Node(node)) = self.links.get(&link) else {
                    return Err(Malformed("a payload buffer's message from elsewhere than a node"));
                };
                let layout = &self.cluster.layout;
                leader
                    .payload_buffers
                    .handle_frame((link, node), frame, layout, now, outbox)
                    .map(|()| Handled::Done)
            }
            Mode::Leader(leader) => leader.handle_reply(state, link, frame, outbox),
            Mode::Follower(follower) => follower.handle_frame(state, link, frame, outbox),
            _ => unreachable!("it is running"),
        }
    }

    fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        match (directive, &mut self.mode) {
            (Directive::State(cluster), _) => {
                self.handle_state(cluster, now, outbox);
                if let Mode::Leader(leader) = &mut self.mode {
                    leader.relayed.handle_state(cluster, outbox);
                }
            }
            (Directive::Task(task), _) => self.handle_task(task),
            (Directive::Tick, Mode::Leader(leader)) => {
                leader.handle_tick(&self.state, outbox);
                let is_open = |link| self.links.contains_key(&link);
                leader.expire(&mut self.state, self.setup.tuning.writer_ticks, is_open, now);
                self.state.record_free();
            }
            (Directive::Tick, Mode::Follower(_)) => self.state.record_free(),
            (&Directive::Time(time), _) => self.state.time = Some(time),
            (Directive::Collect(collect), _) => self.handle_collect(collect, now),
            (Directive::Tick | Directive::Lease(_), _) => {}
        }
    }

    fn report(&self, disk_lag: u32, report: &mut RolesReport) {
        let (phase, stuck_on) = match &self.mode {
            Mode::Sealed => (Phase::Sealed, Vec::new()),
            Mode::Installing(_) => (Phase::Installing, Vec::new()),
            Mode::Installed => (Phase::Installed, Vec::new()),
            Mode::Leader(leader) => (Phase::Running, leader.stuck_on()),
            Mode::Follower(_) => (Phase::Running, Vec::new()),
        };
        let State { view, holding, ref ledger, .. } = self.state;
        let (layout, versions) = (&self.cluster.layout, ledger.catalog.versions);
        // The controller may know that a shard is retiring before this sequencer does.
        let mut awaited = [false; SHARDS_MAX];
        let tickets = ledger.pending().filter_map(|arrival| arrival.ticket);
        tickets.for_each(|ticket| awaited[usize::from(ticket.shard.0) % SHARDS_MAX] = true);
        let is_awaited = |id: &ShardId| awaited[usize::from(id.0)];
        let leader = if let Mode::Leader(leader) = &self.mode { Some(leader) } else { None };
        let inquiry = leader.map(|leader| &leader.inquiry);
        let pending = ledger.pending().take_while(|_| self.has_restarted);
        let pending = BTreeMap::from_iter(pending.map(|arrival| (arrival.writer, arrival.last)));
        let pending = pending.into_iter().take(REPORTED_WRITERS_MAX).collect();
        report.sequencer = Some(SequencerReport {
            phase,
            view,
            promised: self.promised,
            holding,
            streams: versions.last_stream,
            catalog: versions.last,
            trims: versions.trims,
            position: ledger.head.position,
            timestamp: ledger.head.timestamp,
            batch: ledger.head.batch,
            pending,
            stored: ledger.freed.position,
            has_restarted: self.has_restarted,
            relayed: leader.and_then(|leader| leader.relayed.next(&self.cluster)),
            is_log_full: leader.is_some_and(|leader| leader.feed.is_full()),
            awaited_shards: layout.shard_ids().filter(is_awaited).collect(),
            oldest_ticket: ledger
                .arrivals
                .iter()
                .filter_map(|arrival| Some(arrival.ticket?.view))
                .min(),
            queried_shards: inquiry
                .iter()
                .flat_map(|inquiry| &inquiry.queried_shards)
                .copied()
                .collect(),
            shortage: inquiry.and_then(|inquiry| inquiry.shortage),
            stuck_on,
            disk_lag,
        });
    }

    fn measure(&self, metrics: &mut Metrics) {
        let (ledger, own) = (&self.state.ledger, &mut metrics.sequencer);
        *own = self.state.metrics.clone();
        if self.is_running() {
            (own.position, own.stored) = (ledger.head.position, ledger.freed.position);
            own.pending = ledger.pending().map(|arrival| arrival.records).sum();
        }
        own.held_bytes = ledger.held_bytes as u64;
    }

    #[inline]
    fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn poll_damage(&mut self) -> Option<StorageError> {
        self.damage.take()
    }

    fn handle_disk_space(&mut self, is_lacking: bool) {
        self.lacks_disk_space = is_lacking;
    }

    fn handle_done(&mut self, done: Done, outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        self.state.journal.handle_done(done)?;
        self.release_acks(outbox);
        Ok(())
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        let waits = self.acknowledged.drain(..).map(|arrival| now.monotonic.since(arrival));
        waits.for_each(|wait_ns| self.state.metrics.ack.record(wait_ns));
        match &mut self.mode {
            Mode::Leader(leader) => {
                let worked = leader.poll(&mut self.state, now, outbox);
                self.has_news |= std::mem::take(&mut leader.has_news);
                worked | self.has_news
            }
            Mode::Follower(follower) => follower.poll(&mut self.state, now, outbox) | self.has_news,
            _ => self.poll_change(outbox) | self.has_news,
        }
    }

    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        if let Some(cut) = self.state.journal.checkpoint_due() {
            self.take_over(cut);
            self.state.checkpoint(cut, self.stopping);
        }
        self.state.journal.poll_request()
    }

    fn deadline(&self) -> Option<Monotonic> {
        match &self.mode {
            Mode::Leader(leader) => leader.deadline(&self.state),
            Mode::Follower(follower) => follower.deadline(),
            _ => None,
        }
    }

    fn held_bytes(&self) -> usize {
        self.state.ledger.held_bytes
    }

    /// The last state goes into both checkpoint files: were one damaged later, an older state in
    /// the other would pass for the newest. Files that were found damaged are left as they are.
    fn stop(&mut self) {
        (self.stopping, self.mode) = (true, Mode::Sealed);
        self.state.journal.settle(if self.state.holding == Holding::Names { 0 } else { 2 });
    }

    fn is_stopped(&self) -> bool {
        self.state.journal.is_settled()
    }
}
