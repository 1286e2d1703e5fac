//! What reads, groups and tables give.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tailrace_client::{self as client, Consumer, OwnedRecord, Verdict};

use crate::call::{Answer, Local};
use crate::connection::Connection;
use crate::values::{Moment, NOTHING, Span, loads};

enum Held {
    Record(OwnedRecord),
    /// With its consumer, so that a client which is closed finds that.
    Job(Local<(client::Job, Arc<Consumer>)>),
}

/// A record of the log.
#[pyclass(frozen, subclass, module = "tailrace")]
pub struct Record(Held);

impl Drop for Record {
    fn drop(&mut self) {
        if let Held::Job(job) = &mut self.0
            && Arc::strong_count(&job.peek().1) == 1
        {
            job.drop_detached();
        }
    }
}

impl Record {
    pub fn new(record: OwnedRecord) -> Self {
        Self(Held::Record(record))
    }

    fn record(&self) -> &OwnedRecord {
        match &self.0 {
            Held::Record(record) => record,
            Held::Job(job) => &job.peek().0,
        }
    }

    /// With the consumer that it came from.
    pub fn job(&self) -> &(client::Job, Arc<Consumer>) {
        match &self.0 {
            Held::Job(job) => job.peek(),
            Held::Record(_) => unreachable!("only a Job is asked for its job"),
        }
    }
}

#[pymethods]
impl Record {
    /// Its place in the log.
    #[getter]
    fn position(&self) -> u64 {
        self.record().position()
    }

    /// The name of its stream.
    #[getter]
    fn stream(&self) -> &str {
        self.record().stream().name()
    }

    /// Its place in its stream.
    #[getter]
    fn offset(&self) -> u64 {
        self.record().offset()
    }

    /// When it was ordered, in UTC.
    #[getter]
    fn timestamp(&self) -> Moment {
        Moment(self.record().timestamp())
    }

    /// The same, in nanoseconds since 1970.
    #[getter]
    fn timestamp_ns(&self) -> u64 {
        self.timestamp().nanoseconds() as u64
    }

    /// The time that its writer gave it, if any.
    #[getter]
    fn writer_timestamp(&self) -> Option<Moment> {
        self.record().writer_timestamp().map(Moment)
    }

    /// Its key, or None.
    #[getter]
    fn key(&self) -> Option<&[u8]> {
        self.record().key()
    }

    /// Its value, or None if that is null.
    #[getter]
    fn value(&self) -> Option<&[u8]> {
        let record = self.record().as_record();
        (!record.is_null()).then(|| record.value())
    }

    /// Each header's name and value, in the order that the writer gave them.
    #[getter]
    fn headers(&self) -> Vec<(&str, Option<&[u8]>)> {
        self.record().headers().collect()
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let [stream, offset, key, value] =
            ["stream", "offset", "key", "value"].map(|name| this.getattr(name)?.repr());
        Ok(format!(
            "{}(stream={}, offset={}, key={}, value={})",
            this.get_type().name()?,
            stream?,
            offset?,
            key?,
            value?
        ))
    }
}

/// One attempt at a record. If it gets no verdict within the group's `ack_wait`, the record goes to another worker.
///
/// Each verdict waits until the group has confirmed it, and raises `TooLate` if the job is no longer this worker's.
#[pyclass(frozen, extends = Record, module = "tailrace")]
pub struct Job(Connection);

/// A job that is yet to become a Python object.
pub struct NewJob(pub client::Job, pub Arc<Consumer>, pub Connection);

impl<'py> IntoPyObject<'py> for NewJob {
    type Target = Job;
    type Output = Bound<'py, Job>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let record = Record(Held::Job(Local::new((self.0, self.1))));
        Bound::new(py, PyClassInitializer::from(record).add_subclass(Job(self.2)))
    }
}

fn settle(this: &Bound<Job>, verdict: Verdict) -> Answer {
    this.get().0.call(this.py(), |_| {
        let settling = this.as_super().get().job().0.settle(verdict);
        async { Ok(settling.await.map(|()| NOTHING)?) }
    })
}

#[pymethods]
impl Job {
    /// The number of this attempt, from 1.
    #[getter]
    fn attempt(this: &Bound<Self>) -> u32 {
        this.as_super().get().job().0.attempt()
    }

    /// Says that it is done. No worker gets it again.
    fn ack(this: &Bound<Self>) -> Answer {
        settle(this, Verdict::Ack)
    }

    /// Says that it has failed. It comes again after `delay` or the group's backoff, or after its last attempt becomes
    /// a dead letter with the reason.
    #[pyo3(signature = (reason=None, *, delay=None))]
    fn refuse(this: &Bound<Self>, reason: Option<&str>, delay: Option<Span>) -> Answer {
        settle(this, Verdict::Refuse { delay: delay.map(|delay| delay.0), reason })
    }

    /// Keeps it for at least this long from now, or else for the group's `ack_wait`.
    #[pyo3(signature = (duration=None))]
    fn extend(this: &Bound<Self>, duration: Option<Span>) -> Answer {
        settle(this, Verdict::Extend(duration.map(|duration| duration.0)))
    }

    /// Gives it back untried. The attempt does not count.
    fn release(this: &Bound<Self>) -> Answer {
        settle(this, Verdict::Release)
    }
}

fn row_key(py: Python, key: &[u8]) -> Answer {
    str::from_utf8(key).map_or_else(|_| key.into_py_any(py), |text| text.into_py_any(py))
}

/// A row of a table, as a call found it.
#[pyclass(frozen, module = "tailrace")]
pub struct Row(client::Row, PyOnceLock<Py<PyAny>>);

impl From<client::Row> for Row {
    fn from(row: client::Row) -> Self {
        Self(row, PyOnceLock::new())
    }
}

#[pymethods]
impl Row {
    /// Its primary key, as text, or as bytes if it is not UTF-8.
    #[getter]
    fn key(&self, py: Python) -> Answer {
        row_key(py, self.0.key())
    }

    /// Its JSON, as a dict. Each look gives the same dict, so it can be changed and put back.
    #[getter]
    fn value(&self, py: Python) -> PyResult<&Py<PyAny>> {
        self.1.get_or_try_init(py, || loads(py, self.0.value()).map(Bound::unbind))
    }

    /// Its bytes, JSON or not.
    #[getter]
    fn raw(&self) -> &[u8] {
        self.0.value()
    }

    /// The version of the write that made it so.
    #[getter]
    fn version(&self) -> u64 {
        self.0.version()
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let [key, version, raw] = ["key", "version", "raw"].map(|name| this.getattr(name)?.repr());
        Ok(format!("Row(key={}, version={}, raw={})", key?, version?, raw?))
    }
}

/// A put or a delete that has been committed.
#[pyclass(frozen, module = "tailrace")]
pub struct Change(pub client::Change);

#[pymethods]
impl Change {
    /// The row's primary key, as text, or as bytes if it is not UTF-8.
    #[getter]
    fn key(&self, py: Python) -> Answer {
        row_key(py, self.0.key())
    }

    /// The row's new JSON as a dict, or None if it was deleted.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.0.value().map(|value| loads(py, value)).transpose()
    }

    /// The row's new bytes, or None if it was deleted.
    #[getter]
    fn raw(&self) -> Option<&[u8]> {
        self.0.value()
    }

    /// The write's version.
    #[getter]
    fn version(&self) -> u64 {
        self.0.version()
    }
}
