//! What a worker does beside its program's calls: joining, dead letters, its group's cursor, and trims.

use std::sync::{Arc, Mutex, MutexGuard};

use tailrace_client_machines::script::{Context, Log, Script};
use tailrace_client_machines::{Extension, Failure, Query};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::limits::{ENTRY_BYTES_MAX, VALUE_BYTES_MAX};
use tailrace_wire::record::{Draft, encode_entry};
use tailrace_wire::{CatalogVersion, Level, Monotonic, Objection, Offset, Refusal, StreamId};
use tracing::debug;

use crate::command::{Command, Head, Span, Verdict};
use crate::hold;
use crate::ids::{Lease, Sequence, WorkerId};
use crate::limits::SECOND_NS;
use crate::membership::{Membership, Tuning};
use crate::names::Group;
use crate::replica::Checkpoint;
use crate::settings::{Choices, Start};
use crate::state::State;
use crate::worker::Worker;

/// Between two moves of the cursor, and after a chore has failed.
const PAUSE_NS: u64 = SECOND_NS;
const DEAD_LETTERS_MAX: usize = 4096;

/// A worker, as its program and its chores share it.
pub type Shared = Arc<Mutex<Worker>>;

fn lock(worker: &Shared) -> MutexGuard<'_, Worker> {
    worker.lock().expect("no holder panics")
}

/// Makes the group's cursor and stream if need be. The worker joins as it is polled.
pub async fn join<X: Extension + 'static>(
    log: &Log<X>,
    (id, tuning): (WorkerId, Tuning),
    group: Group,
    choices: Choices,
) -> Result<Shared, Failure> {
    let settings = choices.founding(&group).map_err(Failure::Objected)?;
    if log.state().await?.level < Level::WORKER_GROUPS {
        let text = "the cluster's level has no worker groups yet: run `tailrace cluster upgrade`";
        return Err(Failure::Objected(Objection(Refusal::NeedsLevel, text.into())));
    }
    let (_, offsets) = log.tail(group.source).await?;
    let start = match choices.start {
        _ if log.find_stream(group.command_stream()).await?.is_some() => offsets.start,
        Start::First => offsets.start,
        Start::At(offset) => offset,
        Start::Tail => offsets.end,
    };
    let founding = State::new(settings, hold::make(log, &group, start).await?);
    let (guard, commands) =
        (log.stream(group.guard_stream()).await?, log.stream(group.command_stream()).await?);
    let until = if choices.follows { Offset::MAX } else { offsets.end };
    let membership = Membership { id, group, commands, guard, choices, founding, until, tuning };
    Ok(Arc::new(Mutex::new(Worker::new(membership))))
}

/// Runs one chore at a time.
pub struct Chores<X> {
    worker: Shared,
    running: Option<Script<Result<Option<Offset>, Failure>, X>>,
    resting_until: Monotonic,
    /// The cursor is known to be at least here.
    held: Offset,
    next_hold: Monotonic,
}

impl<X: Extension + 'static> Chores<X> {
    pub fn new(worker: Shared) -> Self {
        let (running, resting_until, held, next_hold) = Default::default();
        Self { worker, running, resting_until, held, next_hold }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// Polls the worker too. Gives a result once that has left, and must not be called again.
    pub fn poll(&mut self, context: &mut Context<X>) -> Option<Result<(), Failure>> {
        loop {
            lock(&self.worker).poll(context);
            if self.running.is_none() {
                self.running = self.next_chore(context);
            }
            match Script::poll_slot(&mut self.running, context) {
                Some(Ok(held)) => self.held = held.unwrap_or(self.held),
                Some(Err(failure)) => {
                    debug!(?failure, "a worker's chore has failed");
                    self.resting_until = context.now.plus(PAUSE_NS);
                    lock(&self.worker).report(failure);
                }
                None => break,
            }
        }
        let mut worker = lock(&self.worker);
        let result =
            worker.has_left().filter(|result| result.is_err() || self.running.is_none())?;
        self.running.take().into_iter().for_each(|script| script.cancel(context));
        worker.release(context);
        Some(result)
    }

    fn next_chore(
        &mut self,
        context: &mut Context<X>,
    ) -> Option<Script<Result<Option<Offset>, Failure>, X>> {
        let mut worker = lock(&self.worker);
        let (has_left, floor) = (worker.has_left(), worker.state()?.0.floor());
        if matches!(has_left, Some(Err(_))) || !context.has_reached(self.resting_until) {
            return None;
        }
        let Membership { commands, guard, .. } = *worker.membership();
        if let Some(checkpoint) = worker.take_trim() {
            Some(Script::new(async move |log| {
                trim(log, (commands, guard), checkpoint).await.map(|()| None)
            }))
        } else if floor > self.held && (has_left.is_some() || context.has_reached(self.next_hold)) {
            self.next_hold = context.now.plus(PAUSE_NS);
            let group = worker.membership().group.clone();
            Some(Script::new(async move |log| {
                match hold::raise(log, &group, commands, floor).await {
                    // The worker finds out for itself that the group has gone.
                    Ok(()) | Err(Failure::Refused(Refusal::NoSuchStream | Refusal::BelowTrim)) => {
                        Ok(Some(floor))
                    }
                    Err(failure) => Err(failure),
                }
            }))
        } else if worker.has_urgent_chores() && has_left.is_none() {
            let worker = self.worker.clone();
            Some(Script::new(async move |log| write_dead_letters(log, worker).await.map(|()| None)))
        } else {
            None
        }
    }
}

