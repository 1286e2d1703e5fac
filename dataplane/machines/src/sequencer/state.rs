//! What a sequencer has, whatever its role in the view.

use std::collections::BTreeMap;

use tailrace_ssd::{Condition, Cut, Journal, JournalOptions, Location, StorageError, Volume};
use tailrace_wire::control::{Holding, Phase, SequencerReport};
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::message::{Amended, Entries, Free, Order, Placed};
use tailrace_wire::record::EntryRange;
use tailrace_wire::time::AgreedTime;
use tailrace_wire::{
    Action, BatchNumber, ClusterState, Durability, Layout, Message, OpenFrame, Outbox, Services,
    ShardId, TokenNumber, ViewNumber, WriterId,
};
use tracing::{debug, trace};

use super::checkpoint::{self, Saved};
use super::ledger::Ledger;
use super::scope::Scoped;
use crate::Setup;
use crate::metrics::SequencerMetrics;

const REPORTED_WRITERS_MAX: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Leader { has_followers: bool },
    Follower,
}

/// The ledger, and the journal that each change goes into first.
///
/// In `memory` mode the journal keeps only the catalog, which no shard has. All else gets
/// the default location, which counts as durable.
pub(super) struct State {
    pub view: ViewNumber,
    pub holding: Holding,
    pub durability: Durability,
    pub services: Services,
    pub ledger: Ledger,
    pub journal: Journal,
    /// While a view runs, the last batch that is applied and in the journal.
    durable: BatchNumber,
    /// The last batch that the journal says is freed.
    recorded_free: BatchNumber,
    /// Without it, no record is given its place.
    pub time: Option<AgreedTime>,
    /// Whether the ledger is still the one that was read from the disk.
    has_restarted: bool,
    scratch: Vec<u8>,
    pub metrics: SequencerMetrics,
}

impl State {
    #[inline]
    pub fn scoped<'a>(&'a self, token: TokenNumber, cluster: &'a ClusterState) -> Scoped<'a> {
        Scoped::new(token, &self.ledger, cluster, self.services)
    }

    /// Also returns the damage that the journal was found with.
    pub fn open(
        setup: &Setup,
        volume: &mut dyn Volume,
    ) -> Result<(Self, Option<StorageError>), StorageError> {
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
        debug!(%view, ?holding, batch = %ledger.head().batch, ?damage, "read the journal");
        let state = Self {
            view,
            holding,
            durability: setup.map.durability,
            services: setup.services,
            ledger,
            journal,
            durable: BatchNumber(0),
            recorded_free: BatchNumber(0),
            time: None,
            has_restarted: true,
            scratch: Vec::new(),
            metrics: SequencerMetrics::default(),
        };
        Ok((state, damage))
    }

    /// Makes the present ledger that of `view`.
    pub fn enter_view(&mut self, view: ViewNumber) {
        assert!(view > self.view, "a view is installed once, and after all earlier ones");
        (self.view, self.holding) = (view, Holding::Whole);
        (self.recorded_free, self.has_restarted) = (self.ledger.freed().batch, false);
        self.durable = self.ledger.head().batch;
        self.journal.settle(1);
    }

    #[inline]
    pub fn durability(&self) -> Durability {
        self.durability
    }

    #[inline]
    pub fn durable(&self) -> BatchNumber {
        self.durable
    }

    /// Takes the next batch for durable if it is, and returns it. The writers that count the sequencers' word
    /// on their outcomes get this one's.
    #[inline]
    pub fn poll_durable(&mut self, role: Role, outbox: &mut dyn Outbox) -> Option<BatchNumber> {
        let batch = Some(self.durable.next()).filter(|&next| {
            next <= self.ledger.head().batch
                && self.journal.is_durable(self.ledger.batch(next).location)
        })?;
        self.durable = batch;
        if let Some(placed) = self.placed(role) {
            self.ledger.visit_eager_writers(batch, |id, writer| {
                if writer.counts_outcomes() {
                    writer.reveal(self.view, &Placed { writer: id, ..placed }, batch, outbox);
                }
            });
        }
        Some(batch)
    }

    /// How this sequencer tells of an outcome, if it has to. In `memory` mode a leader has a batch in its memory before it
    /// sends it, so its followers speak for it.
    #[inline]
    pub fn placed(&self, role: Role) -> Option<Placed> {
        match (self.durability, role) {
            (Durability::Memory, Role::Leader { has_followers: true }) => None,
            (Durability::Memory, _) => Some(Placed { with_leader: 1, ..Placed::default() }),
            (Durability::Disk, _) => Some(Placed::default()),
        }
    }

