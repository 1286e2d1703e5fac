//! A shard replica. It only ever sees final records, so it appends them and serves them at once,
//! and a leader that has been replaced cannot hurt it.
//!
//! `runs` holds the records, `subscriptions` serves them, `copy` fetches those that are missing or
//! damaged, and `audit` sums them up.

mod audit;
mod copy;
mod runs;
mod subscriptions;

use std::collections::BTreeSet;

use tailrace_ssd::{Done, Request, StorageError, Store, StoreOptions, Volume};
use tailrace_wire::control::{Directive, ReplicaReport, RolesReport, Surveyed, Task};
use tailrace_wire::handshake::Endpoint;
use tailrace_wire::message::{self, Cancel, Credit, Demand, Stored, Subscribe, Verify};
use tailrace_wire::{
    ClusterState, Frame, Handled, LinkId, Malformed, Message, Monotonic, Now, Outbox, Position,
    ShardId, StateVersion, ViewNumber,
};

use self::audit::{Survey, Verification};
use self::copy::Copier;
use self::runs::Runs;
use self::subscriptions::Subscriptions;
use crate::{Machine, Peer, Setup};

/// How long records may gather before they are written. No acknowledgement waits for this.
const FLUSH_DELAY_NS: u64 = 10_000_000;

/// The link from the leader, and what has been said on it.
struct LeaderLink {
    view: ViewNumber,
    link: LinkId,
    told_stored: Position,
    told_demand: Demand,
}

pub(crate) struct Shard {
    setup: Setup,
    id: ShardId,
    version: StateVersion,
    /// Otherwise it only keeps what it once had, for others to copy.
    is_replica: bool,
    node_links: BTreeSet<LinkId>,
    leader: Option<LeaderLink>,
    fed: StateVersion,
    runs: Runs,
    /// The last run has all of the shard's records from its start to this.
    progress: Position,
    flush_at: Option<Monotonic>,
    subscriptions: Subscriptions,
    copier: Copier,
    /// Whether checking, mending or an audit may be able to move.
    has_upkeep: bool,
    scrub_allowance_bytes: i64,
    scrub_rest_ticks: u32,
    verification: Option<Verification>,
    survey: Option<Survey>,
    surveyed: Option<Surveyed>,
    has_news: bool,
}

impl Shard {
    pub fn open(setup: Setup, id: ShardId, volume: &dyn Volume) -> Result<Self, StorageError> {
        let options = StoreOptions {
            cluster: setup.map.cluster,
            shard: id,
            segment_bytes: setup.tuning.segment_bytes,
        };
        let runs =
            Runs::new(options, setup.map.state.layout.clone(), Store::open_all(volume, options)?);
        Ok(Self {
            id,
            version: StateVersion(0),
            is_replica: false,
            node_links: BTreeSet::new(),
            leader: None,
            fed: StateVersion(0),
            progress: Position(0),
            runs,
            flush_at: None,
            subscriptions: Subscriptions::default(),
            copier: Copier::new(id),
            has_upkeep: false,
            scrub_allowance_bytes: 0,
            // The first scrub comes early, since disks fail while they are off too.
            scrub_rest_ticks: setup.tuning.scrub_rest_ticks / 10,
            verification: None,
            survey: None,
            surveyed: None,
            has_news: false,
            setup,
        })
    }

    fn handle_store(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let (message::Store { version, previous, progress }, records) = frame.split()?;
        if version > self.version && self.node_links.contains(&link) {
            return Ok(Handled::Later);
        }
        let present = self.leader.as_ref().map(|leader| (leader.view, leader.link));
        if present != Some((frame.view, link)) {
            if !self.node_links.contains(&link) {
                return Err(Malformed("records from elsewhere than a node"));
            }
            if !self.is_replica || present > Some((frame.view, link)) {
                outbox.close(link);
                return Ok(Handled::Done);
            }
            let (told_stored, told_demand) = Default::default();
            self.leader = Some(LeaderLink { view: frame.view, link, told_stored, told_demand });
        }
        if previous > self.runs.last().end() {
            self.runs.start_run(previous);
            self.copier.stir();
        }
        if !self.runs.last().has_room() {
            return Ok(Handled::Later);
        }
        self.subscriptions.stir();
        self.runs.last_mut().append(records)?;
        (self.progress, self.fed) = (self.progress.max(progress), self.fed.max(version));
        self.has_upkeep |= self.verification.is_some();
        Ok(Handled::Done)
    }

    fn handle_state(&mut self, cluster: &ClusterState, outbox: &mut dyn Outbox) {
        let node = self.setup.node;
        self.version = cluster.version;
        self.is_replica =
            self.setup.is_member_of(cluster) && cluster.layout.replica(self.id, node).is_some();
        if let Some(leader) = self.leader.take_if(|_| !self.is_replica) {
            outbox.close(leader.link);
        }
        self.runs.handle_state(cluster);
        self.progress = self.progress.max(self.runs.last().end());
        self.copier.handle_state(node, cluster);
        self.subscriptions.stir();
    }

    fn handle_tick(&mut self, outbox: &mut dyn Outbox) {
        // Until it knows the gaps, it cannot tell what its runs should hold.
        if self.version == StateVersion(0) {
            return;
        }
        self.runs.finish_whole();
        self.copier.handle_tick(&mut self.runs, outbox);
        self.verification.iter_mut().for_each(|verification| verification.tell(&self.runs, outbox));
        let (tuning, runs) = (self.setup.tuning, self.runs.all_mut());
        runs.iter_mut().for_each(Store::retry);
        if self.is_replica && !runs.iter().any(Store::is_checking) {
            self.scrub_rest_ticks = self.scrub_rest_ticks.checked_sub(1).unwrap_or_else(|| {
                runs.iter_mut().for_each(|run| run.check_all(false));
                tuning.scrub_rest_ticks
            });
        }
        let share = tuning.scrub_bytes_per_tick / self.setup.map.state.layout.shards.len();
        self.scrub_allowance_bytes = self.scrub_allowance_bytes.min(0) + share as i64;
        self.has_upkeep = true;
    }