/// A trim outlives a gap, so the checkpoint that it leaves has to be on the shards' disks.
async fn trim<X: Extension + 'static>(
    log: &Log<X>,
    (commands, guard): (StreamId, StreamId),
    checkpoint: Checkpoint,
) -> Result<(), Failure> {
    let trim = async |stream, before| {
        log.ask(Query::amend(stream, CatalogVersion(0), Amendment::Trim(before))).await
    };
    trim(guard, log.tail(guard).await?.1.end).await?;
    log.stored(commands, checkpoint.offset.next()).await?;
    if log
        .state()
        .await?
        .gaps
        .iter()
        .any(|gap| (gap.from..gap.until).contains(&checkpoint.position))
    {
        return Ok(());
    }
    trim(commands, checkpoint.as_of).await.map(drop)
}

/// Appends some dead letters, in one entry with the command that closes their records.
///
/// Another worker may be doing the same. So this one notes the tail of the guard, then makes sure that the
/// records are still open, and appends only if that tail has not moved.
async fn write_dead_letters<X: Extension + 'static>(
    log: &Log<X>,
    worker: Shared,
) -> Result<(), Failure> {
    let Some(name) = lock(&worker).settings().map(|settings| settings.dead_letters.clone()) else {
        return Ok(());
    };
    let Membership { commands, guard, .. } = *lock(&worker).membership();
    let (stream, (_, guarded)) = (log.stream(name).await?, log.tail(guard).await?);
    let (_, applied) = log.tail(commands).await?;
    let entry = log.until(move |_| {
        let worker = lock(&worker);
        worker.state().filter(|&(_, next)| next >= applied.end)?;
        Some(dead_letter_entry(&worker, stream))
    });
    let Some(entry) = entry.await else { return Ok(()) };
    match log.append_if(entry, guarded.end).await? {
        true => debug!(name: "DeadLetterWritten", %stream, "a worker has written dead letters"),
        false => {
            debug!(name: "DeadLetterRaced", %stream, "another worker has written dead letters first")
        }
    }
    Ok(())
}

/// `None` if no dead letter is left to write.
fn dead_letter_entry(worker: &Worker, stream: StreamId) -> Option<Vec<u8>> {
    let Membership { id, group, commands, guard, .. } = worker.membership();
    let (state, _) = worker.state()?;
    let (mut entry, mut offsets) = (Vec::new(), Vec::new());
    encode_entry(&mut entry, [Draft::new(*guard, None, &[])].into_iter(), false);
    for letter in worker.dead_letters() {
        if entry.len() > ENTRY_BYTES_MAX - 2 * VALUE_BYTES_MAX || offsets.len() == DEAD_LETTERS_MAX
        {
            break;
        }
        if state.awaits_dead_letter(letter.grant.offset) {
            offsets.push(letter.grant.offset);
            letter.encode(group, stream, &mut entry);
        }
    }
    offsets.first()?;
    let spans = Span::covering(offsets.into_iter().map(|offset| (Lease::NONE, offset)));
    let command = Command::Settle(Verdict::Dead, spans).encode(Head {
        worker: *id,
        sequence: Sequence(0),
        clock_ns: 0,
    });
    encode_entry(&mut entry, [Draft::new(*commands, None, &command)].into_iter(), false);
    Some(entry)
}
