//! Changing the set of tables and indexes, and asking what they hold.

use std::sync::Arc;

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::{Job, Requesting};
use tailrace_wire::{Epoch, RequestId, Seat, items};

use crate::answer::open;
use crate::errands::{Target, send_errand};
use crate::message::{AwaitLeases, Describe, Described, Tally};
use crate::{Errands, IndexId, Session, Table, Wish};

pub struct Wishing {
    requesting: Requesting<Wish>,
    wait: Option<Wait>,
}

enum Wait {
    Indexlet(RequestId),
    /// A node that has not heard of a drop serves the rows until its lease ends.
    Leases(RequestId),
}

impl Wishing {
    pub fn start(session: &mut Session, wish: Wish) -> Self {
        Self { requesting: Requesting::start(session, wish), wait: None }
    }

    /// Takes one step. Returns whether that was the last.
    fn advance(&mut self, session: &mut Session) -> Option<Result<bool, Failure>> {
        let topic = self.topic();
        let Some(Wait::Indexlet(errand) | Wait::Leases(errand)) = self.wait else {
            let outcome = self.requesting.poll(session)?;
            return Some(outcome.map(|wait| self.begin_wait(session, wait)));
        };
        let answer = session.extension.take(topic, errand)?.map_err(|(failure, _)| failure);
        Some(answer.and_then(|answer| {
            if let Some(Wait::Leases(_)) = self.wait.take() {
                return Ok(true);
            }
            let version = match answer.is_empty() {
                true => session.cluster().version,
                false => open::<Described>(&answer)?.0.version,
            };
            self.requesting.resume(session, version);
            Ok(false)
        }))
    }

    /// Returns whether there is nothing to wait for.
    fn begin_wait(&mut self, session: &mut Session, wait: Option<Option<(Seat, Epoch)>>) -> bool {
        let topic = self.topic();
        match wait {
            Some(Some((seat, epoch))) => {
                let head = Describe { waits: 1, ..Describe::default() };
                let errand = send_errand(session, topic, Target::Part(seat, epoch), &head, |_| {});
                self.wait = Some(Wait::Indexlet(errand));
            }
            Some(None) => {
                let next = session.cluster().version.next();
                self.requesting.resume(session, next);
            }
            None if matches!(self.requesting.request, Wish::DropTable(_)) => {
                let head = AwaitLeases::default();
                let errand = send_errand(session, topic, Target::AnySteward, &head, |_| {});
                self.wait = Some(Wait::Leases(errand));
            }
            None => return true,
        }
        false
    }
}

impl Job<Errands> for Wishing {
    type Output = Result<(), Failure>;

    fn topic(&self) -> RequestId {
        Job::<Errands>::topic(&self.requesting)
    }

    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        loop {
            match self.advance(session)? {
                Ok(false) => {}
                end => return Some(end.map(drop)),
            }
        }
    }
}

/// Asks every part of a table what it holds.
pub struct Tallies {
    topic: RequestId,
    asked: Vec<RequestId>,
    tallies: Vec<Vec<Tally>>,
}

impl Tallies {
    pub fn start(session: &mut Session, table: &Arc<Table>) -> Self {
        let topic = session.new_request();
        let target = |(number, (seat, epoch)): (usize, (Seat, Epoch))| match number {
            _ if number < table.tablets.len() => Target::Tablet(table.id, number, IndexId(0)),
            _ => Target::Part(seat, epoch),
        };
        let ask = |target| send_errand(session, topic, target, &Describe::default(), |_| {});
        let asked = table.parts().enumerate().map(target).map(ask).collect();
        Self { topic, asked, tallies: Vec::new() }
    }
}

impl Job<Errands> for Tallies {
    /// In the order of [`Table::parts`]. An indexlet that has gone has none.
    type Output = Result<Vec<Vec<Tally>>, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        while let Some(&request) = self.asked.get(self.tallies.len()) {
            let answer =
                session.extension.take(self.topic, request)?.map_err(|(failure, _)| failure);
            let tallies = answer.and_then(|answer| match answer.is_empty() {
                true => Ok(Vec::new()),
                false => Ok(items(open::<Described>(&answer)?.1)?.collect()),
            });
            match tallies {
                Ok(tallies) => self.tallies.push(tallies),
                Err(failure) => return Some(Err(failure)),
            }
        }
        Some(Ok(std::mem::take(&mut self.tallies)))
    }
}
