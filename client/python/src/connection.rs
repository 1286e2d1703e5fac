//! What a client shares with all that it has made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tailrace_client::{Client, Consumer, Error, ErrorKind, Placement, SharedWriter, Stream};

use crate::call::{Answer, Local, Style, lock};
use crate::errors::Failure;

/// So many streams have a writer each, so that an append which one refuses fails no other's. The rest share one.
const WRITERS_MAX: usize = 64;

/// Something that has a last word to say when its client is closed.
pub trait Closing: Send + Sync {
    /// It blocks.
    fn end(&self, ending: Ending) -> Result<(), Failure>;
}

#[derive(Clone, Copy)]
pub enum Ending {
    Plain,
    /// By Ctrl-C, `sys.exit` or a cancellation, which is no job's fault.
    Interrupted,
}

impl Ending {
    /// From the arguments of `__exit__`.
    pub fn of(exception: &Bound<PyTuple>) -> Self {
        match exception.get_item(1) {
            Ok(value) if !value.is_none() && !value.is_instance_of::<PyException>() => {
                Self::Interrupted
            }
            _ => Self::Plain,
        }
    }
}

impl Closing for Consumer {
    fn end(&self, ending: Ending) -> Result<(), Failure> {
        Ok(match ending {
            Ending::Plain => self.close(),
            Ending::Interrupted => self.release_and_close(),
        }?)
    }
}

pub struct Open {
    pub client: Client,
    placement: Placement,
    pub writer: SharedWriter,
    /// The streams that have been appended to.
    targets: Mutex<HashMap<String, Target>>,
    children: Mutex<Vec<Weak<dyn Closing>>>,
}

#[derive(Clone)]
pub struct Target {
    pub stream: Stream,
    pub writer: SharedWriter,
}

impl Open {
    /// Makes the stream if there is none.
    pub async fn target(&self, name: &str) -> Result<Target, Error> {
        if let Some(target) = lock(&self.targets).get(name) {
            return Ok(target.clone());
        }
        let stream = self.client.create_stream_async(name).await?;
        let mut targets = lock(&self.targets);
        let is_own = targets.len() < WRITERS_MAX;
        let writer =
            if is_own { self.client.shared_writer(self.placement) } else { self.writer.clone() };
        Ok(targets.entry(name.into()).or_insert(Target { stream, writer }).clone())
    }

    /// After a failure to append: whether the stream has been deleted, so that its name now stands for a new one.
    pub async fn is_replaced(&self, stream: &Stream, error: &Error) -> bool {
        if error.kind() != ErrorKind::NoSuchStream {
            return false;
        }
        let Ok(now) = self.client.create_stream_async(stream.name()).await else { return false };
        let is_replaced = now != *stream;
        lock(&self.targets).entry(stream.name().into()).and_modify(|target| target.stream = now);
        is_replaced
    }

    pub fn forget(&self, name: &str) {
        lock(&self.targets).remove(name);
    }

    pub fn adopt(&self, child: Weak<dyn Closing>) {
        let mut children = lock(&self.children);
        children.retain(|child| child.strong_count() > 0);
        children.push(child);
    }

    /// It blocks.
    pub fn close_children(&self, ending: Ending) {
        let children = std::mem::take(&mut *lock(&self.children));
        children.iter().filter_map(Weak::upgrade).for_each(|child| _ = child.end(ending));
    }
}

#[derive(Clone)]
pub struct Connection {
    pub style: Style,
    open: Arc<Local<Mutex<Option<Arc<Open>>>>>,
}

impl Connection {
    pub fn new(client: Client, placement: Placement, style: Style) -> Self {
        let (writer, (targets, children)) = (client.shared_writer(placement), Default::default());
        let open = Open { client, placement, writer, targets, children };
        Self { style, open: Arc::new(Local::new(Mutex::new(Some(open.into())))) }
    }

    #[inline]
    pub fn open(&self) -> Result<Arc<Open>, Failure> {
        lock(self.open.get()?).clone().ok_or_else(|| Failure::closed("client"))
    }

    /// `None` if it was closed already, or is the parent process's.
    pub fn take(&self) -> Option<Arc<Open>> {
        lock(self.open.get().ok()?).take()
    }

    /// Runs a call, if the client can still be used.
    #[inline]
    pub fn call<T, F>(&self, py: Python, call: impl FnOnce(Arc<Open>) -> F) -> Answer
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        self.style.run(py, call(self.open()?))
    }
}
