//! Making a flow's streams, and storing its definition.

use tailrace_client_machines::{Failure, Query};
use tailrace_flow_plan::{Logic, Operator, Origin, Plan, Sink, Source, Start};
use tailrace_tables_session::{Tables, tablet_stream};
use tailrace_wire::{ClusterState, Level, Offset, Position, Refusal, StreamId};

use super::{definition, find, named, request};
use crate::confinement::check_names;
use crate::definition::{Definition, Streams};
use crate::prefix::{self, hold, hold_all};
use crate::schema::{Flow, FlowRequest, Flows, Shape};
use crate::{Files, Log, Revision, Trouble};

/// Returns false if this very flow was there already. `time` is for its history.
pub async fn start(log: &Log, files: Files, plan: &Plan, time: String) -> Result<bool, Trouble> {
    let state = log.state().await?;
    check_plan(&state, plan)?;
    match Flows::of(&state).named(&plan.name) {
        Some(old) if old.definitions.is_none() => {
            drop(request(log, FlowRequest::Drop(old.id)).await?)
        }
        Some(old) if definition(log, old, old.revision).await?.files.come_from(&files) => {
            return Ok(false);
        }
        Some(_) => {
            let name = &plan.name;
            return Err(format!(
                "there is another flow named {name:?} already. `tailrace flow update` changes it"
            )
            .into());
        }
        None => {}
    }
    let state = request(log, FlowRequest::Create(plan.name.clone())).await?;
    let flow = named(&state, &plan.name)?;
    let started = async {
        let mut tasks = lay_out(log, &state, (&flow, 1), (plan, true)).await?;
        hold_sources(log, plan, &mut tasks, |task| flow.cursor(1, task)).await?;
        let stream = log.stream(flow.stream("definitions")).await?;
        let files = Files { time_resets: state.time_resets.to_vec(), ..files };
        let revision = file(log, stream, &Definition::new(files, plan, tasks, time)).await?;
        request(log, FlowRequest::Start(flow.id, stream, revision, shapes(plan))).await
    };
    let trouble = match started.await {
        Ok(_) => return Ok(true),
        Err(trouble) => trouble,
    };
    let is_refused = matches!(
        trouble,
        Trouble::File(_)
            | Trouble::Other(_)
            | Trouble::Log(Failure::Objected(_) | Failure::Refused(_))
    );
    if is_refused && find(log, &plan.name).await?.definitions.is_none() {
        request(log, FlowRequest::Drop(flow.id)).await?;
    }
    Err(trouble)
}

/// The streams that a plan reads and that are not there. Starting it makes them.
pub async fn missing_sources(log: &Log, plan: &Plan) -> Result<Vec<String>, Trouble> {
    let mut missing = Vec::new();
    for operator in &plan.operators {
        let Logic::Source(Source { origin: Origin::Stream(name), .. }) = &operator.logic else {
            continue;
        };
        if prefix::of(operator).is_none()
            && !missing.contains(name)
            && log.find_stream(name.clone()).await?.is_none()
        {
            missing.push(name.clone());
        }
    }
    Ok(missing)
}

/// Tells of what the cluster would not run.
pub(super) fn check_plan(state: &ClusterState, plan: &Plan) -> Result<(), Trouble> {
    let of_flow = Flows::of(state).named(&plan.name).and_then(|flow| flow.scope.as_ref());
    state.shown_scope.iter().chain(of_flow).try_for_each(|scope| check_names(plan, scope))?;
    let new = plan
        .operators
        .iter()
        .find(|operator| state.level < Level::ANALYTICS && operator.has_analytics());
    new.map_or(Ok(()), |new| {
        Err(new
            .mistake("the cluster's level is too low for it: run `tailrace cluster upgrade`")
            .into())
    })
}

pub(super) fn shapes(plan: &Plan) -> Vec<Shape> {
    let shape = |stage| Shape {
        tasks: plan.head(stage).parallelism,
        // One that reads a prefix could not tell that a trim has overtaken it.
        has_standby: plan.head(stage).standby.saves_state()
            && prefix::of(plan.head(stage)).is_none(),
    };
    plan.stages.iter().map(shape).collect()
}

