//! A shard replica. It stores only final records, so it serves them at once, and a leader that has been
//! replaced cannot hurt it.
//!
//! `intake` takes the records, some on the word of the `followers`. `runs` holds them and
//! `subscriptions` serves them. Payloads of split entries wait in the `payload_buffer`. `upkeep`
//! paces the rest: `copy` fetches records that are missing or damaged, `clean` drops those that are
//! dead, and `audit` sums them up.

mod audit;
mod clean;
mod copy;
mod followers;
mod intake;
mod payload_buffer;
mod runs;
mod subscriptions;
mod upkeep;

use std::collections::BTreeSet;

use tailrace_ssd::{Done, FileId, Request, StorageError, Store, StoreOptions, Volume};
use tailrace_wire::control::{Directive, ReplicaReport, RolesReport};
use tailrace_wire::message::{self, Cancel, Credit, Payloads, Subscribe, Verify};
use tailrace_wire::{
    ClusterState, Endpoint, Frame, Handled, LinkId, Malformed, Message, Monotonic, Now, Outbox,
    ShardId, StateVersion,
};

use self::audit::Verification;
use self::clean::Cleaner;
use self::copy::Copier;
use self::followers::Followers;
use self::intake::{FeedLink, is_feed};
use self::payload_buffer::PayloadBuffer;
use self::runs::Runs;
use self::subscriptions::{Facts, Subscriptions};
use crate::leader_link::LeaderLink;
use crate::metrics::{Metrics, ReplicaMetrics};
use crate::trims::Trims;
use crate::{Machine, Peer, Setup};

/// How long records may gather before they are written. No acknowledgement waits for this.
const FLUSH_DELAY_NS: u64 = 10_000_000;

pub(crate) struct Shard {
    setup: Setup,
    id: ShardId,
    version: StateVersion,
    /// Otherwise it only keeps what it once had, for others to copy.
    is_replica: bool,
    node_links: BTreeSet<LinkId>,
    leader: Option<FeedLink>,
    followers: Followers,
    fed: StateVersion,
    runs: Runs,
    payload_buffer: PayloadBuffer,
    lacks_disk_space: bool,
    leader_link: LeaderLink,
    trims: Trims,
    /// How many shards and gaps the log has.
    shards: usize,
    gaps: usize,
    flush_at: Option<Monotonic>,
    subscriptions: Subscriptions,
    copier: Copier,
    cleaner: Cleaner,
    /// Whether cleaning, checking, repairing or an audit may be able to move.
    has_upkeep: bool,
    scrub_allowance_bytes: i64,
    scrub_rest_ticks: u32,
    verification: Option<Verification>,
    has_news: bool,
}

impl Shard {
    pub fn open(setup: Setup, id: ShardId, volume: &mut dyn Volume) -> Result<Self, StorageError> {
        let options = StoreOptions {
            cluster: setup.map.cluster,
            shard: id,
            segment_bytes: setup.tuning.segment_bytes,
        };
        // It comes first since it changes no file, and may find one in a format that it does not
        // know.
        let payload_buffer = PayloadBuffer::open(&setup, id, volume)?;
        let runs = Runs::open(volume, options)?;
        let cleaner = Cleaner::new(setup.tuning, &volume.list().map_err(StorageError::Open)?);
        Ok(Self {
            id,
            version: StateVersion(0),
            is_replica: false,
            node_links: BTreeSet::new(),
            leader: None,
            followers: Followers::default(),
            fed: StateVersion(0),
            leader_link: LeaderLink::default(),
            trims: Trims::default(),
            shards: 1,
            gaps: 0,
            runs,
            payload_buffer,
            lacks_disk_space: false,
            flush_at: None,
            subscriptions: Subscriptions::default(),
            copier: Copier::new(id),
            cleaner,
            has_upkeep: false,
            scrub_allowance_bytes: 0,
            // The first scrub comes early, since disks fail while they are off too.
            scrub_rest_ticks: setup.tuning.scrub_rest_ticks / 10,
            verification: None,
            has_news: false,
            setup,
        })
    }

    fn is_in_use(&self) -> bool {
        self.is_replica || self.runs.all().iter().any(|run| run.end() > run.start())
    }

    fn handle_line_closed(&mut self) {
        self.trims.handle_close();
        self.subscriptions.scopes.handle_close();
        self.payload_buffer.leave();
    }

