//! One TCP connection between each two nodes, dialled by the higher id.
//!
//! After the node's own handshake, each side sends a [`Greeting`], and then [`Packet`]s. Each is one
//! line of JSON.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use serde::{Deserialize, Serialize};
use tailrace_control_machines::{Heartbeat, Identity};
use tailrace_nic::dial;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::{
    ClusterState, Endpoint, FoundingConfig, Incarnation, NodeId, NodeInfo, Service, Services,
};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::driver::Event;
use crate::lines::Lines;
use crate::raft::{self, Answer, Call, Raft};

/// The pause before a node that did not answer is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(25);
/// Past these, packets and calls are dropped. Their senders repeat them.
const PACKETS_MAX: usize = 64;
const CALLS_MAX: usize = 16;
/// Of what nodes say to each other. Those of release 0.1.0 name none.
pub(crate) const PEER_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub identity: Identity,
    pub founding_config: FoundingConfig,
    #[serde(default)]
    pub version: u32,
}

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

/// What the task of any connection needs.
#[derive(Clone)]
pub(crate) struct Exchange {
    pub node: NodeId,
    pub greeting: Greeting,
    pub founding: Arc<ClusterState>,
    pub services: Services,
    pub credentials: Credentials,
    pub raft: Raft,
    pub events: mpsc::Sender<Event>,
    /// A connection that is this long without an answer is given up. A new one gets over a
    /// partition far sooner than TCP's own retries would.
    pub patience: Duration,
}

impl Exchange {
    /// Ends once the node is no longer `wanted`, and its link has closed.
    pub async fn keep_dialling(self, node: NodeInfo, wanted: Weak<()>) {
        while wanted.strong_count() > 0 {
            match self.dial(&node).await {
                Ok(stream) => self.clone().converse(node.id, stream).await,
                Err(Denial::Absent(_)) => {}
                Err(denial) => _ = self.events.send(Event::Denied(node.id, denial)).await,
            }
            sleep(RETRY).await;
        }
    }

    /// The node has a higher id, so it hangs up unless it has that to say.
    pub async fn ask_if_removed(self, node: NodeInfo) {
        if let Err(denial @ Denial::Removed(_)) = self.dial(&node).await {
            let _ = self.events.send(Event::Denied(node.id, denial)).await;
        }
    }

    async fn dial(&self, node: &NodeInfo) -> Result<Stream, Denial> {
        let to = Endpoint { node: node.id, service: Service::Control };
        let hello = Hello::new(self.greeting.founding_config.cluster, to, Some(self.node));
        let (address, own, patience) =
            (node.address.clone(), self.credentials.clone(), self.patience);
        let dialled =
            tokio::task::spawn_blocking(move || dial::tcp(&address, &hello, &own, patience));
        Ok(dialled.await.expect("a panic ends the process")?)
    }

    pub async fn converse(self, node: NodeId, stream: Stream) {
        let Ok(Ok((lines, Greeting { identity, founding_config, version }))) =
            timeout(self.patience, self.greet(stream)).await
        else {
            return;
        };
        if let Some(difference) = self.greeting.founding_config.difference(&founding_config) {
            let _ = self.events.send(Event::Differs(node, difference)).await;
            return;
        }
        if version != PEER_VERSION {
            let text = "it runs a release that this one cannot work with. Give every node the same program";
            let _ = self.events.send(Event::Denied(node, Denial::Other(text.into()))).await;
            return;
        }
        let (packets, outgoing) = mpsc::channel(PACKETS_MAX);
        let ticket = Ticket(node, packets.downgrade());
        let link = Link { identity, packets, last_call: 0, calls: BTreeMap::new() };
        let _ = self.events.send(Event::Linked(node, link)).await;
        let _ = self.carry(lines, identity.incarnation, &ticket, outgoing).await;
        let _ = self.events.send(Event::Unlinked(ticket)).await;
    }

    async fn greet(&self, stream: Stream) -> io::Result<(Lines, Greeting)> {
        setsockopt(&stream.socket, sockopt::TcpUserTimeout, &(self.patience.as_millis() as u32))?;
        let mut lines = Lines::new(stream)?;
        lines.send(&self.greeting).await?;
        lines.receive().await.map(|greeting| (lines, greeting))
    }

    async fn carry(
        &self,
        mut lines: Lines,
        from: Incarnation,
        ticket: &Ticket,
        mut outgoing: mpsc::Receiver<Packet>,
    ) -> io::Result<()> {
        let turns = Arc::new(Semaphore::new(CALLS_MAX));
        loop {
            let event = tokio::select! {
                packet = outgoing.recv() => {
                    lines.send(packet.ok_or(io::ErrorKind::ConnectionAborted)?).await?;
                    continue;
                }
                packet = lines.receive() => match packet? {
                    Packet::Heartbeat(heartbeat) => Event::Heartbeat(ticket.clone(), heartbeat),
                    Packet::Answer(id, answer) if answer.is_sound() => Event::Answer(ticket.clone(), id, answer),
                    Packet::Call(id, call) if call.is_sound(from, &self.founding, self.services) => {
                        self.answer(id, call, ticket, &turns);
                        continue;
                    }
                    Packet::Answer(..) | Packet::Call(..) => return Err(io::ErrorKind::InvalidData.into()),
                },
            };
            let _ = self.events.send(event).await;
        }
    }

    /// In a task of its own, since it waits for the disk and heartbeats must not.
    fn answer(&self, id: u64, call: Call, Ticket(_, packets): &Ticket, turns: &Arc<Semaphore>) {
        let Ok(turn) = turns.clone().try_acquire_owned() else { return };
        let (raft, packets) = (self.raft.clone(), packets.clone());
        tokio::spawn(async move {
            if let Some((answer, packets)) = raft::answer(&raft, call).await.zip(packets.upgrade())
            {
                let _ = packets.try_send(Packet::Answer(id, answer));
            }
            drop(turn);
        });
    }
}
