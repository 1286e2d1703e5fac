//! Changing a flow. An update is checked in full, stored, and then wished for; the tasks do the rest.

use std::sync::Arc;

use tailrace_flow_plan::{Carry, Method, Plan, Update};
use tailrace_wire::Edition;
use tailrace_wire::flows::{Flow, FlowWish};

use super::start::{file, lay_out, shapes};
use super::watch::is_updating;
use super::{definition, find, program, wish};
use crate::definition::Definition;
use crate::{Files, Log, Program, Trouble};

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
    pub files: Files,
}

impl Proposal {
    /// `None` if the flow is like that already.
    pub async fn new(
        log: &Log,
        files: Files,
        plan: Plan,
        method: Method,
    ) -> Result<Option<Self>, Trouble> {
        let flow = find(log, &plan.name).await?;
        Self::between(program(log, &flow).await?, flow, (files, plan), method, None)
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
        let flow = find(log, name).await?;
        let (old, last) = (program(log, &flow).await?, flow.version);
        let (version, mut edition) = (version.unwrap_or(last - 1), Some(flow.edition));
        // State that has only ever been kept is as the earlier logic would have it.
        let mut is_kept = true;
        let files = loop {
            let absent = || {
                format!(
                    "there is no version {version} to go back to. The flow is at version {last}"
                )
            };
            let its = definition(log, &flow, edition.ok_or_else(absent)?).await?;
            if its.version == version {
                break its.files;
            }
            is_kept &=
                its.update.iter().flat_map(|its| &its.states).all(|its| its.1 == Carry::Keep);
            edition = its.previous;
        };
        let unsaid = "state has been reset or migrated since that version. Pass --state keep or --state reset";
        let (carry, plan) =
            (carry.or(is_kept.then_some(Carry::Keep)).ok_or(unsaid)?, files.parse(&[])?);
        let quickest =
            if plan.reshaping(&old.plan).is_some() { Method::Restart } else { Method::Fries };
        let proposal =
            Self::between(old, flow, (files, plan), method.unwrap_or(quickest), Some(carry))?;
        Ok(proposal.map(|its| Self { restores: Some(version), ..its }))
    }

    fn between(
        old: Program,
        flow: Arc<Flow>,
        (files, mut plan): (Files, Plan),
        method: Method,
        carry: Option<Carry>,
    ) -> Result<Option<Self>, Trouble> {
        // Tasks that go on keep their numbers, however the file is arranged now.
        if method != Method::Restart && plan.order() != old.plan.order() {
            plan = files.parse(&old.plan.order())?;
        }
        let update = plan.update_from(&old.plan, method, carry)?;
        Ok(update.map(|update| Self { flow, old, plan, update, restores: None, files }))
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
        let tasks =
            if restarts { lay_out(log, &state, (&flow, version), &plan).await? } else { old.tasks };
        let first = Definition::new(files, &plan, tasks, time);
        let definition = Definition {
            version,
            previous: Some(old.edition),
            update: Some(update),
            restores,
            ..first
        };
        // The last update's switches are before it in the log, and so are stored with it.
        let edition = file(log, flow.definitions.expect("it has been read"), &definition).await?;
        let gaps = state.gaps.len();
        wish(
            log,
            FlowWish::Update {
                id: flow.id,
                from: old.edition,
                to: edition,
                gaps,
                successors: restarts.then(|| shapes(&plan)),
            },
        )
        .await?;
        Ok(definition.into_program(edition, plan))
    }
}

/// The latest first.
pub async fn history(log: &Log, flow: &Flow) -> Result<Vec<Version>, Trouble> {
    let (mut versions, mut next): (_, Option<Edition>) = (Vec::new(), Some(flow.edition));
    while let Some(edition) = next {
        let Definition { version, previous, time, update, restores, order, files, .. } =
            definition(log, flow, edition).await?;
        let changed = update
            .iter()
            .flat_map(|its| &its.changed)
            .filter_map(|&at| order.get(at).cloned())
            .collect();
        versions.push(Version {
            version,
            time,
            method: update.map(|its| its.method),
            changed,
            restores,
            files,
        });
        next = previous;
    }
    Ok(versions)
}
