//! What every role looks like to whatever drives it.

use std::any::Any;

use tailrace_ssd::{Done, Request, StorageError};
use tailrace_wire::control::{Directive, RolesReport};
use tailrace_wire::{
    Endpoint, Frame, Handled, LinkId, Malformed, Monotonic, NodeId, Now, Outbox, TokenNumber,
};

use crate::metrics::Metrics;

/// Who is at the other end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// One of the machine's own [`calls`](Machine::calls).
    Called(Endpoint),
    /// A [dial](Machine::poll_dial) of its own, with this ticket.
    Dialled(LinkId),
    Node(NodeId),
    Client,
    /// Whoever it is, its frames belong on this other link.
    Joined(LinkId),
}

/// A protocol machine. Frames, disk results and the time go in; frames, disk requests and a
/// deadline come out.
///
/// The `handle_` methods do what someone is waiting for, such as acknowledging. `poll` does the
/// rest, and is called only after those answers have left.
pub trait Machine: Any {
    /// Adds the links that the machine wants open. Each is dialled again whenever it closes, and
    /// closed when it is no longer wanted. This may change with a directive, or with news.
    fn calls(&self, _wanted: &mut Vec<Endpoint>) {}

    /// A link to dial once, with a ticket of the machine's choice. Asked after a `poll` that had
    /// work.
    fn poll_dial(&mut self) -> Option<(Endpoint, LinkId)> {
        None
    }

    fn handle_undialled(&mut self, _ticket: LinkId) {}

    fn handle_open(&mut self, link: LinkId, peer: Peer);

    /// The link that has just opened is held to this token.
    fn handle_token(&mut self, _link: LinkId, _token: TokenNumber) {}

    fn handle_close(&mut self, link: LinkId, outbox: &mut dyn Outbox);

    /// An error closes the link, and leaves the machine sound.
    fn handle_frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed>;

    fn handle_directive(&mut self, _directive: &Directive, _now: Now, _outbox: &mut dyn Outbox) {}

    /// Adds the machine's part. Its host has measured `disk_lag`.
    fn report(&self, _disk_lag: u32, _report: &mut RolesReport) {}

    /// Adds what it has measured.
    fn measure(&self, _metrics: &mut Metrics) {}

    /// Asked after a `poll` that had work: whether its calls or its report have changed in a way
    /// that should not wait for a tick, or it has damage to tell of.
    fn poll_news(&mut self) -> bool {
        false
    }

    /// Its host holds a write that a full disk has refused, and tries it again. Or it no longer
    /// does.
    fn handle_disk_space(&mut self, _is_lacking: bool) {}

    /// An error means that the disk is retired, and the machine with it.
    fn handle_done(&mut self, _done: Done, _outbox: &mut dyn Outbox) -> Result<(), StorageError> {
        Ok(())
    }

    /// Does a bounded slice of background work. Returns whether there was any. After none, it is
    /// called again only for an input, at the deadline, or if it has looked at a backlog.
    fn poll(&mut self, _now: Now, _outbox: &mut dyn Outbox) -> bool {
        false
    }

    fn poll_request(&mut self) -> Option<Request> {
        None
    }

    /// Stored data that was found unreadable, and was not served.
    fn poll_damage(&mut self) -> Option<StorageError> {
        None
    }

    /// When `poll` is next due, if nothing else happens first.
    fn deadline(&self) -> Option<Monotonic> {
        None
    }

    /// The memory that entries take until they are on the shards.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Begins a clean stop. From here on only `poll_request` and `handle_done` are called.
    fn stop(&mut self) {}

    /// Whether all that the machine answers for is on its disk.
    fn is_stopped(&self) -> bool {
        true
    }
}
