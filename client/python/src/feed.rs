//! The iterator over a read, a group's jobs, rows or changes.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tailrace_client::Consumer;

use crate::call::{Answer, Call, Local, Style, block, coroutine, on_a_thread};
use crate::connection::{Closing, Connection, Ending, Open};
use crate::errors::Failure;
use crate::source::{Item, Shared, Source};
use crate::values::{NOTHING, Span};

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
        let shared = Arc::new(Shared::new(Box::pin(start(open.clone()))));
        open.adopt(Arc::<Shared>::downgrade(&shared));
        if connection.style == Style::Blocking {
            block(py, None, shared.open())?.transpose()?;
        }
        Ok(Self { connection: connection.clone(), shared: Local::new(shared) })
    }

    pub fn shared(&self) -> Result<Arc<Shared>, Failure> {
        self.shared.get().cloned()
    }

    fn end(&self, py: Python, ending: Ending) -> Answer {
        let shared = self.shared().ok();
        let close = on_a_thread(move || {
            shared.map_or(Ok(()), |shared| shared.end(ending)).map(|()| NOTHING)
        });
        self.connection.style.run(py, close)
    }

    /// For a blocking client. A signal's exception loses no item.
    fn wait(&self, py: Python, count: usize, timeout: Option<Span>) -> PyResult<Vec<Item>> {
        let (shared, connection) = (self.shared()?, &self.connection);
        let items = match block(
            py,
            timeout.map(|timeout| timeout.0),
            shared.clone().next(connection.clone(), count),
        )? {
            None => {
                block(py, Some(Consumer::GRACE), shared.clone().finish(connection.clone(), count))?
            }
            items => items,
        };
        let items = items.transpose()?.unwrap_or_default();
        match py.check_signals() {
            Ok(()) => Ok(items),
            Err(error) => {
                py.detach(|| shared.give_back(items));
                Err(error)
            }
        }
    }

    /// Up to `count` items, as `shape` makes a result of them.
    pub fn receive_as<T>(
        &self,
        py: Python,
        count: usize,
        timeout: Option<Span>,
        shape: fn(Vec<Item>) -> T,
    ) -> Answer
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        if self.connection.style == Style::Blocking {
            return shape(self.wait(py, count, timeout)?).into_py_any(py);
        }
        let next = self.shared()?.next(self.connection.clone(), count);
        let next = Call::new(async move { next.await.map(shape) });
        let Some(Span(timeout)) = timeout else { return coroutine(py, "complete", (next,)) };
        let finish = self.shared()?.finish(self.connection.clone(), count);
        let finish = Call::new(async move { finish.await.map(shape) });
        let tries = [(next, timeout.as_secs_f64()), (finish, Consumer::GRACE.as_secs_f64())];
        coroutine(py, "first_in_time", (tries, shape(Vec::new())))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.shared.drop_detached();
    }
}

#[pymethods]
impl Feed {
    /// The next item. It gives None at the end, and if none has come within `timeout` seconds.
    #[pyo3(signature = (timeout=None))]
    fn receive(&self, py: Python, timeout: Option<Span>) -> Answer {
        self.receive_as(py, 1, timeout, |mut items| items.pop())
    }

    /// Of a lookup or of changes: it stands for all that it has given, and is for the `after` of a later one.
    #[getter]
    fn token(&self, py: Python) -> PyResult<Option<String>> {
        let shared = self.shared()?;
        Ok(py.detach(|| shared.token())?)
    }

    /// Ends it. A reader saves its cursor, and a consumer leaves its group.
    fn close(&self, py: Python) -> Answer {
        self.end(py, Ending::Plain)
    }

    fn __iter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().connection.style.expect(Style::Blocking).map(|()| this)
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Item>> {
        self.connection.style.expect(Style::Blocking)?;
        py.check_signals()?;
        // Most items are at hand, and are not worth giving up the GIL for.
        match self.shared.get()?.try_next() {
            Some(item) => Ok(item?),
            None => Ok(self.wait(py, 1, None)?.pop()),
        }
    }

    fn __enter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        Self::__iter__(this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> Answer {
        self.end(py, Ending::of(exception))
    }

    fn __aiter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().connection.style.expect(Style::Asyncio).map(|()| this)
    }

    fn __anext__(&self, py: Python) -> Answer {
        self.connection.style.expect(Style::Asyncio)?;
        self.receive_as(py, 1, None, |mut items| Step(items.pop()))
    }

    fn __aenter__(this: &Bound<Self>) -> Answer {
        this.get().connection.style.expect(Style::Asyncio)?;
        let (shared, own) = (this.get().shared()?, this.clone().unbind());
        Style::Asyncio.run(this.py(), async move { shared.open().await.map(|_| own) })
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__(&self, py: Python, exception: &Bound<PyTuple>) -> Answer {
        self.end(py, Ending::of(exception))
    }

    fn __await__(this: &Bound<Self>) -> Answer {
        Self::__aenter__(this)?.call_method0(this.py(), "__await__")
    }
}
