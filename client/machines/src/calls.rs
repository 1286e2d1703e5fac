//! Questions to the leader. Each is safe to ask again, and is when its link breaks.

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::message::*;
use tailrace_wire::{
    EntryNumber, Frame, LinkId, Malformed, Message, Offset, Outbox, Position, Refusal, RequestId,
    StreamId, ViewNumber, WriterId,
};

use crate::routes::Routes;
use crate::{Failure, Topic};

#[derive(Clone, Debug)]
pub enum Question {
    OpenWriter,
    ReopenWriter(WriterId),
    CloseWriter(WriterId),
    FindStream { name: String, create: bool },
    CheckTail(StreamId),
    ListStreams { after: StreamId },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedStream {
    pub id: StreamId,
    pub name: String,
    pub next_offset: Offset,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With the number that its entries go on from.
    WriterOpened(WriterId, EntryNumber),
    /// With the number of its last entry in the log.
    WriterClosed(EntryNumber),
    StreamFound(StreamId),
    Tail(Position, Offset),
    Streams {
        page: Vec<ListedStream>,
        more: bool,
    },
}

impl Question {
    fn send(&self, link: LinkId, request: RequestId, view: ViewNumber, outbox: &mut dyn Outbox) {
        match *self {
            Self::OpenWriter => outbox.send(link, view, &OpenWriter { request }, &[]),
            Self::ReopenWriter(writer) => {
                outbox.send(link, view, &ReopenWriter { request, writer }, &[])
            }
            Self::CloseWriter(writer) => {
                outbox.send(link, view, &CloseWriter { request, writer }, &[])
            }
            Self::FindStream { ref name, create } => {
                let head = FindStream { request, create: create.into() };
                outbox.send(link, view, &head, name.as_bytes());
            }
            Self::CheckTail(stream) => outbox.send(link, view, &CheckTail { request, stream }, &[]),
            Self::ListStreams { after } => {
                outbox.send(link, view, &ListStreams { request, after }, &[])
            }
        }
    }
}

fn decode(frame: Frame) -> Result<(RequestId, Result<Answer, Failure>), Malformed> {
    let (request, answer) = match frame.kind {
        WriterOpened::KIND => {
            let WriterOpened { request, writer, last } = frame.head()?;
            (request, Answer::WriterOpened(writer, last))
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
            let Tail { request, position, offset } = frame.head()?;
            (request, Answer::Tail(position, offset))
        }
        Streams::KIND => {
            let (Streams { request, more }, mut bytes) = frame.split()?;
            let mut page = Vec::new();
            while !bytes.is_empty() {
                let (Listed { stream, next_offset, .. }, name) = Listed::take(&mut bytes)?;
                page.push(ListedStream { id: stream, name: name.to_owned(), next_offset });
            }
            (request, Answer::Streams { page, more: more != 0 })
        }
        Refused::KIND => {
            let Refused { request, code } = frame.head()?;
            return Ok((request, Err(Failure::Refused(Refusal::from_code(code)))));
        }
        _ => return Err(Malformed("a message that answers no call")),
    };
    Ok((request, Ok(answer)))
}

struct Call {
    question: Question,
    ticks: u32,
    /// Whether anyone will take the answer.
    wanted: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    open: BTreeMap<RequestId, Call>,
    unsent: VecDeque<RequestId>,
    answered: BTreeMap<RequestId, Result<Answer, Failure>>,
}

impl Calls {
    pub fn ask(&mut self, request: RequestId, question: Question) {
        self.open.insert(request, Call { question, ticks: 0, wanted: true });
        self.unsent.push_back(request);
    }

    pub fn take(&mut self, request: RequestId) -> Option<Result<Answer, Failure>> {
        self.answered.remove(&request)
    }

    pub fn abandon(&mut self, request: RequestId) {
        self.answered.remove(&request);
        self.open.entry(request).and_modify(|call| call.wanted = false);
    }

    fn finish(
        &mut self,
        request: RequestId,
        result: Result<Answer, Failure>,
        news: &mut Vec<Topic>,
    ) {
        if self.open.remove(&request).is_some_and(|call| call.wanted) {
            self.answered.insert(request, result);
            news.push(Topic::Call(request));
        }
    }

    pub fn handle_frame(&mut self, frame: Frame, news: &mut Vec<Topic>) -> Result<(), Malformed> {
        decode(frame).map(|(request, result)| self.finish(request, result, news))
    }

    pub fn handle_down(&mut self) {
        self.unsent = self.open.keys().copied().collect();
    }

    pub fn waited_ticks(&self) -> u32 {
        self.open.first_key_value().map_or(0, |(_, call)| call.ticks)
    }

    pub fn handle_tick(&mut self, routes: &Routes, news: &mut Vec<Topic>) {
        self.open.values_mut().for_each(|call| call.ticks += 1);
        // The oldest call has the lowest id.
        while let Some((&request, call)) = self.open.first_key_value()
            && let Some(failure) = routes.failure([routes.calls()].into_iter(), call.ticks)
        {
            self.finish(request, Err(failure), news);
        }
        self.unsent.retain(|request| self.open.contains_key(request));
    }

    #[inline]
    pub fn transmit(&mut self, view: ViewNumber, routes: &mut Routes, outbox: &mut dyn Outbox) {
        if self.unsent.is_empty() || !routes.want(routes.calls()) {
            return;
        }
        for request in self.unsent.drain(..) {
            if let Some(call) = self.open.get(&request) {
                call.question.send(routes.calls(), request, view, outbox);
            }
        }
    }
}
