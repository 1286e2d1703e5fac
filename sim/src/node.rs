//! A node's host: its directory, its clock, and the process that runs there now.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailrace_control_machines::{Identity, Memo, RaftStatus};
use tailrace_dataplane_machines::Setup;
use tailrace_ssd::{MemoryDisk, StorageError};
use tailrace_wire::memory::MemoryBudget;
use tailrace_wire::{
    Boot, ClusterMap, ClusterState, Incarnation, Level, Monotonic, NodeId, Now, Service, Timestamp,
};

use crate::disk::Disk;
use crate::environment::Environment;
use crate::fault::Crash;
use crate::process::{Pass, Process};
use crate::random::Random;
use crate::shape::Shape;
use crate::time::MS;

/// No clock that has not jumped is further ahead of the simulator's, even with its allowed skew.
pub(crate) const WALL_OFFSET_MAX: u64 = 1_006_000 * MS;
/// More than any run needs.
pub(crate) const MEMORY_BYTES: u64 = 1 << 30;

pub(crate) struct Node {
    incarnation: Incarnation,
    disk: Disk,
    /// The state that its last process went by.
    saved_state: Option<Arc<ClusterState>>,
    memo: Memo,
    /// The last copy of its directory that was taken.
    copy: Option<Box<DirectoryCopy>>,
    /// The budget of its next process.
    memory_bytes: u64,
    /// The highest that its release can run.
    level_max: Level,
    /// Its process has met a higher level, and ends.
    is_outdated: bool,
    process: Option<Process>,
    /// Nothing answers for it, not even its kernel.
    is_off: bool,
    /// It has heard of its removal, and ends for good.
    is_removed: bool,
    /// As its config was when it was first started. `None` for a host that is not yet in use.
    config: Option<ClusterMap>,
    wall_offset: u64,
    /// How far its wall clock has jumped from that.
    jump: i64,
}

/// All that a node's disk had at one moment.
struct DirectoryCopy {
    incarnation: Incarnation,
    volumes: BTreeMap<Service, MemoryDisk>,
    saved_state: Option<Arc<ClusterState>>,
    memo: Memo,
}

impl Node {
    pub fn new(config: Option<ClusterMap>, level_max: Level, random: &mut Random) -> Self {
        let (disk, saved_state, process, is_off, is_removed) = Default::default();
        let wall_offset = WALL_OFFSET_MAX - 6000 * MS + random.spread(1..5000 * MS);
        Self {
            incarnation: Incarnation(random.any()),
            disk,
            saved_state,
            memo: Memo::default(),
            copy: None,
            memory_bytes: MEMORY_BYTES,
            level_max,
            is_outdated: false,
            process,
            is_off,
            is_removed,
            config,
            wall_offset,
            jump: 0,
        }
    }

    pub fn copy_directory(&mut self) {
        self.copy = Some(Box::new(DirectoryCopy {
            incarnation: self.incarnation,
            volumes: self.disk.volumes.clone(),
            saved_state: self.saved_state.clone(),
            memo: self.memo,
        }));
    }

    pub fn put_copy_back(&mut self) {
        let DirectoryCopy { incarnation, volumes, saved_state, memo } =
            *self.copy.take().expect("one has been taken");
        (self.incarnation, self.disk.volumes) = (incarnation, volumes);
        (self.saved_state, self.memo) = (saved_state, memo);
    }

