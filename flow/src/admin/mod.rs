//! Starting, changing and looking at flows. All of it goes through the log and the cluster's state, and
//! none of it asks a task anything.

mod start;
mod update;
mod watch;

use std::sync::Arc;

use tailrace_client_machines::{Failure, Query};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::{ClusterState, Refusal};

pub(crate) use self::start::hold_sources;
pub use self::start::{missing_sources, start};
pub use self::update::{Proposal, Version, history};
pub(crate) use self::watch::last_commit;
pub use self::watch::{Look, Report, await_drain, await_update, look};
use crate::definition::Definition;
pub use crate::progress::Counts;
use crate::schema::{Flow, FlowRequest, Flows};
use crate::{Log, Program, Revision, Trouble};

async fn request(log: &Log, request: FlowRequest) -> Result<Arc<ClusterState>, Trouble> {
    Ok(log.request(request).await?)
}

fn named(state: &ClusterState, name: &str) -> Result<Arc<Flow>, Trouble> {
    let absent =
        || format!("there is no flow named {name:?}. `tailrace flow list` shows the flows");
    Flows::of(state).named(name).cloned().ok_or_else(|| absent().into())
}

pub async fn find(log: &Log, name: &str) -> Result<Arc<Flow>, Trouble> {
    named(&*log.state().await?, name)
}

async fn definition(log: &Log, flow: &Flow, revision: Revision) -> Result<Definition, Trouble> {
    let stream =
        flow.definitions.ok_or("the flow's start was cut short. Start it again, or delete it")?;
    Definition::read(log, stream, revision).await
}

/// The latest.
pub async fn program(log: &Log, flow: &Flow) -> Result<Program, Trouble> {
    definition(log, flow, flow.revision).await?.compile()
}

/// Returns once no task can append any more.
pub async fn stop(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    let flow = named(&*request(log, FlowRequest::Stop(flow.id)).await?, &flow.name)?;
    let streams = definition(log, &flow, flow.first_revision).await?.tasks;
    for (task, streams) in flow.tasks.iter().zip(streams).filter(|_| flow.is_stopped) {
        match streams.claim(log, task.epoch).await {
            Ok((writer, _)) => drop(log.ask(Query::CloseWriter(writer)).await?),
            // It has been resumed, or its restart has ended.
            Err(Trouble::Log(Failure::Refused(Refusal::Fenced | Refusal::NoSuchStream))) => {}
            Err(trouble) => return Err(trouble),
        }
    }
    Ok(())
}

pub async fn resume(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    request(log, FlowRequest::Resume(flow.id)).await.map(drop)
}

/// What the flow has written to users' streams and tables stays.
pub async fn delete(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    // One whose definition is lost has no task that runs.
    let tasks = match definition(log, flow, flow.first_revision).await {
        Ok(definition) => stop(log, flow).await.map(|()| definition.tasks)?,
        Err(Trouble::Other(_) | Trouble::Log(Failure::Garbled(_) | Failure::Refused(_))) => {
            Vec::new()
        }
        Err(trouble) => return Err(trouble),
    };
    request(log, FlowRequest::Drop(flow.id)).await?;
    // The stream collector would get to these too, a moment later.
    for (number, streams) in tasks.iter().enumerate() {
        _ = log
            .amend(streams.input, Amendment::DeleteCursor(&flow.cursor(flow.generation, number)))
            .await;
    }
    Ok(())
}

/// Begins a drain, and returns its number. The `token` is random.
pub async fn drain(log: &Log, flow: &Flow, token: u64) -> Result<u32, Trouble> {
    Ok(named(&*request(log, FlowRequest::Drain(flow.id, token)).await?, &flow.name)?.drains)
}
