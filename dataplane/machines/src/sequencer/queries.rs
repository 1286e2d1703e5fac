//! The leader's answers to clients.
//!
//! A query waits until all that came before it is ordered, which only split entries and the
//! ceiling can hold up. Its answer is worked out then, from the order as the leader has it, and is sent only when
//! that order is final, and every follower has echoed a round that began after the query came.
//! So it never shows what could be undone, and never comes from a leader that was replaced.

use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::*;
use tailrace_wire::{
    BatchNumber, Frame, Handled, LinkId, Malformed, Message, Now, Outbox, Refusal, RequestId,
    Round, ViewNumber, encode, take,
};

use super::order::Leader;
use super::{State, streams};

/// Further queries wait on their links.
const ANSWERS_MAX: usize = 2048;
/// More than any query takes.
const QUERY_BYTES_MAX: usize = 4096;

/// A query that waits until this many arrivals have been ordered.
pub(super) struct Deferred {
    arrivals: u64,
    link: LinkId,
    frame: Vec<u8>,
}

pub(super) struct Answer {
    pub batch: BatchNumber,
    pub round: Round,
    pub link: LinkId,
    pub frame: Vec<u8>,
}

pub(super) fn is_query(kind: u16) -> bool {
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
            | AskTrims::KIND
            | Enrol::KIND
            | CheckStored::KIND
            | CheckState::KIND
            | Propose::KIND
    )
}

/// A follower's answer to any query.
pub(super) fn refuse(
    link: LinkId,
    frame: Frame,
    outbox: &mut dyn Outbox,
) -> Result<Handled, Malformed> {
    let refused = Refused { request: take(&mut frame.body())?, code: Refusal::NotLeader.code() };
    outbox.send(link, frame.view, &refused, &[]);
    Ok(Handled::Done)
}

/// An answer, or `None` if the query has to wait for entries that came after it.
pub(super) type Reply = Result<Option<Vec<u8>>, Refusal>;

pub(super) fn reply(view: ViewNumber, head: impl Message, payload: &[u8]) -> Reply {
    let mut frame = Vec::new();
    encode(&mut frame, view, &head, payload);
    Ok(Some(frame))
}

impl Leader {
    pub(super) fn handle_query(
        &mut self,
        state: &mut State,
        link: LinkId,
        frame: Frame,
        now: Now,
    ) -> Result<Handled, Malformed> {
        // These need nothing ordered first, and ordering may wait for the answer to a shard.
        let is_aside = matches!(
            frame.kind,
            AskTrims::KIND | Enrol::KIND | CheckStored::KIND | CheckState::KIND
        );
        if self.answers.len() + if is_aside { 0 } else { self.deferred.len() } >= ANSWERS_MAX {
            return Ok(Handled::Later);
        }
        // Every entry that was acknowledged before the query is here.
        if is_aside || self.order_all(state, now) && self.deferred.is_empty() {
            self.answer(state, link, frame, now)?;
        } else {
            self.defer(link, frame)?;
        }
        Ok(Handled::Done)
    }

    fn defer(&mut self, link: LinkId, frame: Frame) -> Result<(), Malformed> {
        if frame.bytes().len() > QUERY_BYTES_MAX {
            return Err(Malformed("a query past the size limit"));
        }
        let mut copy = Vec::new();
        frame.pass_on(&mut copy);
        self.deferred.push_back(Deferred { arrivals: self.arrivals, link, frame: copy });
        Ok(())
    }

    /// Returns whether there was any whose turn had come.
    #[inline]
    pub(super) fn answer_deferred(
        &mut self,
        state: &mut State,
        now: Now,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let mut any = false;
        let ordered = self.pending.front().map_or(self.arrivals, |next| next.number);
        while let Some(Deferred { link, frame, .. }) =
            self.deferred.pop_front_if(|deferred| deferred.arrivals <= ordered)
        {
            let frame = Frame::parse(&frame).ok().flatten().expect("it came as a frame");
            if self.answer(state, link, frame, now).is_err() {
                outbox.close(link);
            }
            any = true;
        }
        any
    }

    fn answer(
        &mut self,
        state: &mut State,
        link: LinkId,
        frame: Frame,
        now: Now,
    ) -> Result<(), Malformed> {
        let request: RequestId = take(&mut frame.body())?;
        let answer = match frame.kind {
            _ if frame.is_restricted
                && let Err(refusal) =
                    state.ledger.vet_restricted_query(frame, &self.cluster, state.services)? =>
            {
                Err(refusal)
            }
            OpenWriter::KIND => self.open_writer(state, link, frame.head()?, now),
            ReopenWriter::KIND => self.reopen_writer(state, link, frame.head()?, now),
            CloseWriter::KIND => self.close_writer(state, frame.head()?, now),
            FindStream::KIND => self.find_stream(state, frame.split()?, now),
            Amend::KIND => {
                let (query, amendment) = frame.split()?;
                self.amend(state, query, Amendment::decode(amendment)?, now)
            }
            CheckTail::KIND => streams::check_tail(state, frame.head()?),
            CheckStored::KIND => streams::check_stored(state, frame.head()?),
            CheckState::KIND => {
                reply(state.view, StateChecked { request, version: self.cluster.version }, &[])
            }
            ListStreams::KIND => streams::list_streams(state, frame.head()?),
            ListCursors::KIND => streams::list_cursors(state, frame.split()?),
            AskTrims::KIND => streams::tell_trims(state, frame.head()?),
            _ => self.payload_buffers.enrol(state, link, frame.head()?),
        };
        let refusal = |why: Refusal| reply(state.view, Refused { request, code: why.code() }, &[]);
        let Ok(Some(answer)) = answer.or_else(refusal) else { return self.defer(link, frame) };
        let (batch, round) = (state.ledger.head.batch, self.round.next());
        self.answers.push_back(Answer { batch, round, link, frame: answer });
        Ok(())
    }
}
