//! How each fault is inflicted, and how it is put right.

use std::cell::RefCell;
use std::rc::Rc;

use tailrace_wire::Service;

use super::{Adversary, Event, Turn, World};
use crate::fault::{Crash, Fault};
use crate::node::MEMORY_BYTES;
use crate::observer::Moment;
use crate::party::{Party, node_of};
use crate::time::MS;

impl World {
    pub fn inflict(&mut self, fault: &Fault) {
        self.trace(format_args!("FAULT {fault:?} (parties count from 0)"));
        match *fault {
            Fault::Crash(ref nodes, crash) => nodes.iter().for_each(|&node| self.end(node, crash)),
            Fault::Wipe(party) => {
                self.end(party, Crash::Kill);
                self.env.observer.note_end(party, Crash::Kill, self.env.now);
                self.nodes[party].wipe(&mut self.env.random);
                self.raft.wipe(party);
            }
            Fault::GoBack(party) => {
                self.end(party, Crash::Kill);
                self.env.observer.note_end(party, Crash::Kill, self.env.now);
                self.nodes[party].put_copy_back();
                self.raft.put_copy_back(party);
            }
            Fault::Reset(party, Some(peer)) => self.env.net.reset(party, |other| other == peer),
            Fault::Reset(party, None) => {
                self.env.net.reset(party, |_| self.env.random.one_in(2));
                let other = self.env.random.below(2 * self.nodes.len());
                if party != other && party.max(other) < self.nodes.len() {
                    self.nodes.break_link(party, other, &mut self.env);
                }
            }
            Fault::Flip(node, service, file, at) => {
                let volume = self.nodes[node].disk_mut().volumes.get_mut(&service);
                volume.and_then(|volume| volume.files.get_mut(&file)).expect("the file exists")
                    [at] ^= 1 << (at % 8);
                if service != Service::Sequencer {
                    self.env.observer.note_store_damaged();
                }
                // A state that was saved by a clean stop may be lost so.
                self.env.observer.note_end(node, Crash::Kill, u64::MAX);
            }
            Fault::ClockStep(node) => {
                self.nodes[node].set_clock_back(self.env.random.spread(MS..10_000 * MS))
            }
            // A broker ends only with its process.
            Fault::ClientCrash(client) if self.env.wires.borrow().brokers.contains(&client) => {}
            Fault::ClientCrash(client) => {
                self.clients.replace(client, self.raft.state().clone(), &mut self.env)
            }
            _ => self.switch(fault, true),
        }
    }

    pub fn heal(&mut self, fault: Fault) {
        self.trace(format_args!("healed {fault:?}"));
        match fault {
            Fault::Crash(nodes, _) => nodes.into_iter().for_each(|node| self.start(node)),
            Fault::Wipe(node) | Fault::GoBack(node) => self.start(node),
            _ => self.switch(&fault, false),
        }
        self.env.net.wake_all();
    }

    fn switch(&mut self, fault: &Fault, on: bool) {
        match *fault {
            Fault::Cut(ref pairs) => {
                pairs.iter().for_each(|&(from, to)| self.env.net.set_cut(from, to, on))
            }
            Fault::Hold(from, to) => self.env.net.set_hold(from, to, on),
            Fault::Pause(node) => self.nodes[node]
                .process_mut()
                .into_iter()
                .for_each(|process| process.set_paused(on)),
            Fault::DeafCore(node) => {
                self.nodes[node].process_mut().into_iter().for_each(|process| process.set_deaf(on))
            }
            Fault::SlowNetwork(party) => self.env.net.set_slow(party, on),
            Fault::CutFromExternalStores(ref nodes) => {
                nodes.iter().for_each(|&node| self.external_stores.set_cut_off(node, on))
            }
            Fault::SlowDisk(node) => self.nodes[node].disk_mut().is_slow = on,
            Fault::HungDisk(node) => self.nodes[node].disk_mut().is_hung = on,
            Fault::FullDisk(node) => self.nodes[node].disk_mut().is_full = on,
            Fault::FullOfCopies(node) => {
                let disk = self.nodes[node].disk_mut();
                (disk.is_full, disk.copies_on_write) = (on, on);
            }
            Fault::ClockJump(ref nodes, by) => nodes
                .iter()
                .for_each(|&node| self.nodes[node].jump_clock(if on { by } else { -by })),
            Fault::LowMemory(ref nodes, bytes) => {
                for &node in nodes {
                    self.nodes[node].set_memory_bytes(if on { bytes } else { MEMORY_BYTES });
                    self.end(node, Crash::CleanStop);
                    self.start(node);
                }
            }
            Fault::FailedWrite(node) => self.nodes[node].disk_mut().fails_next_write = on,
            _ => {}
        }
    }

    /// For [`Fault::GoBack`]. The node goes on running.
    pub fn copy_directory(&mut self, node: Party) {
        self.trace(format_args!("the directory of node {} is copied", node_of(node)));
        self.nodes[node].copy_directory();
        self.raft.copy_directory(node);
    }

    /// Inflicts a fault, given the node concerned, the next time that `moment` passes.
    pub fn set_trap(&mut self, moment: Moment, fault: impl FnOnce(Party) -> Fault + 'static) {
        self.trap = Some((moment, Box::new(fault)));
    }

    /// Changes a byte in one frame of this many. A node must survive that, though the log need not.
    pub fn garble(&mut self, one_in: usize) {
        self.env.net.garble(one_in);
    }

    /// While it is rough, messages and disk requests are now and then late, lost or repeated.
    pub(crate) fn set_rough(&mut self, is_rough: bool) {
        self.env.net.set_rough(is_rough);
        self.nodes.iter_mut().for_each(|node| node.disk_mut().is_rough = is_rough);
    }

    pub(crate) fn set_adversary(&mut self, adversary: Rc<RefCell<dyn Adversary>>) {
        self.adversary = Some(adversary);
    }

    /// How many faults the adversary has inflicted.
    pub(crate) fn faults(&self) -> usize {
        self.adversary.as_ref().map_or(0, |adversary| adversary.borrow().faults())
    }

    pub(crate) fn plan_turn(&mut self, delay: u64, turn: Turn) {
        self.plan([(delay, turn)], Event::Adversary);
    }

    pub(crate) fn plan_healing(&mut self, delay: u64, fault: Fault) {
        self.plan([(delay, fault)], Event::Heal);
    }
}
