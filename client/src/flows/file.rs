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

/// Gives a table's count of tablets and its key field.
type Describe<'a> = dyn FnMut(&str) -> Result<(usize, Option<String>), String> + 'a;

struct Host<'a, 'b> {
    dir: &'a Path,
    describe: &'a mut Describe<'b>,
}

impl Surroundings for Host<'_, '_> {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let (path, mut bytes) = (self.dir.join(path), Vec::new());
        let read =
            File::open(&path).and_then(|file| file.take(READ_BYTES_MAX).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    fn tablets(&mut self, name: &str) -> Result<usize, String> {
        (self.describe)(name).map(|(tablets, _)| tablets)
    }

    fn key_field(&mut self, name: &str) -> Option<String> {
        (self.describe)(name).ok()?.1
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
        let mut known: Option<Arc<ClusterState>> = None;
        Self::read_with(path, &mut |name| {
            let state = known
                .clone()
                .map_or_else(|| connect()?.perform(async |log| Ok(log.state().await?)), Ok);
            let table =
                Tables::of(known.insert(state.map_err(|error| error.to_string())?)).named(name);
            let table = table.ok_or_else(|| {
                format!("there is no table named {name:?}. Make it with `tailrace table create`")
            })?;
            Ok((table.tablets.len(), table.spec.key_field.clone()))
        })
    }

    /// For `tailrace flow test`, which has each table's key field from its user.
    #[doc(hidden)]
    pub fn read_plan(
        path: &Path,
        key_field: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Plan, Error> {
        Self::read_with(path, &mut |name| Ok((1, Some(key_field(name)?)))).map(|file| file.plan)
    }

    fn read_with(path: &Path, describe: &mut Describe) -> Result<Self, Error> {
        let mut text = String::new();
        let decoded = |file: File| {
            DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(READ_BYTES_MAX))
        };
        let read = File::open(path).and_then(|file| decoded(file).read_to_string(&mut text));
        read.map_err(|error| {
            Error::new(ErrorKind::Invalid, format!("cannot read {}: {error}", path.display()))
        })?;
        let mut host = Host { dir: path.parent().unwrap_or(path), describe };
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