    pub fn boot(&self) -> Option<Boot> {
        self.process.as_ref().map(|process| process.setup().boot)
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| !process.is_paused())
    }

    pub fn can_write(&self) -> bool {
        self.is_running() && !self.disk.is_hung
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity {
            incarnation: self.incarnation,
            boot: self.boot()?,
            level_max: self.level_max,
        })
    }

    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn disk_mut(&mut self) -> &mut Disk {
        &mut self.disk
    }

    pub fn process(&self) -> Option<&Process> {
        self.process.as_ref()
    }

    pub fn process_mut(&mut self) -> Option<&mut Process> {
        self.process.as_mut()
    }

    /// The last committed state that its process has heard of.
    pub fn known_state(&self) -> Option<&Arc<ClusterState>> {
        self.process().map(Process::state)
    }

    pub fn saved_state(&self) -> Option<Arc<ClusterState>> {
        self.saved_state.clone()
    }

    pub fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.process().is_some_and(Process::is_paused)
    }

    pub fn is_off(&self) -> bool {
        self.is_off
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed
    }

    pub fn note_removal(&mut self) {
        self.is_removed = true;
    }

    pub fn level_max(&self) -> Level {
        self.level_max
    }

    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    pub fn note_outdated(&mut self) {
        self.is_outdated = true;
    }

    /// Gives it another release, while it has no process.
    pub fn install(&mut self, level_max: Level) {
        assert!(self.process.is_none());
        (self.level_max, self.is_outdated) = (level_max, false);
    }

    pub fn is_configured(&self) -> bool {
        self.config.is_some()
    }

    pub fn configure(&mut self, config: ClusterMap) {
        self.config = Some(config);
    }

    pub fn remember(&mut self, memo: Memo) {
        self.memo = memo;
    }

    pub fn set_memory_bytes(&mut self, bytes: u64) {
        self.memory_bytes = bytes;
    }

    pub fn clock(&self, now: u64) -> Now {
        let wall = Timestamp((now + self.wall_offset).saturating_add_signed(self.jump));
        Now { monotonic: Monotonic(now), wall }
    }

    pub fn set_clock_ahead(&mut self, time: u64) {
        self.wall_offset += time;
    }

    pub fn set_clock_back(&mut self, time: u64) {
        self.wall_offset -= time;
    }

    pub fn jump_clock(&mut self, time: i64) {
        self.jump += time;
    }

    /// Empties its directory.
    pub fn wipe(&mut self, random: &mut Random) {
        self.incarnation = Incarnation(random.any());
        (self.saved_state, self.memo, self.disk.volumes) = Default::default();
    }

    pub fn can_start(&self) -> bool {
        self.process.is_none() && !self.is_removed && self.is_configured()
    }

    pub fn start(
        &mut self,
        node: NodeId,
        boot: Boot,
        shape: &Shape,
        raft: RaftStatus,
        env: &mut Environment,
    ) {
        let setup = Setup {
            node,
            incarnation: self.incarnation,
            boot,
            map: self.config.clone().expect("it can start"),
            services: shape.policy.services,
            tuning: shape.tuning,
            memory: MemoryBudget::new(self.memory_bytes),
            has_jetstream: true,
        };
        self.is_off = false;
        self.process = Some(Process::start(
            setup,
            self.level_max,
            shape,
            &mut self.disk,
            raft,
            self.memo,
            env,
        ));
    }

    pub fn pass(&mut self, env: &mut Environment) -> Result<Pass, StorageError> {
        let clock = self.clock(env.now);
        self.process.as_mut().expect("it runs").pass(&mut self.disk, clock, env)
    }

    /// When its process next has something to do, apart from frames.
    pub fn next_due(&self, now: u64) -> u64 {
        let due = self.process().expect("it runs").next_due(now);
        self.disk.next_due().map_or(due, |disk_due| disk_due.min(due))
    }

    /// Ends its process, if it has one. Returns how that went: a clean stop may turn into a kill.
    pub fn end(
        &mut self,
        mut crash: Crash,
        committed: &ClusterState,
        env: &mut Environment,
    ) -> Option<Crash> {
        let mut process = self.process.take()?;
        if crash == Crash::CleanStop && process.stop_cleanly(&mut self.disk, env).is_none() {
            crash = Crash::Kill;
        }
        // Raft saves what it has applied only now and then.
        if env.random.one_in(2) && process.state().version <= committed.version {
            self.saved_state = Some(process.state().clone());
        }
        self.is_off = crash == Crash::PowerLoss;
        Some(crash)
    }
}
