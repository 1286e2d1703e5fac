//! The leader's answers to clients.
//!
//! An answer is worked out at once, from the order as the leader has it. It is sent only when
//! that order is final, and every follower has echoed a round that began after the question came.
//! So it never shows what could be undone, and never comes from a leader that was replaced.

use tailrace_wire::limits::{KIB, STREAMS_MAX, WRITERS_MAX, stream_name};
use tailrace_wire::message::*;
use tailrace_wire::{
    BatchNumber, EntryNumber, Frame, Handled, LinkId, Malformed, Message, Now, Offset, Outbox,
    Refusal, RequestId, Round, StreamId, ViewNumber, encode, take,
};

use super::State;
use super::order::Leader;

/// Further questions wait on their links.
const ANSWERS_MAX: usize = 2048;
const PAGE_BYTES: usize = 16 * KIB;

pub(super) struct Answer {
    pub batch: BatchNumber,
    pub round: Round,
    pub link: LinkId,
    pub frame: Vec<u8>,
}

pub(super) fn is_question(kind: u16) -> bool {
    matches!(
        kind,
        OpenWriter::KIND
            | ReopenWriter::KIND
            | CloseWriter::KIND
            | FindStream::KIND
            | CheckTail::KIND
            | ListStreams::KIND
    )
}

/// A follower's answer to any question.
pub(super) fn refuse(
    link: LinkId,
    frame: Frame,
    outbox: &mut dyn Outbox,
) -> Result<Handled, Malformed> {
    let refused = Refused { request: take(&mut frame.body())?, code: Refusal::NotLeader.code() };
    outbox.send(link, frame.view, &refused, &[]);
    Ok(Handled::Done)
}

type Reply = Result<Vec<u8>, Refusal>;

fn reply(view: ViewNumber, head: impl Message, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    encode(&mut frame, view, &head, payload);
    frame
}

impl Leader {
    pub(super) fn handle_question(
        &mut self,
        state: &mut State,
        link: LinkId,
        frame: Frame,
        now: Now,
    ) -> Result<Handled, Malformed> {
        // Every entry that was acknowledged before the question is here, so this is a barrier.
        if self.answers.len() >= ANSWERS_MAX || !self.order_all(state, now) {
            return Ok(Handled::Later);
        }
        let request: RequestId = take(&mut frame.body())?;
        let answer = match frame.kind {
            OpenWriter::KIND => self.open_writer(state, link, request, EntryNumber(0), now),
            ReopenWriter::KIND => self.reopen_writer(state, link, frame.head()?, now),
            CloseWriter::KIND => self.close_writer(state, frame.head()?, now),
            FindStream::KIND => self.find_stream(state, frame.split()?, now),
            CheckTail::KIND => check_tail(state, frame.head()?),
            _ => Ok(list_streams(state, frame.head()?)),
        };
        let refusal = |why: Refusal| reply(state.view, Refused { request, code: why.code() }, &[]);
        let frame = answer.unwrap_or_else(refusal);
        let (batch, round) = (state.ledger.head.batch, self.round.next());
        self.answers.push_back(Answer { batch, round, link, frame });
        Ok(Handled::Done)
    }

    fn open_writer(
        &mut self,
        state: &mut State,
        link: LinkId,
        request: RequestId,
        last: EntryNumber,
        now: Now,
    ) -> Reply {
        let writer = state.ledger.head.writer.next();
        if state.ledger.writers.len() >= WRITERS_MAX {
            return Err(Refusal::TooManyWriters);
        }
        self.order(state, Action::OpenWriter(writer, last), now);
        state.ledger.writers.entry(writer).and_modify(|writer| writer.route = Some(link));
        Ok(reply(state.view, WriterOpened { request, writer, last }, &[]))
    }

    fn reopen_writer(
        &mut self,
        state: &mut State,
        link: LinkId,
        ReopenWriter { request, writer }: ReopenWriter,
        now: Now,
    ) -> Reply {
        // The expiry that the client met may have been undone by a view change.
        if state.ledger.open_writer(writer).is_some() {
            self.order(state, Action::ExpireWriter(writer), now);
        }
        let expired = state.ledger.closed_writer(writer).filter(|closed| closed.expired != 0);
        let last = expired.ok_or(state.ledger.refusal_for(writer))?.last;
        self.open_writer(state, link, request, last, now)
    }

    fn close_writer(
        &mut self,
        state: &mut State,
        CloseWriter { request, writer }: CloseWriter,
        now: Now,
    ) -> Reply {
        if state.ledger.open_writer(writer).is_some() {
            self.order(state, Action::CloseWriter(writer), now);
        }
        let last = state.ledger.closed_writer(writer).ok_or(state.ledger.refusal_for(writer))?.last;
        Ok(reply(state.view, WriterClosed { request, last }, &[]))
    }

    fn find_stream(
        &mut self,
        state: &mut State,
        (question, name): (FindStream, &[u8]),
        now: Now,
    ) -> Reply {
        let (name, new) = (stream_name(name)?, state.ledger.head.stream.next());
        let stream = match state.ledger.names.get(name) {
            Some(&stream) => stream,
            None if question.create == 0 => return Err(Refusal::NoSuchStream),
            None if state.ledger.streams.len() >= STREAMS_MAX => {
                return Err(Refusal::TooManyStreams);
            }

            None => {
                self.order(state, Action::CreateStream(new, name), now);
                new
            }
        };
        Ok(reply(state.view, StreamFound { request: question.request, stream }, &[]))
    }
}

fn check_tail(state: &State, CheckTail { request, stream }: CheckTail) -> Reply {
    let position = state.ledger.head.position;
    let offset = match stream {
        StreamId::LOG => Offset(position.0),
        _ => state.ledger.stream(stream).ok_or(Refusal::NoSuchStream)?.next,
    };
    Ok(reply(state.view, Tail { request, position, offset }, &[]))
}

fn list_streams(state: &State, ListStreams { request, after }: ListStreams) -> Vec<u8> {
    let (mut page, mut id) = (Vec::new(), after.next());
    while let Some(stream) = state.ledger.stream(id).filter(|_| page.len() < PAGE_BYTES) {
        Listed::encode(&mut page, id, stream.next, &stream.name);
        id = id.next();
    }
    reply(state.view, Streams { request, more: state.ledger.stream(id).is_some().into() }, &page)
}
