//! What can go wrong, and how each thing is put right.

use tailrace_ssd::{FileId, StorageError};
use tailrace_wire::{AdminRequest, AdminResponse, Incarnation, Service};

use crate::node::MEMORY_BYTES;
use crate::world::{Event, MS, Party, World, node_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    CleanStop,
    /// Its writes still finish, and its peers hear of it at once.
    Kill,
    /// Its writes are lost or torn, and it falls silent.
    PowerLoss,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash(Vec<Party>, Crash),
    /// The node comes back with an empty directory.
    Wipe(Party),
    /// The node comes back with the copy of its directory that [`World::copy_directory`] took.
    GoBack(Party),
    /// The nodes are started again with this memory budget, and later with their own.
    LowMemory(Vec<Party>, u64),
    Pause(Party),
    /// The node's core hears nothing from its monitor.
    DeafCore(Party),
    /// Nothing passes from the first of each pair to the second.
    Cut(Vec<(Party, Party)>),
    /// The same for one pair, but the control plane still gets through.
    Hold(Party, Party),
    /// Breaks the links of the first to the second, or with `None` about half of all its links.
    Reset(Party, Option<Party>),
    SlowNetwork(Party),
    /// These nodes reach no external store.
    CutFromExternalStores(Vec<Party>),
    SlowDisk(Party),
    HungDisk(Party),
    FullDisk(Party),
    /// The same on a file system that copies on write.
    FullOfCopies(Party),
    /// The node's next write fails.
    FailedWrite(Party),
    /// Flips a bit of this byte.
    Flip(Party, Service, FileId, usize),
    /// Sets the node's wall clock back.
    ClockStep(Party),
    /// The nodes' wall clocks are so far ahead, until it is healed.
    ClockJump(Vec<Party>, i64),
    ClientCrash(Party),
}

impl Fault {
    /// Cuts `side` off from all other parties.
    pub fn partition(side: &[Party], parties: usize) -> Self {
        let others = (0..parties).filter(|other| !side.contains(other));
        let pairs =
            others.flat_map(|other| side.iter().flat_map(move |&own| [(own, other), (other, own)]));
        Self::Cut(pairs.collect())
    }
}

impl World {
    pub fn inflict(&mut self, fault: &Fault) {
        self.observer.trace(self.now, format_args!("FAULT {fault:?} (parties count from 0)"));
        match *fault {
            Fault::Crash(ref nodes, crash) => nodes.iter().for_each(|&node| self.end(node, crash)),
            Fault::Wipe(party) => {
                self.end(party, Crash::Kill);
                self.observer.note_end(party, Crash::Kill, self.now);
                let node = &mut self.nodes[party];
                node.incarnation = Incarnation(self.random.any());
                (node.ballot, node.saved_state, node.memo, node.disk.volumes) = Default::default();
            }
            Fault::GoBack(party) => {
                self.end(party, Crash::Kill);
                self.observer.note_end(party, Crash::Kill, self.now);
                self.nodes[party].put_copy_back();
            }
            Fault::Cut(ref pairs) => self.net.cuts.extend(pairs),
            Fault::Hold(from, to) => self.net.holds.push((from, to)),
            Fault::Reset(party, Some(peer)) => self.net.reset(party, |other| other == peer),
            Fault::Reset(party, None) => {
                self.net.reset(party, |_| self.random.one_in(2));
                let other = self.random.below(2 * self.nodes.len());
                if party != other && party.max(other) < self.nodes.len() {
                    self.set_link(party, other, None);
                    self.set_link(other, party, None);
                }
            }
            Fault::Flip(node, service, file, at) => {
                let volume = self.nodes[node].disk.volumes.get_mut(&service);
                volume
                    .and_then(|memory_disk| memory_disk.files.get_mut(&file))
                    .expect("the file exists")[at] ^= 1 << (at % 8);
                self.observer.is_store_damaged |= service != Service::Sequencer;
                // A state that was saved by a clean stop may be lost so.
                self.observer.note_end(node, Crash::Kill, u64::MAX);
            }
            Fault::ClockStep(node) => {
                self.nodes[node].wall_offset -= self.random.spread(MS..10_000 * MS)
            }
            Fault::ClientCrash(client) => self.replace_client(client),
            _ => self.switch(fault, true),
        }
    }

    pub fn heal(&mut self, fault: Fault) {
        self.observer.trace(self.now, format_args!("healed {fault:?}"));
        let remove = |all: &mut Vec<_>, pair| {
            _ = all.iter().position(|other| *other == pair).map(|at| all.remove(at))
        };
        match fault {
            Fault::Crash(nodes, _) => nodes.into_iter().for_each(|node| self.start(node)),
            Fault::Wipe(node) | Fault::GoBack(node) => self.start(node),
            Fault::Cut(pairs) => {
                pairs.into_iter().for_each(|pair| remove(&mut self.net.cuts, pair))
            }
            Fault::Hold(from, to) => remove(&mut self.net.holds, (from, to)),
            _ => self.switch(&fault, false),
        }
        self.net.wake_all();
    }

