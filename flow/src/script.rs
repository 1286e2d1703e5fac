//! Talks with the log that take many steps, written as `async` functions.
//!
//! There is no runtime. Whoever has a [`Script`] polls it with a session, and the script gets at that
//! only through the closures that it gives to [`Log::until`].

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker};
use std::{fmt, future};

use tailrace_client_machines::tables::{Job, Wishing};
use tailrace_client_machines::{Answer, Failure, Question, ReadRange, Session, Step, Terms};
use tailrace_flow_plan::Mistake;
use tailrace_wire::catalog::Amendment;
use tailrace_wire::record::{Draft, Record};
use tailrace_wire::tables::Wish;
use tailrace_wire::{
    ClusterState, Malformed, Monotonic, Offset, Outbox, Position, Refusal, RequestId, StreamId,
    WriterId,
};

pub struct Context<'a> {
    pub session: &'a mut Session,
    pub outbox: &'a mut dyn Outbox,
    pub now: Monotonic,
    /// When it should be polled again, if nothing happens before.
    pub due: Monotonic,
}

impl<'a> Context<'a> {
    pub fn new(session: &'a mut Session, outbox: &'a mut dyn Outbox, now: Monotonic) -> Self {
        Self { session, outbox, now, due: Monotonic::MAX }
    }

    /// Whether that time has come. If not, it has the next poll come then.
    pub fn has_reached(&mut self, time: Monotonic) -> bool {
        if self.now < time {
            self.due = self.due.min(time);
        }
        self.now >= time
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    Log(Failure),
    File(Mistake),
    Other(String),
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Log(failure)
    }
}

impl From<Malformed> for Trouble {
    fn from(malformed: Malformed) -> Self {
        Self::Log(malformed.into())
    }
}

impl From<Mistake> for Trouble {
    fn from(mistake: Mistake) -> Self {
        Self::File(mistake)
    }
}

impl From<String> for Trouble {
    fn from(text: String) -> Self {
        Self::Other(text)
    }
}

impl From<&str> for Trouble {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Log(Failure::Refused(refusal)) => refusal.fmt(formatter),
            Self::Log(Failure::Objected(objection)) => objection.1.fmt(formatter),
            Self::Log(Failure::Garbled(malformed)) => malformed.fmt(formatter),
            Self::Log(failure) => write!(formatter, "{failure:?}"),
            Self::File(mistake) => mistake.fmt(formatter),
            Self::Other(text) => text.fmt(formatter),
        }
    }
}

/// What a script has in the session just now.
#[derive(Clone, Copy)]
enum Open {
    Call(RequestId),
    Job(RequestId),
    Reader(RequestId),
    Writer(WriterId),
}

type Wait = Box<dyn FnMut(&mut Context) -> bool>;

#[derive(Clone, Default)]
pub struct Log {
    wait: Rc<RefCell<Option<Wait>>>,
    open: Rc<Cell<Option<Open>>>,
}

pub struct Script<T> {
    future: Pin<Box<dyn Future<Output = Result<T, Trouble>>>>,
    log: Log,
}

impl<T> Script<T> {
    pub fn new(body: impl AsyncFnOnce(&Log) -> Result<T, Trouble> + 'static) -> Self {
        let log = Log::default();
        Self { log: log.clone(), future: Box::pin(async move { body(&log).await }) }
    }

    /// It must not be polled again after it has given its result.
    pub fn poll(&mut self, context: &mut Context) -> Option<Result<T, Trouble>> {
        loop {
            let has_ended = |wait: &mut Wait| wait(context);
            if !self.log.wait.borrow_mut().as_mut().is_none_or(has_ended) {
                return None;
            }
            self.log.wait.take();
            let polled = self.future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
            if let Poll::Ready(result) = polled {
                return Some(result);
            }
        }
    }

    /// Empties the slot once its script has ended.
    pub(crate) fn poll_slot(
        slot: &mut Option<Self>,
        context: &mut Context,
    ) -> Option<Result<T, Trouble>> {
        slot.as_mut()?.poll(context).inspect(|_| *slot = None)
    }

    pub fn cancel(self, context: &mut Context) {
        self.log.close(context);
    }
}

