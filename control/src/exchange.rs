//! One TCP connection between each two nodes, dialled by the higher id.
//!
//! After the node's own handshake, each side sends a [`Greeting`], and then [`Packet`]s. Each is one
//! line of JSON.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use serde::{Deserialize, Serialize};
use tailrace_control_machines::Identity;
use tailrace_nic::dial;
use tailrace_nic::tls::{Credentials, Stream};
use tailrace_wire::handshake::{Denial, Hello};
use tailrace_wire::{
    ClusterState, Endpoint, FoundingConfig, Incarnation, Level, NodeId, NodeInfo, Outdated,
    Service, Services,
};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use crate::event::Event;
use crate::lines::Lines;
use crate::links::{Link, Packet, RETRY, Ticket};
use crate::raft::{self, Call, Raft, Storage};

/// Past these, packets and calls are dropped. Their senders repeat them.
const PACKETS_MAX: usize = 64;
const CALLS_MAX: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub identity: Identity,
    pub founding_config: FoundingConfig,
    /// The cluster's, as far as the sender knows.
    pub level: Level,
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
    pub storage: Storage,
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
        let Ok(Ok((lines, Greeting { identity, founding_config, level }))) =
            timeout(self.patience, self.greet(stream)).await
        else {
            return;
        };
        if let Some(difference) = self.greeting.founding_config.difference(&founding_config) {
            let _ = self.events.send(Event::Differs(node, difference)).await;
            return;
        }
        // Raft must not hear from either side of such a link, since it would save what it is told.
        let (level_max, own_level) = (self.greeting.identity.level_max, self.storage.level());
        if level > level_max {
            let _ = self
                .events
                .send(Event::Outdated(Outdated { cluster: level, node: level_max }))
                .await;
            return;
        }
        if own_level > identity.level_max {
            let text = format!("it cannot run the cluster's level {own_level}");
            let _ = self.events.send(Event::Denied(node, Denial::Other(text))).await;
            return;
        }
        let (packets, outgoing) = mpsc::channel(PACKETS_MAX);
        let ticket = Ticket(node, packets.downgrade());
        let link = Link::new(identity, packets);
        let _ = self.events.send(Event::Linked(node, link)).await;
        let _ = self.carry(lines, identity.incarnation, &ticket, outgoing).await;
        let _ = self.events.send(Event::Unlinked(ticket)).await;
    }

    async fn greet(&self, stream: Stream) -> io::Result<(Lines, Greeting)> {
        setsockopt(&stream.socket, sockopt::TcpUserTimeout, &(self.patience.as_millis() as u32))?;
        let mut lines = Lines::new(stream)?;
        lines.send(Greeting { level: self.storage.level(), ..self.greeting.clone() }).await?;
        lines.receive().await.map(|greeting| (lines, greeting))
    }

    async fn carry(
        &self,
        mut lines: Lines,
        from: Incarnation,
        ticket: &Ticket,
        mut outgoing: mpsc::Receiver<Packet>,
    ) -> io::Result<()> {
        let (turns, level_max) =
            (Arc::new(Semaphore::new(CALLS_MAX)), self.greeting.identity.level_max);
        loop {
            let event = tokio::select! {
                packet = outgoing.recv() => {
                    lines.send(packet.ok_or(io::ErrorKind::ConnectionAborted)?).await?;
                    continue;
                }
                packet = lines.receive() => match packet? {
                    Packet::Heartbeat(heartbeat) => Event::Heartbeat(ticket.clone(), heartbeat),
                    Packet::Answer(id, answer) if answer.is_sound() => Event::Answer(ticket.clone(), id, answer),
                    // The level has risen since the greeting.
                    Packet::Call(_, call) if let Some(cluster) = call.level().filter(|&level| level > level_max) => {
                        Event::Outdated(Outdated { cluster, node: level_max })
                    }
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