    /// Returns whether it did anything.
    #[inline]
    fn poll_line(&mut self, outbox: &mut dyn Outbox) -> bool {
        let calls = ((self.payload_buffer.wants_leader_link
            || self.subscriptions.scopes.has_questions())
            && self.leader_link.want())
            | self.followers.want(self.is_replica && self.subscriptions.any_follows());
        self.has_news |= calls;
        let leader_link = self.leader_link.get();
        calls
            | self.followers.poll(self.id, outbox)
            | self.payload_buffer.poll(leader_link, outbox)
            | leader_link.is_some_and(|leader_link| {
                self.trims.poll(leader_link, outbox)
                    | self.subscriptions.scopes.poll(leader_link, outbox)
            })
    }

    fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) {
        let node = self.setup.node;
        self.version = cluster.version;
        self.is_replica =
            self.setup.is_member_of(cluster) && cluster.layout.replica(self.id, node).is_some();
        if let Some(leader) = self.leader.take_if(|_| !self.is_replica) {
            outbox.close(leader.link);
        }
        self.followers.handle_state(cluster, outbox);
        self.runs.handle_state(cluster);
        self.payload_buffer.handle_state(cluster);
        if self.leader_link.handle_state(cluster, outbox) {
            self.handle_line_closed();
        }
        // What the sequencers knew of the streams may have gone with a gap.
        if std::mem::replace(&mut self.gaps, cluster.gaps.len()) != self.gaps {
            self.trims = Trims::default();
        }
        self.shards = cluster.layout.shards.len();
        self.copier.handle_state(node, cluster);
        self.subscriptions.scopes.handle_state(cluster);
        self.subscriptions.stir();
    }
}

impl Machine for Shard {
    fn calls(&self, wanted: &mut Vec<Endpoint>) {
        wanted.extend(self.copier.call().into_iter().chain(self.leader_link.call()));
        wanted.extend(self.followers.calls());
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match peer {
            Peer::Called(to) if self.copier.call() == Some(to) => self.copier.link = Some(link),
            Peer::Called(to) if self.leader_link.call() == Some(to) => {
                self.leader_link.handle_open(link)
            }
            Peer::Called(to) => self.followers.handle_open(link, to),
            Peer::Node(_) => _ = self.node_links.insert(link),
            _ => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.node_links.remove(&link);
        self.followers.handle_close(link);
        if self.leader_link.handle_close(link) {
            self.handle_line_closed();
        }
        self.leader.take_if(|leader| leader.link == link);
        self.subscriptions.handle_close(link, &mut self.runs);
        self.copier.handle_close(link, &mut self.runs);
        let verification = self.verification.take_if(|verification| verification.link == link);
        verification.and_then(|gone| gone.cursor).map(|mut cursor| self.runs.release(&mut cursor));
    }

    #[inline]
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        _: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (subscriptions, runs) = (&mut self.subscriptions, &mut self.runs);
        match frame.kind {
            _ if self.version == StateVersion(0) => return Ok(Handled::Later),
            kind if is_feed(kind) => return self.handle_feed(link, frame, outbox),
            _ if self.followers.has(link) => self.followers.handle_frame(link, frame)?,
            Payloads::KIND => return self.handle_payloads(link, frame, outbox),
            _ if self.copier.link == Some(link) => {
                self.has_upkeep = true;
                return self.copier.handle_frame(frame, runs, &self.trims, outbox);
            }
            message::Trims::KIND if self.leader_link.is(link) => {
                self.trims.handle_frame(frame)?;
                subscriptions.stir();
            }
            message::Streams::KIND if self.leader_link.is(link) => {
                subscriptions.scopes.handle_frame(frame)?;
                subscriptions.stir();
            }
            _ if self.leader_link.is(link) => self.payload_buffer.handle_frame(frame, outbox)?,
            Subscribe::KIND => return subscriptions.subscribe(link, frame, runs, outbox),
            Credit::KIND => subscriptions.credit(link, frame.head()?),
            Cancel::KIND => subscriptions.remove((link, frame.head::<Cancel>()?.request), runs),
            Verify::KIND if self.verification.is_some() => return Ok(Handled::Later),
            Verify::KIND => {
                self.verification = Some(Verification::new(link, frame, runs, &self.trims)?);
                self.has_upkeep = true;
            }
            _ => return Err(Malformed("a message that a shard does not take")),
        }
        Ok(Handled::Done)
    }

