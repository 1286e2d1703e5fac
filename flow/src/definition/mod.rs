//! A flow as the log keeps it: one entry, with a record of JSON and then one for each Wasm module.
//! The cluster's state says where the latest is, and each names the one before.

mod version1;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use serde::{Deserialize, Serialize};
use tailrace_client_machines::{Answer, Failure, FencingToken, Query};
use tailrace_flow_plan::{Method, Mistake, Plan, Surroundings, Update};
use tailrace_wire::scope::Scope;
use tailrace_wire::time::TimeReset;
use tailrace_wire::{Claim, Epoch, Malformed, Offset, Position, StreamId, WriterId};

use crate::checkpoint::SourceMark;
use crate::schema::Flow;
use crate::{FlowId, Log, Revision, Trouble, confinement};

const FORMAT: u32 = 2;

/// A flow file, with all that it refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    pub text: String,
    /// By their paths in the text. Their bytes are in records of their own.
    pub modules: BTreeMap<String, Module>,
    pub tablets: BTreeMap<String, usize>,
    /// Of the tables that it writes.
    #[serde(default)]
    pub key_fields: BTreeMap<String, String>,
    /// See [`Plan::has_typed_keys`]. It lasts until the flow is reset.
    #[serde(default)]
    pub has_typed_keys: bool,
    /// See [`Plan::time_resets`].
    #[serde(default)]
    pub time_resets: Vec<TimeReset>,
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
    /// Whether it is to begin with the rows that its table has, wherever their records begin by then.
    #[serde(default)]
    pub takes_snapshot: bool,
    #[serde(default)]
    pub snapshot_until: Position,
}

impl Streams {
    /// Of a task that has no predecessor.
    pub fn source_mark(self) -> SourceMark {
        let Self { has_copies, snapshot_until, .. } = self;
        SourceMark { has_copies, snapshot_until, ..SourceMark::default() }
    }

    /// Fences whoever had the task in an earlier epoch, or had it before in this one.
    pub async fn claim(self, log: &Log, epoch: Epoch) -> Result<(WriterId, FencingToken), Trouble> {
        let token = FencingToken { stream: self.progress, claim: Claim(epoch.0) };
        match log.ask(Query::OpenByEpoch(token)).await? {
            Answer::WriterOpened(writer, ..) => Ok((writer, token)),
            _ => Err(Failure::UNEXPECTED.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Definition {
    pub format: u32,
    pub version: u32,
    pub time: String,
    pub previous: Option<Revision>,
    /// From that one.
    pub update: Option<Update>,
    pub restores: Option<u32>,
    pub files: Files,
    /// Of its operators, which number its tasks.
    pub order: Vec<String>,
    pub tasks: Vec<Streams>,
    #[serde(skip)]
    pub revision: Revision,
}

/// A definition, compiled.
pub struct Program {
    pub plan: Plan,
    pub version: u32,
    pub update: Option<Update>,
    pub(crate) revision: Revision,
    pub(crate) previous: Option<Revision>,
    pub(crate) tasks: Vec<Streams>,
    pub(crate) scope: Option<Scope>,
}

/// Those that a worker's tasks have compiled, by flow and revision.
#[derive(Clone, Default)]
pub(crate) struct Programs(Rc<RefCell<Compiled>>);

type Compiled = BTreeMap<(FlowId, Revision), Weak<Program>>;

impl Programs {
    pub async fn fetch(
        &self,
        log: &Log,
        flow: &Flow,
        revision: Revision,
    ) -> Result<Rc<Program>, Trouble> {
        let known = || self.0.borrow().get(&(flow.id, revision)).and_then(Weak::upgrade);
        if let Some(program) = known() {
            return Ok(program);
        }
        let stream = flow.definitions.unwrap_or_default();
        if flow.scope.is_some() {
            confinement::check_own(log, flow, stream).await?;
        }
        let definition = Definition::read(log, stream, revision).await?;
        let program = known().map_or_else(
            || {
                definition
                    .compile()
                    .map(|own| Rc::new(Program { scope: flow.scope.clone(), ..own }))
            },
            Ok,
        )?;
        if let Some(scope) = &flow.scope {
            let tasks =
                program.tasks.iter().map(|own| [own.input, own.progress, own.state]).collect();
            confinement::check_names(&program.plan, scope)?;
            confinement::check_streams(log, flow, scope, (&program.plan, tasks)).await?;
        }
        self.0.borrow_mut().retain(|_, weak| weak.strong_count() > 0);
        self.0.borrow_mut().insert((flow.id, revision), Rc::downgrade(&program));
        Ok(program)
    }
}

/// Notes what a plan asks for.
struct Recording<'a>(&'a mut Files, &'a mut dyn Surroundings);

impl Surroundings for Recording<'_> {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        let bytes = self.1.module(path)?;
        self.0.modules.insert(path.into(), Module { bytes: bytes.clone() });
        let all: usize = self.0.modules.values().map(|module| module.bytes.len()).sum();
        match bytes.len() <= 1 << 20 && all <= 3 << 20 {
            true => Ok(bytes),
            false => Err("a module may be 1 MiB, and all of a flow's 3 MiB".into()),
        }
    }

    fn tablets(&mut self, table: &str) -> Result<usize, String> {
        self.1.tablets(table).inspect(|&count| _ = self.0.tablets.insert(table.into(), count))
    }

    fn key_field(&mut self, table: &str) -> Option<String> {
        self.1
            .key_field(table)
            .inspect(|field| _ = self.0.key_fields.insert(table.into(), field.clone()))
    }
}

impl Surroundings for &Files {
    fn module(&mut self, path: &str) -> Result<Vec<u8>, String> {
        self.modules.get(path).map(|module| module.bytes.clone()).ok_or("it was not stored".into())
    }

    fn tablets(&mut self, table: &str) -> Result<usize, String> {
        self.tablets
            .get(table)
            .copied()
            .filter(|&count| count > 0)
            .ok_or("it was not stored".into())
    }

    fn key_field(&mut self, table: &str) -> Option<String> {
        self.key_fields.get(table).cloned()
    }
}

impl Files {
    pub fn plan(text: &str, surroundings: &mut dyn Surroundings) -> Result<(Self, Plan), Mistake> {
        let mut files = Self { text: text.into(), ..Self::default() };
        Plan::parse(text, &[], &mut Recording(&mut files, surroundings)).map(|plan| (files, plan))
    }

    pub(crate) fn parse(&self, order: &[String]) -> Result<Plan, Mistake> {
        let plan = Plan::parse(&self.text, order, &mut &*self)?;
        Ok(Plan {
            has_typed_keys: self.has_typed_keys,
            time_resets: self.time_resets.clone(),
            ..plan
        })
    }

    /// Whether these, which are stored, are what a start of the `given` has stored.
    pub(crate) fn come_from(&self, given: &Self) -> bool {
        let mut migrated = given.clone();
        let is_migrated = self.has_typed_keys && version1::definition(&mut migrated).is_ok();
        (self.text == given.text || is_migrated && self.text == migrated.text)
            && (&self.modules, &self.tablets) == (&given.modules, &given.tablets)
    }
}

impl Program {
    pub(crate) fn restarts(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.method == Method::Restart)
    }

    /// Whether one of its own tasks has to switch to it.
    pub(crate) fn involves(&self, task: usize) -> bool {
        let mut operators = self
            .plan
            .stages
            .iter()
            .filter(|stage| stage.tasks.contains(&task))
            .flat_map(|stage| &stage.operators);
        operators.any(|&at| {
            self.update
                .as_ref()
                .is_some_and(|update| update.is_member(at) || update.gives_again.contains(&at))
        })
    }
}

impl Definition {
    /// A flow's first.
    pub fn new(files: Files, plan: &Plan, tasks: Vec<Streams>, time: String) -> Self {
        let (previous, update, restores, revision) = Default::default();
        Self {
            format: FORMAT,
            version: 1,
            time,
            previous,
            update,
            restores,
            files,
            order: plan.order(),
            tasks,
            revision,
        }
    }

