//! One writer after another: find streams, open, append, and close to learn what was written.

use std::collections::VecDeque;

use tailrace_client_machines::{Answer, Failure, Fate, FencingToken, Query, Terms};
use tailrace_history::{Append, value};
use tailrace_wire::record::{Draft, Extras, ExtrasBuilder, HEADER_BYTES};
use tailrace_wire::{
    Claim, EntryNumber, Level, Offset, Position, Refusal, RequestId, StreamId, WriterId,
};

use super::keeping::PASSING;
use super::{Habits, Turn};

const STREAM_NAMES: usize = 5;
const IN_FLIGHT_MAX: usize = 12;
/// All of it may be sent again as one message, and the smallest journal can take less than half its size at once.
const IN_FLIGHT_BYTES_MAX: usize = 52 << 10;

#[derive(Debug)]
pub(super) enum Stage {
    Idle,
    Finding(RequestId),
    Opening(RequestId),
    /// With the entries that have not ended, and whether each is eager.
    Appending(WriterId, VecDeque<(EntryNumber, bool)>),
    Closing(WriterId, RequestId),
}

pub(super) struct Writing {
    pub stage: Stage,
    /// The present writer's name in the history.
    name: u64,
    habits: Habits,
    fencing_token: FencingToken,
    /// Of the next offset of its first stream.
    guess: Offset,
    /// Of its last entries, the newest first.
    entry_bytes: VecDeque<usize>,
    pub streams: Vec<StreamId>,
    pub due: u64,
    pub last_success: u64,
    pub last_failure: Option<Failure>,
    pub was_stopped: bool,
}

