//! Reading a flow file, with the modules and tables that it names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tailrace_flow::{Files, Trouble};
use tailrace_flow_plan::{Logic, Plan, Sink, Surroundings};
use tailrace_tables_session::Tables;
use tailrace_wire::ClusterState;

use crate::{Client, Error, ErrorKind};

/// More than any file may have. The plan names the limit.
const READ_BYTES_MAX: u64 = 2 << 20;

/// A flow's file that has been checked, with its Wasm modules.
pub struct FlowFile {
    path: PathBuf,
    pub(super) files: Files,
    pub(super) plan: Plan,
}

struct Host<'a> {
    dir: &'a Path,
    connect: &'a mut dyn FnMut() -> Result<Client, Error>,
    state: Option<Arc<ClusterState>>,
}

impl Host<'_> {
    fn state(&mut self) -> Result<&ClusterState, Error> {
        let state = match self.state.take() {
            Some(state) => state,
            None => (self.connect)()?.perform(async |log| Ok(log.state().await?))?,
        };
        Ok(self.state.insert(state))
    }
}

impl Surroundings for Host<'_> {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let (path, mut bytes) = (self.dir.join(path), Vec::new());
        let read =
            File::open(&path).and_then(|file| file.take(READ_BYTES_MAX).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    fn tablets(&mut self, name: &str) -> Result<usize, String> {
        let state = self.state().map_err(|error| error.to_string())?;
        let table = Tables::of(state).named(name).map(|table| table.tablets.len());
        table.ok_or_else(|| {
            format!("there is no table named {name:?}. Make it with `tailrace table create`")
        })
    }

    fn key_field(&mut self, name: &str) -> Option<String> {
        Tables::of(self.state().ok()?).named(name)?.spec.key_field.clone()
    }
}

impl FlowFile {
    /// Reads and checks a file. The paths of Wasm modules are relative to it.
    ///
    /// `connect` is called only if the file names a table, so most mistakes are found without a cluster.
    pub fn read(
        path: &Path,
        mut connect: impl FnMut() -> Result<Client, Error>,
    ) -> Result<Self, Error> {
        let mut text = String::new();
        let decoded = |file: File| {
            DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(READ_BYTES_MAX))
        };
        let read = File::open(path).and_then(|file| decoded(file).read_to_string(&mut text));
        read.map_err(|error| {
            Error::new(ErrorKind::Invalid, format!("cannot read {}: {error}", path.display()))
        })?;
        let mut host =
            Host { dir: path.parent().unwrap_or(path), connect: &mut connect, state: None };
        let (files, plan) =
            Files::plan(&text, &mut host).map_err(|mistake| locate(path, mistake.into()))?;
        let is_keyless =
            |logic: &Logic| matches!(logic, Logic::Sink(Sink::Table { key_field: None, .. }));
        if let Some(sink) = plan.operators.iter().find(|operator| is_keyless(&operator.logic)) {
            let mistake = sink.mistake("its table has no key field, so rows would have no key");
            return Err(locate(path, mistake.into()));
        }
        Ok(Self { path: path.into(), files, plan })
    }

    /// The name that it gives its flow.
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    /// How many tasks the flow has.
    pub fn tasks(&self) -> usize {
        self.plan.tasks()
    }

    /// The name of the stream that gets the records which the flow fails on.
    pub fn errors_stream(&self) -> String {
        self.plan.errors_stream()
    }

    pub(super) fn path(&self) -> PathBuf {
        self.path.clone()
    }
}

/// Puts the file's name before a mistake's line.
pub(super) fn locate(path: &Path, trouble: Trouble) -> Error {
    match trouble {
        Trouble::File(mistake) => {
            Error::new(ErrorKind::Invalid, format!("{}, {mistake}", path.display()))
        }
        other => super::error_of(other),
    }
}
