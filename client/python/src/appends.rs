//! Appending.

use std::collections::VecDeque;
use std::sync::Arc;

use pyo3::prelude::*;
use tailrace_client::{self as client, Error, Extras, Pending, SharedWriter, Stream};

use crate::connection::{Open, Target};
use crate::errors::Failure;
use crate::values::{Data, Moment, extras};

/// A batch is cut into entries of about this size, which is that of one message.
const ENTRY_BYTES: usize = 64 << 10;
const RECORD_HEADER_BYTES: usize = 40;

/// A record without its stream.
pub struct Content {
    pub key: Option<Data>,
    pub value: Option<Data>,
    pub extras: Extras,
}

#[inline]
fn draft<'a>(
    stream: &Stream,
    key: &'a Option<Data>,
    value: &'a Option<Data>,
    extras: &'a Extras,
) -> client::Draft<'a> {
    let draft = value
        .as_deref()
        .map_or_else(|| client::Draft::null(stream), |value| client::Draft::new(stream, value));
    key.as_deref().into_iter().fold(draft.extras(extras), client::Draft::key)
}

impl Content {
    #[inline]
    pub fn draft(&self, stream: &Stream) -> client::Draft<'_> {
        draft(stream, &self.key, &self.value, &self.extras)
    }
}

/// One record of an atomic append. Its arguments are those of `Client.append`.
#[pyclass(frozen, module = "tailrace")]
pub struct Draft {
    stream: String,
    content: Content,
}

#[pymethods]
impl Draft {
    #[new]
    #[pyo3(signature = (stream, value, *, key=None, headers=None, timestamp=None))]
    fn new(
        stream: String,
        value: Option<Data>,
        key: Option<Data>,
        headers: Option<&Bound<PyAny>>,
        timestamp: Option<Moment>,
    ) -> PyResult<Self> {
        Ok(Self { stream, content: Content { key, value, extras: extras(headers, timestamp)? } })
    }
}

/// Where an append's first record went.
#[pyclass(frozen, module = "tailrace")]
pub struct Placed(client::Placed);

#[pymethods]
impl Placed {
    /// Its place in the log.
    #[getter]
    fn position(&self) -> u64 {
        self.0.position()
    }

    /// Its place in its stream.
    #[getter]
    fn offset(&self) -> u64 {
        self.0.offset()
    }

    /// When it was ordered, in UTC.
    #[getter]
    fn timestamp(&self) -> Moment {
        Moment(self.0.timestamp())
    }

    fn __repr__(&self) -> String {
        format!("Placed(position={}, offset={})", self.position(), self.offset())
    }
}

fn unwritten(error: Error) -> Failure {
    Failure::of_write(error, None)
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub eager: bool,
    pub if_offset: Option<u64>,
}

#[inline]
async fn submit(
    writer: &SharedWriter,
    entry: &[client::Draft<'_>],
    terms: Terms,
) -> Result<Option<Placed>, Error> {
    Ok(match terms {
        Terms { eager: false, if_offset: None } => {
            writer.submit_async(entry).await?.await.map(|()| None)?
        }
        Terms { if_offset, .. } => {
            Some(Placed(writer.submit_eager_async(entry, if_offset).await?.await?))
        }
    })
}

#[inline]
pub async fn append(
    open: Arc<Open>,
    name: impl AsRef<str>,
    content: Content,
    terms: Terms,
) -> Result<Option<Placed>, Failure> {
    loop {
        let Target { stream, writer } = open.target(name.as_ref()).await.map_err(unwritten)?;
        match submit(&writer, &[content.draft(&stream)], terms).await {
            Err(error) if open.is_replaced(&stream, &error).await => {}
            result => return Ok(result?),
        }
    }
}

pub async fn append_atomic(
    open: Arc<Open>,
    drafts: Vec<Py<Draft>>,
    terms: Terms,
) -> Result<Option<Placed>, Failure> {
    let mut entry = Vec::with_capacity(drafts.len());
    for Draft { stream, content } in drafts.iter().map(Py::get) {
        entry.push(content.draft(&open.target(stream).await.map_err(unwritten)?.stream));
    }
    // Part of the entry may be in a stream that is still there, so it is the program that decides whether to try again.
    let result = submit(&open.writer, &entry, terms).await;
    if result.as_ref().is_err_and(|error| error.kind() == client::ErrorKind::NoSuchStream) {
        drafts.iter().for_each(|draft| open.forget(&draft.get().stream));
    }
    Ok(result?)
}

/// Records of one stream, which keep their order.
pub struct Batch {
    pub values: Vec<Option<Data>>,
    /// One for each value, or none.
    pub keys: Vec<Option<Data>>,
    pub extras: Extras,
}

pub async fn append_many(open: Arc<Open>, name: String, batch: Batch) -> Result<usize, Failure> {
    loop {
        let target = open.target(&name).await.map_err(|error| Failure::of_write(error, Some(0)))?;
        let mut flight = Flight::default();
        let submitted = flight.submit_all(&target, &batch).await;
        match flight.land().await.and(submitted) {
            Ok(()) => return Ok(flight.acknowledged),
            Err(error)
                if flight.acknowledged == 0 && open.is_replaced(&target.stream, &error).await => {}
            Err(error) => return Err(Failure::of_write(error, Some(flight.acknowledged))),
        }
    }
}

/// A batch's entries, each with its number of records.
#[derive(Default)]
struct Flight {
    pending: VecDeque<(Pending<()>, usize)>,
    acknowledged: usize,
}

impl Flight {
    async fn submit_all(&mut self, target: &Target, batch: &Batch) -> Result<(), Error> {
        // A new writer would go on behind an entry that has failed.
        let writer = target.writer.pinned_async().await?;
        let (mut entry, mut entry_bytes) = (Vec::new(), 0);
        for (index, value) in batch.values.iter().enumerate() {
            let key = batch.keys.get(index).unwrap_or(&None);
            let bytes = [key, value].map(|data| data.as_deref().map_or(0, <[u8]>::len));
            let record_bytes = RECORD_HEADER_BYTES + bytes[0] + bytes[1] + batch.extras.bytes();
            if entry_bytes + record_bytes > ENTRY_BYTES && !entry.is_empty() {
                self.pending.push_back((writer.submit_async(&entry).await?, entry.len()));
                entry.clear();
                entry_bytes = 0;
            }
            entry.push(draft(&target.stream, key, value, &batch.extras));
            entry_bytes += record_bytes;
        }
        if !entry.is_empty() {
            self.pending.push_back((writer.submit_async(&entry).await?, entry.len()));
        }
        Ok(())
    }

    async fn land(&mut self) -> Result<(), Error> {
        while let Some((pending, count)) = self.pending.pop_front() {
            pending.await?;
            self.acknowledged += count;
        }
        Ok(())
    }
}
