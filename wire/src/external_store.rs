//! All that Tailrace asks of an external store: a row of pages, numbered from 1 without gaps.
//!
//! A gateway speaks this on a link to an adapter in its own process. Answers come in any order. An
//! adapter that fails, or does not know an outcome, closes the link. What it was asked may then
//! still be done, at any later time.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits::KIB;
use crate::{ExternalStore, Frame, Malformed, Message};

/// What an external store must take in one page. NATS takes 1 MiB by default.
pub const PAGE_BYTES_MAX: usize = 512 * KIB;
/// Gets that a gateway has out at once. Beside them it has one put at most.
pub const GETS_MAX: usize = 32;

/// A page's place in its external store. From 1; 0 is "none yet".
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable,
)]
#[repr(transparent)]
pub struct Sequence(pub u64);

impl Sequence {
    #[must_use]
    pub const fn plus(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    #[must_use]
    pub const fn minus(self, count: u64) -> Self {
        Self(self.0.saturating_sub(count))
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident = $kind:literal { $($field:ident),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: Sequence),* }

        impl Message for $name { const KIND: u16 = $kind; }
    )*};
}

messages! {
    /// Payload: a page. It is to be added only if it would get this sequence.
    Put = 96 { sequence }
    /// The page is as safe as the external store can make it.
    Taken = 97 { sequence }
    /// The page was not added, since it would have got another sequence.
    Conflict = 98 { sequence }
    Get = 99 { sequence }
    /// Payload: the page, or nothing if the external store does not have it.
    Got = 100 { sequence }
    AskBounds = 101 {}
    /// The external store has no page below `first`, and has never had one past `last`.
    Bounds = 102 { first, last }
    /// The pages below this one are to go. It has no answer.
    Purge = 103 { before }
}

/// What an adapter is asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Put(Sequence, Vec<u8>),
    Get(Sequence),
    Bounds,
    Purge(Sequence),
}

impl Request {
    pub fn decode(frame: Frame) -> Result<Self, Malformed> {
        match frame.kind {
            Put::KIND => {
                frame.split().map(|(Put { sequence }, page)| Self::Put(sequence, page.into()))
            }
            Get::KIND => frame.head().map(|Get { sequence }| Self::Get(sequence)),
            AskBounds::KIND => Ok(Self::Bounds),
            Purge::KIND => frame.head().map(|Purge { before }| Self::Purge(before)),
            _ => Err(Malformed("a message that an external store does not take")),
        }
    }
}

/// How a node proves itself to some NATS servers. It stays in the node's config, and is shown to no others.
/// The files are read for each connection, so they can be renewed while the node runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    pub servers: Vec<String>,
    /// A user's JWT and seed, as `nsc` writes them.
    pub credentials_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Login {
    pub fn check(&self) -> Result<(), &'static str> {
        self.servers.iter().try_for_each(|server| ExternalStore::check_server(server))?;
        let ways = [&self.credentials_file, &self.password_file, &self.token_file];
        let faults = [
            (self.servers.is_empty(), "`servers` is empty"),
            (
                self.user.is_some() != self.password_file.is_some(),
                "`user` and `password_file` go together",
            ),
            (self.cert.is_some() != self.key.is_some(), "`cert` and `key` go together"),
            (
                ways.into_iter().flatten().count() > 1,
                "give only one of `credentials_file`, `password_file` and `token_file`",
            ),
        ];
        faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault)).map_or(Ok(()), Err)
    }

    /// With its relative paths taken from `base`.
    pub fn within(mut self, base: &Path) -> Self {
        let Self { credentials_file, password_file, token_file, ca, cert, key, .. } = &mut self;
        let paths = [credentials_file, password_file, token_file, ca, cert, key];
        paths.into_iter().flatten().for_each(|path| *path = base.join(&*path));
        self
    }
}
