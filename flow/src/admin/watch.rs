//! How far a flow's tasks have got, by their last commits.

use std::sync::Arc;

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::CursorListing;
use tailrace_flow_plan::{Logic, Origin, Source};
use tailrace_wire::{Offset, Refusal, StreamId};

use super::{definition, find};
use crate::chain::Wiring;
use crate::progress::{Commit, Counts};
use crate::schema::Flow;
use crate::{Log, Program, Revision, Trouble};

/// The least and the most between two looks.
const PAUSES_NS: [u64; 2] = [500_000, 25_000_000];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The records that wait for it.
    pub backlog: u64,
    pub counts: Counts,
    pub keys: u64,
    pub state_bytes: u64,
    /// In milliseconds since 1970.
    pub watermark: Option<i64>,
    pub is_idle: bool,
    pub trouble: Option<String>,
    /// The last drain that it has finished, and the last revision that it has switched to.
    drains: u32,
    revision: Revision,
    offset: Offset,
}

pub struct Look {
    pub flow: Arc<Flow>,
    /// The one that its tasks were made for.
    pub layout: Program,
    /// By task.
    pub reports: Vec<Report>,
}

impl Look {
    /// The source whose watermark a task's windows wait for.
    pub fn holding_back(&self, task: usize) -> Option<&str> {
        let plan = &self.layout.plan;
        let keeper = &plan.operators[plan.keeper(plan.stage_of(task))?];
        let is_own = |&(at, _): &(usize, _)| keeper.properties.clocks >> at & 1 != 0;
        let sources = plan.operators.iter().enumerate().filter(is_own).map(|(_, source)| {
            let reports = &self.reports[plan.stages[source.stage].tasks.clone()];
            let watermark = reports.iter().map(|report| report.watermark).min().flatten();
            (reports.iter().all(|report| report.is_idle), watermark, &*source.name)
        });
        sources.min().filter(|_| keeper.closes_windows()).map(|(.., name)| name)
    }

    /// Whether any task has yet to switch to this program.
    pub fn awaits(&self, program: &Program) -> bool {
        let is_behind = |(task, report): (usize, &Report)| {
            report.revision < program.revision && program.involves(task)
        };
        match program.restarts() {
            _ if self.flow.first_revision > program.revision => false,
            true if self.flow.first_revision < program.revision => true,
            _ => self.reports.iter().enumerate().any(is_behind),
        }
    }
}

