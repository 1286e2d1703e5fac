//! What a client can ask the leader, and the answers.

use std::ops::Range;

use tailrace_wire::catalog::{self, Amendment, Listed, take_name, take_optional_name};
use tailrace_wire::message::*;
use tailrace_wire::{
    CatalogVersion, Claim, EntryNumber, Frame, LinkId, Malformed, Message, Offset, Outbox,
    Position, Refusal, RequestId, StateVersion, StreamId, TokenNumber, ViewNumber, WriterId, items,
    take,
};

use crate::Failure;

/// A writer's hold on a stream. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FencingToken {
    pub stream: StreamId,
    pub claim: Claim,
}

#[derive(Clone, Debug)]
pub enum Query {
    OpenWriter,
    OpenExclusive {
        fencing_token: FencingToken,
        takeover: bool,
    },
    /// Takes the stream over, unless a higher claim has had it.
    OpenByEpoch(FencingToken),
    ReopenWriter(WriterId, FencingToken),
    CloseWriter(WriterId),
    /// The same on a client's behalf, and so without the right to close a service's writer.
    CloseClientWriter(WriterId, TokenNumber),
    FindStream {
        name: String,
        create: bool,
    },
    CheckTail(StreamId),
    /// The same, as far as the shards have it on their disks.
    CheckStored(StreamId),
    CheckState,
    /// Has the leader relay an admin request, as JSON, that was judged at this revision of the state.
    Propose(u64, Vec<u8>),
    /// It is never sent. The session answers once it has a state of this version.
    AwaitState(StateVersion),
    ListStreams {
        after: StreamId,
        through: StreamId,
    },
    /// See [`Query::amend`].
    Amend {
        stream: StreamId,
        seen: CatalogVersion,
        amendment: Vec<u8>,
    },
    /// From this one on.
    ListCursors {
        stream: StreamId,
        name: String,
    },
    /// Begins, renews or ends one reader's use of a cursor.
    ClaimCursor {
        stream: StreamId,
        name: String,
        reader: Claim,
        is_reading: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedStream {
    pub facts: Listed,
    pub name: String,
    /// The cursor that is furthest behind.
    pub holder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedCursor {
    pub facts: catalog::ListedCursor,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With the number that its entries go on from, and the outcomes that its predecessor left.
    WriterOpened(WriterId, EntryNumber, Vec<Outcome>),
    /// With the number of its last entry in the log.
    WriterClosed(EntryNumber),
    StreamFound(StreamId),
    /// With the offsets that the stream has left.
    Tail(Position, Range<Offset>),
    /// The version of the leader's state.
    State(StateVersion),
    Streams {
        version: CatalogVersion,
        /// The highest id that a stream has had.
        last_stream: StreamId,
        page: Vec<ListedStream>,
        more: bool,
    },
    Cursors {
        page: Vec<ListedCursor>,
        more: bool,
    },
}

impl Query {
    pub(crate) fn is_for_writing(&self) -> bool {
        matches!(
            self,
            Self::OpenWriter
                | Self::OpenExclusive { .. }
                | Self::OpenByEpoch(_)
                | Self::ReopenWriter(..)
                | Self::FindStream { create: true, .. }
        )
    }

    pub(crate) fn awaited_state(&self) -> Option<StateVersion> {
        if let Self::AwaitState(version) = *self { Some(version) } else { None }
    }

    /// Lists no stream, and so brings only the catalog's version.
    pub const VERSION: Self = Self::ListStreams { after: StreamId::LOG, through: StreamId::LOG };

    /// It is refused if it would undo an amendment that came after the version `seen`. So what is
    /// left of one call on a broken link cannot undo the next. A trim undoes nothing.
    pub fn amend(stream: StreamId, seen: CatalogVersion, amendment: Amendment) -> Self {
        Self::Amend { stream, seen, amendment: amendment.encode() }
    }

    pub(crate) fn send(
        &self,
        link: LinkId,
        request: RequestId,
        view: ViewNumber,
        outbox: &mut dyn Outbox,
    ) {
        match *self {
            Self::OpenWriter => {
                outbox.send(link, view, &OpenWriter { request, ..OpenWriter::default() }, &[])
            }
            Self::OpenExclusive { fencing_token: FencingToken { stream, claim }, takeover } => {
                outbox.send(
                    link,
                    view,
                    &OpenWriter { request, stream, claim, takeover: takeover.into() },
                    &[],
                )
            }
            Self::OpenByEpoch(FencingToken { stream, claim }) => outbox.send(
                link,
                view,
                &OpenWriter { request, stream, claim, takeover: BY_EPOCH },
                &[],
            ),
            Self::CheckStored(stream) => {
                outbox.send(link, view, &CheckStored { request, stream }, &[])
            }
            Self::CheckState => outbox.send(link, view, &CheckState { request }, &[]),
            Self::Propose(revision, ref json) => {
                outbox.send(link, view, &Propose { request, revision }, json)
            }
            Self::AwaitState(_) => {}
            Self::ReopenWriter(writer, FencingToken { stream, claim }) => {
                outbox.send(link, view, &ReopenWriter { request, writer, stream, claim }, &[])
            }
            Self::CloseWriter(writer) => {
                outbox.send(link, view, &CloseWriter { request, writer }, &[])
            }
            Self::CloseClientWriter(writer, token) => outbox.send_for(
                link,
                view,
                (true, TokenNumber::NONE),
                &CloseWriter { request, writer },
                &token.0.to_le_bytes(),
            ),
            Self::FindStream { ref name, create } => {
                let head = FindStream { request, create: create.into() };
                outbox.send(link, view, &head, name.as_bytes());
            }
            Self::CheckTail(stream) => outbox.send(link, view, &CheckTail { request, stream }, &[]),
            Self::ListStreams { after, through } => {
                outbox.send(link, view, &ListStreams { request, after, through }, &[])
            }
            Self::Amend { stream, seen, ref amendment } => {
                outbox.send(link, view, &Amend { request, stream, seen }, amendment)
            }
            Self::ClaimCursor { stream, ref name, reader, is_reading } => {
                let head = ClaimCursor { request, stream, reader, is_reading: is_reading.into() };
                outbox.send(link, view, &head, name.as_bytes())
            }
            Self::ListCursors { stream, ref name } => {
                outbox.send(link, view, &ListCursors { request, stream }, name.as_bytes())
            }
        }
    }
}

pub(crate) fn decode(frame: Frame) -> Result<(RequestId, Result<Answer, Failure>), Malformed> {
    let (request, answer) = match frame.kind {
        WriterOpened::KIND => {
            let (WriterOpened { request, writer, last }, outcomes) = frame.split()?;
            (request, Answer::WriterOpened(writer, last, items(outcomes)?.collect()))
        }
        WriterClosed::KIND => {
            let WriterClosed { request, last } = frame.head()?;
            (request, Answer::WriterClosed(last))
        }
        StreamFound::KIND => {
            let StreamFound { request, stream } = frame.head()?;
            (request, Answer::StreamFound(stream))
        }
        Tail::KIND => {
            let Tail { request, position, first, next } = frame.head()?;
            (request, Answer::Tail(position, first..next))
        }
        StateChecked::KIND => {
            let StateChecked { request, version } = frame.head()?;
            (request, Answer::State(version))
        }
        Streams::KIND => {
            let (Streams { request, version, last_stream, more }, mut bytes) = frame.split()?;
            let mut page = Vec::new();
            while !bytes.is_empty() {
                let (facts, name) = (take(&mut bytes)?, take_name(&mut bytes)?.into());
                page.push(ListedStream {
                    facts,
                    name,
                    holder: take_optional_name(&mut bytes)?.map(String::from),
                });
            }
            (request, Answer::Streams { version, last_stream, page, more: more != 0 })
        }
        Cursors::KIND => {
            let ((Cursors { request, more }, mut bytes), mut page) = (frame.split()?, Vec::new());
            while !bytes.is_empty() {
                page.push(ListedCursor {
                    facts: take(&mut bytes)?,
                    name: take_name(&mut bytes)?.into(),
                });
            }
            (request, Answer::Cursors { page, more: more != 0 })
        }
        Refused::KIND => {
            let Refused { request, code } = frame.head()?;
            return Ok((request, Err(Failure::Refused(Refusal::from_code(code)))));
        }
        _ => return Err(Malformed("a message that answers no call")),
    };
    Ok((request, Ok(answer)))
}
