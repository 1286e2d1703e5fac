//! All connections of a broker, and the bounds on what they may hold.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use tailrace_wire::Monotonic;
use tailrace_wire::limits::{MIB, STRANGERS_MAX};
use tracing::debug;

use crate::call::{Answer, Body, ConnectionId};
use crate::connection::Connection;
use crate::limits::{BUFFERED_BYTES_MAX, MS};

const STRANGER_NS: u64 = 10_000 * MS;
/// As in Kafka. It also ends the connections of hosts that have vanished.
const IDLE_NS: u64 = 600_000 * MS;
const QUIET_NS: u64 = 1000 * MS;
/// The buffers are summed up whenever they may have grown by this much.
const AUDIT_BYTES: usize = 32 * MIB;

#[derive(Debug, PartialEq, Eq)]
pub enum Output {
    Send(ConnectionId, Bytes),
    /// After one more try to send what is left. The broker has forgotten the connection.
    Close(ConnectionId),
}

#[derive(Default)]
pub(crate) struct Connections {
    all: BTreeMap<ConnectionId, Connection>,
    last: ConnectionId,
    strangers: BTreeSet<ConnectionId>,
    /// Those that may have a request to begin.
    pub ready: BTreeSet<ConnectionId>,
    /// Those that have been closed, until the broker has dropped their requests.
    pub closed: Vec<ConnectionId>,
    pub outputs: VecDeque<Output>,
    unaudited_bytes: usize,
}

impl Connections {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.all.get_mut(&id)
    }

    pub fn add(&mut self, connection: Connection) -> ConnectionId {
        self.last.0 += 1;
        if connection.standing.pass().is_none() {
            self.make_room_for_stranger();
            self.strangers.insert(self.last);
        }
        self.all.insert(self.last, connection);
        self.last
    }

    /// Drops the oldest stranger of the host that has the most, so that one host's flood costs no other its turn.
    fn make_room_for_stranger(&mut self) {
        self.strangers
            .retain(|id| self.all.get(id).is_some_and(|own| own.standing.pass().is_none()));
        if self.strangers.len() >= STRANGERS_MAX {
            let mut hosts = BTreeMap::<&str, (usize, ConnectionId)>::new();
            self.strangers
                .iter()
                .for_each(|&id| hosts.entry(&self.all[&id].host).or_insert((0, id)).0 += 1);
            let (_, oldest) = hosts.into_values().max().expect("there are strangers");
            self.close(oldest, "there are too many that have shown no token");
        }
    }

    /// Notes that the connection has news, for which it holds so many more bytes.
    pub fn stir(&mut self, id: ConnectionId, bytes: usize) -> Option<&mut Connection> {
        self.unaudited_bytes += bytes;
        self.all.get_mut(&id).inspect(|_| _ = self.ready.insert(id))
    }

    pub fn close(&mut self, id: ConnectionId, cause: &str) {
        if let Some(connection) = self.all.remove(&id) {
            debug!(host = connection.host, "closing a Kafka connection: {cause}");
            self.closed.push(id);
            self.outputs.push_back(Output::Close(id));
        }
    }

    pub fn close_where(&mut self, cause: &str, is_hit: impl Fn(&Connection) -> bool) {
        let hit = self.all.iter().filter(|(_, connection)| is_hit(connection)).map(|(&id, _)| id);
        Vec::from_iter(hit).into_iter().for_each(|id| self.close(id, cause));
    }

    pub fn handle_answer(&mut self, Answer(call, body): Answer) {
        let id = call.connection;
        let bytes = if let Body::Frame(frame) = &body { frame.len() } else { 0 };
        let Some(connection) = self.stir(id, bytes) else { return };
        connection.handle_answer(call.number, body);
        while let Some(body) = self.all.get_mut(&id).and_then(Connection::poll_answer) {
            match body {
                Body::Frame(frame) => self.outputs.push_back(Output::Send(id, frame)),
                Body::Nothing => {}
                Body::Fallback | Body::Close => {
                    self.close(id, "an error has no other way to its client")
                }
            }
        }
    }

    /// If the buffers are too large, closes those with much in them that have stood still for longest.
    pub fn audit(&mut self) {
        if self.unaudited_bytes < AUDIT_BYTES {
            return;
        }
        self.unaudited_bytes = 0;
        let mut bytes: usize = self.all.values().map(Connection::buffered_bytes).sum();
        let usual_bytes = bytes / self.all.len().max(1) / 2;
        let large = self.all.iter().filter(|(_, own)| own.buffered_bytes() >= usual_bytes);
        let large =
            large.filter(|_| bytes > BUFFERED_BYTES_MAX).map(|(&id, own)| (own.active_at, id));
        for (_, id) in BTreeSet::from_iter(large) {
            if bytes > BUFFERED_BYTES_MAX {
                bytes -= self.all[&id].buffered_bytes();
                self.close(id, "the broker's buffers are full");
            }
        }
    }

    pub fn handle_tick(&mut self, now: Monotonic) {
        self.close_where("it has shown no token", |own| {
            own.standing.pass().is_none() && now.since(own.opened_at) > STRANGER_NS
        });
        self.close_where("it is idle", |own| own.is_idle() && now.since(own.active_at) > IDLE_NS);
        let quiet = self.all.values_mut().filter(|own| now.since(own.active_at) > QUIET_NS);
        quiet.for_each(Connection::shrink);
    }
}
