//! Changing a flow. An update is checked in full, stored, and then requested; the tasks do the rest.

use std::sync::Arc;

use tailrace_flow_plan::{Carry, Instruction, Logic, Method, Origin, Plan, Rewind, Start, Update};
use tailrace_tables_session::Tables;
use tailrace_wire::ClusterState;

use super::start::{check_plan, file, lay_out, shapes};
use super::watch::is_updating;
use super::{definition, named, request};
use crate::definition::Definition;
use crate::schema::{Flow, FlowRequest};
use crate::{Files, Log, Program, Revision, Trouble};

/// An update that has been checked, and has changed nothing yet.
pub struct Proposal {
    pub flow: Arc<Flow>,
    pub old: Program,
    pub plan: Plan,
    pub update: Update,
    /// The version that it goes back to.
    pub restores: Option<u32>,
    files: Files,
}

pub struct Version {
    pub version: u32,
    pub time: String,
    /// `None` for the first.
    pub method: Option<Method>,
    pub changed: Vec<String>,
    pub restores: Option<u32>,
    /// Whether it has emptied the flow, and begun again.
    pub is_reset: bool,
    /// Whether it has made open windows give their results again.
    pub gives_again: bool,
    pub files: Files,
}

/// A flow as it is, for an update to start from.
struct Current {
    state: Arc<ClusterState>,
    flow: Arc<Flow>,
    files: Files,
    program: Program,
}

impl Current {
    async fn read(log: &Log, name: &str) -> Result<Self, Trouble> {
        let state = log.state().await?;
        let flow = named(&state, name)?;
        let definition = definition(log, &flow, flow.revision).await?;
        Ok(Self { state, flow, files: definition.files.clone(), program: definition.compile()? })
    }

    /// Tasks that go on keep their numbers and their channels, however the file is arranged now.
    fn adapt(
        &self,
        mut files: Files,
        plan: Option<Plan>,
        method: Method,
    ) -> Result<(Files, Plan), Trouble> {
        let (given, order) = (files.clone(), self.program.plan.order());
        files.has_typed_keys = self.files.has_typed_keys;
        if method == Method::Restart {
            let key_field =
                |name: &String| Tables::of(&self.state).named(name)?.spec.key_field.clone();
            let tables = files.tablets.keys();
            files
                .key_fields
                .extend(tables.filter_map(|name| Some((name.clone(), key_field(name)?))));
            files.time_resets = self.state.time_resets.to_vec();
        } else {
            files.key_fields = self.files.key_fields.clone();
            files.time_resets = self.files.time_resets.clone();
        }
        match plan.filter(|plan| files == given && plan.order() == order) {
            Some(plan) => Ok((files, plan)),
            None => Ok(files.parse(&order).map(|plan| (files, plan))?),
        }
    }

    fn propose(
        self,
        (files, plan): (Files, Option<Plan>),
        method: Method,
        instruction: Instruction,
    ) -> Result<Option<Proposal>, Trouble> {
        let (files, plan) = self.adapt(files, plan, method)?;
        check_plan(&self.state, &plan)?;
        let Self { flow, program: old, .. } = self;
        let update = plan.update_from(&old.plan, method, instruction)?;
        Ok(update.map(|update| Proposal { flow, old, plan, update, restores: None, files }))
    }
}

impl Proposal {
    /// `None` if the flow is like that already. `carry` is for state of which the file says nothing new.
    pub async fn new(
        log: &Log,
        (files, plan): (Files, Plan),
        method: Method,
        carry: Option<Carry>,
    ) -> Result<Option<Self>, Trouble> {
        let current = Current::read(log, &plan.name).await?;
        current.propose((files, Some(plan)), method, Instruction::File(carry))
    }

    /// A restart that keeps all state, and takes the watermarks back to the log's time. `None` if the flow
    /// has had one since that was last reset.
    pub async fn follow_time(log: &Log, name: &str) -> Result<Option<Self>, Trouble> {
        let current = Current::read(log, name).await?;
        let files = current.files.clone();
        current.propose((files, None), Method::Restart, Instruction::Override(Carry::Keep))
    }

