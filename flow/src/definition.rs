//! A flow as the log keeps it: one entry, with a record of JSON and then one for each Wasm module.
//! The cluster's state says where that is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailrace_flow_plan::{Plan, Surroundings};
use tailrace_wire::flows::Filed;
use tailrace_wire::{Malformed, Offset, StreamId};

use crate::{Log, Trouble};

const FORMAT: u32 = 1;

/// A flow file, with all that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub text: String,
    /// By their paths in the text. Their bytes are in records of their own.
    pub modules: BTreeMap<String, Module>,
    pub tablets: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    #[serde(skip)]
    bytes: Vec<u8>,
}

/// One task's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Streams {
    pub input: StreamId,
    pub progress: StreamId,
    pub state: StreamId,
    /// Where in its input it begins.
    pub start: Offset,
    /// Whether a tablet's checkpoint begins there, whose rows it has to give.
    pub has_copies: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Definition {
    format: u32,
    pub files: Files,
    pub tasks: Vec<Streams>,
}

/// A definition, compiled.
pub struct Program {
    pub plan: Plan,
    pub files: Files,
    pub(crate) tasks: Vec<Streams>,
}

/// Notes what a plan asks for.
struct Recording<'a>(&'a mut Files, &'a mut dyn Surroundings);

impl Surroundings for Recording<'_> {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let bytes = self.1.module(path)?;
        self.0.modules.insert(path.into(), Module { bytes: bytes.clone() });
        let all: usize = self.0.modules.values().map(|its| its.bytes.len()).sum();
        match bytes.len() <= 1 << 20 && all <= 3 << 20 {
            true => Ok(bytes),
            false => Err("a module may be 1 MiB, and all of a flow's 3 MiB".into()),
        }
    }

    fn tablets(&mut self, table: &str) -> Result<usize, String> {
        self.1.tablets(table).inspect(|&count| _ = self.0.tablets.insert(table.into(), count))
    }
}

impl Surroundings for &Files {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        self.modules.get(path).map(|its| its.bytes.clone()).ok_or("it was not stored".into())
    }

    fn tablets(&mut self, table: &str) -> Result<usize, String> {
        self.tablets
            .get(table)
            .copied()
            .filter(|&count| count > 0)
            .ok_or("it was not stored".into())
    }
}

impl Files {
    pub fn plan(
        text: &str,
        surroundings: &mut dyn Surroundings,
    ) -> Result<(Self, Plan), tailrace_flow_plan::Mistake> {
        let mut files = Self { text: text.into(), ..Self::default() };
        Plan::parse(text, &mut Recording(&mut files, surroundings)).map(|plan| (files, plan))
    }
}

impl Definition {
    pub fn new(files: Files, tasks: Vec<Streams>) -> Self {
        Self { format: FORMAT, files, tasks }
    }

    pub fn encode(&self) -> Vec<Vec<u8>> {
        let head = serde_json::to_vec(self).expect("it has no value that JSON lacks");
        [head].into_iter().chain(self.files.modules.values().map(|its| its.bytes.clone())).collect()
    }

    pub async fn read(log: &Log, Filed { stream, from, until }: Filed) -> Result<Self, Trouble> {
        let (tail, _) = log.tail(stream).await?;
        let mut records = log.read(stream, from..until, tail).await?.into_iter();
        let lost = "the flow's definition is lost. Delete the flow, and start it again";
        let own = serde_json::from_slice(&records.next().ok_or(lost)?).ok();
        let mut own: Self = own
            .filter(|own: &Self| own.format == FORMAT)
            .ok_or(Malformed("a flow's definition in a format that this version lacks"))?;
        for module in own.files.modules.values_mut() {
            module.bytes = records.next().ok_or(lost)?;
        }
        Ok(own)
    }

    pub fn compile(self) -> Result<Program, Trouble> {
        let plan = Plan::parse(&self.files.text, &mut &self.files);
        let plan = plan.map_err(|mistake| Trouble::Other(format!("the stored flow: {mistake}")))?;
        match plan.tasks() == self.tasks.len() {
            true => Ok(Program { plan, files: self.files, tasks: self.tasks }),
            false => Err(Malformed("a flow's definition that contradicts itself").into()),
        }
    }
}
