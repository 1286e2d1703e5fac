//! A sequencer: it acknowledges entries at once, and orders them later.
//!
//! Its `state` is a `ledger` and a journal. While a view runs it is the leader (`leader`) or a
//! follower (`follow`), and in both roles it admits entries (`admit`), by the rules of `access`,
//! `scope` and `backup`, and watches its peers (`suspicion`). `checkpoint` saves and restores the ledger,
//! and `salvage` reads what is saved without a cluster.
//!
//! This file takes it from one view to the next, by `install` and `image`:
//!
//! | It learns                     | And so                                                      |
//! |-------------------------------|-------------------------------------------------------------|
//! | a later attempt has begun     | It seals: it drops every link, and its state stays as it is |
//! | a member pulls its state      | It sends an image of it, for the promised view only         |
//! | it is to install a view       | It pulls the source's image, which replaces all its own     |
//! | that view has been committed  | It starts, as the leader or a follower                      |

mod access;
mod admit;
mod attendants;
mod backup;
mod checkpoint;
mod follow;
mod image;
mod install;
mod leader;
mod ledger;
pub(crate) mod salvage;
mod scope;
mod state;
mod striping;
mod suspicion;

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_ssd::{DiskMachine, Done, Request, StorageError, Volume};
use tailrace_wire::control::{Collect, Directive, Holding, Phase, RolesReport, Task};
use tailrace_wire::message::{Ping, Pong, Propose, Pull};
use tailrace_wire::{
    ClusterState, Durability, Endpoint, Frame, Handled, Level, LinkId, Malformed, Message,
    Monotonic, Now, Outbox, Position, ViewNumber,
};
use tracing::debug;

pub(crate) use self::admit::parse_append;
use self::admit::{Admission, is_append};
use self::follow::Follower;
use self::image::Transfers;
use self::install::{Install, is_transfer};
use self::leader::{Leader, is_query, refuse_query};
use self::state::State;
use self::suspicion::Suspicion;
use crate::metrics::Metrics;
use crate::{Machine, Peer, Setup};

/// In `memory` mode, the sizes of streams are saved once in this many rounds.
const SIZING_ROUNDS: u64 = 40;

enum Mode {
    /// Also after every start. A sequencer never takes its view up again, so a seal need not be
    /// on the disk.
    Sealed,
    Installing(Box<Install>),
    Installed,
    Leader(Box<Leader>),
    Follower(Box<Follower>),
}

pub(crate) struct Sequencer {
    setup: Setup,
    cluster: Arc<ClusterState>,
    state: State,
    mode: Mode,
    promised: ViewNumber,
    links: BTreeMap<LinkId, Peer>,
    admission: Admission,
    transfers: Transfers,
    suspicion: Suspicion,
    /// The last round of garbage collection, and the position at which sizes were last saved.
    round: u64,
    sized: Position,
    stopping: bool,
    has_news: bool,
    damage: Option<StorageError>,
}