    fn poll_upkeep(&mut self, outbox: &mut dyn Outbox) -> bool {
        let mut worked = false;
        for run in self.runs.all_mut() {
            worked |= run.poll_upkeep(&mut self.scrub_allowance_bytes);
            if run.wound().is_some() {
                self.copier.stir();
            }
        }
        if let Some(verification) = &mut self.verification {
            let polled = verification.poll(
                &mut self.runs,
                self.progress,
                self.copier.is_at_a_loss(),
                outbox,
            );
            self.verification.take_if(|_| polled.is_none());
            worked |= polled != Some(false);
        }
        if let Some(surveyed) = self.survey.as_mut().and_then(|survey| survey.poll(&mut self.runs))
        {
            (self.survey, self.surveyed, self.has_news, worked) =
                (None, Some(surveyed), true, true);
        }
        worked
    }

    #[inline]
    fn tell_leader(&mut self, outbox: &mut dyn Outbox) -> bool {
        let Some(leader) = &mut self.leader else { return false };
        let run = self.runs.last();
        let through =
            if run.durable_end() == run.end() { self.progress } else { run.durable_end() };
        let stored = through > leader.told_stored;
        if stored {
            leader.told_stored = through;
            outbox.send(leader.link, leader.view, &Stored { through }, &[]);
        }
        let demand =
            Demand { waiting: self.subscriptions.any_follows().into(), full: run.is_full().into() };
        let changed = std::mem::replace(&mut leader.told_demand, demand) != demand;
        if changed {
            outbox.send(leader.link, leader.view, &demand, &[]);
        }
        stored || changed
    }
}

impl Machine for Shard {
    fn calls(&self) -> Vec<Endpoint> {
        Vec::from_iter(self.copier.call())
    }

    fn handle_open(&mut self, link: LinkId, peer: Peer) {
        match peer {
            Peer::Called(to) if self.copier.call() == Some(to) => self.copier.link = Some(link),
            Peer::Node(_) => _ = self.node_links.insert(link),
            _ => {}
        }
    }

    fn handle_close(&mut self, link: LinkId, _: &mut dyn Outbox) {
        self.node_links.remove(&link);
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
            message::Store::KIND => return self.handle_store(link, frame, outbox),
            _ if self.copier.link == Some(link) => {
                self.has_upkeep = true;
                return self.copier.handle_frame(frame, runs, outbox);
            }
            Subscribe::KIND => subscriptions.subscribe(link, frame.head()?, runs, outbox),
            Credit::KIND => subscriptions.credit(link, frame.head()?),
            Cancel::KIND => subscriptions.remove((link, frame.head::<Cancel>()?.request), runs),
            Verify::KIND if self.verification.is_some() => return Ok(Handled::Later),
            Verify::KIND => {
                self.verification = Some(Verification::new(link, frame.head()?, runs));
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
            Directive::Task(Task::Survey { view, positions }) => {
                let settled = (*view, positions.end, true);
                if self.runs.first_from(positions.start) == positions.start
                    && self.survey.is_none()
                    && self
                        .surveyed
                        .is_none_or(|last| (last.view, last.below, last.is_whole) != settled)
                {
                    (self.survey, self.has_upkeep) =
                        (Some(Survey::new(*view, positions.clone())), true);
                }
            }
            Directive::Task(Task::Install { .. }) => {}
        }
    }

    fn report(&self, disk_lag: u32, report: &mut RolesReport) {
        let (runs, last) = (self.runs.all(), self.runs.last());
        if self.is_replica || runs.iter().any(|run| run.end() > run.start()) {
            report.replicas.push(ReplicaReport {
                shard: self.id,
                end: last.durable_end(),
                writing: last.durable_end() < last.end() && !last.is_full(),
                has_holes: self.runs.has_holes_on_disk(),
                fed: self.fed,
                highest_stream: runs.iter().map(Store::highest_stream).max().unwrap_or_default(),
                surveyed: self.surveyed,
                full: runs.iter().any(Store::is_full),
                damaged: runs.iter().map(Store::damaged).sum(),
                disk_lag,
            });
        }
    }

    #[inline]
    fn poll_news(&mut self) -> bool {
        let damage = self.subscriptions.damage.is_some();
        std::mem::take(&mut self.has_news) | std::mem::take(&mut self.copier.has_news) | damage
    }

    fn handle_done(&mut self, done: Done, _: &mut dyn Outbox) -> Result<(), StorageError> {
        self.subscriptions.stir();
        self.has_upkeep = true;
        self.runs.handle_done(done)
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        let progress = self.is_replica.then_some(self.progress);
        let mut worked = self.subscriptions.poll(progress, &mut self.runs, outbox);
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
        self.runs.poll_request()
    }

    fn poll_damage(&mut self) -> Option<StorageError> {
        self.subscriptions.damage.take()
    }

    fn deadline(&self) -> Option<Monotonic> {
        self.flush_at
    }

    fn stop(&mut self) {
        self.runs.all_mut().iter_mut().for_each(Store::stop);
    }

    fn is_stopped(&self) -> bool {
        self.runs.all().iter().all(Store::is_stopped)
    }
}
