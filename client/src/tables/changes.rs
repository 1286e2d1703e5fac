//! A table's change feed: its tablets' streams, read side by side.

use std::fmt;
use std::task::Poll;

use tailrace_client_machines::{Absence, Answer, Failure, Query, ReadRange, Step, Topic};
use tailrace_tables_session::note::{Body, Note};
use tailrace_tables_session::{TableId, refusal, tablet_stream};
use tailrace_wire::{EntryNumber, Offset, Position, Refusal};

use super::Table;
use crate::driver::{Mode, State, blocking};
use crate::range::OpenRange;
use crate::{Client, Error, ErrorKind};

/// A put or a delete that has been committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    key: Vec<u8>,
    value: Option<Vec<u8>>,
    version: u64,
}

impl Change {
    /// The row's primary key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// The row's new value, or `None` if it was deleted.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The write's version.
    pub fn version(&self) -> u64 {
        self.version
    }
}

struct Lane {
    range: OpenRange,
    /// The stream's tail when the feed began.
    past: Offset,
    /// The stream starts with a checkpoint, whose copies stand for the commits that are trimmed.
    wants_copies: bool,
}

/// Where a lane goes on.
#[derive(Clone, Copy)]
struct Place {
    from: Offset,
    past: Offset,
    wants_copies: bool,
}

impl Place {
    /// While it is in its snapshot it also has `past`, behind a letter that says whether it wants copies.
    fn spell(self) -> String {
        let Self { from, past, wants_copies } = self;
        match wants_copies {
            true => format!("{from}c{past}"),
            false if from < past => format!("{from}s{past}"),
            false => from.to_string(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (from, past) = text.split_once(['c', 's']).unwrap_or((text, text));
        Some(Self {
            from: Offset(from.parse().ok()?),
            past: Offset(past.parse().ok()?),
            wants_copies: text.contains('c'),
        })
    }
}

#[derive(Clone, Copy)]
enum Start<'a> {
    End,
    Snapshot,
    After(&'a str),
}

/// Gives each row's changes in their order, and waits for more. Different rows' come in any order.
///
/// It holds nothing back. One that falls a checkpoint behind fails with [`ErrorKind::Trimmed`], and
/// one that meets a gap with [`ErrorKind::Lost`]. Both have to start again from a snapshot.
pub struct Changes {
    client: Client,
    table: TableId,
    lanes: Vec<Lane>,
    /// Lanes take turns.
    turn: usize,
    next: Option<Result<Change, Error>>,
}

impl fmt::Debug for Changes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Changes(of {} tablets)", self.lanes.len())
    }
}

impl Lane {
    /// The next change among the records that have come.
    fn take(&mut self) -> Option<Result<Change, Error>> {
        loop {
            let record = match self.range.merge.step() {
                Step::Ready(_) => self.range.merge.take(),
                // What an old gap took is no part of any state that the feed has shown.
                Step::Skip(Absence::Lost, _, until) if until <= self.past => {
                    self.range.merge.take_skip();
                    continue;
                }
                Step::Skip(why, ..) => {
                    let (kind, cause) = match why {
                        Absence::Lost => {
                            (ErrorKind::Lost, "the log has a gap, so some changes are undone")
                        }
                        Absence::Trimmed => {
                            (ErrorKind::Trimmed, "the feed has fallen behind a checkpoint")
                        }
                    };
                    return Some(Err(Error::new(
                        kind,
                        format!("{cause}. Start again from a snapshot"),
                    )));
                }
                Step::Starved | Step::Finished => return None,
            };
            let own = record.header.offset.next().0;
            let (version, body) = match Note::decode(record.value()) {
                Ok(Note::Put(_, body)) => (own, Some(body)),
                Ok(Note::Delete(_)) => (own, None),
                Ok(Note::Copy(version, body)) if self.wants_copies => (version.0, Some(body)),
                Ok(note) => {
                    self.wants_copies &= !matches!(note, Note::End(_));
                    continue;
                }
                Err(malformed) => return Some(Err(Error::failed(malformed.into()))),
            };
            let value =
                body.map(|body| Body::decode(body).map(|body| body.value.into())).transpose();
            let change =
                |value| Change { key: record.key().unwrap_or_default().into(), value, version };
            return Some(value.map(change).map_err(|malformed| Error::failed(malformed.into())));
        }
    }
}

impl Changes {
    /// The next change. After an error, every later call gives that error too.
    pub fn receive(&mut self) -> Result<Change, Error> {
        blocking(self.receive_in(Mode::Blocking))
    }

    /// Like [`receive`](Self::receive). Dropping the future loses no change.
    pub async fn receive_async(&mut self) -> Result<Change, Error> {
        self.receive_in(Mode::Async).await
    }

    /// Stands for all changes that it has given. [`Table::changes_after`] goes on from there, in any process.
    pub fn position(&self) -> String {
        let places = self.lanes.iter().enumerate().map(
            |(number, &Lane { ref range, past, wants_copies })| {
                let is_ahead = number == self.turn && matches!(self.next, Some(Ok(_)));
                Place {
                    from: Offset(range.merge.next_offset().0 - u64::from(is_ahead)),
                    past,
                    wants_copies,
                }
                .spell()
            },
        );
        // The table comes last, so that a position which has been cut short is refused.
        format!("{}t{}", Vec::from_iter(places).join("."), self.table)
    }

