//! What one batch does to the log, and how an [`Order`] spells it.

use zerocopy::IntoBytes;

use crate::catalog::Amendment;
use crate::message::Order;
use crate::{
    BatchNumber, Claim, EntryNumber, Malformed, Position, StreamId, Timestamp, TokenNumber,
    WriterId, take,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opening {
    /// The number that the writer's entries go on from.
    pub last: EntryNumber,
    /// The stream that it has to itself, unless this is [`StreamId::LOG`].
    pub stream: StreamId,
    pub claim: Claim,
    /// If it is opened with a numbered token, no other such token may use it.
    pub token: TokenNumber,
}

/// Why a writer was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Asked,
    /// Its client did not ask for that, and may go on with another writer.
    Expired,
    /// Another has taken its stream over.
    Fenced,
}

impl Ending {
    pub fn decode(code: u64) -> Result<Self, Malformed> {
        let ending = [Self::Asked, Self::Expired, Self::Fenced].get(code as usize).copied();
        ending.ok_or(Malformed("a close of an unknown kind"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Gives positions to entries. Holds an array of [`Span`](crate::message::Span).
    Place(&'a [u8]),
    OpenWriter(WriterId, Opening),
    CloseWriter(WriterId, Ending),
    Amend(StreamId, Amendment<'a>),
}

impl<'a> Action<'a> {
    pub fn decode(order: &Order, mut payload: &'a [u8]) -> Result<Self, Malformed> {
        let (writer, stream) = (WriterId(order.subject), StreamId(order.subject));
        match order.action {
            1 => Ok(Self::Place(payload)),
            2 => {
                let (last, stream, claim) =
                    (take(&mut payload)?, take(&mut payload)?, take(&mut payload)?);
                let token = take(&mut payload).unwrap_or(TokenNumber::NONE);
                Ok(Self::OpenWriter(writer, Opening { last, stream, claim, token }))
            }
            3 => Ok(Self::CloseWriter(writer, Ending::decode(take(&mut payload)?)?)),
            4 => Ok(Self::Amend(stream, Amendment::decode(payload)?)),
            _ => Err(Malformed("a batch of an unknown kind")),
        }
    }

    /// Appends the payload to `buffer`.
    pub fn encode(
        &self,
        batch: BatchNumber,
        first: Position,
        timestamp: Timestamp,
        buffer: &mut Vec<u8>,
    ) -> Order {
        let mut put = |action, subject, payload: &[u8]| {
            buffer.extend_from_slice(payload);
            Order { batch, first, timestamp, action, subject }
        };
        match *self {
            Self::Place(spans) => put(1, 0, spans),
            Self::OpenWriter(writer, Opening { last, stream, claim, token }) => {
                let token = if token == TokenNumber::NONE { &[] } else { token.as_bytes() };
                put(2, writer.0, &[[last.0, stream.0, claim.0].as_bytes(), token].concat())
            }
            Self::CloseWriter(writer, ending) => put(3, writer.0, (ending as u64).as_bytes()),
            Self::Amend(stream, amendment) => put(4, stream.0, &amendment.encode()),
        }
    }
}
