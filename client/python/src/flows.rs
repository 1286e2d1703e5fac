//! Flows.

use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use serde_json::json;
use tailrace_client::flows::{self, Carry, FlowFile, Method, Update, UpdateSummary};
use tailrace_client::{Client, Error};

use crate::call::{Answer, Local, on_a_thread};
use crate::connection::Connection;
use crate::errors::Failure;
use crate::values::{Json, NOTHING};

pub fn read_file(client: &Client, path: &Path) -> Result<FlowFile, Error> {
    FlowFile::read(path, || Ok(client.clone()))
}

fn carry(state: Option<&str>) -> Result<Option<Carry>, Failure> {
    match state {
        None => Ok(None),
        Some("keep") => Ok(Some(Carry::Keep)),
        Some("reset") => Ok(Some(Carry::Reset)),
        Some(other) => {
            Err(Failure::invalid(format!("state is \"keep\" or \"reset\", and not {other:?}")))
        }
    }
}

fn apply(update: Option<Update>) -> Result<Option<Json<UpdateSummary>>, Failure> {
    let Some(update) = update else { return Ok(None) };
    let summary = update.summary();
    Ok(update.apply().map(|_| Some(Json(summary)))?)
}

/// A flow. The calls that change it need a token with admin rights.
#[pyclass(frozen, module = "tailrace")]
pub struct Flow {
    connection: Connection,
    flow: Local<flows::Flow>,
}

impl Flow {
    pub fn new(connection: Connection, flow: flows::Flow) -> Self {
        Self { connection, flow: Local::new(flow) }
    }

    fn call<T>(
        &self,
        py: Python,
        call: impl FnOnce(&Client, flows::Flow) -> Result<T, Failure> + Send + 'static,
    ) -> Answer
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        self.connection.call(py, |open| {
            let flow = self.flow.peek().clone();
            on_a_thread(move || call(&open.client, flow))
        })
    }
}

#[pymethods]
impl Flow {
    /// As its file gives it.
    #[getter]
    fn name(&self) -> &str {
        self.flow.peek().name()
    }

    /// What `tailrace flow status --json` prints.
    fn status(&self, py: Python) -> Answer {
        self.call(py, |_, flow| Ok(Json(flow.status()?)))
    }

    /// Its versions, as `tailrace flow history --json` prints them.
    fn history(&self, py: Python) -> Answer {
        self.call(py, |_, flow| Ok(Json(flow.history()?)))
    }

    /// Finishes the input that is there, and waits for the output. Returns `errors`, `errors_stream` and `trouble`.
    fn drain(&self, py: Python) -> Answer {
        self.call(py, |_, flow| {
            let drained = flow.drain()?;
            Ok(Json(json!({"errors": drained.errors, "errors_stream": drained.errors_stream, "trouble": drained.trouble})))
        })
    }

    /// Makes it run this file, and returns what has changed, or None. `state` is "keep" or "reset", for the state that the
    /// change leads to.
    #[pyo3(signature = (path, *, state=None))]
    fn update(&self, py: Python, path: PathBuf, state: Option<&str>) -> Answer {
        let state = carry(state)?;
        self.call(py, move |client, flow| match read_file(client, &path)? {
            file if file.name() == flow.name() => {
                apply(client.plan_update(file, Method::Fries, state)?)
            }
            file => {
                Err(Failure::invalid(format!("{} is of the flow {}", path.display(), file.name())))
            }
        })
    }

    /// Goes back to a version in the same way, by default to the one before.
    #[pyo3(signature = (to=None, *, state=None))]
    fn rollback(&self, py: Python, to: Option<u32>, state: Option<&str>) -> Answer {
        let state = carry(state)?;
        self.call(py, move |_, flow| apply(flow.plan_rollback(to, None, state)?))
    }

    /// Stops its tasks. It keeps its state, and holds its input.
    fn stop(&self, py: Python) -> Answer {
        self.call(py, |_, flow| Ok(flow.stop().map(|()| NOTHING)?))
    }

    /// Goes on from where it was stopped.
    fn resume(&self, py: Python) -> Answer {
        self.call(py, |_, flow| Ok(flow.resume().map(|()| NOTHING)?))
    }

    /// Deletes it and its state. Its output stays.
    fn delete(&self, py: Python) -> Answer {
        self.call(py, |_, flow| Ok(flow.delete().map(|()| NOTHING)?))
    }

    fn __repr__(&self) -> String {
        format!("Flow({:?})", self.name())
    }
}
