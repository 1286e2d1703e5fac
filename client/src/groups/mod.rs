//! Worker groups: what a worker asks for, and listing and deleting groups.

mod consumer;
mod job;
mod member;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tailrace_client_machines::Failure;
use tailrace_groups::{Census, Choices, Group, Start, admin, group_of_cursor};
use tailrace_wire::{Offset, Refusal, StreamId, Timestamp};

pub use self::consumer::Consumer;
pub use self::job::{Job, Settling, Verdict};
use crate::driver::{Mode, blocking};
use crate::{Client, Error, ErrorKind, Stream};

/// Which group to work for, and how. A setting that is given becomes the group's, for all of its workers. One that is
/// not stays as the group has it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consume {
    stream: Stream,
    group: String,
    choices: Choices,
}

impl Consume {
    /// Each record of the stream goes to one worker of the group at a time. A name is 1 to 200 bytes.
    pub fn new(stream: &Stream, group: &str) -> Self {
        Self { stream: stream.clone(), group: group.into(), choices: Choices::default() }
    }

    /// How long a worker may take over a job before that goes to another. A new group has 30 s.
    pub fn ack_wait(mut self, wait: Duration) -> Self {
        self.choices.ack_wait_ns = Some(job::nanoseconds(wait));
        self
    }

    /// After so many attempts a record becomes a dead letter. A new group has 5.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.choices.attempts_max = Some(attempts);
        self
    }

    /// The delay after a first refusal. It doubles with each further one, six times at most. A new group has 1 s.
    pub fn backoff(mut self, delay: Duration) -> Self {
        self.choices.backoff_ns = Some(job::nanoseconds(delay));
        self
    }

    /// The name of the stream for the dead letters. A new group has `STREAM.GROUP.dead`.
    pub fn dead_letter(mut self, stream: &str) -> Self {
        self.choices.dead_letters = Some(stream.into());
        self
    }

    /// A record waits until all earlier ones with its key are done or dead. Only a new group can become so.
    pub fn ordered_by_key(mut self) -> Self {
        self.choices.is_ordered = true;
        self
    }

    /// Has a new group begin at this offset, and not at the first record that is left.
    pub fn from(mut self, offset: u64) -> Self {
        self.choices.start = Start::At(Offset(offset));
        self
    }

    /// Has a new group begin with the next record that is appended.
    pub fn from_tail(mut self) -> Self {
        self.choices.start = Start::Tail;
        self
    }

    /// Waits at the tail for new records. Otherwise the worker ends once all that the stream has now is done or dead.
    pub fn follow(mut self) -> Self {
        self.choices.follows = true;
        self
    }
}

/// A group, as [`Client::groups`] found it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name, which is its own among its stream's groups.
    pub name: String,
    /// The stream that it shares.
    pub stream: Stream,
    /// The records that are neither done nor dead.
    pub lag: u64,
    /// Those of them that workers have now.
    pub in_flight: u64,
    /// Those that have been heard from in the last 10 s.
    pub workers: u64,
    /// The dead letters that it has written.
    pub dead_letters: u64,
    /// Every record below this offset is done or dead.
    pub offset: u64,
    /// What its own state takes in the log. A new worker reads that much.
    pub state_bytes: u64,
}

fn group_of(stream: &Stream, name: &str) -> Result<Group, Error> {
    Group::new(stream.id, stream.name(), name).map_err(Error::objected)
}

impl Client {
    /// Becomes a worker of a group, which is made if there is none.
    pub fn consume(&self, consume: Consume) -> Result<Consumer, Error> {
        blocking(self.consume_in(Mode::Blocking, consume))
    }

    /// Like [`consume`](Self::consume).
    pub async fn consume_async(&self, consume: Consume) -> Result<Consumer, Error> {
        self.consume_in(Mode::Async, consume).await
    }

    async fn consume_in(&self, mode: Mode, consume: Consume) -> Result<Consumer, Error> {
        let Consume { stream, group, choices } = consume;
        let group = group_of(&stream, &group)?;
        // It would otherwise fail only with its first dead letter.
        if let Some(name) = &choices.dead_letters
            && self
                .driver
                .lock()
                .session
                .cluster()
                .shown_scope
                .as_ref()
                .is_some_and(|scope| !scope.covers(name))
        {
            return Err(Error::new(
                ErrorKind::Forbidden,
                format!("the dead letters cannot go to {name:?}: {}", Refusal::OutOfScope),
            ));
        }
        member::Member::join(self, mode, stream, group, choices).await.map(Consumer::new)
    }

    /// All groups, by stream and then by name. It blocks.
    pub fn groups(&self) -> Result<Vec<GroupInfo>, Error> {
        let (cursors, streams) =
            (self.cursors()?, blocking(self.streams_after(Mode::Blocking, StreamId::LOG))?);
        let sizes =
            BTreeMap::from_iter(streams.iter().map(|info| (info.stream().name(), info.bytes())));
        let found = cursors.iter().filter_map(|cursor| {
            let (stream, name) = cursor.stream().zip(group_of_cursor(cursor.name()))?;
            Some((stream, group_of(stream, name).ok()?, cursor))
        });
        let describe = |(stream, group, cursor): (&Stream, Group, &crate::CursorInfo)| {
            let (name, state_bytes) =
                (group.name.clone(), sizes.get(&*group.command_stream()).copied().unwrap_or(0));
            let state = self.run_script(async move |log| admin::load(log, &group).await);
            // One group that cannot be read keeps no other off the list.
            let state = if let Err(Failure::Garbled(_)) = state { Ok(None) } else { state };
            let (state, tail) = (state.map_err(Error::failed)?, self.check_tail(Some(stream))?);
            let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let Census { in_flight, workers, dead } = (state.as_ref())
                .map(|state| state.census(Timestamp(job::nanoseconds(since_1970))))
                .unwrap_or_default();
            let (offset, lag) = state.map_or((cursor.offset(), cursor.lag()), |state| {
                (state.floor().0, Offset(tail).since(state.frontier()) + state.open_count())
            });
            Ok(GroupInfo {
                name,
                stream: stream.clone(),
                lag,
                in_flight,
                workers,
                dead_letters: dead,
                offset,
                state_bytes,
            })
        };
        found.map(describe).collect()
    }

    /// The streams that have a group of this name. It blocks.
    pub fn streams_of_group(&self, name: &str) -> Result<Vec<Stream>, Error> {
        let cursors = self.cursors()?;
        let own = cursors.iter().filter(|cursor| group_of_cursor(cursor.name()) == Some(name));
        Ok(own.filter_map(|cursor| cursor.stream().cloned()).collect())
    }

    /// Deletes a group, and returns whether there was one. Its workers fail, and its dead letters stay. It blocks, and
    /// needs admin rights.
    pub fn delete_group(&self, stream: &Stream, name: &str) -> Result<bool, Error> {
        let group = group_of(stream, name)?;
        self.run_script(async move |log| admin::delete(log, &group).await).map_err(Error::failed)
    }
}