    fn handle_directive(&mut self, directive: &Directive, _: Now, outbox: &mut dyn Outbox) {
        match directive {
            Directive::State(cluster) => self.handle_state(cluster, outbox),
            Directive::Tick => self.handle_tick(outbox),
            Directive::Collect(collect) if !self.is_in_use() => {
                self.payload_buffer.handle_collect(collect)
            }
            Directive::Collect(collect) => {
                self.payload_buffer.handle_collect(collect);
                self.trims.want(collect.trims);
                if self.trims.is_behind() {
                    self.leader_link.want();
                }
                self.cleaner.handle_collect(collect, &self.trims);
                self.has_upkeep = true;
            }
            Directive::Task(_) | Directive::Time(_) | Directive::Lease(_) => {}
        }
    }

    fn report(&self, disk_lag: u32, report: &mut RolesReport) {
        let runs = self.runs.all();
        report.recovery_status.add(self.payload_buffer.recovery_status());
        if self.is_in_use() {
            report.replicas.push(ReplicaReport {
                shard: self.id,
                end: self.runs.stored(),
                timestamp: runs.iter().map(Store::timestamp).max().unwrap_or_default(),
                writing: self.runs.is_writing(),
                has_holes: self.runs.has_holes_on_disk(),
                fed: self.fed,
                highest_stream: runs.iter().map(Store::highest_stream).max().unwrap_or_default(),
                full: runs.iter().any(Store::is_full)
                    || self.payload_buffer.is_full()
                    || self.lacks_disk_space,
                damaged: runs.iter().map(Store::damaged).sum(),
                disk_lag,
            });
        }
    }

    fn measure(&self, metrics: &mut Metrics) {
        metrics.replicas.extend(self.is_in_use().then(|| ReplicaMetrics {
            shard: self.id,
            stored_bytes: self.runs.written_bytes(),
            dead_bytes: self.cleaner.dead_bytes(),
            cleaned_bytes: self.cleaner.cleaned_bytes,
            readers: self.subscriptions.count() as u64,
        }));
    }

    #[inline]
    fn poll_news(&mut self) -> bool {
        let damage = self.subscriptions.damage.is_some();
        std::mem::take(&mut self.has_news) | std::mem::take(&mut self.copier.has_news) | damage
    }

    fn handle_disk_space(&mut self, is_lacking: bool) {
        self.lacks_disk_space = is_lacking;
    }

    fn handle_done(&mut self, done: Done, outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        if matches!(done.file, FileId::Spool(_)) {
            return self.payload_buffer.handle_done(done, outbox);
        }
        self.subscriptions.stir();
        self.has_upkeep = true;
        self.cleaner.handle_done(done, &mut self.runs)
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.take_offers(outbox);
        let progress = self.is_replica.then(|| self.runs.progress());
        let facts = Facts { progress, shards: self.shards, trims: &self.trims };
        let mut worked = self.subscriptions.poll(facts, &mut self.runs, outbox);
        worked |= self.poll_line(outbox);
        if self.has_upkeep || self.subscriptions.damage.is_some() {
            self.has_upkeep = self.poll_upkeep(outbox);
            worked |= self.has_upkeep || self.subscriptions.damage.is_some();
        }
        if self.copier.poll(&mut self.runs, self.is_replica, outbox) {
            (worked, self.has_upkeep) = (true, true);
        }
        let flush_at = self.flush_at.unwrap_or(now.monotonic.plus(FLUSH_DELAY_NS));
        self.flush_at = self.runs.all().iter().any(Store::can_flush).then_some(flush_at);
        if self.flush_at.take_if(|&mut time| time <= now.monotonic).is_some() {
            self.runs.all_mut().iter_mut().filter(|run| run.can_flush()).for_each(Store::flush);
            worked = true;
        }
        worked | self.tell_leader(outbox)
    }

    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        self.payload_buffer
            .poll_request()
            .or_else(|| self.runs.poll_request())
            .or_else(|| self.cleaner.poll_request())
    }

    fn poll_damage(&mut self) -> Option<StorageError> {
        self.subscriptions.damage.take()
    }

    fn deadline(&self) -> Option<Monotonic> {
        self.flush_at
    }

    fn held_bytes(&self) -> usize {
        self.payload_buffer.held_bytes()
    }

    fn stop(&mut self) {
        self.runs.stop();
        self.payload_buffer.stop();
    }

    fn is_stopped(&self) -> bool {
        self.runs.is_stopped() && self.payload_buffer.is_stopped()
    }
}
