//! The leader opens and closes writers, and decides who has a stream to itself.

use tailrace_wire::limits::WRITERS_MAX;
use tailrace_wire::message::{
    BY_EPOCH, CloseWriter, OpenWriter, ReopenWriter, WriterClosed, WriterOpened,
};
use tailrace_wire::{
    Action, Ending, EntryNumber, LinkId, Now, Opening, Refusal, StreamId, TokenNumber, WriterId,
    take,
};
use tracing::debug;
use zerocopy::IntoBytes;

use super::order::Orderer;
use super::reply::{Reply, reply};
use crate::sequencer::ledger::Stream;
use crate::sequencer::scope::check_writer;
use crate::sequencer::state::State;

pub(super) fn open_writer(
    orderer: &mut Orderer,
    state: &mut State,
    (link, token): (LinkId, TokenNumber),
    OpenWriter { request, stream, claim, takeover }: OpenWriter,
    now: Now,
) -> Reply {
    let is_outdated = |stream: &Stream| takeover == BY_EPOCH && stream.facts.claim > claim;
    if state.ledger.catalog().get(stream).is_some_and(is_outdated) {
        return Err(Refusal::Fenced);
    }
    let opening = Opening { last: EntryNumber(0), stream, claim, token };
    let Some(writer) = open(orderer, state, link, opening, takeover != 0, now)? else {
        return Ok(None);
    };
    reply(state.view, WriterOpened { request, writer, last: opening.last }, &[])
}

pub(super) fn reopen_writer(
    orderer: &mut Orderer,
    state: &mut State,
    link: LinkId,
    ReopenWriter { request, writer, stream, claim }: ReopenWriter,
    now: Now,
) -> Reply {
    // The expiry that the client met may have been undone by a view change.
    if !orderer.close(state, writer, Ending::Expired, now) {
        return Ok(None);
    }
    let closed =
        state.ledger.writers().get_closed(writer).ok_or(state.ledger.refusal_for(writer))?;
    let facts = state.ledger.catalog().get(stream).map(|stream| stream.facts);
    match Ending::decode(closed.ending.into()) {
        // Nobody else may have had the stream meanwhile, or written to it.
        Ok(Ending::Expired)
            if facts
                .is_none_or(|facts| (facts.claim, facts.parted) == (claim, facts.tail.offset)) =>
        {
            let (last, outcomes) = (closed.last, state.ledger.writers().outcomes_of(writer));
            let opening = Opening { last, stream, claim, token: closed.token };
            let Some(writer) = open(orderer, state, link, opening, false, now)? else {
                return Ok(None);
            };
            reply(state.view, WriterOpened { request, writer, last }, outcomes.as_bytes())
        }
        Ok(Ending::Expired | Ending::Fenced) => Err(Refusal::Fenced),
        _ => Err(Refusal::WriterClosed),
    }
}

/// Returns `None` while the stream's owner has entries that are pending.
fn open(
    orderer: &mut Orderer,
    state: &mut State,
    link: LinkId,
    opening: Opening,
    takes_over: bool,
    now: Now,
) -> Result<Option<WriterId>, Refusal> {
    if state.ledger.writers().count() >= WRITERS_MAX {
        return Err(Refusal::TooManyWriters);
    }
    if opening.stream != StreamId::LOG {
        let facts = state.ledger.catalog().get(opening.stream).ok_or(Refusal::NoSuchStream)?.facts;
        let ending = match state.ledger.writers().get_open(facts.owner) {
            Some(_) if facts.claim != opening.claim && takes_over => Ending::Fenced,
            Some(_) if facts.claim != opening.claim => return Err(Refusal::StreamOwned),
            // With the same claim, the answer to this very query has been lost.
            _ => Ending::Expired,
        };
        if !orderer.close(state, facts.owner, ending, now) {
            return Ok(None);
        }
        if ending == Ending::Fenced {
            debug!(name: "WriterFenced", writer = %facts.owner, stream = %opening.stream, "fencing a writer whose stream is taken over");
        }
    }
    let writer = state.ledger.head().writer.next();
    orderer.order(state, Action::OpenWriter(writer, opening), now);
    state.ledger.writer_mut(writer).expect("it was just opened").attach(link);
    debug!(%writer, stream = %opening.stream, last = %opening.last, "opened a writer");
    Ok(Some(writer))
}

pub(super) fn close_writer(
    orderer: &mut Orderer,
    state: &mut State,
    (CloseWriter { request, writer }, mut owner): (CloseWriter, &[u8]),
    now: Now,
) -> Reply {
    check_writer(&state.ledger, writer, take(&mut owner).unwrap_or(TokenNumber::NONE))?;
    if !orderer.close(state, writer, Ending::Asked, now) {
        return Ok(None);
    }
    let last =
        state.ledger.writers().get_closed(writer).ok_or(state.ledger.refusal_for(writer))?.last;
    reply(state.view, WriterClosed { request, last }, &[])
}
