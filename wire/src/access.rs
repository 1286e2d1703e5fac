//! Who may do what. A handshake earns a link its [`Pass`], and each frame needs some [`Rights`].

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::{Monotonic, NodeId, StateVersion, Timestamp};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
