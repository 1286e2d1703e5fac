//! The first exchange on every connection, inside TLS if the cluster has credentials. The caller sends a
//! [`Hello`]:
//!
//! ```text
//! 0            8        10        12        13     14      16        24   28     32      64
//! ┌────────────┬────────┬─────────┬─────────┬──────┬───────┬─────────┬────┬──────┬───────┐
//! │ "TAILRACE" │ lowest │ highest │ service │ rdma │ shard │ cluster │ to │ from │ token │
//! └────────────┴────────┴─────────┴─────────┴──────┴───────┴─────────┴────┴──────┴───────┘
//! ```
//!
//! The caller offers the [`Level`]s from `lowest` to `highest`. The highest bit of `shard` is set by a client that writes. A node keeps some of its connections for those.
//!
//! The node answers with a [`Welcome`], and `length` bytes of text: the reason if it refuses, a
//! [`NodeStatus`](crate::NodeStatus) or its metrics as JSON if that was asked for, its queue pair's address if `rdma` is 1, and
//! otherwise nothing.
//!
//! ```text
//! 0            8       10     12        16       20
//! ┌────────────┬───────┬──────┬─────────┬────────┬────────┐
//! │ "TAILRACE" │ level │ zero │ refused │ length │ text … │
//! └────────────┴───────┴──────┴─────────┴────────┴────────┘
//! ```
//!
//! `level` is the highest that the node's program has, so both ends know the highest that they have in common. Both
//! layouts are the same at every level, so that any two releases can tell that they have none.

use std::fmt;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits::MIB;
use crate::{ClusterId, Endpoint, Level, Malformed, NodeId, Service, ShardId};

const WRITES: u16 = 1 << 15;
const MAGIC: [u8; 8] = *b"TAILRACE";
/// The socket in a node's data directory over which it hands out rings.
pub const RING_SOCKET: &str = "ring.sock";

/// A token's random bytes, or zeros for none. Only [`reveal`](Self::reveal) prints them.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// Lets a scanner for leaked secrets find one, and a later format be told from this.
    const PREFIX: &str = "tailrace1_";

    /// Takes what `reveal` gives, however an editor has saved it.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim().strip_prefix(Self::PREFIX)?;
        BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Self)
    }

    pub fn reveal(&self) -> String {
        format!("{}{}", Self::PREFIX, BASE64_URL_SAFE_NO_PAD.encode(self.0))
    }

    pub fn is_none(&self) -> bool {
        self.0 == [0; 32]
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    magic: [u8; 8],
    lowest: Level,
    /// Zero from release 0.1.0.
    highest: Level,
    service: u8,
    rdma: u8,
    shard: ShardId,
    pub cluster: ClusterId,
    pub to: NodeId,
    from: NodeId,
    pub token: Secret,
}

const _: () = assert!(size_of::<Hello>() == 64);

impl Hello {
    /// `from` is the calling node, or `None` for a client.
    pub fn new(cluster: ClusterId, to: Endpoint, from: Option<NodeId>) -> Self {
        let (service, shard) = match to.service {
            Service::NodeStatus => (1, ShardId(0)),
            Service::Sequencer => (2, ShardId(0)),
            Service::Shard(shard) => (3, shard),
            Service::Agent => (4, ShardId(0)),
            Service::StateWatch => (5, ShardId(0)),
            Service::Control => (6, ShardId(0)),
            Service::Probe => (7, ShardId(0)),
            Service::Core(core) => (8, ShardId(core)),
            Service::Metrics => (9, ShardId(0)),
            Service::ExternalStore(shard) => (0, shard),
        };
        let (magic, from, token) = (MAGIC, from.unwrap_or_default(), Secret::default());
        Self {
            magic,
            lowest: Level::LOWEST,
            highest: Level::HIGHEST,
            service,
            rdma: 0,
            shard,
            cluster,
            to: to.node,
            from,
            token,
        }
    }

    pub fn offering(self, levels: RangeInclusive<Level>) -> Self {
        Self { lowest: *levels.start(), highest: *levels.end(), ..self }
    }

    /// The highest level that the caller has in common with this release.
    pub fn common_level(&self) -> Result<Level, Denial> {
        let (lowest, highest) = (self.lowest, self.highest.max(self.lowest));
        let (own_lowest, own_highest) = (Level::LOWEST, Level::HIGHEST);
        let remedy = match highest.min(own_highest) {
            common if common >= lowest.max(own_lowest) => return Ok(common),
            _ if highest < own_lowest => "Give the caller a later release",
            _ => "Give the node a later release",
        };
        Err(Denial::Other(format!(
            "the node speaks protocol levels {own_lowest} to {own_highest}, and the caller {lowest} to {highest}. {remedy}"
        )))
    }