    /// Empties the state and the watermarks, and has each source begin at `from`, or as the file says.
    pub async fn reset(log: &Log, name: &str, from: Option<Start>) -> Result<Self, Trouble> {
        let mut current = Current::read(log, name).await?;
        current.files.has_typed_keys = false;
        let (files, mut plan) = current.adapt(current.files.clone(), None, Method::Restart)?;
        let mut sources = Vec::from_iter(plan.operators.iter_mut().filter_map(|operator| {
            if let Logic::Source(source) = &mut operator.logic { Some(source) } else { None }
        }));
        let streams = || {
            sources
                .iter()
                .map(|source| &source.origin)
                .filter(|origin| matches!(origin, Origin::Stream(_)))
        };
        if matches!(from, Some(Start::Offset(_)))
            && streams().next().is_none_or(|first| streams().any(|origin| origin != first))
        {
            return Err(
                "an offset is for a flow that reads one stream. Give beginning or end".into()
            );
        }
        // The rows that a flow looks up or adds up are all of them, wherever its streams begin.
        let has_stream = streams().next().is_some();
        for source in sources
            .iter_mut()
            .filter(|source| matches!(source.origin, Origin::Stream(_)) || !has_stream)
        {
            source.start = from.unwrap_or(source.start);
        }
        let Current { flow, program: old, .. } = current;
        Ok(Self { flow, old, update: plan.reset(), plan, restores: None, files })
    }

    /// Back to an earlier version's file, by default the last one's. What that file says of state was for
    /// another change, so it takes `carry`. Without a method it takes the quickest.
    pub async fn back(
        log: &Log,
        name: &str,
        version: Option<u32>,
        method: Option<Method>,
        carry: Option<Carry>,
    ) -> Result<Option<Self>, Trouble> {
        let current = Current::read(log, name).await?;
        let (flow, last) = (&current.flow, current.flow.version);
        let (version, mut revision) = (version.unwrap_or(last - 1), Some(flow.revision));
        // State that has only ever been kept is as the earlier logic would have it.
        let mut is_kept = true;
        let files = loop {
            let absent = || {
                format!(
                    "there is no version {version} to go back to. The flow is at version {last}"
                )
            };
            let other = definition(log, flow, revision.ok_or_else(absent)?).await?;
            if other.version == version {
                break other.files;
            }
            is_kept &= other
                .update
                .iter()
                .flat_map(|update| &update.states)
                .all(|&(_, carry)| carry == Carry::Keep);
            revision = other.previous;
        };
        let unsaid = "state has been reset or migrated since that version. Pass --state keep or --state reset";
        let carry = carry.or(is_kept.then_some(Carry::Keep)).ok_or(unsaid)?;
        let (_, plan) = current.adapt(files.clone(), None, Method::Fries)?;
        let is_reshaped = plan.reshaping(&current.program.plan).is_some();
        let method = method.unwrap_or(if is_reshaped { Method::Restart } else { Method::Fries });
        let proposal = current.propose((files, None), method, Instruction::Override(carry))?;
        Ok(proposal.map(|proposal| Self { restores: Some(version), ..proposal }))
    }

    /// Returns once the cluster has recorded it. `time` is for the flow's history.
    pub async fn submit(self, log: &Log, time: String) -> Result<Program, Trouble> {
        let Self { flow, old, plan, update, restores, files } = self;
        let (state, version, restarts) = (
            log.with(|context| context.session.cluster().clone()).await,
            flow.version + 1,
            update.method == Method::Restart,
        );
        if flow.successors.is_some() || is_updating(log, &flow, &old).await? {
            let remedy = if flow.is_stopped { "Resume the flow first" } else { "Wait for it" };
            return Err(
                format!("the update to version {} has not ended. {remedy}", flow.version).into()
            );
        }
        let tasks = match restarts {
            true => {
                lay_out(log, &state, (&flow, version), (&plan, update.rewind == Rewind::All))
                    .await?
            }
            false => old.tasks,
        };
        let first = Definition::new(files, &plan, tasks, time);
        let definition = Definition {
            version,
            previous: Some(old.revision),
            update: Some(update),
            restores,
            ..first
        };
        // The last update's switches are before it in the log, and so are stored with it.
        let revision = file(log, flow.definitions.expect("it has been read"), &definition).await?;
        let gaps = state.gaps.len();
        request(
            log,
            FlowRequest::Update {
                id: flow.id,
                from: old.revision,
                to: revision,
                gaps,
                successors: restarts.then(|| shapes(&plan)),
            },
        )
        .await?;
        Ok(definition.into_program(revision, plan))
    }
}

/// The latest first.
pub async fn history(log: &Log, flow: &Flow) -> Result<Vec<Version>, Trouble> {
    let (mut versions, mut next): (_, Option<Revision>) = (Vec::new(), Some(flow.revision));
    while let Some(revision) = next {
        let Definition { version, previous, time, update, restores, order, files, .. } =
            definition(log, flow, revision).await?;
        let changed = update
            .iter()
            .flat_map(|update| &update.changed)
            .filter_map(|&at| order.get(at).cloned())
            .collect();
        versions.push(Version {
            version,
            time,
            gives_again: update.as_ref().is_some_and(|update| !update.gives_again.is_empty()),
            is_reset: update.as_ref().is_some_and(|update| update.rewind == Rewind::All),
            method: update.map(|update| update.method),
            changed,
            restores,
            files,
        });
        next = previous;
    }
    Ok(versions)
}
