//! The leader's answers to clients.
//!
//! A query waits until all that came before it is ordered, which only split entries and the ceiling
//! can hold up. Its answer is worked out then, from the order as the leader has it, and is sent
//! only when that order is final, and every follower has echoed a round that began after the query
//! came. So it never shows what could be undone, and never comes from a leader that was replaced.

use std::collections::VecDeque;

use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::*;
use tailrace_wire::{
    BatchNumber, Frame, Handled, LinkId, Malformed, Message, Outbox, Refusal, RequestId, Round,
    StreamId, TokenNumber, take,
};
use tracing::{debug, trace};

use super::cursor_readers::CursorReaders;
use super::order::Orderer;
use super::reply::reply;
use super::{Context, streams, writers};
use crate::sequencer::access;

/// Further queries wait on their links.
const ANSWERS_MAX: usize = 2048;
/// More than any query takes.
const QUERY_BYTES_MAX: usize = 4096;

/// A query that waits until this many arrivals have been ordered.
struct Deferred {
    arrivals: u64,
    link: LinkId,
    frame: Vec<u8>,
}

/// It is sent once `batch` is final and every follower has echoed `round`.
struct Answer {
    batch: BatchNumber,
    round: Round,
    link: LinkId,
    frame: Vec<u8>,
}

pub(crate) fn is_query(kind: u16) -> bool {
    matches!(
        kind,
        OpenWriter::KIND
            | ReopenWriter::KIND
            | CloseWriter::KIND
            | FindStream::KIND
            | CheckTail::KIND
            | ListStreams::KIND
            | Amend::KIND
            | ListCursors::KIND
            | ClaimCursor::KIND
            | AskTrims::KIND
            | Enrol::KIND
            | CheckStored::KIND
            | CheckState::KIND
            | Propose::KIND
    )
}

/// A follower's answer to any query.
pub(crate) fn refuse_query(
    link: LinkId,
    frame: Frame,
    outbox: &mut dyn Outbox,
) -> Result<Handled, Malformed> {
    let refused = Refused { request: take(&mut frame.body())?, code: Refusal::NotLeader.code() };
    outbox.send(link, frame.view, &refused, &[]);
    Ok(Handled::Done)
}

#[derive(Default)]
pub(super) struct Queries {
    /// The last round that was begun.
    round: Round,
    answers: VecDeque<Answer>,
    deferred: VecDeque<Deferred>,
    is_asked_for_tail: bool,
    cursor_readers: CursorReaders,
}

impl Queries {
    #[inline]
    pub fn round(&self) -> Round {
        self.round
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.cursor_readers.handle_close(link);
    }

    /// Whether any query waits for entries to be ordered.
    #[inline]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Returns whether it has answered a client that will next wait for all shards to reach the tail.
    #[inline]
    pub fn poll_asked_for_tail(&mut self) -> bool {
        std::mem::take(&mut self.is_asked_for_tail)
    }

    /// Begins a round, if an answer waits for one.
    #[inline]
    pub fn begin_round(&mut self) {
        if self.answers.back().is_some_and(|answer| answer.round > self.round) {
            self.round = self.round.next();
        }
    }

    /// Sends the answers that need wait no longer. Returns whether there were any.
    #[inline]
    pub fn send_answers(
        &mut self,
        final_batch: BatchNumber,
        echoed: Round,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let before = self.answers.len();
        let is_due = |answer: &mut Answer| answer.batch <= final_batch && answer.round <= echoed;
        while let Some(answer) = self.answers.pop_front_if(is_due) {
            outbox.buffer(answer.link).extend_from_slice(&answer.frame);
        }
        self.answers.len() != before
    }

    pub fn handle_query(
        &mut self,
        context: &mut Context,
        link: LinkId,
        frame: Frame,
    ) -> Result<Handled, Malformed> {
        // These need nothing ordered first, and ordering may wait for the answer to a shard.
        let is_aside = matches!(
            frame.kind,
            AskTrims::KIND | Enrol::KIND | CheckStored::KIND | CheckState::KIND | ClaimCursor::KIND
        );
        if self.answers.len() + if is_aside { 0 } else { self.deferred.len() } >= ANSWERS_MAX {
            return Ok(Handled::Later);
        }
        // Every entry that was acknowledged before the query is here.
        if is_aside
            || context.orderer.order_all(context.state, context.buffers, context.now)
                && self.deferred.is_empty()
        {
            self.answer(context, link, frame)?;
        } else {
            self.defer(context.orderer, link, frame)?;
        }
        Ok(Handled::Done)
    }