    pub fn by_rdma(self) -> Self {
        Self { rdma: 1, ..self }
    }

    pub fn writing_if(self, writes: bool) -> Self {
        Self { shard: ShardId(self.shard.0 | if writes { WRITES } else { 0 }), ..self }
    }

    pub fn writes(&self) -> bool {
        self.shard.0 & WRITES != 0
    }

    pub fn wants_rdma(&self) -> bool {
        self.rdma == 1
    }

    /// Asks whichever node answers for its [`NodeStatus`](crate::NodeStatus).
    pub fn status() -> Self {
        Self::new(ClusterId(0), Endpoint { node: NodeId(0), service: Service::NodeStatus }, None)
    }

    /// Whether a connection that has sent `bytes` so far may yet turn out to be Tailrace's.
    pub fn may_start_with(bytes: &[u8]) -> bool {
        bytes.iter().zip(MAGIC).all(|(&byte, expected)| byte == expected)
    }

    /// `None` if this release knows no such service, or no such way to reach it.
    pub fn service(&self) -> Option<Service> {
        let number = self.shard.0 & !WRITES;
        match self.service {
            _ if self.rdma > 1 => None,
            1 => Some(Service::NodeStatus),
            2 => Some(Service::Sequencer),
            3 => Some(Service::Shard(ShardId(number))),
            4 => Some(Service::Agent),
            5 => Some(Service::StateWatch),
            6 => Some(Service::Control),
            7 => Some(Service::Probe),
            8 => Some(Service::Core(number)),
            9 => Some(Service::Metrics),
            _ => None,
        }
    }

    pub fn from(&self) -> Option<NodeId> {
        (self.from != NodeId(0)).then_some(self.from)
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Welcome {
    magic: [u8; 8],
    level: Level,
    zero: u16,
    refused: u32,
    length: u32,
}

const _: () = assert!(size_of::<Welcome>() == 20);

impl Welcome {
    /// The whole answer.
    pub fn encode(answer: Result<&str, &Denial>) -> Vec<u8> {
        let (refused, text) = match answer {
            Ok(text) => (0, text),
            Err(Denial::Other(text) | Denial::Absent(text)) => (1, &text[..]),
            Err(Denial::Limit(text)) => (2, &text[..]),
            Err(Denial::NoRdma(text)) => (3, &text[..]),
            Err(Denial::Forbidden(text)) => (4, &text[..]),
            Err(Denial::Removed(text)) => (5, &text[..]),
        };
        let length = text.len() as u32;
        let head = Self { magic: MAGIC, level: Level::HIGHEST, zero: 0, refused, length };
        [head.as_bytes(), text.as_bytes()].concat()
    }

    /// The length of the text that follows.
    pub fn text_bytes(&self) -> Result<usize, Malformed> {
        let sound = self.magic == MAGIC && self.length as usize <= 8 * MIB;
        sound.then_some(self.length as usize).ok_or(Malformed("it is not a Tailrace node"))
    }

    /// The answer that this head and its `text` make.
    pub fn decode(&self, text: String) -> Result<String, Denial> {
        match self.refused {
            _ if self.level < Level::LOWEST => Err(Denial::Other(format!(
                "the node speaks protocol level {}, and this program needs {} or more. Give the node a later release",
                self.level,
                Level::LOWEST
            ))),
            0 => Ok(text),
            2 => Err(Denial::Limit(text)),
            3 => Err(Denial::NoRdma(text)),
            4 => Err(Denial::Forbidden(text)),
            5 => Err(Denial::Removed(text)),
            _ => Err(Denial::Other(text)),
        }
    }
}

/// Why there is no connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The node has no room for it, so the caller should not wait.
    #[error("{0}")]
    Limit(String),
    /// One end cannot use RDMA, so TCP may do.
    #[error("{0}")]
    NoRdma(String),
    /// One end has not proved that it may talk to the other, so the caller should not wait.
    #[error("{0}")]
    Forbidden(String),
    /// The caller is a node that the cluster has removed.
    #[error("{0}")]
    Removed(String),
    /// No node answered at all.
    #[error("{0}")]
    Absent(String),
    #[error("{0}")]
    Other(String),
}

impl From<std::io::Error> for Denial {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|other| Self::Absent(other.to_string()))
    }
}
