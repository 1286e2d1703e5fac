//! Talks with the log that take many steps, written as `async` functions.
//!
//! There is no runtime. Whoever has a [`Script`] polls it with a session, and the script gets at that
//! only through the closures that it gives to [`Log::until`].

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::Outcome;
use tailrace_wire::record::{Draft, Record, Records};
use tailrace_wire::{
    ClusterState, Monotonic, Offset, Outbox, Position, Refusal, RequestId, ServiceRequest,
    StreamId, WriterId,
};

use crate::jobs::{Amending, CatchingUp, Job, Requesting};
use crate::{Answer, Extension, Failure, Query, ReadRange, Session, Step, Terms};

pub struct Context<'a, X> {
    pub session: &'a mut Session<X>,
    pub outbox: &'a mut dyn Outbox,
    pub now: Monotonic,
    /// When it should be polled again, if nothing happens before.
    pub due: Monotonic,
}

impl<'a, X> Context<'a, X> {
    pub fn new(session: &'a mut Session<X>, outbox: &'a mut dyn Outbox, now: Monotonic) -> Self {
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

impl<X: Extension> Context<'_, X> {
    /// Gives a writer up, without waiting for its entries or for the leader.
    pub fn close_writer(&mut self, writer: WriterId) {
        let writer = self.session.remove_writer(writer, self.outbox);
        let request = self.session.ask(Query::CloseWriter(writer));
        self.session.abandon(request);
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

type Wait<X> = Box<dyn FnMut(&mut Context<X>) -> bool>;

pub struct Log<X> {
    wait: Rc<RefCell<Option<Wait<X>>>>,
    open: Rc<Cell<Option<Open>>>,
}

pub struct Script<T, X> {
    future: Pin<Box<dyn Future<Output = T>>>,
    log: Log<X>,
}

impl<T, X: Extension + 'static> Script<T, X> {
    pub fn new(body: impl AsyncFnOnce(&Log<X>) -> T + 'static) -> Self {
        let log = Log { wait: Rc::default(), open: Rc::default() };
        let own = Log { wait: log.wait.clone(), open: log.open.clone() };
        Self { log, future: Box::pin(async move { body(&own).await }) }
    }

    /// It must not be polled again after it has given its result.
    pub fn poll(&mut self, context: &mut Context<X>) -> Option<T> {
        loop {
            let has_ended = |wait: &mut Wait<X>| wait(context);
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
    pub fn poll_slot(slot: &mut Option<Self>, context: &mut Context<X>) -> Option<T> {
        slot.as_mut()?.poll(context).inspect(|_| *slot = None)
    }

    pub fn cancel(self, context: &mut Context<X>) {
        self.log.close(context);
    }
}

impl<X: Extension + 'static> Log<X> {
    /// Waits until `ready` gives a value.
    pub async fn until<T: 'static>(
        &self,
        mut ready: impl FnMut(&mut Context<X>) -> Option<T> + 'static,
    ) -> T {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        let wait = move |context: &mut Context<X>| {
            ready(context).map(|item| slot.replace(Some(item))).is_some()
        };
        self.wait.replace(Some(Box::new(wait)));
        future::poll_fn(|_| result.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn with<T: 'static>(&self, act: impl FnOnce(&mut Context<X>) -> T + 'static) -> T {
        let mut act = Some(act);
        self.until(move |context| act.take().map(|act| act(context))).await
    }

    pub async fn pause(&self, ns: u64) {
        let end = self.with(move |context| context.now.plus(ns)).await;
        self.until(move |context| context.has_reached(end).then_some(())).await
    }

    fn close(&self, context: &mut Context<X>) {
        match self.open.take() {
            Some(Open::Call(request)) => context.session.abandon(request),
            Some(Open::Job(topic)) => context.session.end_job(topic),
            Some(Open::Reader(reader)) => context.session.remove_reader(reader, context.outbox),
            Some(Open::Writer(writer)) => context.close_writer(writer),
            None => {}
        }
    }

    async fn holding<T: 'static>(
        &self,
        open: Open,
        mut ready: impl FnMut(&mut Context<X>) -> Option<T> + 'static,
    ) -> T {
        self.open.set(Some(open));
        let log = Self { wait: Rc::default(), open: self.open.clone() };
        self.until(move |context| ready(context).inspect(|_| log.close(context))).await
    }

    pub async fn ask(&self, query: Query) -> Result<Answer, Failure> {
        let request = self.with(|context| context.session.ask(query)).await;
        self.holding(Open::Call(request), move |context| context.session.take_answer(request)).await
    }

    /// Has several queries under way at once. Returns the answers in their order, or the first failure.
    pub async fn ask_all(&self, queries: Vec<Query>) -> Result<Vec<Answer>, Failure> {
        const UNDER_WAY_MAX: usize = 256;
        let topic = self.with(|context| context.session.new_request()).await;
        let (mut unasked, mut asked) = (queries.into_iter(), VecDeque::new());
        let mut answers = Vec::new();
        self.holding(Open::Job(topic), move |Context { session, .. }| {
            loop {
                let more = unasked.by_ref().take(UNDER_WAY_MAX - asked.len());
                asked.extend(more.map(|query| session.ask_for(topic, query)));
                let Some(&first) = asked.front() else {
                    return Some(Ok(std::mem::take(&mut answers)));
                };
                match session.take_answer(first)? {
                    Ok(answer) => answers.push(answer),
                    Err(failure) => return Some(Err(failure)),
                }
                asked.pop_front();
            }
        })
        .await
    }

    pub async fn run<J>(&self, start: impl FnOnce(&mut Session<X>) -> J + 'static) -> J::Output
    where
        J: Job<X> + 'static,
    {
        let mut job = self.with(|context| start(context.session)).await;
        self.holding(Open::Job(job.topic()), move |context| job.poll(context.session)).await
    }

    async fn cluster(&self) -> Arc<ClusterState> {
        self.with(|context| context.session.cluster().clone()).await
    }

    /// The leader's state, or a later one.
    pub async fn state(&self) -> Result<Arc<ClusterState>, Failure> {
        self.run(CatchingUp::start).await?;
        Ok(self.cluster().await)
    }

    /// Returns a state that has met the request.
    pub async fn request(
        &self,
        request: impl ServiceRequest<Wait = Infallible> + 'static,
    ) -> Result<Arc<ClusterState>, Failure> {
        self.run(|session| Requesting::start(session, request)).await?;
        Ok(self.cluster().await)
    }

    /// Makes the stream if need be.
    pub async fn stream(&self, name: String) -> Result<StreamId, Failure> {
        match self.ask(Query::FindStream { name, create: true }).await? {
            Answer::StreamFound(stream) => Ok(stream),
            _ => Err(Failure::UNEXPECTED),
        }
    }

    pub async fn tail(&self, stream: StreamId) -> Result<(Position, Range<Offset>), Failure> {
        match self.ask(Query::CheckTail(stream)).await? {
            Answer::Tail(position, offsets) => Ok((position, offsets)),
            _ => Err(Failure::UNEXPECTED),
        }
    }

    /// Waits until the shards have the stream on their disks as far as `end`. No gap can take it then.
    pub async fn stored(&self, stream: StreamId, end: Offset) -> Result<(), Failure> {
        for pause_ns in (0..).map(|turn: u64| 500_000 << (turn / 8).min(7)) {
            match self.ask(Query::CheckStored(stream)).await? {
                Answer::Tail(_, offsets) if offsets.end >= end => return Ok(()),
                _ => self.pause(pause_ns).await,
            }
        }
        unreachable!("it has no end")
    }

    pub async fn amend(&self, stream: StreamId, amendment: Amendment<'_>) -> Result<(), Failure> {
        let amendment = amendment.encode();
        self.run(move |session| Amending::start(session, stream, amendment)).await
    }

    /// Appends entries with a writer that `open` asks for. Returns the offset of the last one's first record.
    pub async fn write(
        &self,
        open: Query,
        entries: Vec<Vec<(StreamId, Vec<u8>)>>,
    ) -> Result<Offset, Failure> {
        let id = self.open_writer(open).await?;
        let mut left = VecDeque::from(entries);
        self.holding(Open::Writer(id), move |context| {
            while let Some(entry) = left.front() {
                let drafts =
                    entry.iter().map(|&(stream, ref value)| Draft::new(stream, None, value));
                let terms = Terms { eager: left.len() == 1, ..Terms::default() };
                if let Err(failure) = context.session.submit(id, drafts, terms)? {
                    return Some(Err(failure));
                }
                left.pop_front();
            }
            Some(last_outcome(context.session, id)?.map(|outcome| outcome.offset))
        })
        .await
    }

    /// Appends these encoded records as one entry, if the first gets `offset`. Returns whether it has.
    pub async fn append_if(&self, records: Vec<u8>, offset: Offset) -> Result<bool, Failure> {
        let (id, mut unsent) = (self.open_writer(Query::OpenWriter).await?, Some(records));
        self.holding(Open::Writer(id), move |context| {
            if let Some(records) = &unsent {
                let drafts =
                    Vec::from_iter(Records(records).flatten().map(|record| record.draft()));
                let terms = Terms { condition: Some(offset), ..Terms::default() };
                if let Err(failure) = context.session.submit(id, drafts.into_iter(), terms)? {
                    return Some(Err(failure));
                }
                unsent = None;
            }
            Some(
                last_outcome(context.session, id)?.map(|outcome| outcome.position != Position::MAX),
            )
        })
        .await
    }

    async fn open_writer(&self, open: Query) -> Result<WriterId, Failure> {
        let Answer::WriterOpened(id, ..) = self.ask(open).await? else {
            return Err(Failure::UNEXPECTED);
        };
        self.with(move |context| context.session.add_writer(id)).await;
        Ok(id)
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

    /// `None` if there is no such stream.
    pub async fn find_stream(&self, name: String) -> Result<Option<StreamId>, Failure> {
        match self.ask(Query::FindStream { name, create: false }).await {
            Ok(Answer::StreamFound(stream)) => Ok(Some(stream)),
            Err(Failure::Refused(Refusal::NoSuchStream)) => Ok(None),
            other => other.and(Err(Failure::UNEXPECTED)),
        }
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
                match context.session.read(reader, &mut merge)? {
                    Ok(Step::Ready(_)) => take(result.as_mut()?, merge.take()),
                    Ok(Step::Skip(..)) => merge.take_skip(),
                    end => return Some(end.and(Ok(result.take()?))),
                }
            }
        })
        .await
    }
}

/// Of a writer's last entry, which is eager. `None` until that has ended.
fn last_outcome<X: Extension>(
    session: &mut Session<X>,
    id: WriterId,
) -> Option<Result<Outcome, Failure>> {
    let writer = session.writer(id);
    let result = writer.result(writer.last())?.map_err(|(failure, _)| failure);
    Some(result.and_then(|()| writer.take_outcome(writer.last()).ok_or(Failure::UNEXPECTED)))
}
