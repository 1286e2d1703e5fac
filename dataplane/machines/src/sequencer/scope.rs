//! Holding a frame to its token: to the writers that this has opened, and to the streams and cursors in its scope.
//!
//! A stream outside is refused as one that does not exist, and a name outside alike whether it exists or not.

use std::ops::Bound::{Included, Unbounded};

use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::{is_system_stream, stream_name};
use tailrace_wire::message::*;
use tailrace_wire::record::{EntryRange, Record, Records};
use tailrace_wire::scope::{Access, Belonging, Scope};
use tailrace_wire::{
    ClusterState, Frame, Malformed, Message, Refusal, Services, StreamId, TokenNumber, WriterId,
};

use super::ledger::Ledger;

/// A shared stream counts toward nobody's storage.
const SHARED_RECORD_BYTES_MAX: usize = 128;

/// One that has yet to be opened may become anybody's. One that is forgotten is of no use to anybody.
#[inline]
pub(super) fn check_writer(
    ledger: &Ledger,
    writer: WriterId,
    token: TokenNumber,
) -> Result<(), Refusal> {
    let is_own = token == TokenNumber::NONE
        || writer <= ledger.head().writer
            && ledger.writers().token_of(writer).is_none_or(|own| own == token);
    is_own.then_some(()).ok_or(Refusal::ForeignWriter)
}

/// The catalog as one token may use it.
#[derive(Clone, Copy)]
pub(super) struct Scoped<'a> {
    /// `None` has all.
    scope: Option<&'a Scope>,
    ledger: &'a Ledger,
    cluster: &'a ClusterState,
    services: Services,
}

impl<'a> Scoped<'a> {
    #[inline]
    pub fn new(
        token: TokenNumber,
        ledger: &'a Ledger,
        cluster: &'a ClusterState,
        services: Services,
    ) -> Self {
        Self { scope: cluster.scope_of(token), ledger, cluster, services }
    }

    #[inline]
    fn name_of(self, id: StreamId) -> Option<&'a str> {
        self.ledger.catalog().get(id).map(|stream| &*stream.name)
    }

    #[inline]
    pub fn access(self, name: &str) -> Access {
        self.scope.map_or(Access::Full, |scope| {
            self.services.access(self.cluster, scope, name, |id| self.name_of(id))
        })
    }

    pub fn shows_stream(self, id: StreamId) -> bool {
        self.scope.is_none() || self.require(id, Access::Read).is_ok()
    }

    /// Of a stream that it shows. A service's cursor is named for whatever has made it.
    pub fn shows_cursor(self, name: &str) -> bool {
        !self.services.own_cursor(name) || self.access(name) >= Access::Read
    }

    #[inline]
    fn require(self, id: StreamId, needed: Access) -> Result<(), Refusal> {
        match self.name_of(id).map(|name| self.access(name)) {
            Some(access) if access >= needed => Ok(()),
            Some(Access::Find | Access::Read | Access::Fence) => Err(Refusal::OutOfScope),
            _ => Err(Refusal::NoSuchStream),
        }
    }

    /// Returns false if the leader may have a later state that allows it.
    #[inline]
    pub fn check_append(self, entries: EntryRange) -> Result<bool, Refusal> {
        let check = |record: Record| {
            let (id, is_short) = (
                record.header.stream,
                record.ticket().is_none() && record.bytes().len() <= SHARED_RECORD_BYTES_MAX,
            );
            self.require(id, Access::Full).map(|()| true).or_else(|refusal| {
                match self.name_of(id).and_then(|name| self.services.belonging(self.cluster, name))
                {
                    Some(Belonging::Shared) if is_short => Ok(true),
                    Some(Belonging::Unknown) => Ok(false),
                    _ => Err(refusal),
                }
            })
        };
        match self.scope {
            None => Ok(true),
            _ if self.cluster.restoring.is_some() => Err(Refusal::Restoring),
            _ if entries.has_restored => Err(Refusal::OutOfScope),
            _ if entries.lowest_stream == entries.highest_stream
                && self.require(entries.lowest_stream, Access::Full).is_ok() =>
            {
                Ok(true)
            }
            _ => Records(entries.bytes)
                .flatten()
                .try_fold(true, |all, record| Ok(all & check(record)?)),
        }
    }

    /// Listings pass, and leave out what it does not show.
    pub fn check_query(self, frame: Frame) -> Result<Result<(), Refusal>, Malformed> {
        let unless_log =
            |id, needed| if id == StreamId::LOG { Ok(()) } else { self.require(id, needed) };
        let check_writer = |writer| check_writer(self.ledger, writer, frame.token);
        Ok(match frame.kind {
            CloseWriter::KIND => check_writer(frame.head::<CloseWriter>()?.writer),
            ReopenWriter::KIND => {
                let ReopenWriter { writer, stream, .. } = frame.head()?;
                check_writer(writer).and(unless_log(stream, Access::Full))
            }
            _ if self.scope.is_none() => Ok(()),
            OpenWriter::KIND => unless_log(frame.head::<OpenWriter>()?.stream, Access::Fence),
            FindStream::KIND => stream_name(frame.split::<FindStream>()?.1).and_then(|name| {
                (self.access(name) > Access::None).then_some(()).ok_or(Refusal::OutOfScope)
            }),
            CheckTail::KIND => unless_log(frame.head::<CheckTail>()?.stream, Access::Read),
            CheckStored::KIND => unless_log(frame.head::<CheckStored>()?.stream, Access::Read),
            ClaimCursor::KIND => {
                self.check_change(frame.head::<ClaimCursor>()?.stream, Access::Full)
            }
            Amend::KIND => {
                let (Amend { stream, .. }, amendment) = frame.split()?;
                self.check_amendment(stream, Amendment::decode(amendment)?)
            }
            ListStreams::KIND | ListCursors::KIND | CheckState::KIND => Ok(()),
            _ => Err(Refusal::OutOfScope),
        })
    }

    /// A cursor on the whole log would hold every team's streams.
    fn check_change(self, stream: StreamId, needed: Access) -> Result<(), Refusal> {
        match stream {
            _ if self.cluster.restoring.is_some() => Err(Refusal::Restoring),
            StreamId::LOG => Err(Refusal::OutOfScope),
            _ => self.require(stream, needed),
        }
    }

    fn has_dependants(self, stream: StreamId) -> bool {
        let names = self.ledger.catalog().names.range::<str, _>((Included("_"), Unbounded));
        let mut of_system = names.take_while(|(name, _)| is_system_stream(name));
        of_system.any(|(name, _)| {
            self.services.belonging(self.cluster, name) == Some(Belonging::Stream(stream))
        })
    }

    fn check_amendment(self, stream: StreamId, amendment: Amendment) -> Result<(), Refusal> {
        match amendment {
            Amendment::Create(_) | Amendment::Advance(_) | Amendment::ResetTime(_) => {
                Err(Refusal::OutOfScope)
            }
            Amendment::SetCursor(name, _) | Amendment::DeleteCursor(name)
                if self.services.own_cursor(name) =>
            {
                self.check_change(stream, Access::Read)?;
                (self.access(name) == Access::Full).then_some(()).ok_or(Refusal::CursorReserved)
            }
            // What goes with it would be nobody's, and count toward no quota.
            Amendment::Delete
                if self.require(stream, Access::Full).is_ok() && self.has_dependants(stream) =>
            {
                Err(Refusal::StreamHeld)
            }
            _ => self.check_change(stream, Access::Full),
        }
    }
}