/// Makes all streams for one generation of a flow's tasks. `begins` is whether all sources start
/// where the plan says.
pub(super) async fn lay_out(
    log: &Log,
    state: &ClusterState,
    (flow, generation): (&Flow, u32),
    (plan, begins): (&Plan, bool),
) -> Result<Vec<Streams>, Trouble> {
    let mut tasks = Vec::new();
    for stage in &plan.stages {
        for (share, number) in stage.tasks.clone().enumerate() {
            let own = async |part| {
                log.stream(flow.stream(&format!("{generation}-{number}-{part}"))).await
            };
            let (input, start, takes_snapshot) = match &plan.head(stage).logic {
                Logic::Source(source) => {
                    find_start(log, state, (plan.head(stage), source), share, begins).await?
                }
                _ => (own("input").await?, Offset(0), false),
            };
            tasks.push(Streams {
                input,
                progress: own("progress").await?,
                state: own("state").await?,
                start,
                has_copies: false,
                takes_snapshot,
                snapshot_until: Position(0),
            });
        }
    }
    log.stream(plan.errors_stream()).await?;
    for operator in &plan.operators {
        if let Logic::Sink(Sink::Stream(name, _)) = &operator.logic {
            log.stream(name.clone()).await?;
        }
    }
    Ok(tasks)
}

/// Also gives whether it is to take a snapshot. In a restart, `from` may long have been passed and trimmed.
async fn find_start(
    log: &Log,
    state: &ClusterState,
    (operator, source): (&Operator, &Source),
    share: usize,
    begins: bool,
) -> Result<(StreamId, Offset, bool), Trouble> {
    let mistake = |cause: String| Trouble::from(operator.mistake(cause));
    let stream = match &source.origin {
        Origin::Stream(name) if prefix::of(operator).is_some() => {
            match log.find_stream(name.clone()).await? {
                None if state.level < Level::PREFIX_SOURCES => {
                    return Err(mistake(
                        "the cluster's level has no prefixes yet: run `tailrace cluster upgrade`"
                            .into(),
                    ));
                }
                found => found.unwrap_or(StreamId::LOG),
            }
        }
        Origin::Stream(name) => log.stream(name.clone()).await?,
        Origin::Table(name) => {
            let table = Tables::of(state)
                .named(name)
                .filter(|table| table.tablets.len() == operator.parallelism);
            let table = table.ok_or_else(|| mistake("its table has been dropped".into()))?;
            match table.tablets[share].stream {
                Some(stream) => stream,
                None => log.stream(tablet_stream(table.id, share)).await?,
            }
        }
    };
    let (_, left) = log.tail(stream).await?;
    let start = match source.start {
        Start::Beginning => left.start,
        Start::End => left.end,
        Start::Offset(offset) if offset <= left.end.0 && (offset >= left.start.0 || !begins) => {
            Offset(offset)
        }
        Start::Offset(_) => {
            return Err(mistake(format!(
                "`from` must be from {} to {}, as its stream is",
                left.start, left.end
            )));
        }
    };
    let takes_snapshot =
        matches!((&source.origin, source.start), (Origin::Table(_), Start::Beginning));
    Ok((stream, start, takes_snapshot))
}

/// Keeps each source's input from being trimmed, from where it is to start. If a trim has just passed
/// that, the task reports it. A snapshot starts with what its tablet has left.
pub(crate) async fn hold_sources(
    log: &Log,
    plan: &Plan,
    tasks: &mut [Streams],
    cursor: impl Fn(usize) -> String,
) -> Result<(), Trouble> {
    let mut snapshots = Vec::new();
    for (task, streams) in tasks.iter_mut().enumerate() {
        let head = plan.head(plan.stage_of(task));
        let Logic::Source(source) = &head.logic else { continue };
        if let Some(prefix) = prefix::of(head).filter(|_| streams.input == StreamId::LOG) {
            hold_all(log, (&[cursor(task)], StreamId::LOG), (prefix, None), prefix::Holder::Start)
                .await?;
            continue;
        }
        let from =
            if matches!(source.origin, Origin::Table(_)) { Offset(0) } else { streams.start };
        match hold(log, streams.input, from, &cursor(task)).await {
            Ok(first) if streams.takes_snapshot => {
                (streams.start, streams.has_copies) = (first, first > Offset(0));
                snapshots.extend(source.gives_rows.then_some(streams));
            }
            // The task reports that, and an update can mend it.
            Err(Failure::Refused(Refusal::NoSuchStream)) => {}
            result => drop(result?),
        }
    }
    if let Some(first) = snapshots.first() {
        let (now, _) = log.tail(first.progress).await?;
        snapshots.into_iter().for_each(|streams| streams.snapshot_until = now);
    }
    Ok(())
}

/// Appends a definition, and waits until no gap can take it.
pub(super) async fn file(
    log: &Log,
    stream: StreamId,
    definition: &Definition,
) -> Result<Revision, Trouble> {
    let records = Vec::from_iter(definition.encode().into_iter().map(|record| (stream, record)));
    let count = records.len() as u64;
    let from = log.write(Query::OpenWriter, vec![records]).await?;
    log.stored(stream, from.plus(count)).await?;
    Ok(Revision(from.next().0))
}
