//! Starting, watching, changing and stopping flows.
//!
//! ```no_run
//! use tailrace_client::Client;
//! use tailrace_client::flows::{FlowFile, Method};
//!
//! # fn main() -> Result<(), tailrace_client::Error> {
//! let client = Client::connect("127.0.0.1:7460")?;
//! let read = |path: &str| FlowFile::read(path.as_ref(), || Ok(client.clone()));
//! let flow = client.start_flow(read("counts.toml")?)?.flow;
//! if let Some(update) = client.plan_update(read("counts-2.toml")?, Method::Fries, None)? {
//!     update.apply()?;
//! }
//! flow.drain()?;
//! # Ok(()) }
//! ```
//!
//! Every call blocks. Those that change anything need a token with admin rights.

mod file;
mod layout;
mod status;
mod update;

use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;
use tailrace_flow::admin::{self, Proposal};
use tailrace_flow::{Log, Trouble, schema};
pub use tailrace_flow_plan::{Carry, Method, Rewind, Start};

pub use self::file::FlowFile;
pub use self::layout::{FlowLayout, OperatorInfo};
pub use self::status::{FlowInfo, FlowStatus, TaskStatus};
pub use self::update::{Applied, Update, UpdateComponent, UpdateSummary};
use crate::{Client, Error, ErrorKind};

/// A flow, and the client that it was found by. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Flow {
    client: Client,
    name: Arc<str>,
}

/// What [`Client::start_flow`] has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Started {
    /// It is running.
    pub flow: Flow,
    /// `false` if it was running already, with the same file.
    pub is_new: bool,
    /// The source streams that were not there, and have been made.
    pub made_streams: Vec<String>,
}

/// What [`Flow::drain`] has found at its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drained {
    /// How many records the flow has failed on, in all.
    pub errors: u64,
    /// The name of the stream that has those.
    pub errors_stream: String,
    /// Why some task cannot go on.
    pub trouble: Option<String>,
}

/// One version of a flow. As JSON it is a line of `tailrace flow history --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FlowVersion {
    /// From 1.
    pub version: u32,
    /// When it was made, in RFC 3339.
    pub time: String,
    /// `start`, `reset`, or the name of a [`Method`].
    pub method: &'static str,
    /// The operators whose logic it changed.
    pub changed: Vec<String>,
    /// The version that it went back to.
    pub restores: Option<u32>,
    /// Its file.
    #[serde(skip)]
    pub text: String,
}

pub(crate) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

fn error_of(trouble: Trouble) -> Error {
    match trouble {
        Trouble::Log(failure) => Error::failed(failure),
        Trouble::File(mistake) => Error::new(ErrorKind::Invalid, mistake.to_string()),
        Trouble::Other(text) => Error::new(ErrorKind::Other, text),
    }
}

impl Client {
    /// Starts a flow, unless it is running already with the same file.
    pub fn start_flow(&self, file: FlowFile) -> Result<Started, Error> {
        let (path, name) = (file.path(), file.name().to_owned());
        let started = self.run_script(async move |log| {
            let missing = admin::missing_sources(log, &file.plan).await?;
            let is_new = admin::start(log, file.files, &file.plan, now()).await?;
            Ok((missing, is_new, admin::find(log, &file.plan.name).await?.is_stopped))
        });
        let (missing, is_new, is_stopped) =
            started.map_err(|trouble| file::locate(&path, trouble))?;
        if is_stopped && !is_new {
            let text = format!(
                "the flow {name} is there already, and stopped. `tailrace flow resume` goes on with it"
            );
            return Err(Error::new(ErrorKind::InUse, text));
        }
        let made_streams = if is_new { missing } else { Vec::new() };
        Ok(Started { flow: Flow { client: self.clone(), name: name.into() }, is_new, made_streams })
    }

    /// The flow of this name.
    pub fn flow(&self, name: &str) -> Result<Flow, Error> {
        let flow = Flow { client: self.clone(), name: name.into() };
        flow.perform(async |_, _| Ok(())).map(|()| flow)
    }

    /// All flows, by name.
    pub fn flows(&self) -> Result<Vec<FlowInfo>, Error> {
        self.perform(status::list)
    }

