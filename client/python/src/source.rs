//! What an iterator draws from: a read, a group's jobs, rows or changes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pyo3::prelude::*;
use tailrace_client::{Changes, Consumer, Job, Reader, Rows, Verdict, within};

use crate::call::lock;
use crate::connection::{Closing, Connection, Ending};
use crate::errors::Failure;
use crate::records::{Change, NewJob, Record, Row};

pub enum Source {
    Records(Box<Reader>),
    Jobs(Arc<Consumer>),
    Rows(Box<Rows>),
    Changes(Changes),
}

#[derive(IntoPyObject)]
pub enum Item {
    Record(Record),
    Job(NewJob),
    Row(Row),
    Change(Change),
}

impl Source {
    /// The next item of any but a consumer. Each of these calls can be dropped and made again.
    #[inline]
    async fn next(&mut self) -> Result<Option<Item>, Failure> {
        Ok(match self {
            Self::Records(reader) => reader
                .receive_async()
                .await?
                .map(|record| Item::Record(Record::new(record.into_owned()))),
            Self::Jobs(_) => None,
            Self::Rows(rows) => rows.next_async().await?.map(|row| Item::Row(row.into())),
            Self::Changes(changes) => Some(Item::Change(Change(changes.receive_async().await?))),
        })
    }
}

pub type Opening = Pin<Box<dyn Future<Output = Result<Source, Failure>> + Send>>;

enum Stage {
    Opening(Opening),
    /// With an item that the program has yet to get.
    Open(Source, Option<Item>),
    Closed,
}

/// A source, as threads and tasks share it. A call holds its lock for one slice of a wait at most.
pub struct Shared {
    stage: Mutex<Stage>,
    /// Keeps a thread that waits slice after slice from starving the others.
    turnstile: Mutex<()>,
}

impl Shared {
    pub fn new(opening: Opening) -> Self {
        Self { stage: Stage::Opening(opening).into(), turnstile: ().into() }
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        let _turn = lock(&self.turnstile);
        lock(&self.stage)
    }

    /// Polls a call on the source, which is opened first if need be.
    async fn with<T>(
        &self,
        mut poll: impl FnMut(&mut Source, &mut Option<Item>, &mut Context) -> Poll<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let call = poll_fn(|context| {
            let stage = &mut *self.stage();
            if let Stage::Opening(opening) = stage {
                let opened = ready!(opening.as_mut().poll(context));
                *stage = Stage::Closed;
                *stage = Stage::Open(opened?, None);
            }
            let Stage::Open(source, kept) = stage else {
                return Poll::Ready(Err(Failure::closed("iterator")));
            };
            poll(source, kept, context)
        });
        call.await
    }

    /// Opens the source. Returns it if it is a consumer, whose calls need no lock.
    pub async fn open(&self) -> Result<Option<Arc<Consumer>>, Failure> {
        let consumer = |source: &Source| {
            if let Source::Jobs(consumer) = source { Some(consumer.clone()) } else { None }
        };
        self.with(|source, _, _| Poll::Ready(Ok(consumer(source)))).await
    }

    /// One item, or up to `count` jobs. It gives none at the end.
    pub async fn next(
        self: Arc<Self>,
        connection: Connection,
        count: usize,
    ) -> Result<Vec<Item>, Failure> {
        if let Some(consumer) = self.open().await? {
            return Ok(items(consumer.receive_many_async(count).await?, &consumer, &connection));
        }
        let next = self.with(|source, kept, context| match kept.take() {
            Some(item) => Poll::Ready(Ok(Some(item))),
            None => pin!(source.next()).poll(context),
        });
        next.await.map(Vec::from_iter)
    }

    /// After a timeout: the jobs that a consumer was in the middle of taking.
    pub async fn finish(
        self: Arc<Self>,
        connection: Connection,
        count: usize,
    ) -> Result<Vec<Item>, Failure> {
        let consumer = match &*self.stage() {
            Stage::Open(Source::Jobs(consumer), _) => consumer.clone(),
            _ => return Ok(Vec::new()),
        };
        Ok(items(consumer.finish_receive_async(count).await?, &consumer, &connection))
    }

    /// `None` if that would take a wait.
    #[inline]
    pub fn try_next(&self) -> Option<Result<Option<Item>, Failure>> {
        match &mut *self.stage.try_lock().ok()? {
            Stage::Open(Source::Jobs(_), _) => None,
            Stage::Open(source, None) => within(Duration::ZERO, source.next()),
            _ => None,
        }
    }

    pub fn token(&self) -> Result<Option<String>, Failure> {
        match &*self.stage() {
            Stage::Open(_, Some(_)) => Err(Failure::invalid(
                "an exception has kept an item from the program: take that first",
            )),
            Stage::Open(Source::Rows(rows), _) => Ok(rows.token()),
            Stage::Open(Source::Changes(changes), _) => Ok(Some(changes.position())),
            Stage::Closed => Err(Failure::closed("iterator")),
            _ => Ok(None),
        }
    }

    /// For items that an exception keeps from the program.
    pub fn give_back(&self, items: Vec<Item>) {
        for item in items {
            match (item, &mut *self.stage()) {
                (Item::Job(NewJob(job, ..)), _) => drop(job.settle(Verdict::Release)),
                (item, Stage::Open(_, kept)) => *kept = Some(item),
                _ => {}
            }
        }
    }

    /// While a record has been given back, the cursor stays before that.
    pub async fn commit(&self) -> Result<(), Failure> {
        let commit = self.with(|source, kept, context| match source {
            Source::Records(reader) if kept.is_none() => {
                pin!(reader.commit_async()).poll(context).map_err(Failure::from)
            }
            _ => Poll::Ready(Ok(())),
        });
        commit.await
    }
}

fn items(jobs: Vec<Job>, consumer: &Arc<Consumer>, connection: &Connection) -> Vec<Item> {
    jobs.into_iter()
        .map(|job| Item::Job(NewJob(job, consumer.clone(), connection.clone())))
        .collect()
}

impl Closing for Shared {
    fn end(&self, ending: Ending) -> Result<(), Failure> {
        let stage = std::mem::replace(&mut *self.stage(), Stage::Closed);
        if let Stage::Open(Source::Jobs(consumer), _) = stage {
            consumer.end(ending)
        } else {
            Ok(())
        }
    }
}
