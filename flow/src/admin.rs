//! Starting, stopping and looking at flows. All of it goes through the log and the cluster's state, and
//! none of it asks a task anything.

use std::sync::Arc;

use tailrace_client_machines::{Answer, Failure, Question, Terms};
use tailrace_flow_plan::{Logic, Operator, Origin, Plan, Sink, Source, Start};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::flows::{Filed, Flow, FlowWish, Shape};
use tailrace_wire::record::Draft;
use tailrace_wire::tables::{Wish, tablet_stream};
use tailrace_wire::{ClusterState, Offset, Refusal, StreamId};

use crate::definition::{Definition, Streams};
use crate::progress::Commit;
use crate::script::MISFIT;
use crate::task::claim;
use crate::{Files, Log, Program, Trouble};

/// What a task has last committed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The records that wait for it.
    pub backlog: u64,
    pub records_in: u64,
    pub records_out: u64,
    pub errors: u64,
    pub keys: u64,
    pub state_bytes: u64,
    pub checkpoint_bytes: u64,
    /// The last that it has finished.
    pub drains: u32,
    pub trouble: Option<String>,
}

async fn wish(log: &Log, wish: FlowWish) -> Result<Arc<ClusterState>, Trouble> {
    Ok(log.wish(Some(Wish::Flow(wish))).await?)
}

fn named(state: &ClusterState, name: &str) -> Result<Arc<Flow>, Trouble> {
    state.flows.named(name).cloned().ok_or_else(|| {
        Trouble::Other(format!(
            "there is no flow named {name:?}. `tailrace flow list` shows the flows"
        ))
    })
}

pub async fn find(log: &Log, name: &str) -> Result<Arc<Flow>, Trouble> {
    named(&*log.wish(None).await?, name)
}

async fn definition(log: &Log, flow: &Flow) -> Result<Definition, Trouble> {
    let filed = flow.filed.ok_or("the flow's start was cut short. Start it again, or delete it")?;
    Definition::read(log, filed).await
}

pub async fn program(log: &Log, flow: &Flow) -> Result<Program, Trouble> {
    definition(log, flow).await?.compile()
}

/// Returns false if this very flow was there already.
pub async fn start(log: &Log, files: Files, plan: &Plan) -> Result<bool, Trouble> {
    match log.wish(None).await?.flows.named(&plan.name) {
        Some(old) if old.filed.is_none() => drop(wish(log, FlowWish::Drop(old.id)).await?),
        Some(old) if definition(log, old).await?.files == files => return Ok(false),
        Some(_) => {
            return Err(Trouble::Other(format!(
                "there is another flow named {:?} already. Delete that, or choose another name",
                plan.name
            )));
        }
        None => {}
    }
    let state = wish(log, FlowWish::Create(plan.name.clone())).await?;
    let flow = named(&state, &plan.name)?;
    let result = async {
        let filed =
            file(log, &flow, &Definition::new(files, lay_out(log, &state, &flow, plan).await?))
                .await?;
        let stages = plan.stages.iter().map(|stage| Shape {
            tasks: stage.tasks.len(),
            has_standby: plan.head(stage).standby.saves_state(),
        });
        wish(log, FlowWish::Start(flow.id, filed, stages.collect())).await
    };
    match result.await {
        Err(
            trouble
            @ (Trouble::Other(_) | Trouble::Log(Failure::Objected(_) | Failure::Refused(_))),
        ) => {
            if find(log, &plan.name).await?.filed.is_none() {
                wish(log, FlowWish::Drop(flow.id)).await?;
            }
            Err(trouble)
        }
        other => other.map(|_| true),
    }
}