    /// Works out how to make a flow run this file. `None` if it does so already.
    ///
    /// `state` says what becomes of state that the change leads to, where the file does not.
    pub fn plan_update(
        &self,
        file: FlowFile,
        method: Method,
        state: Option<Carry>,
    ) -> Result<Option<Update>, Error> {
        let path = file.path();
        let proposal = self.run_script(async move |log| {
            Proposal::new(log, (file.files, file.plan), method, state).await
        });
        Ok(proposal
            .map_err(|trouble| file::locate(&path, trouble))?
            .map(|proposal| Update::new(self, proposal)))
    }

    pub(crate) fn perform<T>(
        &self,
        body: impl AsyncFnOnce(&Log) -> Result<T, Trouble> + 'static,
    ) -> Result<T, Error> {
        self.run_script(body).map_err(error_of)
    }

    fn patience_ns(&self) -> u64 {
        self.driver.dialler.timeout.as_nanos() as u64
    }
}

impl Flow {
    /// As its file gives it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs `body` on the flow as it is now.
    fn perform<T>(
        &self,
        body: impl AsyncFnOnce(&Log, &schema::Flow) -> Result<T, Trouble> + 'static,
    ) -> Result<T, Error> {
        let name = self.name.clone();
        self.client.perform(async move |log| body(log, &*admin::find(log, &name).await?).await)
    }

    /// Where its tasks run, and how far they have got.
    pub fn status(&self) -> Result<FlowStatus, Error> {
        let name = self.name.clone();
        self.client.perform(async move |log| status::status(log, &name).await)
    }

    /// Its graph as Mermaid, with the components of its last update.
    pub fn graph(&self) -> Result<String, Error> {
        let program = self.perform(admin::program)?;
        Ok(program.plan.mermaid(program.update.as_ref()))
    }

    /// Its graph as data.
    pub fn layout(&self) -> Result<FlowLayout, Error> {
        self.perform(admin::program).map(|program| FlowLayout::of(&program.plan))
    }

    /// Its versions, oldest first.
    pub fn history(&self) -> Result<Vec<FlowVersion>, Error> {
        let describe = |version: admin::Version| FlowVersion {
            version: version.version,
            time: version.time,
            method: if version.is_reset {
                "reset"
            } else {
                version.method.map_or("start", Method::name)
            },
            changed: version.changed,
            restores: version.restores,
            text: version.files.text,
        };
        Ok(self.perform(admin::history)?.into_iter().map(describe).collect())
    }

    /// Finishes the input that is there, and waits for the output, with each open window's result so far.
    pub fn drain(&self) -> Result<Drained, Error> {
        let token =
            getrandom::u64().map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
        let patience_ns = self.client.patience_ns();
        let look = self.perform(async move |log, flow| {
            let number = admin::drain(log, flow, token).await?;
            admin::await_drain(log, &flow.name, number, patience_ns).await
        })?;
        Ok(Drained {
            errors: look.reports.iter().map(|report| report.counts.errors).sum(),
            errors_stream: look.layout.plan.errors_stream(),
            trouble: look.reports.iter().find_map(|report| report.trouble.clone()),
        })
    }

    /// Stops its tasks. It keeps its state, and holds its input.
    pub fn stop(&self) -> Result<(), Error> {
        self.perform(admin::stop)
    }

    /// Goes on from where it was stopped.
    pub fn resume(&self) -> Result<(), Error> {
        self.perform(admin::resume)
    }

    /// Deletes it and its state. Its output stays.
    pub fn delete(self) -> Result<(), Error> {
        self.perform(admin::delete)
    }

    /// Works out how to go back to a version, by default the one before. `None` if that would change nothing.
    pub fn plan_rollback(
        &self,
        to: Option<u32>,
        method: Option<Method>,
        state: Option<Carry>,
    ) -> Result<Option<Update>, Error> {
        let name = self.name.clone();
        match self
            .client
            .run_script(async move |log| Proposal::back(log, &name, to, method, state).await)
        {
            Err(Trouble::File(mistake)) => {
                Err(Error::new(ErrorKind::Invalid, format!("in that version's file, {mistake}")))
            }
            other => {
                Ok(other.map_err(error_of)?.map(|proposal| Update::new(&self.client, proposal)))
            }
        }
    }

    /// Works out how to empty its state and watermarks, and read its input again: by default from each source's `from`.
    pub fn plan_reset(&self, from: Option<Start>) -> Result<Update, Error> {
        let name = self.name.clone();
        let proposal =
            self.client.perform(async move |log| Proposal::reset(log, &name, from).await)?;
        Ok(Update::new(&self.client, proposal))
    }
}
