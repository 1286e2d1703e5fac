//! The control plane's links and messages, on their way to a process.

use std::sync::Arc;

use tailrace_control_machines::{Heartbeat, Identity, RaftStatus, Term};
use tailrace_wire::control::Directive;
use tailrace_wire::{Boot, ClusterState, Now};

use crate::net::Port;
use crate::node::Process;
use crate::world::{MS, Party, US, World, node_of};

/// A control link that is cut for this long breaks.
const LINK_TICKS: u32 = 20;

/// What reaches a process, apart from frames and its disk.
pub(crate) enum Mail {
    Link(Party, Option<Identity>),
    Heartbeat(Party, Boot, Box<Heartbeat>),
    Raft(RaftStatus),
    Committed(Arc<ClusterState>),
    Proposed(Term, bool),
    Direct(Directive),
}

impl World {
    pub(crate) fn mail(&mut self, to: Party, mail: Mail) {
        let nodes = self.nodes.len();
        let (queue, from) = match mail {
            Mail::Link(from, _) | Mail::Heartbeat(from, ..) => (from, from),
            Mail::Direct(_) => (nodes + 1, to),
            _ => (nodes, to),
        };
        let is_late =
            self.net.is_rough && self.net.are_cores_late && matches!(mail, Mail::Direct(_));
        let lag = if is_late { self.random.spread(US..20 * MS) } else { 0 };
        let time = self.now + lag + self.net.latency(from, to, &mut self.random);
        let Some(process) = &mut self.nodes[to].process else { return };
        process.mail[queue].push_back((time, mail));
        self.net.wake(to, time);
    }

    pub(crate) fn known_state(&self, node: Party) -> Option<&Arc<ClusterState>> {
        self.nodes[node].process.as_ref().map(|process| process.monitor.state())
    }

    /// Makes or breaks `party`'s control link to `other`, as TCP and the dialler would. The higher id dials,
    /// if it knows of the lower.
    pub(crate) fn tend_link(&mut self, party: Party, other: Party, is_tick: bool) {
        let (identity, can_dial) = (self.nodes[other].identity(), self.nodes[other].is_running());
        let is_silent = !self.net.reaches(party, other) || self.nodes[other].is_off;
        let own = self.nodes[party].identity();
        let may_link = self.known_state(party.max(other)).is_some_and(|cluster_state| {
            cluster_state.members.contains_key(&node_of(party.min(other)))
        });
        let has_removed = [(party, other), (other, party)].into_iter().any(|(one, other)| {
            self.known_state(one)
                .is_some_and(|cluster_state| cluster_state.has_removed(node_of(other)))
        });
        // A member that it asks tells a node of its removal.
        let is_asked = self
            .known_state(party)
            .is_some_and(|cluster_state| cluster_state.members.contains_key(&node_of(other)));
        let is_told = self.known_state(other).is_some_and(|cluster_state| {
            cluster_state.version.0 > 0 && cluster_state.has_removed(node_of(party))
        });
        self.nodes[party].is_removed |= is_tick && is_asked && is_told && can_dial && !is_silent;
        let Some(process) = self.nodes[party].process.as_mut().filter(|_| party != other) else {
            return;
        };
        let (boot, cut_ticks) = &mut process.links[other];
        *cut_ticks = if is_silent { *cut_ticks + u32::from(is_tick) } else { 0 };
        if boot.is_some()
            && (*cut_ticks > LINK_TICKS
                || !is_silent && *boot != identity.map(|identity| identity.boot)
                || has_removed && is_tick)
        {
            self.set_link(party, other, None);
        } else if boot.is_none() && !is_silent && can_dial && is_tick && may_link && !has_removed {
            self.set_link(party, other, identity);
            self.set_link(other, party, own);
        }
    }

    pub(crate) fn set_link(&mut self, party: Party, other: Party, to: Option<Identity>) {
        if let Some(process) = &mut self.nodes[party].process {
            process.links[other] = (to.map(|to| to.boot), 0);
            self.mail(party, Mail::Link(other, to));
        }
    }

    /// Gives a node's roles a directive that no monitor gave.
    pub fn direct(&mut self, node: Party, directive: Directive) {
        self.mail(node, Mail::Direct(directive));
    }
}

impl Process {
    pub fn take_mail(&mut self, now: Now, port: &mut Port) -> bool {
        let (monitor, mut any) = (&mut self.monitor, false);
        for queue in &mut self.mail {
            while let Some((_, mail)) = queue.pop_front_if(|(time, _)| *time <= now.monotonic.0) {
                any = true;
                match mail {
                    Mail::Link(from, identity) => monitor.handle_link(node_of(from), identity),
                    Mail::Heartbeat(from, boot, _) if self.links[from].0 != Some(boot) => {}
                    Mail::Heartbeat(from, _, heartbeat) => monitor
                        .handle_heartbeat(node_of(from), *heartbeat, now)
                        .expect("it is sound"),
                    Mail::Raft(status) => monitor.handle_raft(status),
                    Mail::Committed(state) => monitor.handle_committed(state).expect("it is sound"),
                    Mail::Proposed(term, committed) => {
                        monitor.handle_proposed(term, committed, now)
                    }
                    Mail::Direct(directive) => self.host.handle_directive(&directive, now, port),
                }
            }
        }
        any
    }
}
