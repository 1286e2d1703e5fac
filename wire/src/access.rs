//! Who may do what. A handshake earns a link its [`Pass`], and each frame needs some [`Rights`].

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::catalog::Amendment;
use crate::message::*;
use crate::{ClusterState, Frame, Message, Monotonic, NodeId, StateVersion, Timestamp};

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

impl Rights {
    /// Whatever is not listed, or cannot be parsed, is for nodes alone.
    #[inline]
    pub fn needed_for(frame: Frame) -> Self {
        match frame.kind {
            Append::KIND | Payloads::KIND | Release::KIND => Self::Write,
            Change::KIND | ChangeAfter::KIND => Self::Write,
            OpenWriter::KIND | ReopenWriter::KIND | CloseWriter::KIND => Self::Write,
            Get::KIND | Seek::KIND | Scan::KIND | Describe::KIND => Self::Read,
            Subscribe::KIND | Credit::KIND | Cancel::KIND => Self::Read,
            CheckTail::KIND | CheckStored::KIND | CheckState::KIND => Self::Read,
            ListStreams::KIND | ListCursors::KIND => Self::Read,
            FindStream::KIND => match frame.head() {
                Ok(FindStream { create: 0, .. }) => Self::Read,
                _ => Self::Write,
            },
            Amend::KIND => match frame.split::<Amend>().and_then(|its| Amendment::decode(its.1)) {
                Ok(Amendment::SetCursor(..) | Amendment::DeleteCursor(_)) => Self::Write,
                _ => Self::Admin,
            },
            Propose::KIND | Verify::KIND | AskTrims::KIND => Self::Admin,
            _ => Self::Node,
        }
    }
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

    pub fn is_revoked(&self, state: &ClusterState) -> bool {
        match *self {
            Self::Free => false,
            Self::Token(digest, _) => state.token(digest).is_none(),
            Self::Node(node) => state.has_removed(node),
        }
    }
}