pub(crate) async fn last_commit(log: &Log, stream: StreamId) -> Result<Commit, Trouble> {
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

/// Of the latest program, in the flow's own generation.
pub(super) async fn is_updating(
    log: &Log,
    flow: &Flow,
    program: &Program,
) -> Result<bool, Trouble> {
    for (task, streams) in
        program.tasks.iter().enumerate().filter(|_| program.revision != flow.first_revision)
    {
        if program.involves(task)
            && last_commit(log, streams.progress).await?.facts.revision < program.revision
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Those of tasks that are not wanted are empty.
async fn reports(
    log: &Log,
    (flow, layout): (&Flow, &Program),
    is_wanted: impl Fn(usize) -> bool,
) -> Result<Vec<Report>, Trouble> {
    let (mut reports, mut sent) =
        (vec![Report::default(); layout.tasks.len()], vec![0; layout.tasks.len()]);
    for (number, streams) in
        layout.tasks.iter().enumerate().filter(|&(number, _)| is_wanted(number))
    {
        let Commit { facts, sent: own, seen, trouble, .. } =
            last_commit(log, streams.progress).await?;
        Wiring::new(layout, number)
            .1
            .iter()
            .zip(own)
            .for_each(|(pipe, own)| sent[pipe.task] += own.records);
        let (head, offset) =
            (layout.plan.head(layout.plan.stage_of(number)), facts.progress.input_position.offset);
        let backlog = match &head.logic {
            // Its cursors are as of its last checkpoint.
            Logic::Source(_) if streams.input == StreamId::LOG => {
                let (cursors, name) =
                    (log.run(CursorListing::start).await?, flow.cursor(flow.generation, number));
                let lags = cursors
                    .iter()
                    .filter(|own| own.name == name)
                    .map(|own| own.facts.next.since(own.facts.offset));
                lags.sum::<u64>().div_ceil(head.parallelism as u64)
            }
            Logic::Source(Source { origin, .. }) => {
                let tail = log.tail(streams.input).await.map_or(Offset(0), |(_, left)| left.end);
                let readers =
                    if matches!(origin, Origin::Stream(_)) { head.parallelism } else { 1 };
                tail.since(offset.max(streams.start)).div_ceil(readers as u64)
            }
            _ => sent[number].saturating_sub(seen.iter().map(|sent| sent.records).sum()),
        };
        reports[number] = Report {
            backlog,
            counts: facts.counts,
            keys: facts.keys,
            state_bytes: facts.state_bytes,
            watermark: Some(facts.watermark)
                .filter(|&watermark| watermark != i64::MIN && head.properties.clocks != 0),
            is_idle: facts.idle != 0 && facts.idle == head.properties.clocks,
            trouble: Some(trouble).filter(|text| !text.is_empty()),
            drains: facts.drains,
            revision: facts.revision,
            offset,
        };
    }
    Ok(reports)
}

pub async fn look(log: &Log, name: &str) -> Result<Look, Trouble> {
    look_again(log, name, None, |_| true).await
}

async fn look_again(
    log: &Log,
    name: &str,
    mut known: Option<Program>,
    is_wanted: impl Fn(usize) -> bool + Copy,
) -> Result<Look, Trouble> {
    loop {
        let flow = find(log, name).await?;
        let layout = match known.take().filter(|program| program.revision == flow.first_revision) {
            Some(layout) => layout,
            None => definition(log, &flow, flow.first_revision).await?.compile()?,
        };
        match reports(log, (&flow, &layout), is_wanted).await {
            // A restart has ended meanwhile.
            Err(Trouble::Log(Failure::Refused(Refusal::NoSuchStream)))
                if find(log, name).await?.first_revision != flow.first_revision => {}
            reports => return Ok(Look { flow, layout, reports: reports? }),
        }
    }
}

/// Gives up when no task has got on for `patience_ns`.
async fn wait(
    log: &Log,
    name: &str,
    patience_ns: u64,
    is_wanted: impl Fn(usize) -> bool + Copy,
    is_done: impl Fn(&Look) -> bool,
) -> Result<Look, Trouble> {
    let began = log.with(|context| context.now).await;
    let (mut moved, mut last, mut layout) = (began, Vec::new(), None);
    loop {
        let (look, now) = (
            look_again(log, name, layout, is_wanted).await?,
            log.with(|context| context.now).await,
        );
        let done = Vec::from_iter(look.reports.iter().map(|report| Report {
            backlog: 0,
            trouble: None,
            ..*report
        }));
        if is_done(&look) {
            return Ok(look);
        } else if std::mem::replace(&mut last, done) != last {
            moved = now;
        } else if now.since(moved) > patience_ns {
            let mut troubles = look
                .reports
                .iter()
                .enumerate()
                .filter_map(|(task, report)| Some((task, report.trouble.as_ref()?)));
            let cause = troubles.next().map(|(task, trouble)| format!("Task {task}: {trouble}"));
            let other = if look.flow.is_stopped {
                "The flow is stopped"
            } else {
                "See `tailrace flow status` and `tailrace status`"
            };
            return Err(format!(
                "timed out, though the cluster goes on with it. {}",
                cause.as_deref().unwrap_or(other)
            )
            .into());
        }
        layout = Some(look.layout);
        log.pause((now.since(began) / 16).clamp(PAUSES_NS[0], PAUSES_NS[1])).await;
    }
}

/// Until the output of this drain can be read.
pub async fn await_drain(
    log: &Log,
    name: &str,
    drain: u32,
    patience_ns: u64,
) -> Result<Look, Trouble> {
    wait(
        log,
        name,
        patience_ns,
        |_| true,
        |look| look.reports.iter().all(|report| report.drains >= drain),
    )
    .await
}

/// Until every task that it concerns has switched.
pub async fn await_update(log: &Log, program: &Program, patience_ns: u64) -> Result<(), Trouble> {
    let is_wanted = |task| program.restarts() || program.involves(task);
    wait(log, &program.plan.name, patience_ns, is_wanted, |look| !look.awaits(program))
        .await
        .map(drop)
}