    fn defer(&mut self, orderer: &Orderer, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        if frame.bytes().len() > QUERY_BYTES_MAX {
            return Err(Malformed("a query past the size limit"));
        }
        trace!(?link, kind = frame.kind, "a query waits for pending entries");
        self.deferred.push_back(Deferred {
            arrivals: orderer.arrivals(),
            link,
            frame: frame.to_vec(),
        });
        Ok(())
    }

    /// Returns whether there was any whose turn had come.
    #[inline]
    pub fn answer_deferred(&mut self, context: &mut Context, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        let ordered = context.orderer.ordered_arrivals();
        while let Some(Deferred { link, frame, .. }) =
            self.deferred.pop_front_if(|deferred| deferred.arrivals <= ordered)
        {
            let frame = Frame::parse(&frame).ok().flatten().expect("it came as a frame");
            if self.answer(context, link, frame).is_err() {
                outbox.close(link);
            }
            any = true;
        }
        any
    }

    fn answer(
        &mut self,
        context: &mut Context,
        link: LinkId,
        frame: Frame,
    ) -> Result<(), Malformed> {
        let (state, orderer, now) = (&mut *context.state, &mut *context.orderer, context.now);
        let request: RequestId = take(&mut frame.body())?;
        self.is_asked_for_tail |= matches!(frame.kind, CheckTail::KIND | CheckStored::KIND);
        let cluster = orderer.cluster().clone();
        let answer = match frame.kind {
            _ if frame.token != TokenNumber::NONE
                && let Err(refusal) = state.scoped(frame.token, &cluster).check_query(frame)? =>
            {
                Err(refusal)
            }
            _ if frame.is_restricted
                && let Err(refusal) =
                    access::vet_query(&state.ledger, frame, orderer.cluster(), state.services)? =>
            {
                Err(refusal)
            }
            OpenWriter::KIND => {
                writers::open_writer(orderer, state, (link, frame.token), frame.head()?, now)
            }
            ReopenWriter::KIND => writers::reopen_writer(orderer, state, link, frame.head()?, now),
            CloseWriter::KIND => writers::close_writer(orderer, state, frame.split()?, now),
            FindStream::KIND => streams::find_stream(orderer, state, frame.split()?, now),
            Amend::KIND => {
                let (query, amendment) = frame.split::<Amend>()?;
                let (after, through) = (StreamId(query.stream.0.saturating_sub(1)), query.stream);
                streams::amend(orderer, state, query, Amendment::decode(amendment)?, now).and_then(
                    |()| {
                        streams::list_streams(
                            state,
                            state.scoped(frame.token, &cluster),
                            ListStreams { request, after, through },
                        )
                    },
                )
            }
            CheckTail::KIND => streams::check_tail(state, frame.head()?),
            CheckStored::KIND => streams::check_stored(state, frame.head()?),
            CheckState::KIND => {
                reply(state.view, StateChecked { request, version: orderer.cluster().version }, &[])
            }
            ListStreams::KIND => {
                streams::list_streams(state, state.scoped(frame.token, &cluster), frame.head()?)
            }
            ListCursors::KIND => {
                streams::list_cursors(state, state.scoped(frame.token, &cluster), frame.split()?)
            }
            ClaimCursor::KIND => (self.cursor_readers.handle_claim(link, frame.split()?))
                .and_then(|()| reply(state.view, Cursors { request, more: 0 }, &[])),
            AskTrims::KIND => streams::tell_trims(state, frame.head()?),
            _ => {
                let Enrol { request, writer } = frame.head()?;
                let open = context.buffers.enrol(&state.ledger, link, writer).into();
                let token = state.ledger.writers().token_of(writer).unwrap_or_default();
                reply(state.view, Enrolled { request, writer, open, token }, &[])
            }
        };
        let refusal = |refusal: Refusal| {
            debug!(?link, kind = frame.kind, ?refusal, "refused a query");
            reply(state.view, Refused { request, code: refusal.code() }, &[])
        };
        let Ok(Some(answer)) = answer.or_else(refusal) else {
            return self.defer(context.orderer, link, frame);
        };
        let (batch, round) = (state.ledger.head().batch, self.round.next());
        self.answers.push_back(Answer { batch, round, link, frame: answer });
        Ok(())
    }
}