impl Log {
    /// Waits until `ready` gives a value.
    pub async fn until<T: 'static>(
        &self,
        mut ready: impl FnMut(&mut Context) -> Option<T> + 'static,
    ) -> T {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let wait =
            move |context: &mut Context| ready(context).map(|it| slot.replace(Some(it))).is_some();
        self.wait.replace(Some(Box::new(wait)));
        future::poll_fn(|_| result.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn with<T: 'static>(&self, act: impl FnOnce(&mut Context) -> T + 'static) -> T {
        let mut act = Some(act);
        self.until(move |context| act.take().map(|act| act(context))).await
    }

    pub async fn pause(&self, ns: u64) {
        let end = self.with(move |context| context.now.plus(ns)).await;
        self.until(move |context| context.has_reached(end).then_some(())).await
    }

    fn close(&self, context: &mut Context) {
        match self.open.take() {
            Some(Open::Call(request)) => context.session.abandon(request),
            Some(Open::Job(topic)) => context.session.end_job(topic),
            Some(Open::Reader(reader)) => context.session.remove_reader(reader, context.outbox),
            Some(Open::Writer(writer)) => {
                let writer = context.session.remove_writer(writer, context.outbox);
                let request = context.session.ask(Question::CloseWriter(writer));
                context.session.abandon(request);
            }
            None => {}
        }
    }

    async fn holding<T: 'static>(
        &self,
        open: Open,
        mut ready: impl FnMut(&mut Context) -> Option<T> + 'static,
    ) -> T {
        self.open.set(Some(open));
        let log = Self { wait: Rc::default(), open: self.open.clone() };
        self.until(move |context| ready(context).inspect(|_| log.close(context))).await
    }

    pub async fn ask(&self, question: Question) -> Result<Answer, Failure> {
        let request = self.with(|context| context.session.ask(question)).await;
        self.holding(Open::Call(request), move |context| context.session.take_answer(request)).await
    }

    /// Returns a state that meets the wish, or without one the leader's.
    pub async fn wish(&self, wish: Option<Wish>) -> Result<std::sync::Arc<ClusterState>, Failure> {
        let mut job = self.with(|context| Wishing::start(context.session, wish)).await;
        self.holding(Open::Job(job.topic()), move |context| {
            job.poll(context.session)
                .map(|result| result.map(|()| context.session.cluster().clone()))
        })
        .await
    }

    /// Makes the stream if need be.
    pub async fn stream(&self, name: String) -> Result<StreamId, Failure> {
        match self.ask(Question::FindStream { name, create: true }).await? {
            Answer::StreamFound(stream) => Ok(stream),
            _ => Err(MISFIT.into()),
        }
    }

    pub async fn tail(&self, stream: StreamId) -> Result<(Position, Range<Offset>), Failure> {
        match self.ask(Question::CheckTail(stream)).await? {
            Answer::Tail(position, offsets) => Ok((position, offsets)),
            _ => Err(MISFIT.into()),
        }
    }

    /// Waits until the shards have the stream on their disks as far as `end`. No gap can take it then.
    pub(crate) async fn stored(&self, stream: StreamId, end: Offset) -> Result<(), Failure> {
        for pause_ns in (0..).map(|turn: u64| 500_000 << (turn / 8).min(7)) {
            match self.ask(Question::CheckStored(stream)).await? {
                Answer::Tail(_, offsets) if offsets.end >= end => return Ok(()),
                _ => self.pause(pause_ns).await,
            }
        }
        unreachable!("it has no end")
    }

    pub(crate) async fn amend(
        &self,
        stream: StreamId,
        amendment: Amendment<'_>,
    ) -> Result<(), Failure> {
        loop {
            let Answer::Streams { version, .. } = self.ask(Question::VERSION).await? else {
                return Err(MISFIT.into());
            };
            match self.ask(Question::amend(stream, version, amendment)).await {
                Err(Failure::Refused(Refusal::Revised)) => {}
                other => return other.map(drop),
            }
        }
    }

    /// Appends entries with a writer that `open` asks for. Returns the offset of the last one's first record.
    pub(crate) async fn write(
        &self,
        open: Question,
        entries: Vec<Vec<(StreamId, Vec<u8>)>>,
    ) -> Result<Offset, Failure> {
        let Answer::WriterOpened(id, ..) = self.ask(open).await? else { return Err(MISFIT.into()) };
        self.with(move |context| context.session.add_writer(id)).await;
        let mut left = std::collections::VecDeque::from(entries);
        self.holding(Open::Writer(id), move |context| {
            while let Some(entry) = left.front() {
                let drafts =
                    entry.iter().map(|&(stream, ref value)| Draft { stream, key: None, value });
                let terms = Terms { eager: left.len() == 1, ..Terms::default() };
                if let Err(failure) = context.session.submit(id, drafts, terms)? {
                    return Some(Err(failure));
                }
                left.pop_front();
            }
            let writer = context.session.writer(id);
            let result = writer.result(writer.last())?.map_err(|(failure, _)| failure);
            Some(result.and_then(|()| Ok(writer.take_outcome(writer.last()).ok_or(MISFIT)?.offset)))
        })
        .await
    }

    /// The values of those records that are there, of a stream that ends below `tail`.
    pub async fn read(
        &self,
        stream: StreamId,
        offsets: Range<Offset>,
        tail: Position,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        self.fold(stream, offsets, tail, Vec::new(), |all, record| all.push(record.value().into()))
            .await
    }

    /// Shows `take` each of the same records.
    pub async fn fold<T: 'static>(
        &self,
        stream: StreamId,
        Range { start: from, end: until }: Range<Offset>,
        tail: Position,
        first: T,
        mut take: impl FnMut(&mut T, Record) + 'static,
    ) -> Result<T, Failure> {
        let range = ReadRange { stream, from, until, tail };
        let (reader, mut merge) = self.with(move |context| context.session.add_reader(range)).await;
        let mut result = Some(first);
        self.holding(Open::Reader(reader), move |context| {
            loop {
                match merge.step() {
                    Step::Ready(_) => take(result.as_mut()?, merge.take()),
                    Step::Skip(..) => merge.take_skip(),
                    Step::Finished => return result.take().map(Ok),
                    Step::Starved => {
                        if let Err(failure) = context.session.refill(reader, &mut merge)? {
                            return Some(Err(failure));
                        }
                    }
                }
            }
        })
        .await
    }
}

pub(crate) const MISFIT: Malformed = Malformed("an answer that does not fit its question");