    pub fn encode(&self) -> Vec<Vec<u8>> {
        let head = serde_json::to_vec(self).expect("it has no value that JSON lacks");
        [head]
            .into_iter()
            .chain(self.files.modules.values().map(|module| module.bytes.clone()))
            .collect()
    }

    pub async fn read(log: &Log, stream: StreamId, revision: Revision) -> Result<Self, Trouble> {
        let ((tail, left), modules) = (log.tail(stream).await?, Offset(revision.0));
        let read = async |from: Offset, count| {
            log.read(stream, from..left.end.min(from.plus(count)), tail).await
        };
        let lost = "the flow's definition is lost. Delete the flow, and start it again";
        let own = serde_json::from_slice(
            &read(Offset(modules.since(Offset(1))), 1).await?.pop().ok_or(lost)?,
        )
        .ok();
        let mut own: Self = own
            .filter(|own: &Self| {
                (1..=FORMAT).contains(&own.format) && own.previous < Some(revision)
            })
            .ok_or(Malformed("a flow's definition in a format that this version lacks"))?;
        if own.format == 1 {
            version1::definition(&mut own.files)?;
        }
        let mut records = read(modules, own.files.modules.len() as u64).await?.into_iter();
        for module in own.files.modules.values_mut() {
            module.bytes = records.next().ok_or(lost)?;
        }
        Ok(Self { revision, ..own })
    }

    pub fn compile(self) -> Result<Program, Trouble> {
        let plan = self
            .files
            .parse(&self.order)
            .map_err(|mistake| format!("the stored flow: {mistake}"))?;
        match (plan.tasks() == self.tasks.len(), self.revision) {
            (true, revision) => Ok(self.into_program(revision, plan)),
            _ => Err(Malformed("a flow's definition that contradicts itself").into()),
        }
    }

    pub fn into_program(self, revision: Revision, plan: Plan) -> Program {
        let Self { version, previous, update, tasks, .. } = self;
        Program { plan, version, update, revision, previous, tasks, scope: None }
    }
}
