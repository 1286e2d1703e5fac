//! The links that a table host makes to others, its own included.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_tables_session::message::Ping;
use tailrace_wire::control::{SILENCE_TICKS, STUCK_TICKS};
use tailrace_wire::limits::{KIB, MIB};
use tailrace_wire::{Assignment, Endpoint, LinkId, NodeId, Outbox};

use super::VIEW;

const DEFERRED_BYTES: usize = 8 * KIB;
/// Nothing bounds removals but this. A link that is so far behind is closed.
const BACKLOG_BYTES_MAX: usize = 64 * MIB;

#[derive(Default)]
struct Peer {
    link: Option<LinkId>,
    /// Frames that nobody waits for. They leave behind the next one that somebody does.
    deferred: Vec<u8>,
    /// Whether the link has carried a ping.
    is_pinged: bool,
    /// Since it last answered one.
    silent_ticks: u32,
}

impl Peer {
    /// What is lost here is swept up, since the next link's first ping tells of the loss.
    #[inline]
    fn flush(&mut self, outbox: &mut dyn Outbox) {
        match self.link.filter(|_| !self.deferred.is_empty()) {
            Some(link) if outbox.backlog_bytes(link) > BACKLOG_BYTES_MAX => outbox.close(link),
            Some(link) => outbox.buffer(link).extend_from_slice(&self.deferred),
            None => {}
        }
        self.deferred.clear();
    }

    fn ping(&mut self, outbox: &mut dyn Outbox) {
        let Some(link) = self.link else { return };
        let is_first = (!std::mem::replace(&mut self.is_pinged, true)).into();
        outbox.send(link, VIEW, &Ping { is_first, ..Ping::default() }, &[]);
    }
}

#[derive(Default)]
pub(crate) struct Peers(BTreeMap<Assignment, Peer>);

impl Peers {
    pub fn want(&mut self, assignments: BTreeSet<Assignment>) {
        self.0.retain(|assignment, _| assignments.contains(assignment));
        assignments.into_iter().for_each(|assignment| _ = self.0.entry(assignment).or_default());
    }

    pub fn calls(&self) -> impl Iterator<Item = Endpoint> {
        self.0.keys().map(|assignment| assignment.endpoint())
    }

    /// Returns whether it is one of its links.
    pub fn handle_open(&mut self, link: LinkId, endpoint: Endpoint) -> bool {
        let peer = self.0.iter_mut().find(|(assignment, _)| assignment.endpoint() == endpoint);
        peer.map(|(_, peer)| (peer.link, peer.is_pinged) = (Some(link), false)).is_some()
    }

    pub fn handle_close(&mut self, link: LinkId) -> bool {
        self.0.values_mut().any(|peer| peer.link.take_if(|own| *own == link).is_some())
    }

    #[inline]
    pub fn has(&self, link: LinkId) -> bool {
        self.0.values().any(|peer| peer.link == Some(link))
    }

    #[inline]
    pub fn link(&self, assignment: Assignment) -> Option<LinkId> {
        self.0.get(&assignment)?.link
    }

    /// Sends the frames that `write` appends. Returns false if there is no link.
    #[inline]
    pub fn send(
        &mut self,
        assignment: Assignment,
        outbox: &mut dyn Outbox,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let Some(peer @ &mut Peer { link: Some(link), .. }) = self.0.get_mut(&assignment) else {
            return false;
        };
        write(outbox.buffer(link));
        peer.flush(outbox);
        true
    }

    #[inline]
    pub fn defer(&mut self, assignment: Assignment, frame: &[u8], outbox: &mut dyn Outbox) {
        let Some(peer) = self.0.get_mut(&assignment) else { return };
        peer.deferred.extend_from_slice(frame);
        if peer.deferred.len() >= DEFERRED_BYTES {
            peer.flush(outbox);
        }
    }

    pub fn ping_new(&mut self, outbox: &mut dyn Outbox) {
        self.0.values_mut().filter(|peer| !peer.is_pinged).for_each(|peer| peer.ping(outbox));
    }

    /// Returns whether it is one of its links.
    pub fn handle_answer(&mut self, link: LinkId) -> bool {
        let peer = self.0.values_mut().find(|peer| peer.link == Some(link));
        peer.map(|peer| peer.silent_ticks = 0).is_some()
    }

    pub fn handle_tick(&mut self, outbox: &mut dyn Outbox) {
        for peer in self.0.values_mut() {
            peer.flush(outbox);
            peer.silent_ticks = peer.silent_ticks.wrapping_add(1);
            if peer.silent_ticks.is_multiple_of(SILENCE_TICKS) {
                peer.ping(outbox);
            }
        }
    }

    /// After a change of view or of members, silence has a cause that is being dealt with.
    pub fn forgive(&mut self) {
        self.0.values_mut().for_each(|peer| peer.silent_ticks = 0);
    }

    pub fn unreached(&self) -> impl Iterator<Item = NodeId> {
        let is_silent = |peer: &Peer| peer.silent_ticks >= SILENCE_TICKS + STUCK_TICKS;
        self.0
            .iter()
            .filter(move |(_, peer)| is_silent(peer))
            .map(|(assignment, _)| assignment.node)
    }
}
