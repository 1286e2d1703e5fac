//! A worker's own commands, from when they are queued until its copy of the state has applied them.

use std::collections::VecDeque;

use tailrace_client_machines::script::Context;
use tailrace_client_machines::{Answer, Extension, Failure, Query, Terms};
use tailrace_wire::record::Draft;
use tailrace_wire::{RequestId, StreamId, WriterId};

use crate::command::{Command, Head};
use crate::ids::{Sequence, WorkerId};

/// What a command is for. Only those that the program has asked for are sent again after a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Upkeep,
    Claim,
    /// With the reason of a refusal.
    Settle(Option<String>),
    Membership,
}

pub(super) struct Queued {
    pub sequence: Sequence,
    pub purpose: Purpose,
    /// The worker may have missed the effect of an earlier copy.
    pub is_in_doubt: bool,
    /// The values of one entry.
    values: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum Writer {
    Closed,
    Opening(RequestId),
    /// With the first command that no earlier writer can have had.
    Open(WriterId, Sequence),
}

pub(super) struct Commands {
    worker: WorkerId,
    stream: StreamId,
    writer: Writer,
    queue: VecDeque<Queued>,
    /// How many of those the writer has.
    submitted: usize,
    last: Sequence,
    applied: Sequence,
    /// For the next commands.
    pub clock_ns: u64,
}

impl Commands {
    pub fn new(worker: WorkerId, stream: StreamId) -> Self {
        let (queue, submitted, last, applied, clock_ns) = Default::default();
        Self { worker, stream, writer: Writer::Closed, queue, submitted, last, applied, clock_ns }
    }

    pub fn has(&self, is_meant: impl Fn(&Purpose) -> bool) -> bool {
        self.queue.iter().any(|queued| is_meant(&queued.purpose))
    }

    pub fn next_sequence(&self) -> Sequence {
        self.last.next()
    }

    pub fn has_unsubmitted(&self) -> bool {
        self.submitted < self.queue.len()
    }

    /// Whether only the present writer can have appended it. If so, a gap before it has been noticed, and a gap
    /// after it stops that writer.
    pub fn is_of_this_writer(&self, sequence: Sequence) -> bool {
        matches!(self.writer, Writer::Open(_, first) if sequence >= first)
    }

    /// Queues one entry.
    pub fn push<'a>(&mut self, purpose: Purpose, commands: impl IntoIterator<Item = Command<'a>>) {
        self.last = self.last.next();
        let head = Head { worker: self.worker, sequence: self.last, clock_ns: self.clock_ns };
        let mut commands = commands.into_iter().peekable();
        // Only its last record says that the entry has been applied.
        let values = Vec::from_iter(std::iter::from_fn(|| {
            let command = commands.next()?;
            let sequence = if commands.peek().is_some() { Sequence(0) } else { head.sequence };
            Some(command.encode(Head { sequence, ..head }))
        }));
        self.queue.push_back(Queued { sequence: self.last, purpose, is_in_doubt: false, values });
    }

    /// Returns whether this is the first that the worker hears of that command of its own.
    pub fn handle_applied(&mut self, Head { worker, sequence, .. }: Head) -> bool {
        let is_news = worker == self.worker && sequence > self.applied;
        if is_news {
            self.applied = sequence;
        }
        is_news
    }

    /// Takes the next command that the log is known to have. A writer keeps their order.
    pub fn pop_applied(&mut self) -> Option<Queued> {
        let queued = self.queue.pop_front_if(|queued| queued.sequence <= self.applied)?;
        self.submitted = self.submitted.saturating_sub(1);
        Some(queued)
    }

    pub fn doubt_all(&mut self) {
        self.queue.iter_mut().for_each(|queued| queued.is_in_doubt = true);
    }

    /// Hands the writer what is queued. After a failure it has to be closed.
    pub fn submit<X: Extension>(&mut self, context: &mut Context<X>) -> Result<(), Failure> {
        let session = &mut *context.session;
        if let Writer::Closed = self.writer {
            self.writer = Writer::Opening(session.ask(Query::OpenWriter));
        }
        if let Writer::Opening(request) = self.writer
            && let Some(answer) = session.take_answer(request)
        {
            let Answer::WriterOpened(writer, ..) = answer? else { return Err(Failure::UNEXPECTED) };
            session.add_writer(writer);
            self.writer = Writer::Open(writer, self.last.next());
        }
        let Writer::Open(writer, _) = self.writer else { return Ok(()) };
        while let Some(queued) = self.queue.get(self.submitted) {
            let drafts = queued.values.iter().map(|value| Draft::new(self.stream, None, value));
            match session.submit(writer, drafts, Terms::default()).transpose()? {
                Some(_) => self.submitted += 1,
                None => break,
            }
        }
        session.writer(writer).failure().cloned().map_or(Ok(()), Err)
    }

    /// Gives the writer up. The next one sends again what the program has asked for.
    pub fn close<X: Extension>(&mut self, context: &mut Context<X>) {
        match std::mem::replace(&mut self.writer, Writer::Closed) {
            Writer::Closed => {}
            Writer::Opening(request) => context.session.abandon(request),
            Writer::Open(writer, _) => context.close_writer(writer),
        }
        self.queue
            .retain(|queued| matches!(queued.purpose, Purpose::Settle(_) | Purpose::Membership));
        self.submitted = 0;
    }
}