impl Writing {
    pub fn new(client: usize, habits: Habits) -> Self {
        let name = client as u64 * 1_000_000;
        Self {
            stage: Stage::Idle,
            name,
            habits,
            fencing_token: FencingToken::default(),
            entry_bytes: VecDeque::new(),
            guess: Offset(0),
            streams: Vec::new(),
            due: 0,
            last_success: 0,
            last_failure: None,
            was_stopped: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    pub fn forget(&mut self) {
        self.stage = Stage::Idle;
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        let answer = match self.stage {
            Stage::Finding(request) | Stage::Opening(request) | Stage::Closing(_, request) => {
                let Some(answer) = turn.session.take_answer(request) else { return };
                Some(answer.inspect_err(|failure| self.last_failure = Some(failure.clone())))
            }
            _ => None,
        };
        self.stage = match (std::mem::replace(&mut self.stage, Stage::Idle), answer) {
            (Stage::Idle, _) if turn.pace.is_ending || turn.now < self.due => Stage::Idle,
            (Stage::Idle, _) => {
                self.streams.clear();
                self.find_stream(turn)
            }
            (_, Some(Ok(Answer::StreamFound(stream)))) => {
                self.streams.push(stream);
                match turn.random.one_in(2) {
                    true => self.find_stream(turn),
                    false => self.open(turn),
                }
            }
            (_, Some(Ok(Answer::WriterOpened(writer, ..)))) => {
                turn.session.add_writer(writer);
                turn.session.writer(writer).fencing_token = self.fencing_token;
                self.name += 1;
                self.append(turn, writer, VecDeque::new())
            }
            (Stage::Appending(writer, open), _) => self.append(turn, writer, open),
            (_, Some(Ok(Answer::WriterClosed(last)))) => {
                for (&(_, entry), append) in
                    turn.history.appends.range_mut((self.name, 0)..(self.name + 1, 0))
                {
                    if entry <= last.0 && append.condition.is_none() {
                        append.acknowledged.get_or_insert(turn.now);
                    }
                    append.not_written |= entry > last.0;
                }
                self.rest(turn)
            }
            (_, Some(Err(Failure::Refused(_)))) => self.rest(turn),
            (Stage::Closing(writer, _), _) => close(turn, writer),
            _ => self.rest(turn),
        };
    }

    fn find_stream(&self, turn: &mut Turn) -> Stage {
        let name = match turn.random.below(STREAM_NAMES) {
            number if self.habits.trims && number > 0 => format!("{PASSING}{number}"),
            number => format!("stream-{number}"),
        };
        Stage::Finding(turn.session.ask(Query::FindStream { name, create: true }))
    }

    fn open(&mut self, turn: &mut Turn) -> Stage {
        let is_exclusive = self.habits.contends && turn.random.one_in(3);
        let fencing_token =
            FencingToken { stream: self.streams[0], claim: Claim(turn.random.any()) };
        self.fencing_token = if is_exclusive { fencing_token } else { FencingToken::default() };
        let exclusive = Query::OpenExclusive { fencing_token, takeover: !turn.random.one_in(4) };
        Stage::Opening(turn.session.ask(if is_exclusive { exclusive } else { Query::OpenWriter }))
    }

    fn rest(&mut self, turn: &mut Turn) -> Stage {
        self.due = turn.after_pause();
        Stage::Idle
    }

    fn append(
        &mut self,
        turn: &mut Turn,
        id: WriterId,
        mut open: VecDeque<(EntryNumber, bool)>,
    ) -> Stage {
        let writer = turn.session.writer(id);
        while let Some(&(entry, eager)) = open.front()
            && let Some(result) = writer.result(entry)
        {
            open.pop_front();
            let append =
                turn.history.appends.get_mut(&(self.name, entry.0)).expect("it was recorded");
            match result {
                Ok(()) => {
                    let outcome = eager.then(|| writer.take_outcome(entry).expect("it is decided"));
                    let failed = outcome.filter(|outcome| outcome.position == Position::MAX);
                    self.guess = outcome
                        .map_or(self.guess, |outcome| outcome.offset.plus(failed.is_none().into()));
                    append.not_written = failed.is_some();
                    if failed.is_none() {
                        (append.acknowledged, self.last_success) = (Some(turn.now), append.began);
                        append.position = outcome.map(|outcome| outcome.position.0);
                    }
                }
                Err((failure, fate)) => {
                    self.was_stopped |= failure == Failure::Refused(Refusal::WriterClosed);
                    (append.not_written, self.last_failure) =
                        (fate == Fate::NotWritten, Some(failure))
                }
            }
        }
        let is_due = turn.now >= self.due;
        let is_done = open.is_empty() && turn.pace.is_ending || is_due && turn.random.one_in(60);
        if is_done || writer.failure().is_some() {
            let writer = turn.session.remove_writer(id, turn.outbox);
            return close(turn, writer);
        }
        if is_due && !turn.pace.is_ending && open.len() < IN_FLIGHT_MAX {
            for _ in 0..turn.random.pick(&[1, 1, 1, 2, 4]) {
                open.extend(self.submit(turn, id, open.len()));
            }
            self.due = turn.after_pause();
        }
        Stage::Appending(id, open)
    }

    fn submit(
        &mut self,
        turn: &mut Turn,
        id: WriterId,
        in_flight: usize,
    ) -> Option<(EntryNumber, bool)> {
        let (name, random) =
            ((self.name, turn.session.writer(id).last().next().0), &mut *turn.random);
        let parts = if random.one_in(6) { random.spread(2..self.habits.entry_records) } else { 1 };
        let bytes_max = if parts > 8 { 64 } else { self.habits.value_bytes };
        let record = |part| {
            (random.pick(&self.streams), value(name, part, random.spread(32..bytes_max) as usize))
        };
        let records: Vec<_> = (0..parts).map(record).collect();
        let bytes: usize = records.iter().map(|(_, value)| HEADER_BYTES + value.len()).sum();
        self.entry_bytes.truncate(in_flight);
        if bytes + self.entry_bytes.iter().sum::<usize>() > IN_FLIGHT_BYTES_MAX {
            return None;
        }
        let condition = (self.habits.contends && random.one_in(4)).then_some(self.guess);
        let eager = random.one_in(5) || condition.is_some();
        // Some writers split all, some none, and some mix.
        let split = self.habits.splits && random.below(2) < self.name as usize % 3;
        // Now and then a client does not wait for the level.
        let is_at_level = turn.session.cluster().level >= Level::RECORD_EXTRAS;
        let mut headers = ExtrasBuilder::default();
        if random.one_in(if is_at_level { 4 } else { 200 }) {
            headers.add_header("entry", Some(&name.1.to_le_bytes())).expect("it is short");
        }
        let extras = Extras { encoded: headers.encoded(), is_null: false };
        let drafts = records.iter().map(|(stream, value)| Draft {
            stream: *stream,
            key: None,
            value,
            extras,
        });
        let submitted =
            turn.session.submit(id, drafts, Terms { eager, split, condition, origin: None })?;
        let entry = submitted.expect("the writer has not failed").entry;
        self.entry_bytes.push_front(bytes);
        let append = Append {
            streams: records.iter().map(|(stream, _)| stream.0).collect(),
            began: turn.now,
            condition: condition.map(|offset| offset.0),
            exclusive: Some(self.fencing_token.stream.0).filter(|&stream| stream != 0),
            ..Append::default()
        };
        turn.history.appends.insert(name, append);
        Some((entry, eager))
    }
}

fn close(turn: &mut Turn, writer: WriterId) -> Stage {
    Stage::Closing(writer, turn.session.ask(Query::CloseWriter(writer)))
}
