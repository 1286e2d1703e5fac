//! Running a call: on the calling thread without the GIL, or as a coroutine.

use std::future::poll_fn;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tailrace_client::within;

use crate::errors::Failure;

/// How long Ctrl-C may wait.
const SLICE: Duration = Duration::from_millis(50);

pub type Answer = PyResult<Py<PyAny>>;

/// A panic has become an exception already, and leaves nothing half done here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What only the process that made it may use or drop. A child of `fork` shares its rings and sockets, and lacks its threads.
pub struct Local<T> {
    pid: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { pid: process::id(), value: Some(value) }
    }

    pub fn get(&self) -> Result<&T, Failure> {
        let message = "this client belongs to the parent process: after a fork, connect again";
        self.value
            .as_ref()
            .filter(|_| self.pid == process::id())
            .ok_or_else(|| Failure::Own("Closed", message.into()))
    }

    /// Drops the value now, without the GIL, since it may wait for the cluster. Only a `Drop` may call it.
    pub fn drop_detached(&mut self)
    where
        T: Send,
    {
        let value = self.value.take_if(|_| self.pid == process::id());
        Python::try_attach(|py| py.detach(|| drop(value)));
    }

    /// For what does no I/O, and takes no lock.
    pub fn peek(&self) -> &T {
        self.value.as_ref().expect("it is there until the drop")
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.pid != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Blocking,
    Asyncio,
}

impl Style {
    /// Fails if the program uses the syntax of the other style.
    pub fn expect(self, used: Self) -> PyResult<()> {
        match self {
            _ if self == used => Ok(()),
            Self::Asyncio => Err(PyTypeError::new_err(
                "the client is of tailrace.aio: use `async for` and `async with`",
            )),
            Self::Blocking => Err(PyTypeError::new_err(
                "the client blocks: for asyncio, use tailrace.aio.connect",
            )),
        }
    }

    /// The call's result, or a coroutine that gives it.
    #[inline]
    pub fn run<T>(
        self,
        py: Python,
        call: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Answer
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        match self {
            Self::Blocking => block(py, None, call)?.transpose()?.into_py_any(py),
            Self::Asyncio => coroutine(py, "complete", (Call::new(call),)),
        }
    }
}

/// Calls a function of `_loop.py`.
pub fn coroutine<'py>(py: Python<'py>, name: &str, arguments: impl PyCallArgs<'py>) -> Answer {
    static LOOP: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    LOOP.get_or_try_init(py, || py.import("tailrace._loop").map(Bound::unbind))?
        .call_method1(py, name, arguments)
}

/// Returns `None` if the timeout has passed.
#[inline]
pub fn block<T: Send>(
    py: Python,
    timeout: Option<Duration>,
    call: impl Future<Output = T> + Send,
) -> PyResult<Option<T>> {
    let (mut call, deadline) =
        (pin!(call), timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
    loop {
        let slice = deadline.map_or(SLICE, |deadline| {
            deadline.saturating_duration_since(Instant::now()).min(SLICE)
        });
        let output = py.detach(|| within(slice, &mut call));
        if output.is_some() || slice < SLICE {
            return Ok(output);
        }
        py.check_signals()?;
    }
}

/// Runs a call that can only block on a thread of its own. It goes on there if the future is dropped.
pub async fn on_a_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let slot = Arc::new(Mutex::new((None, None::<Waker>)));
    let filled = slot.clone();
    let spawned = thread::Builder::new().name("tailrace-call".into()).spawn(move || {
        let result = panic::catch_unwind(panic::AssertUnwindSafe(call));
        let mut slot = lock(&filled);
        slot.0 = Some(result);
        slot.1.take().into_iter().for_each(Waker::wake);
    });
    spawned.map_err(|error| Failure::Own("Other", format!("cannot start a thread: {error}")))?;
    let result = poll_fn(|context| {
        let mut slot = lock(&slot);
        slot.1 = Some(context.waker().clone());
        slot.0.take().map_or(Poll::Pending, Poll::Ready)
    });
    result.await.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

type Finish = Box<dyn FnOnce(Python) -> Answer + Send>;

struct Running {
    future: Pin<Box<dyn Future<Output = Finish> + Send>>,
    waker: Option<Waker>,
}

/// A call that an event loop polls.
#[pyclass(frozen, module = "tailrace._native")]
pub struct Call(Local<Mutex<Option<Running>>>);

impl Call {
    pub fn new<T>(call: impl Future<Output = Result<T, Failure>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let future = Box::pin(async move {
            let result = call.await;
            Box::new(move |py: Python| result?.into_py_any(py)) as Finish
        });
        Self(Local::new(Mutex::new(Some(Running { future, waker: None }))))
    }
}

#[pymethods]
impl Call {
    /// A tuple of its result, or None. The bell then rings with the token when it should be polled again.
    fn poll(&self, py: Python, bell: &Bell, token: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let mut slot = lock(self.0.get()?);
        let Running { future, waker } = slot.as_mut().ok_or_else(|| Failure::closed("call"))?;
        let waker = waker.get_or_insert_with(|| Arc::new(Cord(bell.0.clone(), token)).into());
        let Poll::Ready(finish) = future.as_mut().poll(&mut Context::from_waker(waker)) else {
            return Ok(None);
        };
        *slot = None;
        drop(slot);
        finish(py).map(|result| Some((result,)))
    }

    fn cancel(&self) -> PyResult<()> {
        *lock(self.0.get()?) = None;
        Ok(())
    }
}

struct Rung {
    tokens: Mutex<Vec<u64>>,
    sender: UnixStream,
    receiver: UnixStream,
}

/// Wakes an event loop without the GIL, which the client's threads must never wait for.
#[pyclass(frozen, module = "tailrace._native")]
pub struct Bell(Arc<Rung>);

struct Cord(Arc<Rung>, u64);

impl Wake for Cord {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.0.tokens);
        tokens.push(self.1);
        if tokens.len() == 1 {
            _ = (&self.0.sender).write(&[0]);
        }
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (sender, receiver) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        Ok(Self(Arc::new(Rung { tokens: Mutex::default(), sender, receiver })))
    }

    /// It is readable while there are tokens.
    fn fileno(&self) -> RawFd {
        self.0.receiver.as_raw_fd()
    }

    fn take_tokens(&self) -> Vec<u64> {
        let mut tokens = lock(&self.0.tokens);
        _ = (&self.0.receiver).read(&mut [0]);
        std::mem::take(&mut tokens)
    }
}
