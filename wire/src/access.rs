//! Who may do what. A handshake earns a link its [`Pass`], and each frame needs some [`Rights`].

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::scope::Scope;
use crate::{Monotonic, NodeId, StateVersion, Timestamp, TokenNumber};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rights {
    Read,
    Write,
    Admin,
    /// No token has these.
    Node,
}

impl fmt::Display for Rights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
            Self::Node => "node",
        })
    }
}

/// The SHA-256 of a token's secret. Every client sees it, and none can work the secret out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(pub [u8; 32]);

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        BASE64_STANDARD.encode(digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
        bytes.try_into().map(Self).or(Err("a digest is 32 bytes in Base64"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub rights: Rights,
    pub digest: Digest,
    pub created: Timestamp,
    /// Without one, its rights hold for the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    /// What each node takes from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_bytes_per_s: Option<u64>,
    /// It may add nothing once one copy of the streams in its scope is so large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_bytes: Option<u64>,
}

impl Token {
    pub fn new(name: String, rights: Rights, digest: Digest, created: Timestamp) -> Self {
        Self {
            name,
            rights,
            digest,
            created,
            scope: None,
            rate_bytes_per_s: None,
            storage_bytes: None,
        }
    }

    /// Whether it has a scope or a quota, and so needs [`Level::TEAMS`](crate::Level::TEAMS).
    pub fn is_limited(&self) -> bool {
        self.scope.is_some() || self.rate_bytes_per_s.or(self.storage_bytes).is_some()
    }

    /// What its frames carry. It comes of the digest, and the controller takes no second token with the same.
    #[inline]
    pub fn number(&self) -> TokenNumber {
        let bits = u16::from_le_bytes([self.digest.0[0], self.digest.0[1]]) >> 1;
        TokenNumber(if self.is_limited() { bits.max(1).into() } else { 0 })
    }
}

impl TokenNumber {
    pub const NONE: Self = Self(0);
}

/// A node that has the state of this `version` may serve its tokens `until` then. A revocation is complete
/// once a majority knows of it and every lease from before has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TokenLease {
    pub version: StateVersion,
    pub until: Monotonic,
}

/// What the other end of a link has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Nothing was asked of it: the cluster has no credentials, or this end has made the call.
    Free,
    Token(Digest, Rights),
    Node(NodeId),
}

impl Pass {
    #[inline]
    pub fn rights(&self) -> Rights {
        if let Self::Token(_, rights) = *self { rights } else { Rights::Node }
    }
}