impl Sequencer {
    pub fn open(setup: Setup, volume: &mut dyn Volume) -> Result<Self, StorageError> {
        let (state, damage) = State::open(&setup, volume)?;
        Ok(Self {
            cluster: setup.map.state.clone(),
            admission: Admission::new(setup.tuning.window_bytes),
            setup,
            promised: state.view,
            state,
            mode: Mode::Sealed,
            links: BTreeMap::new(),
            transfers: Transfers::default(),
            suspicion: Suspicion::default(),
            round: 0,
            sized: Position(0),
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
            self.has_news |= leader.handle_collect(&mut self.state, now);
        }
        let State { durability, ledger, journal, .. } = &mut self.state;
        if *durability == Durability::Memory
            && round.is_multiple_of(SIZING_ROUNDS)
            && std::mem::replace(&mut self.sized, ledger.freed().position) != self.sized
        {
            journal.settle(1);
        }
    }

    fn handle_state(&mut self, cluster: &Arc<ClusterState>, now: Now, outbox: &mut dyn Outbox) {
        self.suspicion.handle_state(&self.cluster, cluster);
        self.cluster = cluster.clone();
        if cluster.attempt > self.promised {
            self.promised = cluster.attempt;
            self.seal(outbox);
        }
        let (view, state) = (cluster.view.number, &mut self.state);
        match &mut self.mode {
            Mode::Leader(leader) => leader.handle_state(cluster, outbox),
            Mode::Installed if view == state.view => self.start(now),
            // The others hold all that this one did.
            Mode::Sealed if view > state.view && state.holding > Holding::Names => {
                debug!(%view, own_view = %state.view, "dropping entries: a view began without them");
                (state.ledger, state.holding) = (state.ledger.names_only(), Holding::Names);
                self.transfers.end_all();
            }
            _ => {}
        }
    }

    /// Closing the links is what sends clients to look for the next view.
    fn seal(&mut self, outbox: &mut dyn Outbox) {
        let (view, promised) = (self.state.view, self.promised);
        assert!(promised > view, "only a later attempt seals a view");
        debug!(%view, %promised, batch = %self.state.ledger.head().batch, "sealed");
        self.links.keys().for_each(|&link| outbox.close(link));
        self.admission.seal();
        self.suspicion.restart(None);
        self.transfers.end_all();
        self.mode = Mode::Sealed;
    }

    /// Takes up its role in the view that it has installed, now that this is committed.
    fn start(&mut self, now: Now) {
        let (state, leader) = (&mut self.state, self.cluster.view.leader());
        assert_eq!(state.view, self.promised, "a later promise would have sealed it");
        assert_eq!(state.holding, Holding::Whole, "an install brings the whole ledger");
        debug!(view = %state.view, %leader, batch = %state.ledger.head().batch, "starting a view");
        let may_suspect = self.cluster.level >= Level::QUICK_SUSPICION;
        self.suspicion.restart(self.setup.tuning.suspicion_step_ns.filter(|_| may_suspect));
        self.mode = if leader == self.setup.node {
            Mode::Leader(Box::new(Leader::new(&self.cluster, state, self.setup.tuning, now)))
        } else {
            let mut follower = Box::new(Follower::new(&self.cluster));
            let links = self.links.iter().filter(|(_, peer)| **peer == Peer::Node(leader));
            links.for_each(|(&link, _)| follower.handle_open(link, leader));
            Mode::Follower(follower)
        };
    }

    fn handle_task(&mut self, task: &Task) {
        let &Task::Install { view, boot, .. } = task;
        let is_idle = matches!(self.mode, Mode::Sealed);
        if is_idle && boot == self.setup.boot && view == self.promised && view > self.state.view {
            let install = Install::new(task, self.setup.node, &mut self.state);
            (self.mode, self.has_news) = (Mode::Installing(Box::new(install)), true);
        }
    }

    /// Takes a frame that is not for the running view.
    #[cold]
    fn handle_outside_view(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        let is_promised = frame.view == self.promised;
        let is_node = matches!(self.links.get(&link), Some(Peer::Node(_)));
        match &mut self.mode {
            _ if frame.view > self.promised => return Ok(Handled::Later),
            _ if is_promised && frame.kind == Pull::KIND && is_node => {
                let started = self.is_running() && self.state.view == self.promised;
                if !started && frame.head::<Pull>()?.boot == self.setup.boot {
                    debug!(view = %self.promised, ?link, "sending its state to a member");
                    self.transfers.begin(link, self.promised);
                    if self.is_running() {
                        while self.send_images(outbox) {}
                    }
                    return Ok(Handled::Done);
                }
            }
            Mode::Installing(install) if is_promised && install.uses(link) => {
                self.has_news |= install.handle_frame(&mut self.state, frame)?;
                return Ok(Handled::Done);
            }
            // Its sender has heard of the commit first.
            Mode::Installed if is_promised && !is_transfer(frame.kind) => {
                return Ok(Handled::Later);
            }
            _ => {}
        }
        outbox.close(link);
        Ok(Handled::Done)
    }

    fn send_images(&mut self, outbox: &mut dyn Outbox) -> bool {
        self.transfers.poll(&self.state.ledger, self.setup.tuning.image_part_bytes, outbox)
    }

    /// The background work of a sequencer that is not running.
    fn poll_change(&mut self, outbox: &mut dyn Outbox) -> bool {
        let sent = self.send_images(outbox);
        let Mode::Installing(install) = &mut self.mode else { return sent };
        if !install.is_done(&self.state) {
            return install.poll(outbox) | sent;
        }
        assert_eq!(self.state.view, self.promised, "only the promised view is installed");
        debug!(view = %self.state.view, "installed a view");
        (self.mode, self.has_news) = (Mode::Installed, true);
        true
    }

    fn watch_peers(&mut self, now: Now, outbox: &mut dyn Outbox) {
        let (suspicion, view, now) = (&mut self.suspicion, self.state.view, now.monotonic);
        self.has_news |= match &self.mode {
            Mode::Leader(leader) => suspicion.step(view, leader.peers(), now, outbox),
            Mode::Follower(follower) => {
                suspicion.step(view, follower.peer().into_iter(), now, outbox)
            }
            _ => unreachable!("a seal ends the watch"),
        };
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
        self.transfers.end(link);
        match &mut self.mode {
            Mode::Leader(leader) => leader.handle_close(link),
            Mode::Follower(follower) => follower.handle_close(link),
            Mode::Installing(install) if install.uses(link) => install.use_link(None),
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
        let (state, kind) = (&mut self.state, frame.kind);
        if is_append(kind) {
            self.suspicion.handle_append(now.monotonic);
            let leader = match &mut self.mode {
                Mode::Leader(leader) => Some(&mut **leader),
                _ if self.promised > state.view => return Ok(Handled::Later),
                _ => None,
            };
            assert_eq!(self.promised, state.view, "a sealed sequencer admits nothing");
            return self.admission.handle_append(
                state,
                &self.cluster,
                leader,
                (link, frame),
                now,
                outbox,
            );
        }
        self.suspicion.handle_frame(link);
        match &mut self.mode {
            _ if is_transfer(kind) => self.handle_outside_view(link, frame, outbox),
            _ if kind == Ping::KIND => {
                outbox.send(link, state.view, &Pong::default(), &[]);
                Ok(Handled::Done)
            }
            _ if kind == Pong::KIND => Ok(Handled::Done),
            Mode::Leader(leader) => {
                self.has_news |= kind == Propose::KIND;
                let peer = || self.links.get(&link).copied();
                leader.handle_frame(state, (link, peer), frame, now, outbox)
            }
            _ if is_query(kind) => refuse_query(link, frame, outbox),
            Mode::Follower(follower) => follower.handle_frame(state, link, frame, outbox),
            _ => unreachable!("it is running"),
        }
    }

    fn handle_directive(&mut self, directive: &Directive, now: Now, outbox: &mut dyn Outbox) {
        if matches!(directive, Directive::Tick) {
            self.suspicion.handle_tick();
            self.admission.handle_tick(&self.state.ledger);
        }
        match (directive, &mut self.mode) {
            (Directive::State(cluster), _) => self.handle_state(cluster, now, outbox),
            (Directive::Task(task), _) => self.handle_task(task),
            (Directive::Tick, Mode::Leader(leader)) => {
                let is_open = |link| self.links.contains_key(&link);
                let writer_ticks = self.setup.tuning.writer_ticks;
                leader.handle_tick(&mut self.state, writer_ticks, is_open, now, outbox);
                self.state.record_free();
            }
            (Directive::Tick, Mode::Follower(_)) => self.state.record_free(),
            (&Directive::Time(time), _) => self.state.time = Some(time),
            (Directive::Collect(collect), _) => self.handle_collect(collect, now),
            (Directive::Tick | Directive::Lease(_), _) => {}
        }
    }

    fn report(&self, disk_lag: u32, report: &mut RolesReport) {
        let phase = match self.mode {
            Mode::Sealed => Phase::Sealed,
            Mode::Installing(_) => Phase::Installing,
            Mode::Installed => Phase::Installed,
            Mode::Leader(_) | Mode::Follower(_) => Phase::Running,
        };
        let own = self.state.report(phase, self.promised, &self.cluster.layout, disk_lag);
        let own = report.sequencer.insert(own);
        own.suspect = self.suspicion.suspect();
        if let Mode::Leader(leader) = &self.mode {
            leader.report(own);
        }
    }

    fn measure(&self, metrics: &mut Metrics) {
        let (ledger, own) = (&self.state.ledger, &mut metrics.sequencer);
        *own = self.state.metrics.clone();
        if self.is_running() {
            (own.position, own.stored) = (ledger.head().position, ledger.freed().position);
            own.pending = ledger.pending().map(|arrival| arrival.records).sum();
        }
        own.held_bytes = ledger.held_bytes() as u64;
        if let Mode::Leader(leader) = &self.mode {
            own.stored_bytes = leader.stored_bytes().clone();
        }
    }

    #[inline]
    fn poll_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    fn poll_damage(&mut self) -> Option<StorageError> {
        self.damage.take()
    }

    fn handle_disk_space(&mut self, is_lacking: bool) {
        self.admission.handle_disk_space(is_lacking);
    }

    fn handle_done(&mut self, done: Done, outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        self.state.journal.handle_done(done)?;
        self.admission.release_acks(&self.state, outbox);
        Ok(())
    }

    #[inline]
    fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        self.admission.measure(&mut self.state, now);
        if self.suspicion.deadline().is_some_and(|step| step <= now.monotonic) {
            self.watch_peers(now, outbox);
        }
        match &mut self.mode {
            Mode::Leader(leader) => {
                let worked = leader.poll(&mut self.state, now, outbox);
                self.has_news |= leader.poll_news();
                worked | self.has_news
            }
            Mode::Follower(follower) => follower.poll(&mut self.state, now, outbox) | self.has_news,
            _ => self.poll_change(outbox) | self.has_news,
        }
    }

    #[inline]
    fn poll_request(&mut self) -> Option<Request> {
        if let Some(cut) = self.state.journal.checkpoint_due() {
            if let Mode::Installing(install) = &mut self.mode {
                install.take_over(&mut self.state, &mut self.transfers, cut);
            }
            self.state.checkpoint(cut, self.stopping);
        }
        self.state.journal.poll_request()
    }

    fn deadline(&self) -> Option<Monotonic> {
        let own = match &self.mode {
            Mode::Leader(leader) => leader.deadline(&self.state),
            Mode::Follower(follower) => follower.deadline(),
            _ => None,
        };
        own.into_iter().chain(self.suspicion.deadline()).min()
    }

    fn held_bytes(&self) -> usize {
        self.state.ledger.held_bytes()
    }

    /// The last state goes into both checkpoint files: were one damaged later, an older state in
    /// the other would pass for the newest. Files that were found damaged are left as they are.
    fn stop(&mut self) {
        (self.stopping, self.mode) = (true, Mode::Sealed);
        self.suspicion.restart(None);
        self.state.journal.settle(if self.state.holding == Holding::Names { 0 } else { 2 });
    }

    fn is_stopped(&self) -> bool {
        self.state.journal.is_settled()
    }
}