    /// A report without what only a leader knows.
    pub fn report(
        &self,
        phase: Phase,
        promised: ViewNumber,
        layout: &Layout,
        disk_lag: u32,
    ) -> SequencerReport {
        let Self { view, holding, ref ledger, has_restarted, .. } = *self;
        let versions = ledger.catalog().versions;
        // The controller may know that a shard is retiring before this sequencer does.
        let mut awaited = [false; SHARDS_MAX];
        let tickets = ledger.pending().filter_map(|arrival| arrival.ticket);
        tickets.for_each(|ticket| awaited[usize::from(ticket.shard.0) % SHARDS_MAX] = true);
        let is_awaited = |id: &ShardId| awaited[usize::from(id.0)];
        let pending = ledger.pending().take_while(|_| has_restarted);
        let pending = BTreeMap::from_iter(pending.map(|arrival| (arrival.writer, arrival.last)));
        let ticket_views =
            ledger.arrivals().iter().filter_map(|arrival| Some(arrival.ticket?.view));
        SequencerReport {
            phase,
            view,
            promised,
            holding,
            streams: versions.last_stream,
            catalog: versions.last,
            trims: versions.trims,
            position: ledger.head().position,
            timestamp: ledger.head().timestamp,
            batch: ledger.head().batch,
            pending: pending.into_iter().take(REPORTED_WRITERS_MAX).collect(),
            stored: ledger.freed().position,
            has_restarted,
            relayed: None,
            is_log_full: false,
            awaited_shards: layout.shard_ids().filter(is_awaited).collect(),
            oldest_ticket: ticket_views.min(),
            queried_shards: Default::default(),
            shortage: None,
            stuck_on: Vec::new(),
            suspect: None,
            disk_lag,
        }
    }

    #[inline]
    fn record(&mut self, head: &impl Message, payload: &[u8]) -> Location {
        self.scratch.clear();
        OpenFrame::begin(&mut self.scratch, self.view, head)
            .finish_detached(&mut self.scratch, payload.len());
        self.journal.append(&self.scratch, payload)
    }

    /// Takes the entries that come right after those held of an open writer.
    #[inline]
    pub fn admit(&mut self, writer: WriterId, entries: EntryRange) {
        let location = match self.durability {
            Durability::Memory => Location::default(),
            Durability::Disk => {
                let first = self.ledger.writers()[writer].admitted().next();
                self.record(&Entries { writer, first }, entries.bytes)
            }
        };
        self.ledger.admit(writer, entries, location);
        self.metrics.records += entries.records;
        self.metrics.bytes += entries.bytes.len() as u64;
    }

    /// Without this a restart would hold the whole journal unfreed, and its checkpoint might not
    /// fit the disk. It goes with a write that is due anyway, or else with a tick.
    pub fn record_free(&mut self) {
        let through = self.ledger.freed().batch;
        if self.durability == Durability::Disk
            && std::mem::replace(&mut self.recorded_free, through) < through
        {
            self.record(&Free { through }, &[]);
        }
    }

    /// Applies the next batch, which [`Ledger::is_ready_for`] must have passed.
    pub fn order(&mut self, order: Order, payload: &[u8]) {
        self.record_free();
        let location = match (self.durability, Action::decode(&order, payload)) {
            (Durability::Disk, _) => self.record(&order, payload),
            (_, Ok(Action::Amend(stream, _))) => {
                let version = self.ledger.catalog().versions.last.next();
                self.record(&Amended { stream, version }, payload)
            }
            _ => Location::default(),
        };
        self.ledger.apply(order, payload, location);
        trace!(batch = %order.batch, first = %order.first, next = %self.ledger.head().position, "applied a batch");
    }

    pub fn checkpoint(&mut self, cut: Cut, stopping: bool) {
        let is_kept = self.durability == Durability::Disk || stopping && self.journal.is_whole(cut);
        let image = if is_kept && self.holding > Holding::Names {
            checkpoint::save(&self.ledger, self.view, self.holding, cut)
        } else {
            checkpoint::save(&self.ledger.names_only(), self.view, Holding::Names, cut)
        };
        self.journal.checkpoint(cut, &image);
    }
}
