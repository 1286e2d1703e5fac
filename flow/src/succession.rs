//! The second half of a restart: from tasks that have halted to those of the new plan.
//!
//! The first of the old tasks does this, so it ends without the client. It may be done again after any
//! failure, and then writes the same.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_client_machines::{Failure, Question, Tenure};
use tailrace_flow_plan::Carry;
use tailrace_wire::flows::{Flow, FlowWish};
use tailrace_wire::probe::{Rare, reached_if};
use tailrace_wire::tables::Wish;
use tailrace_wire::{Claim, Edition, Epoch, Offset, Refusal};

use crate::admin::{hold, last_commit};
use crate::chain::{carry_over, owner_of};
use crate::checkpoint::{Loader, Mark, Saver};
use crate::definition::Streams;
use crate::pack::Signal;
use crate::progress::{Saved, Spot};
use crate::store::Store;
use crate::{Log, Program, Trouble, Tuning};

const LOOK_NS: u64 = 2_000_000;

/// Waits until a task has halted, and returns its last checkpoint.
async fn bequest(log: &Log, streams: Streams, edition: Edition) -> Result<(Mark, Store), Trouble> {
    while !last_commit(log, streams.progress).await?.facts.has_ended_at(edition) {
        log.pause(LOOK_NS).await;
    }
    loop {
        let (tail, left) = log.tail(streams.state).await?;
        let mut loader = Loader::new(left.start);
        log.read(streams.state, left.clone(), tail)
            .await?
            .iter()
            .try_for_each(|record| loader.take(record))?;
        if log.tail(streams.state).await?.1.start == left.start {
            let (mark, store) = loader.finish();
            return Ok((mark.unwrap_or_default(), store));
        }
    }
}

/// The programs are the one before the restart's, and that.
pub(crate) async fn hand_over(
    log: &Log,
    (flow, epoch): (&Flow, Epoch),
    [old, new]: [Rc<Program>; 2],
    tuning: Tuning,
) -> Result<(), Trouble> {
    let mut bequests = Vec::new();
    for &streams in &old.tasks {
        bequests.push(bequest(log, streams, new.edition).await?);
    }
    let drains = bequests.iter().map(|(mark, _)| mark.signal.drains).min().unwrap_or(0);
    let (signal, errors) = (
        Signal { drains, edition: new.edition, ..Signal::default() },
        log.stream(new.plan.errors_stream()).await?,
    );
    // Its times may begin before the old watermark.
    let has_new_input = new.tasks.iter().enumerate().any(|(task, own)| {
        new.plan.channels(task).is_empty() && old.tasks.iter().all(|its| its.input != own.input)
    });
    for stage in &new.plan.stages {
        let (mut stores, mut watermark, mut rejected) =
            (BTreeMap::<usize, Store>::new(), i64::MIN, Vec::new());
        let carry = |at| new.update.as_ref().map_or(Carry::Keep, |update| update.carry(at));
        if let Some((at, was)) =
            new.plan.keeper(stage).and_then(|at| Some((at, new.plan.forebear(at, &old.plan)?)))
        {
            let (own, was) = (&new.plan.operators[at], &old.plan.operators[was]);
            for (mark, store) in &mut bequests[old.plan.stages[was.stage].tasks.clone()] {
                let mut store = std::mem::take(store);
                reached_if(
                    store.keys > 0 && own.parallelism != was.parallelism,
                    Rare::StateRedivided,
                );
                rejected.extend(carry_over(
                    &mut store,
                    &was.logic,
                    own,
                    carry(at),
                    new.plan.state_bytes_max,
                ));
                for (pane, entry) in store.all() {
                    stores.entry(owner_of(own, entry.key())).or_default().put(
                        pane,
                        entry.key(),
                        entry.value(),
                    );
                }
                if carry(at) != Carry::Reset || !has_new_input {
                    watermark = watermark.max(mark.signal.watermark);
                }
            }
        }
        for (share, task) in stage.tasks.clone().enumerate() {
            let (streams, heard) = (new.tasks[task], vec![signal; new.plan.channels(task).len()]);
            let spot = Spot { offset: streams.start, ..Spot::default() };
            let mut mark = Mark {
                spot,
                signal: Signal { watermark, ..signal },
                has_copies: streams.has_copies,
                heard,
                skips: Vec::new(),
            };
            if mark.heard.is_empty() {
                let head = new.plan.head(stage);
                let tasks = old
                    .plan
                    .named(&head.name)
                    .map_or(0..0, |(_, its)| old.plan.stages[its.stage].tasks.clone());
                go_on_from(
                    &mut mark,
                    tasks
                        .filter(|&its| old.tasks[its].input == streams.input)
                        .map(|its| &bequests[its].0),
                );
                let from = Streams { start: mark.spot.offset, ..streams };
                match hold(log, head, from, &flow.cursor(new.version, task)).await {
                    // The new task reports that, and another update can mend it.
                    Err(Trouble::Log(Failure::Refused(Refusal::NoSuchStream))) => {}
                    result => result?,
                }
            }
            let end = log.tail(streams.state).await?.1.end;
            // An earlier try has written them, before its checkpoint.
            rejected.retain(|_| end == Offset(0));
            let (mut saver, mut store) =
                (Saver::new(end), stores.remove(&share).unwrap_or_default());
            let records = saver
                .save(&mark, &mut store, &mut Saved::default(), tuning)
                .into_iter()
                .map(|record| (streams.state, record));
            let entries = rejected
                .drain(..)
                .map(|record| (errors, record))
                .chain(records)
                .map(|record| vec![record]);
            let claim =
                Question::OpenByEpoch(Tenure { stream: streams.progress, claim: Claim(epoch.0) });
            let last = log.write(claim, entries.collect()).await?;
            if task + 1 == new.tasks.len() {
                log.stored(streams.state, last.next()).await?;
            }
        }
    }
    Ok(log.wish(Some(Wish::Flow(FlowWish::Replace(flow.id, new.edition)))).await.map(drop)?)
}

/// The tasks that have shared a stream have each halted at an offset of their own.
fn go_on_from<'a>(mark: &mut Mark, readers: impl Iterator<Item = &'a Mark> + Clone) {
    let Some(first) = readers.clone().min_by_key(|its| its.spot.offset) else { return };
    (mark.spot.offset, mark.has_copies) = (first.spot.offset, first.has_copies);
    let watermark = readers.clone().map(|its| its.signal.watermark).min();
    mark.signal.watermark = mark.signal.watermark.max(watermark.unwrap_or(i64::MIN));
    let stops: Vec<Offset> = readers.map(|its| its.spot.offset).collect();
    if stops.iter().any(|&stop| stop > first.spot.offset) {
        mark.skips = stops;
    }
}
