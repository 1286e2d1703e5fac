//! Iterating over a read, a group's jobs, rows or changes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tailrace_client::{Changes, Consumer, Reader, Rows, within};

use crate::call::{Answer, Local, Style, block, lock, on_a_thread};
use crate::connection::{Closing, Connection, Open};
use crate::errors::Failure;
use crate::records::{Change, NewJob, Record, Row};
use crate::values::{NOTHING, Span};

pub enum Source {
    Records(Box<Reader>),
    Jobs(Arc<Consumer>),
    Rows(Box<Rows>),
    Changes(Changes),
}

#[derive(IntoPyObject)]
enum Item {
    Record(Record),
    Job(NewJob),
    Row(Row),
    Change(Change),
}

impl Source {
    /// Each of these calls can be dropped and made again.
    #[inline]
    async fn next(&mut self, connection: &Connection) -> Result<Option<Item>, Failure> {
        Ok(match self {
            Self::Records(reader) => reader
                .receive_async()
                .await?
                .map(|record| Item::Record(Record::new(record.into_owned()))),
            Self::Jobs(consumer) => consumer
                .receive_async()
                .await?
                .map(|job| Item::Job(NewJob(job, consumer.clone(), connection.clone()))),
            Self::Rows(rows) => rows.next_async().await?.map(|row| Item::Row(row.into())),
            Self::Changes(changes) => Some(Item::Change(Change(changes.receive_async().await?))),
        })
    }
}

enum Stage {
    Opening(Pin<Box<dyn Future<Output = Result<Source, Failure>> + Send>>),
    Open(Source),
    Closed,
}

impl Stage {
    fn poll_open(&mut self, context: &mut Context) -> Poll<Result<&mut Source, Failure>> {
        if let Self::Opening(opening) = self {
            let opened = ready!(opening.as_mut().poll(context));
            *self = Self::Closed;
            *self = Self::Open(opened?);
        }
        Poll::Ready(if let Self::Open(source) = self {
            Ok(source)
        } else {
            Err(Failure::closed("iterator"))
        })
    }
}

/// A call holds the lock for one slice of its wait at most.
pub struct Shared(Mutex<Stage>);

impl Shared {
    /// Polls a call on the source, which is opened first if need be.
    pub async fn with<T>(
        &self,
        mut poll: impl FnMut(&mut Source, &mut Context) -> Poll<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        poll_fn(|context| poll(ready!(lock(&self.0).poll_open(context))?, context)).await
    }

    async fn next(self: Arc<Self>, connection: Connection) -> Result<Option<Item>, Failure> {
        self.with(|source, context| pin!(source.next(&connection)).poll(context)).await
    }

    fn take(&self) -> Stage {
        std::mem::replace(&mut lock(&self.0), Stage::Closed)
    }
}

impl Closing for Shared {
    fn close(&self) {
        drop(self.take());
    }
}

/// An iterator: with `for` from a blocking client, and with `async for` from an asyncio one.
///
/// After an exception it can go on. It is closed when it is dropped, by `close`, or as a context manager.
#[pyclass(frozen, subclass, generic, module = "tailrace")]
pub struct Feed {
    pub connection: Connection,
    shared: Local<Arc<Shared>>,
}

/// The next item of an `async for`.
struct Step(Option<Item>);

impl<'py> IntoPyObject<'py> for Step {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.0.ok_or_else(|| PyStopAsyncIteration::new_err(()))?.into_pyobject(py)
    }
}

impl Feed {
    /// For a blocking client it is open when this returns, and otherwise once it is first awaited.
    pub fn new<F>(
        py: Python,
        connection: &Connection,
        start: impl FnOnce(Arc<Open>) -> F,
    ) -> PyResult<Self>
    where
        F: Future<Output = Result<Source, Failure>> + Send + 'static,
    {
        let open = connection.open()?;
        let shared = Arc::new(Shared(Mutex::new(Stage::Opening(Box::pin(start(open.clone()))))));
        open.adopt(Arc::<Shared>::downgrade(&shared));
        if connection.style == Style::Blocking {
            block(py, None, shared.with(|_, _| Poll::Ready(Ok(()))))?.transpose()?;
        }
        Ok(Self { connection: connection.clone(), shared: Local::new(shared) })
    }

    pub fn shared(&self) -> Result<Arc<Shared>, Failure> {
        self.shared.get().cloned()
    }
}

#[pymethods]
impl Feed {
    /// The next item. It gives None at the end, and if none has come within `timeout` seconds.
    #[pyo3(signature = (timeout=None))]
    fn receive(&self, py: Python, timeout: Option<Span>) -> Answer {
        let next = self.shared()?.next(self.connection.clone());
        self.connection.style.run_for(py, timeout.map(|timeout| timeout.0), || None, next)
    }

    /// Ends it. A reader saves its cursor, and a consumer leaves its group.
    fn close(&self, py: Python) -> Answer {
        let shared = self.shared().ok();
        let close = on_a_thread(move || match shared.map(|shared| shared.take()) {
            Some(Stage::Open(Source::Jobs(consumer))) => {
                Ok(Consumer::close(&consumer).map(|()| NOTHING)?)
            }
            _ => Ok(NOTHING),
        });
        self.connection.style.run(py, close)
    }

    fn __iter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().connection.style.expect(Style::Blocking).map(|()| this)
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Item>> {
        self.connection.style.expect(Style::Blocking)?;
        let shared = self.shared()?;
        // Most items are at hand, and are not worth giving up the GIL for.
        if let Ok(Stage::Open(source)) = shared.0.try_lock().as_deref_mut()
            && !matches!(source, Source::Jobs(_))
            && let Some(item) = within(Duration::ZERO, source.next(&self.connection))
        {
            return Ok(item?);
        }
        Ok(block(py, None, shared.next(self.connection.clone()))?.transpose()?.flatten())
    }

    fn __enter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        Self::__iter__(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) -> Answer {
        self.close(py)
    }

    fn __aiter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().connection.style.expect(Style::Asyncio).map(|()| this)
    }

    fn __anext__(&self, py: Python) -> Answer {
        self.connection.style.expect(Style::Asyncio)?;
        let next = self.shared()?.next(self.connection.clone());
        Style::Asyncio.run(py, async { next.await.map(Step) })
    }

    fn __aenter__(this: &Bound<Self>) -> Answer {
        this.get().connection.style.expect(Style::Asyncio)?;
        let (shared, own) = (this.get().shared()?, this.clone().unbind());
        Style::Asyncio.run(this.py(), async move {
            shared.with(|_, _| Poll::Ready(Ok(()))).await.map(|()| own)
        })
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(&self, py: Python, _exception: &Bound<PyTuple>) -> Answer {
        self.close(py)
    }

    fn __await__(this: &Bound<Self>) -> Answer {
        Self::__aenter__(this)?.call_method0(this.py(), "__await__")
    }
}
