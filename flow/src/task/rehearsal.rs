//! Runs a flow's tasks one after another, on streams in memory, and ends with a drain.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_flow_plan::limits::OPERATORS_MAX;
use tailrace_flow_plan::{Logic, Origin, Plan, Sink};
use tailrace_tables_session::IndexId;
use tailrace_tables_session::note::{self, Body, Note};
use tailrace_wire::record::{Draft, Header, encode_entry};
use tailrace_wire::{Offset, Position, StreamId, Timestamp};
use zerocopy::{FromBytes, IntoBytes};

use super::feed::Feed;
use super::runner::Runner;
use super::snapshot::Snapshot;
use crate::batch::Signal;
use crate::definition::Streams;
use crate::envelope::LIVE;
use crate::output::RowChange;
use crate::store::Store;
use crate::{Program, Revision, Trouble, Tuning};

/// The streams below are the sinks', and those above are the tasks' inputs.
const ERRORS: StreamId = StreamId(OPERATORS_MAX as _);

/// A record's key, which only a table's row needs, and its value.
pub type Keyed = (Option<Vec<u8>>, Vec<u8>);

/// What comes out of a flow. Each but an error has the name of its stream or table.
pub enum Given<'a> {
    Record(&'a str, &'a [u8]),
    Row(&'a str, &'a [u8]),
    /// With the row's key.
    Delete(&'a str, &'a [u8]),
    Error(&'a [u8]),
}

#[derive(Default)]
struct MemoryLog {
    /// Each one's next offset, and its records.
    streams: BTreeMap<StreamId, (Offset, Vec<u8>)>,
    tail: Position,
    time: Timestamp,
}

fn input_of(task: usize) -> StreamId {
    ERRORS.plus(1 + task as u64)
}

impl MemoryLog {
    fn append(&mut self, draft: Draft, position: Position) {
        let (offset, records) = self.streams.entry(draft.stream).or_default();
        let start = records.len();
        encode_entry(records, [draft].into_iter(), false);
        let (mut header, _) =
            Header::read_from_prefix(&records[start..]).expect("it was just written");
        (header.position, header.offset, header.timestamp) = (position, *offset, self.time);
        header.write_to_prefix(&mut records[start..]).expect("it was just read");
        (*offset, self.tail) = (offset.next(), self.tail.max(position.next()));
    }
}

/// `inputs` are appended in their order, at `time`. The rows of all tables are
/// there before the flow starts.
pub fn rehearse(
    plan: Plan,
    inputs: &[(Origin, Vec<Keyed>)],
    time: Timestamp,
    give: &mut dyn FnMut(Given),
) -> Result<(), Trouble> {
    let (mut plan, mut log) = (plan.serial(), MemoryLog { time, ..MemoryLog::default() });
    let snapshot_until = Position(
        inputs
            .iter()
            .filter(|(origin, _)| matches!(origin, Origin::Table(_)))
            .map(|(_, rows)| rows.len() as u64)
            .sum(),
    );
    for operator in &mut plan.operators {
        let (stream, Logic::Source(source)) = (input_of(operator.stage), &mut operator.logic)
        else {
            continue;
        };
        let (mut positions, mut files) = ([Position(0), snapshot_until], 0);
        for (origin, records) in inputs {
            let (is_stream, is_own) =
                (matches!(origin, Origin::Stream(_)), source.origin.covers(origin));
            let position = &mut positions[usize::from(is_stream)];
            for (number, (key, value)) in (0..).zip(records).take_while(|_| is_own) {
                let (mut body, mut change) = (Vec::new(), Vec::new());
                if !is_stream {
                    Body { last_index: IndexId(0), keys: &[], value }.encode(&mut body);
                    Note::Put(note::Origin::default(), &body).encode(&mut change);
                }
                log.append(
                    Draft::new(stream, key.as_deref(), if is_stream { value } else { &change }),
                    position.plus(number),
                );
            }
            (*position, files) = (position.plus(records.len() as u64), files + usize::from(is_own));
        }
        // Each stream of a prefix has a watermark of its own, so none makes another's records late.
        if files > 1 && source.origin.name().ends_with('*') {
            source.timing.lateness_ms = i64::MAX >> 4;
        }
    }
    let streams = |task| {
        let is_table = matches!(&plan.head(&plan.stages[task]).logic, Logic::Source(source) if source.gives_rows);
        let (progress, state, start, has_copies) = Default::default();
        let snapshot_until = if is_table { snapshot_until } else { Position(0) };
        Streams {
            input: input_of(task),
            progress,
            state,
            start,
            has_copies,
            takes_snapshot: is_table,
            snapshot_until,
        }
    };
    let tasks = (0..plan.tasks()).map(streams).collect();
    let program = Rc::new(Program {
        scope: None,
        plan,
        version: 1,
        update: None,
        revision: Revision(0),
        previous: None,
        tasks,
    });
    let end = LIVE.plus(log.tail.0 + 1);
    (0..program.tasks.len()).try_for_each(|task| run_task(&program, task, end, &mut log, give))
}

/// Its senders have ended. A source's drain ends at the position `end`.
fn run_task(
    program: &Rc<Program>,
    task: usize,
    end: Position,
    log: &mut MemoryLog,
    give: &mut dyn FnMut(Given),
) -> Result<(), Trouble> {
    let mut runner = Runner::new(
        program.clone(),
        task,
        |_| String::new(),
        Tuning { window_bytes: u64::MAX, ..Tuning::default() },
    );
    runner.wiring.number_streams(ERRORS);
    runner.restore(None, Store::default())?;
    runner.snapshot = Some(Snapshot::default());
    runner.input = Some(Feed::of_records(
        input_of(task),
        log.streams.remove(&input_of(task)).unwrap_or_default().1,
    ));
    // What a drain gives may be a change that only a later position makes whole, at each stage.
    let mut ends = (0..=program.tasks.len() as u64).map(|later| Signal {
        drains: 1,
        position: end.plus(later),
        ..Signal::default()
    });
    let target_of = |at: usize| match &program.plan.operators[at].logic {
        Logic::Sink(Sink::Stream(name, _) | Sink::Table { name, .. }) => &**name,
        _ => "",
    };
    loop {
        let works = runner.can_step(true);
        if works {
            runner.run(true, u64::MAX)?;
        } else {
            runner.output.seal();
        }
        for entry in std::mem::take(&mut runner.output.sealed) {
            for (_, change) in &entry.rows {
                give(match change {
                    RowChange::Put(row) => Given::Row(target_of(runner.head), row),
                    RowChange::Delete(key) => Given::Delete(target_of(runner.head), key),
                });
            }
            for draft in entry.drafts() {
                match draft.stream {
                    ERRORS => give(Given::Error(draft.value)),
                    sink if sink < ERRORS => {
                        give(Given::Record(target_of(sink.0 as usize), draft.value))
                    }
                    _ => log.append(draft, Position(0)),
                }
            }
        }
        match (!works).then(|| ends.next().filter(|_| runner.is_source())) {
            Some(Some(signal)) => runner.add_determinant(signal),
            Some(None) => return Ok(()),
            None => {}
        }
    }
}
