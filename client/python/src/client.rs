//! The client. Its methods take Python's arguments apart, and other files do the work.

#![allow(clippy::too_many_arguments)]

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;
use tailrace_client::{Builder, Consume, Placement, Read, Retention, Stream, TableSpec};

use crate::appends::{self, Batch, Content, Draft, Terms};
use crate::call::{Answer, Style, on_a_thread};
use crate::connection::{Connection, Ending, Open};
use crate::errors::Failure;
use crate::feed::Feed;
use crate::flows::{Flow, read_file};
use crate::groups::{self, Consumer};
use crate::infos::{CursorInfo, GroupInfo, StreamInfo};
use crate::reads::{self, Reader};
use crate::tables::Table;
use crate::transaction::Transaction;
use crate::values::{Data, Json, Many, Moment, NOTHING, Span, extras};

#[pyfunction]
pub fn connect(
    py: Python,
    options: Vec<(String, String)>,
    placement: &str,
    is_asyncio: bool,
) -> Answer {
    let placement = match placement {
        "inline" => Placement::Inline,
        "split" => Placement::Split,
        "auto" => Placement::Auto,
        other => {
            return Err(Failure::invalid(format!(
                "{other:?} is no placement: choose inline, split or auto"
            ))
            .into());
        }
    };
    let options =
        Vec::from_iter(options.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let builder = Builder::from_env(&options).map_err(Failure::from)?;
    let style = if is_asyncio { Style::Asyncio } else { Style::Blocking };
    style.run(py, async move {
        Ok(Client(Connection::new(builder.connect_async().await?, placement, style)))
    })
}

/// An offset, or "beginning" or "end".
#[derive(FromPyObject)]
enum Start {
    Offset(u64),
    Word(String),
}

impl Start {
    /// Applies it to a read or a group.
    fn choose<T>(
        self,
        at: fn(T, u64) -> T,
        at_end: fn(T) -> T,
    ) -> Result<impl FnOnce(T) -> T + Send + use<T>, Failure> {
        match self {
            Self::Word(word) if word != "beginning" && word != "end" => Err(Failure::invalid(
                format!("start is an offset, \"beginning\" or \"end\", and not {word:?}"),
            )),
            start => Ok(move |what| match start {
                Self::Offset(offset) => at(what, offset),
                Self::Word(word) if word == "end" => at_end(what),
                Self::Word(_) => what,
            }),
        }
    }
}

async fn stream_or_log(open: &Open, name: Option<String>) -> Result<Option<Stream>, Failure> {
    match name {
        Some(name) => Ok(Some(open.client.stream_async(&name).await?)),
        None => Ok(None),
    }
}

fn retention(max_age: Option<Span>, max_bytes: Option<u64>) -> Retention {
    Retention::default().with_max_age(max_age.map(|age| age.0)).with_max_bytes(max_bytes)
}

fn listed<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

/// A connection to a cluster. Made by `connect`. Threads may share it, and a child of `fork` makes its own.
#[pyclass(frozen, module = "tailrace")]
pub struct Client(Connection);

impl Client {
    fn end(&self, py: Python, ending: Ending) -> Answer {
        let open = self.0.take();
        let close = on_a_thread(move || {
            open.into_iter().for_each(|open| open.close_children(ending));
            Ok(NOTHING)
        });
        self.0.style.run(py, close)
    }
}

#[pymethods]
impl Client {
    /// "ring", "rdma" or "tcp": the transport in use now.
    #[getter]
    fn transport(&self) -> PyResult<String> {
        Ok(self.0.open()?.client.transport().to_string())
    }

    /// "disk" or "memory": what this cluster's acknowledgements mean.
    #[getter]
    fn durability(&self) -> PyResult<String> {
        Ok(self.0.open()?.client.durability().to_string())
    }

    /// Appends a record, and waits one round trip for the acknowledgement. The stream is made if there is none.
    ///
    /// Text is stored as UTF-8, and None as a null value. With `eager` it also waits for the record's place, and returns
    /// that. With `if_offset` it does too, and raises `ConditionFailed` unless the record gets that offset.
    #[pyo3(signature = (stream, value, *, key=None, headers=None, timestamp=None, eager=false, if_offset=None))]
    fn append(
        &self,
        py: Python,
        stream: PyBackedStr,
        value: Option<Data>,
        key: Option<Data>,
        headers: Option<&Bound<PyAny>>,
        timestamp: Option<Moment>,
        eager: bool,
        if_offset: Option<u64>,
    ) -> Answer {
        let content = Content { key, value, extras: extras(headers, timestamp)? };
        self.0.call(py, |open| appends::append(open, stream, content, Terms { eager, if_offset }))
    }

    /// Appends many records in their order, waits for all, and returns how many they were. `keys` has one for each.
    ///
    /// It is not atomic. After a failure, the exception's `acknowledged` says how many of the first ones are written.
    #[pyo3(signature = (stream, values, *, keys=None, headers=None))]
    fn append_many(
        &self,
        py: Python,
        stream: String,
        values: Many<Option<Data>>,
        keys: Option<Many<Option<Data>>>,
        headers: Option<&Bound<PyAny>>,
    ) -> Answer {
        if let Some(Many(keys)) = keys.as_ref().filter(|keys| keys.0.len() != values.0.len()) {
            return Err(Failure::invalid(format!(
                "there are {} values and {} keys",
                values.0.len(),
                keys.len()
            ))
            .into());
        }
        let batch = Batch {
            values: values.0,
            keys: keys.map_or(Vec::new(), |keys| keys.0),
            extras: extras(headers, None)?,
        };
        self.0.call(py, |open| appends::append_many(open, stream, batch))
    }

    /// Appends records of any streams, all or none, of 4 MiB at most. `eager` and `if_offset` are about the first.
    #[pyo3(signature = (drafts, *, eager=false, if_offset=None))]
    fn append_atomic(
        &self,
        py: Python,
        drafts: Many<Py<Draft>>,
        eager: bool,
        if_offset: Option<u64>,
    ) -> Answer {
        self.0.call(py, |open| appends::append_atomic(open, drafts.0, Terms { eager, if_offset }))
    }

    /// An iterator over a stream's records, up to its tail or with `follow` for ever. A name that ends in a star gives all
    /// streams that start so, and None gives all streams. Those are read by position.
    ///
    /// It begins at the offset `start`, at the time `since`, `last` records before the tail, or else where `cursor` is. It
    /// moves the cursor past a record when it is asked for the next.
    #[pyo3(signature = (stream=None, *, start=None, since=None, last=None, count=None, follow=false, cursor=None))]
    fn read<'py>(
        &self,
        py: Python<'py>,
        stream: Option<String>,
        start: Option<Start>,
        since: Option<Moment>,
        last: Option<u64>,
        count: Option<u64>,
        follow: bool,
        cursor: Option<String>,
    ) -> PyResult<Bound<'py, Reader>> {
        if [start.is_some(), since.is_some(), last.is_some()]
            .into_iter()
            .filter(|&is_given| is_given)
            .count()
            > 1
        {
            return Err(Failure::invalid("give only one of start, since and last").into());
        }
        // The beginning also takes a cursor back.
        let last = last
            .or(matches!(&start, Some(Start::Word(word)) if word == "beginning")
                .then_some(u64::MAX));
        let start = start.map(|start| start.choose(Read::from, |read| read.last(0))).transpose()?;
        let refine = move |read: Read| {
            let read = start.into_iter().fold(read, |read, start| start(read));
            let read = last
                .into_iter()
                .fold(since.map(|since| since.0).into_iter().fold(read, Read::since), Read::last);
            let read = cursor
                .as_deref()
                .into_iter()
                .fold(count.into_iter().fold(read, Read::count), Read::cursor);
            if follow { read.follow() } else { read }
        };
        let feed = Feed::new(py, &self.0, |open| reads::start(open, stream, follow, refine))?;
        Bound::new(py, PyClassInitializer::from(feed).add_subclass(Reader))
    }

    /// Becomes a worker of a group, and returns an iterator over its jobs. It ends once all that the stream has now is done,
    /// dead, or a job that this worker has yet to settle. With `follow` it never ends.
    ///
    /// A setting that is given becomes the group's. A new group has an `ack_wait` of 30 s, 5 attempts, a `backoff` of 1 s
    /// that doubles, and its dead letters in STREAM.GROUP.dead. `start` and `ordered_by_key` are for a new group.
    #[pyo3(signature = (
        stream, group, *, follow=false, start=None, ordered_by_key=false, ack_wait=None, max_attempts=None, backoff=None,
        dead_letter=None
    ))]
    fn consume<'py>(
        &self,
        py: Python<'py>,
        stream: String,
        group: String,
        follow: bool,
        start: Option<Start>,
        ordered_by_key: bool,
        ack_wait: Option<Span>,
        max_attempts: Option<u32>,
        backoff: Option<Span>,
        dead_letter: Option<String>,
    ) -> PyResult<Bound<'py, Consumer>> {
        let start =
            start.map(|start| start.choose(Consume::from, Consume::from_tail)).transpose()?;
        let refine = move |consume: Consume| {
            let consume = start.into_iter().fold(consume, |consume, start| start(consume));
            let consume = ack_wait.map(|wait| wait.0).into_iter().fold(consume, Consume::ack_wait);
            let consume = backoff.map(|delay| delay.0).into_iter().fold(consume, Consume::backoff);
            let consume = max_attempts.into_iter().fold(consume, Consume::max_attempts);
            let consume = dead_letter.as_deref().into_iter().fold(consume, Consume::dead_letter);
            if ordered_by_key { consume.ordered_by_key() } else { consume }
        };
        let feed =
            Feed::new(py, &self.0, |open| groups::join(open, (stream, group), follow, refine))?;
        Bound::new(py, PyClassInitializer::from(feed).add_subclass(Consumer))
    }

    /// A stream's next offset, or the log's next position. It covers every append that was acknowledged before.
    #[pyo3(signature = (stream=None))]
    fn check_tail(&self, py: Python, stream: Option<String>) -> Answer {
        self.0.call(py, async |open| {
            Ok(open.client.check_tail_async(stream_or_log(&open, stream).await?.as_ref()).await?)
        })
    }

    /// Makes a stream, unless there is one. Any limit that is given replaces its retention.
    #[pyo3(signature = (name, *, max_age=None, max_bytes=None))]
    fn create_stream(
        &self,
        py: Python,
        name: String,
        max_age: Option<Span>,
        max_bytes: Option<u64>,
    ) -> Answer {
        self.0.call(py, async move |open| {
            let (client, retention) = (&open.client, retention(max_age, max_bytes));
            let stream = client.create_stream_async(&name).await?;
            if retention != Retention::default() {
                client.set_retention_async(&stream, retention).await?;
            }
            Ok(StreamInfo::from(client.stream_info_async(&stream).await?))
        })
    }

    /// The stream of this name, as it is now.
    fn stream(&self, py: Python, name: String) -> Answer {
        self.0.call(py, async move |open| {
            Ok(StreamInfo::from(
                open.client.stream_info_async(&open.client.stream_async(&name).await?).await?,
            ))
        })
    }

    /// All streams, oldest first.
    fn streams(&self, py: Python) -> Answer {
        self.0
            .call(py, async |open| Ok(listed::<_, StreamInfo>(open.client.streams_async().await?)))
    }

    /// Replaces a stream's retention. With no limit it keeps everything.
    #[pyo3(signature = (stream, *, max_age=None, max_bytes=None))]
    fn set_retention(
        &self,
        py: Python,
        stream: String,
        max_age: Option<Span>,
        max_bytes: Option<u64>,
    ) -> Answer {
        self.0.call(py, async move |open| {
            let stream = open.client.stream_async(&stream).await?;
            Ok(open
                .client
                .set_retention_async(&stream, retention(max_age, max_bytes))
                .await
                .map(|()| NOTHING)?)
        })
    }

    /// Gives up the records below the offset `before`. Those that a cursor or a group has yet to pass go once it has.
    fn trim(&self, py: Python, stream: String, before: u64) -> Answer {
        self.0.call(py, async move |open| {
            Ok(StreamInfo::from(
                open.client.trim_async(&open.client.stream_async(&stream).await?, before).await?,
            ))
        })
    }

    /// Deletes a stream and its records, unless it has cursors or groups.
    fn delete_stream(&self, py: Python, name: String) -> Answer {
        self.0.call(py, async move |open| {
            open.client.delete_stream_async(&open.client.stream_async(&name).await?).await?;
            open.forget(&name);
            Ok(NOTHING)
        })
    }

    /// Where a cursor is, or None. A `stream` of None is the whole log.
    fn cursor(&self, py: Python, stream: Option<String>, name: String) -> Answer {
        self.0.call(py, async move |open| {
            Ok(open
                .client
                .cursor_async(stream_or_log(&open, stream).await?.as_ref(), &name)
                .await?)
        })
    }

    /// Makes or moves a cursor.
    fn set_cursor(&self, py: Python, stream: Option<String>, name: String, offset: u64) -> Answer {
        self.0.call(py, async move |open| {
            let stream = stream_or_log(&open, stream).await?;
            Ok(open
                .client
                .set_cursor_async(stream.as_ref(), &name, offset)
                .await
                .map(|()| NOTHING)?)
        })
    }

    /// Deletes a cursor, if it exists.
    fn delete_cursor(&self, py: Python, stream: Option<String>, name: String) -> Answer {
        self.0.call(py, async move |open| {
            let stream = stream_or_log(&open, stream).await?;
            Ok(open.client.delete_cursor_async(stream.as_ref(), &name).await.map(|()| NOTHING)?)
        })
    }

    /// All cursors.
    fn cursors(&self, py: Python) -> Answer {
        self.0
            .call(py, async |open| Ok(listed::<_, CursorInfo>(open.client.cursors_async().await?)))
    }

    /// All groups of workers.
    fn groups(&self, py: Python) -> Answer {
        self.0
            .call(py, |open| on_a_thread(move || Ok(listed::<_, GroupInfo>(open.client.groups()?))))
    }

    /// Deletes a group, and returns whether there was one. Its dead letters stay.
    fn delete_group(&self, py: Python, stream: String, group: String) -> Answer {
        self.0.call(py, |open| {
            on_a_thread(move || {
                Ok(open.client.delete_group(&open.client.stream(&stream)?, &group)?)
            })
        })
    }

    /// Makes a table, unless there is one with this name and these settings. `key` is the field of a row that has its
    /// primary key. With `ttl`, a row is deleted so long after its last write.
    #[pyo3(signature = (name, key=None, *, tablets=None, ttl=None))]
    fn create_table(
        &self,
        py: Python,
        name: &str,
        key: Option<&str>,
        tablets: Option<u16>,
        ttl: Option<Span>,
    ) -> Answer {
        let spec = key.into_iter().fold(TableSpec::new(name), TableSpec::key_field);
        let spec = ttl.into_iter().fold(spec, |spec, Span(ttl)| spec.ttl(ttl));
        let (spec, connection) =
            (tablets.into_iter().fold(spec, TableSpec::tablets), self.0.clone());
        self.0.call(py, async move |open| {
            Ok(Table::new(connection, open.client.create_table_async(&spec).await?))
        })
    }

    /// Calls `body` with a `Transaction`, commits all that it has done or nothing, and returns its result.
    ///
    /// After a conflict it calls it again, until the client's timeout has passed. So `body` should have no other effects.
    fn transact(&self, py: Python, body: &Bound<PyAny>) -> Answer {
        let name = if self.0.style == Style::Blocking { "blocking" } else { "awaited" };
        Ok(py
            .import("tailrace._transact")?
            .call_method1(name, (Transaction::new(&self.0)?, body))?
            .unbind())
    }

    /// The table of this name.
    fn table(&self, py: Python, name: String) -> Answer {
        let connection = self.0.clone();
        self.0.call(py, async move |open| {
            Ok(Table::new(connection, open.client.table_async(&name).await?))
        })
    }

    /// All tables, oldest first.
    fn tables(&self, py: Python) -> Answer {
        let connection = self.0.clone();
        self.0.call(py, async move |open| {
            Ok(Vec::from_iter(
                open.client
                    .tables_async()
                    .await?
                    .into_iter()
                    .map(|table| Table::new(connection.clone(), table)),
            ))
        })
    }

    /// Drops a table with its rows and indexes.
    fn drop_table(&self, py: Python, name: String) -> Answer {
        self.0.call(py, async move |open| {
            Ok(open
                .client
                .drop_table_async(&open.client.table_async(&name).await?)
                .await
                .map(|()| NOTHING)?)
        })
    }

    /// Starts the flow of this file, unless it is running already.
    fn start_flow(&self, py: Python, path: PathBuf) -> Answer {
        let connection = self.0.clone();
        self.0.call(py, |open| {
            on_a_thread(move || {
                Ok(Flow::new(
                    connection,
                    open.client.start_flow(read_file(&open.client, &path)?)?.flow,
                ))
            })
        })
    }

    /// The flow of this name.
    fn flow(&self, py: Python, name: String) -> Answer {
        let connection = self.0.clone();
        self.0.call(py, |open| {
            on_a_thread(move || Ok(Flow::new(connection, open.client.flow(&name)?)))
        })
    }

    /// All flows, as `tailrace flow list --json` prints them.
    fn flows(&self, py: Python) -> Answer {
        self.0.call(py, |open| on_a_thread(move || Ok(Json(open.client.flows()?))))
    }

    /// Closes its readers and consumers, and then the client. To do so twice is harmless.
    fn close(&self, py: Python) -> Answer {
        self.end(py, Ending::Plain)
    }

    fn __enter__(this: Bound<Self>) -> PyResult<Bound<Self>> {
        this.get().0.style.expect(Style::Blocking).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> Answer {
        self.end(py, Ending::of(exception))
    }

    fn __aenter__(this: &Bound<Self>) -> Answer {
        this.get().0.style.expect(Style::Asyncio)?;
        Style::Asyncio.run(this.py(), std::future::ready(Ok(this.clone().unbind())))
    }

    #[pyo3(signature = (*exception))]
    fn __aexit__(&self, py: Python, exception: &Bound<PyTuple>) -> Answer {
        self.end(py, Ending::of(exception))
    }
}
