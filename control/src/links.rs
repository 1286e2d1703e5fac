//! The connections that are open to other nodes' control planes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tailrace_control_machines::{Heartbeat, Identity};
use tailrace_wire::{Incarnation, NodeId};
use tokio::sync::{mpsc, oneshot};

use crate::raft::{Answer, Call};

/// The pause before a node that did not answer is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(25);
#[derive(Serialize, Deserialize)]
pub(crate) enum Packet {
    Heartbeat(Box<Heartbeat>),
    Call(u64, Call),
    Answer(u64, Answer),
}

/// To drop it closes the connection.
pub(crate) struct Link {
    pub identity: Identity,
    packets: mpsc::Sender<Packet>,
    last_call: u64,
    calls: BTreeMap<u64, oneshot::Sender<Answer>>,
}

/// Tells a connection from a later one to the same node.
#[derive(Clone)]
pub(crate) struct Ticket(pub NodeId, pub mpsc::WeakSender<Packet>);

impl Link {
    pub fn new(identity: Identity, packets: mpsc::Sender<Packet>) -> Self {
        Self { identity, packets, last_call: 0, calls: BTreeMap::new() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Links(Arc<Mutex<BTreeMap<NodeId, Link>>>);

impl Links {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<NodeId, Link>> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn is_current(&self, Ticket(node, packets): &Ticket) -> bool {
        let same = |(link, own): (&Link, mpsc::Sender<_>)| link.packets.same_channel(&own);
        self.lock().get(node).zip(packets.upgrade()).is_some_and(same)
    }

    pub fn send(&self, node: NodeId, heartbeat: Box<Heartbeat>) {
        if let Some(link) = self.lock().get(&node) {
            let _ = link.packets.try_send(Packet::Heartbeat(heartbeat));
        }
    }

    /// A call reaches only the incarnation that it is for.
    pub fn call(
        &self,
        node: NodeId,
        to: Incarnation,
        call: Call,
    ) -> Option<oneshot::Receiver<Answer>> {
        let (mut links, (sender, receiver)) = (self.lock(), oneshot::channel());
        let link = links.get_mut(&node).filter(|link| link.identity.incarnation == to)?;
        link.last_call += 1;
        link.packets.try_send(Packet::Call(link.last_call, call)).ok()?;
        link.calls.retain(|_, waiting| !waiting.is_closed());
        link.calls.insert(link.last_call, sender);
        Some(receiver)
    }

    pub fn handle_answer(&self, node: NodeId, id: u64, answer: Answer) {
        if let Some(waiting) = self.lock().get_mut(&node).and_then(|link| link.calls.remove(&id)) {
            let _ = waiting.send(answer);
        }
    }
}
