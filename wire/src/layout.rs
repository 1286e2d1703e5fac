//! The shards: who holds each, and which positions it takes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{NodeId, Position, ShardId, StateVersion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub node: NodeId,
    /// The version that made it a replica, or last found it short. What it said before is void.
    pub since: StateVersion,
    /// Whether it has all the shard's records that the sequencers have freed.
    pub complete: bool,
}

/// Another system that keeps a shard's records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExternalStore {
    JetStream { servers: Vec<String>, stream: String },
}

impl ExternalStore {
    /// How the names of a cluster's streams begin.
    pub fn prefix(cluster: crate::ClusterId) -> String {
        format!("tailrace-{cluster}-")
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let Self::JetStream { servers, stream } = self;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if servers.is_empty() || stream.is_empty() || !stream.bytes().all(is_plain) {
            return Err("a JetStream shard needs a server, and a stream with a plain name");
        }
        servers.iter().try_for_each(|server| Self::check_server(server))
    }

    pub fn check_server(url: &str) -> Result<(), &'static str> {
        if url.contains('@') {
            return Err(
                "a server's URL may hold no credentials, since every client can read it. Name them under [[jetstream]] in the nodes' config",
            );
        }
        let is_host = |host: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
            !host.is_empty() && host.bytes().all(is_allowed)
        };
        let parts = url
            .strip_prefix("nats://")
            .or(url.strip_prefix("tls://"))
            .and_then(|rest| rest.rsplit_once(':'));
        let is_sound = |(host, port): (&str, &str)| {
            is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0)
        };
        parts
            .is_some_and(is_sound)
            .then_some(())
            .ok_or("a server is written as nats://HOST:PORT or tls://HOST:PORT")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// For an external store, the one node that is its gateway.
    pub replicas: Vec<Replica>,
    /// All its records lie in these. Each end is where a view began, or is [`Position::MAX`].
    pub positions: Range<Position>,
    /// It takes no new split entries, and retires once those that it has are ordered.
    pub retiring: bool,
    #[serde(rename = "black_box")]
    pub external_store: Option<ExternalStore>,
}

impl Shard {
    pub fn new(replicas: Vec<Replica>, from: Position) -> Self {
        Self { replicas, positions: from..Position::MAX, retiring: false, external_store: None }
    }

    /// It still serves what it has, and takes no more.
    pub fn is_retired(&self) -> bool {
        self.positions.end != Position::MAX
    }

    /// It takes records, and is not about to stop.
    pub fn is_lasting(&self) -> bool {
        !self.retiring && !self.is_retired()
    }

    pub fn takes_payloads(&self) -> bool {
        self.is_lasting() && self.external_store.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// By id. None is ever removed.
    pub shards: Vec<Shard>,
    /// How many of them the cluster was founded with.
    pub founded: usize,
}

impl Layout {
    /// Long enough to copy in bulk, and short enough to spread a batch over the shards.
    pub const STRIPE_RECORDS: u64 = 64;

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + Clone + use<> {
        (0..self.shards.len() as u16).map(ShardId)
    }

    pub fn shard(&self, shard: ShardId) -> &Shard {
        &self.shards[usize::from(shard.0)]
    }

    pub fn replicas(&self, shard: ShardId) -> &[Replica] {
        &self.shard(shard).replicas
    }

    pub fn replica(&self, shard: ShardId, node: NodeId) -> Option<Replica> {
        self.replicas(shard).iter().find(|replica| replica.node == node).copied()
    }

    /// The stripes that `position` lies among.
    pub fn stripes(&self, position: Position) -> Stripes {
        let ends =
            self.shards.iter().flat_map(|shard| [shard.positions.start, shard.positions.end]);
        let from = ends.clone().filter(|&end| end <= position).max().unwrap_or_default();
        let until = ends.filter(|&end| end > position).min().unwrap_or(Position::MAX);
        let shards = self.shard_ids().filter(|&id| self.shard(id).positions.contains(&position));
        Stripes { positions: from..until, shards: shards.collect() }
    }

    /// Whether every position has a shard.
    pub(crate) fn is_seamless(&self) -> bool {
        let ends =
            self.shards.iter().filter(|shard| shard.is_retired()).map(|shard| shard.positions.end);
        let has_shard = |end| self.shards.iter().any(|shard| shard.positions.contains(&end));
        ends.chain([Position(0)]).all(has_shard)
            && self.shards.iter().all(|shard| shard.positions.start <= shard.positions.end)
    }
}

/// Inline placement, between two changes of layout: positions go to the shards in turn.
#[derive(Clone, Debug, Default)]
pub struct Stripes {
    pub positions: Range<Position>,
    shards: Vec<ShardId>,
}

impl Stripes {
    #[inline]
    pub fn shard_of(&self, position: Position) -> ShardId {
        self.shards[(position.0 / Layout::STRIPE_RECORDS % self.shards.len() as u64) as usize]
    }
}