/// Makes all streams, and holds the sources where they are to start.
async fn lay_out(
    log: &Log,
    state: &ClusterState,
    flow: &Flow,
    plan: &Plan,
) -> Result<Vec<Streams>, Trouble> {
    let mut tasks = Vec::new();
    for stage in &plan.stages {
        for (share, number) in stage.tasks.clone().enumerate() {
            let own = async |part| log.stream(flow.stream(&format!("{number}-{part}"))).await;
            let (progress, checkpoints) = (own("progress").await?, own("state").await?);
            let (input, start, has_copies) = match &plan.head(stage).logic {
                Logic::Source(source) => {
                    hold(log, state, (plan.head(stage), source), share, &flow.cursor(number))
                        .await?
                }
                _ => (own("input").await?, Offset(0), false),
            };
            tasks.push(Streams { input, progress, state: checkpoints, start, has_copies });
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

async fn hold(
    log: &Log,
    state: &ClusterState,
    (operator, source): (&Operator, &Source),
    tablet: usize,
    cursor: &str,
) -> Result<(StreamId, Offset, bool), Trouble> {
    let mistake = |cause: String| Trouble::Other(operator.mistake(cause).to_string());
    let stream = match &source.origin {
        Origin::Stream(name) => log.stream(name.clone()).await?,
        Origin::Table(name) => {
            let table =
                state.tables.named(name).filter(|its| its.tablets.len() == operator.parallelism);
            let table = table.ok_or_else(|| mistake("its table has just been dropped".into()))?;
            match table.tablets[tablet].stream {
                Some(stream) => stream,
                None => log.stream(tablet_stream(table.id, tablet)).await?,
            }
        }
    };
    let is_table = matches!(source.origin, Origin::Table(_));
    loop {
        let (_, left) = log.tail(stream).await?;
        let start = match source.start {
            Start::Beginning => left.start,
            Start::End => left.end,
            Start::Offset(offset) if (left.start.0..=left.end.0).contains(&offset) => {
                Offset(offset)
            }
            Start::Offset(_) => {
                return Err(mistake(format!(
                    "`from` must be from {} to {}, as its stream is",
                    left.start, left.end
                )));
            }
        };
        match log
            .amend(stream, Amendment::SetCursor(cursor, if is_table { left.start } else { start }))
            .await
        {
            Err(Failure::Refused(Refusal::BelowTrim)) => {}
            result => {
                return Ok(result.map(|()| {
                    (
                        stream,
                        start,
                        is_table && start > Offset(0) && source.start == Start::Beginning,
                    )
                })?);
            }
        }
    }
}

/// Appends a definition, and waits until no gap can take it.
async fn file(log: &Log, flow: &Flow, definition: &Definition) -> Result<Filed, Trouble> {
    let (stream, records) = (log.stream(flow.stream("definitions")).await?, definition.encode());
    let Answer::WriterOpened(writer, ..) = log.ask(Question::OpenWriter).await? else {
        return Err(MISFIT.into());
    };
    let count = records.len() as u64;
    let submitted = log.with(move |context| {
        context.session.add_writer(writer);
        let drafts = records.iter().map(|value| Draft { stream, key: None, value });
        let terms = Terms { eager: true, ..Terms::default() };
        context.session.submit(writer, drafts, terms).expect("a new writer has room")
    });
    let entry = submitted.await?.entry;
    let ended = log.until(move |context| {
        let own = context.session.writer(writer);
        let result = own.result(entry)?.map(|()| own.take_outcome(entry));
        Some((result, context.session.remove_writer(writer, context.outbox)))
    });
    let (outcome, writer) = ended.await;
    let from = outcome.map_err(|(failure, _)| failure)?.ok_or(MISFIT)?.offset;
    log.ask(Question::CloseWriter(writer)).await?;
    let filed = Filed { stream, from, until: from.plus(count) };
    log.stored(stream, filed.until).await?;
    // After a gap, any offset before it counts as stored.
    Definition::read(log, filed).await.map(|_| filed)
}

/// Returns once no task can append any more.
pub async fn stop(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    let streams = definition(log, flow).await?.tasks;
    let flow = named(&*wish(log, FlowWish::Stop(flow.id)).await?, &flow.name)?;
    for (task, streams) in flow.tasks.iter().zip(streams).filter(|_| flow.is_stopped) {
        match claim(log, streams, task.epoch).await {
            Ok((writer, _)) => drop(log.ask(Question::CloseWriter(writer)).await?),
            // It has been resumed.
            Err(Trouble::Log(Failure::Refused(Refusal::Fenced))) => {}
            Err(trouble) => return Err(trouble),
        }
    }
    Ok(())
}

pub async fn resume(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    wish(log, FlowWish::Resume(flow.id)).await.map(drop)
}

/// What the flow has written to users' streams and tables stays.
pub async fn delete(log: &Log, flow: &Flow) -> Result<(), Trouble> {
    // One whose definition is lost has no task that runs.
    let tasks = match definition(log, flow).await {
        Ok(definition) => stop(log, flow).await.map(|()| definition.tasks)?,
        Err(Trouble::Other(_) | Trouble::Log(Failure::Garbled(_) | Failure::Refused(_))) => {
            Vec::new()
        }
        Err(trouble) => return Err(trouble),
    };
    wish(log, FlowWish::Drop(flow.id)).await?;
    // The janitor would get to these too, a moment later.
    for (number, streams) in tasks.iter().enumerate() {
        _ = log.amend(streams.input, Amendment::DeleteCursor(&flow.cursor(number))).await;
    }
    Ok(())
}

/// Begins a drain, and returns its number. The `token` is random.
pub async fn drain(log: &Log, flow: &Flow, token: u64) -> Result<u32, Trouble> {
    Ok(named(&*wish(log, FlowWish::Drain(flow.id, token)).await?, &flow.name)?.drains)
}

async fn last_commit(log: &Log, stream: StreamId) -> Result<Commit, Trouble> {
    loop {
        let (tail, left) = log.tail(stream).await?;
        let mut records = log
            .read(stream, left.start.max(Offset(left.end.since(Offset(1))))..left.end, tail)
            .await?;
        if records.is_empty() {
            records = log.read(stream, left.clone(), tail).await?;
        }
        match records.last() {
            Some(last) => return Ok(Commit::decode(last)?),
            None if log.tail(stream).await?.1.start == left.start => return Ok(Commit::default()),
            None => {}
        }
    }
}

/// By task.
pub async fn reports(log: &Log, program: &Program) -> Result<Vec<Report>, Trouble> {
    let (mut reports, mut sent) = (Vec::new(), vec![0; program.tasks.len()]);
    for (number, streams) in program.tasks.iter().enumerate() {
        let Commit { facts, sent: own, seen, trouble, .. } =
            last_commit(log, streams.progress).await?;
        let (wiring, pipes) = crate::chain::Wiring::new(program, number);
        pipes.iter().zip(own).for_each(|(pipe, own)| sent[pipe.task] += own.records);
        let backlog = match wiring.is_source {
            true => {
                let tail = log.tail(streams.input).await.map_or(Offset(0), |(_, left)| left.end);
                tail.since(facts.progress.spot.offset.max(streams.start))
            }
            false => sent[number].saturating_sub(seen.iter().map(|its| its.records).sum()),
        };
        reports.push(Report {
            backlog,
            records_in: facts.records_in,
            records_out: facts.records_out,
            errors: facts.errors,
            keys: facts.keys,
            state_bytes: facts.state_bytes,
            checkpoint_bytes: facts.checkpoint_bytes,
            drains: facts.drains,
            trouble: Some(trouble).filter(|text| !text.is_empty()),
        });
    }
    Ok(reports)
}