    /// Whether the next change or an error is at hand. Sends and receives, but never blocks.
    pub fn is_ready(&mut self) -> bool {
        self.is_at_hand() || {
            let driver = self.client.driver.clone();
            driver.receive_now();
            self.refill(&mut driver.lock());
            self.is_at_hand()
        }
    }

    fn is_at_hand(&mut self) -> bool {
        for _ in 0..self.lanes.len() {
            if self.next.is_some() {
                break;
            }
            self.turn = (self.turn + 1) % self.lanes.len();
            self.next = self.lanes[self.turn].take();
        }
        self.next.is_some()
    }

    /// Feeds the lanes, which are all starved. Returns `None` if there is nothing for any.
    fn refill(&mut self, state: &mut State) -> Option<()> {
        let fed = self.lanes.iter_mut().filter_map(|lane| lane.range.refill_from(state));
        let failure = fed.reduce(Result::and)?.err().map(|failure| match failure {
            Failure::Refused(Refusal::NoSuchStream) => Failure::Refused(refusal::NO_SUCH_TABLE),
            other => other,
        });
        self.next = failure.map(|failure| Err(Error::failed(failure)));
        Some(())
    }

    async fn receive_in(&mut self, mode: Mode) -> Result<Change, Error> {
        while !self.is_at_hand() {
            let driver = self.client.driver.clone();
            match mode {
                Mode::Blocking => driver.block(|state| self.refill(state)),
                Mode::Async => {
                    let any = std::future::poll_fn(|context| {
                        let is_fed = (0..self.lanes.len()).any(|at| {
                            let interest = (Topic::Reader(self.lanes[at].range.id), EntryNumber(0));
                            driver.poll(context, interest, |state| self.refill(state)).is_ready()
                        });
                        if is_fed { Poll::Ready(()) } else { Poll::Pending }
                    });
                    any.await
                }
            }
        }
        let next = self.next.take().expect("it is at hand");
        self.next = next.as_ref().err().cloned().map(Err);
        next
    }
}

impl Table {
    /// Every change that is committed after this returns.
    pub fn changes(&self) -> Result<Changes, Error> {
        blocking(self.changes_in(Mode::Blocking, Start::End))
    }

    /// Like [`changes`](Self::changes).
    pub async fn changes_async(&self) -> Result<Changes, Error> {
        self.changes_in(Mode::Async, Start::End).await
    }

    /// Changes that add up to the rows as they are, and then all later ones. Whoever applies them in
    /// turn so keeps a copy of the table.
    pub fn snapshot_and_changes(&self) -> Result<Changes, Error> {
        blocking(self.changes_in(Mode::Blocking, Start::Snapshot))
    }

    /// Like [`snapshot_and_changes`](Self::snapshot_and_changes).
    pub async fn snapshot_and_changes_async(&self) -> Result<Changes, Error> {
        self.changes_in(Mode::Async, Start::Snapshot).await
    }

    /// Every change that a feed had yet to give at this [`position`](Changes::position).
    pub fn changes_after(&self, position: &str) -> Result<Changes, Error> {
        blocking(self.changes_in(Mode::Blocking, Start::After(position)))
    }

    /// Like [`changes_after`](Self::changes_after).
    pub async fn changes_after_async(&self, position: &str) -> Result<Changes, Error> {
        self.changes_in(Mode::Async, Start::After(position)).await
    }

    fn places_in(&self, position: &str) -> Option<Vec<Place>> {
        let places =
            position.trim().strip_suffix(&format!("t{}", self.id()))?.split('.').map(Place::parse);
        places.collect::<Option<Vec<_>>>().filter(|places| places.len() == self.found.tablets.len())
    }

    async fn changes_in(&self, mode: Mode, start: Start<'_>) -> Result<Changes, Error> {
        let foreign = || {
            Error::new(
                ErrorKind::Invalid,
                format!("that is no position in the changes to the table {:?}", self.name()),
            )
        };
        let places = if let Start::After(position) = start {
            self.places_in(position).ok_or_else(foreign)?
        } else {
            Vec::new()
        };
        let (client, mut lanes) = (&self.client, Vec::new());
        for (number, tablet) in self.renew(mode, None).await?.tablets.iter().enumerate() {
            let find = Query::FindStream { name: tablet_stream(self.id(), number), create: true };
            let found = match tablet.stream {
                Some(stream) => Answer::StreamFound(stream),
                None => client.ask(mode, find).await?,
            };
            let Answer::StreamFound(stream) = found else { return Err(Error::unexpected()) };
            let Answer::Tail(_, left) = client.ask(mode, Query::CheckTail(stream)).await? else {
                return Err(Error::unexpected());
            };
            let Place { from, past, wants_copies } = match start {
                Start::End => Place { from: left.end, past: left.end, wants_copies: false },
                Start::Snapshot => {
                    Place { from: left.start, past: left.end, wants_copies: left.start > Offset(0) }
                }
                Start::After(_) => Some(places[number])
                    .filter(|place| place.from <= left.end)
                    .ok_or_else(foreign)?,
            };
            let range = OpenRange::new(
                client,
                ReadRange { stream, from, until: Offset::MAX, tail: Position::MAX },
            );
            lanes.push(Lane { range, past, wants_copies });
        }
        Ok(Changes { client: client.clone(), table: self.id(), lanes, turn: 0, next: None })
    }
}