    fn switch(&mut self, fault: &Fault, on: bool) {
        match *fault {
            Fault::Pause(node) => {
                self.nodes[node].process.iter_mut().for_each(|process| process.is_paused = on)
            }
            Fault::DeafCore(node) => {
                self.nodes[node].process.iter_mut().for_each(|process| process.is_deaf = on)
            }
            Fault::SlowNetwork(party) if on => _ = self.net.slow.insert(party),
            Fault::SlowNetwork(party) => _ = self.net.slow.remove(&party),
            Fault::CutFromExternalStores(ref nodes) if on => {
                self.external_stores.cut_off.extend(nodes)
            }
            Fault::CutFromExternalStores(ref nodes) => {
                let cut_off = &mut self.external_stores.cut_off;
                for node in nodes {
                    cut_off.iter().position(|number| number == node).map(|at| cut_off.remove(at));
                }
            }
            Fault::SlowDisk(node) => self.nodes[node].disk.is_slow = on,
            Fault::HungDisk(node) => self.nodes[node].disk.is_hung = on,
            Fault::FullDisk(node) => self.nodes[node].disk.is_full = on,
            Fault::FullOfCopies(node) => {
                let disk = &mut self.nodes[node].disk;
                (disk.is_full, disk.copies_on_write) = (on, on);
            }
            Fault::ClockJump(ref nodes, by) => {
                nodes.iter().for_each(|&node| self.nodes[node].jump += if on { by } else { -by })
            }
            Fault::LowMemory(ref nodes, bytes) => {
                for &node in nodes {
                    self.nodes[node].memory_bytes = if on { bytes } else { MEMORY_BYTES };
                    self.end(node, Crash::CleanStop);
                    self.start(node);
                }
            }
            Fault::FailedWrite(node) => self.nodes[node].disk.fails_next_write = on,
            _ => {}
        }
    }

    /// A node ends with its disk. Under a nemesis, an operator starts it again.
    pub(crate) fn retire(&mut self, node: Party, error: &StorageError) {
        self.observer.trace(self.now, format_args!("node {} retires: {error}", node_of(node)));
        let is_injected = matches!(error, StorageError::Write(_, cause) if cause.to_string() == "the disk failed");
        assert!(is_injected, "node {} retires: {error}", node_of(node));
        self.end(node, Crash::Kill);
        if self.nemesis.is_some() {
            let delay = self.random.spread(MS..1000 * MS);
            self.plan(delay, Event::Heal(Fault::Crash(vec![node], Crash::Kill)));
        }
    }

    /// For [`Fault::GoBack`]. The node goes on running.
    pub fn copy_directory(&mut self, node: Party) {
        self.observer
            .trace(self.now, format_args!("the directory of node {} is copied", node_of(node)));
        self.nodes[node].copy_directory();
    }

    /// Tells whichever node is the controller. Returns whether one had a loss to accept.
    pub fn accept_loss(&mut self) -> bool {
        let mut monitors =
            self.nodes.iter_mut().filter_map(|node| Some(&mut node.process.as_mut()?.monitor));
        let accepted = monitors.any(|monitor| monitor.accept_loss().is_ok());
        self.observer.is_loss_accepted |= accepted;
        self.net.wake_all();
        accepted
    }

    /// Asks a node for a change. If it takes that on, [`admin_response`](Self::admin_response) will
    /// have the outcome.
    pub fn admin_request(
        &mut self,
        node: Party,
        admin_request: AdminRequest,
    ) -> Result<(), AdminResponse> {
        self.observer
            .trace(self.now, format_args!("node {} is asked: {admin_request:?}", node_of(node)));
        self.net.wake(node, self.now);
        let process = self.nodes[node].process.as_mut().ok_or(AdminResponse::Elsewhere)?;
        process.monitor.admin_request(admin_request).map(|()| process.admin_response = None)
    }

    pub fn admin_response(&self, node: Party) -> Option<&AdminResponse> {
        self.nodes[node].process.as_ref()?.admin_response.as_ref()
    }

    /// The files of one of a node's roles.
    pub fn files(&self, node: Party, service: Service) -> Vec<(FileId, &[u8])> {
        let files = self.nodes[node]
            .disk
            .volumes
            .get(&service)
            .into_iter()
            .flat_map(|memory_disk| &memory_disk.files);
        files.map(|(&file, bytes)| (file, &bytes[..])).collect()
    }

    /// Changes a byte in one frame of this many. A node must survive that, though the log need not.
    pub fn garble(&mut self, one_in: usize) {
        self.net.garble_one_in = one_in;
    }

    pub fn refused_frames(&self) -> usize {
        self.net.malformed.len()
    }
}
