//! Changing the set of tables and indexes, and asking what they hold.

use std::sync::Arc;

use tailrace_client_machines::Failure;
use tailrace_client_machines::jobs::{Job, Requesting};
use tailrace_wire::{Assignment, Epoch, RequestId, items};

use crate::answer::open;
use crate::message::{AwaitLeases, Describe, Described, Tally};
use crate::table_calls::send_call;
use crate::target::Target;
use crate::{IndexId, Session, Table, TableCalls, TableRequest};

pub struct TableAdmin {
    requesting: Requesting<TableRequest>,
    wait: Option<Wait>,
}

enum Wait {
    Indexlet(RequestId),
    /// A node that has not heard of a drop serves the rows until its lease ends.
    Leases(RequestId),
}

impl TableAdmin {
    pub fn start(session: &mut Session, request: TableRequest) -> Self {
        Self { requesting: Requesting::start(session, request), wait: None }
    }

    /// Takes one step. Returns whether that was the last.
    fn advance(&mut self, session: &mut Session) -> Option<Result<bool, Failure>> {
        let topic = self.topic();
        let Some(Wait::Indexlet(call) | Wait::Leases(call)) = self.wait else {
            let outcome = self.requesting.poll(session)?;
            return Some(outcome.map(|wait| self.begin_wait(session, wait)));
        };
        let answer = session.extension.take(topic, call)?.map_err(|(failure, _)| failure);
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
    fn begin_wait(
        &mut self,
        session: &mut Session,
        wait: Option<Option<(Assignment, Epoch)>>,
    ) -> bool {
        let topic = self.topic();
        match wait {
            Some(Some((assignment, epoch))) => {
                let head = Describe { waits: 1, ..Describe::default() };
                let call =
                    send_call(session, topic, Target::Partition(assignment, epoch), &head, |_| {});
                self.wait = Some(Wait::Indexlet(call));
            }
            Some(None) => {
                let next = session.cluster().version.next();
                self.requesting.resume(session, next);
            }
            None if matches!(self.requesting.request, TableRequest::DropTable(_)) => {
                let head = AwaitLeases::default();
                let call = send_call(session, topic, Target::AnyTableHost, &head, |_| {});
                self.wait = Some(Wait::Leases(call));
            }
            None => return true,
        }
        false
    }
}

impl Job<TableCalls> for TableAdmin {
    type Output = Result<(), Failure>;

    fn topic(&self) -> RequestId {
        Job::<TableCalls>::topic(&self.requesting)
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

/// Asks every partition of a table what it holds.
pub struct Tallies {
    topic: RequestId,
    asked: Vec<RequestId>,
    tallies: Vec<Vec<Tally>>,
}

impl Tallies {
    pub fn start(session: &mut Session, table: &Arc<Table>) -> Self {
        let topic = session.new_request();
        let target = |(number, (assignment, epoch)): (usize, (Assignment, Epoch))| match number {
            _ if number < table.tablets.len() => Target::Tablet(table.id, number, IndexId(0)),
            _ => Target::Partition(assignment, epoch),
        };
        let ask = |target| send_call(session, topic, target, &Describe::default(), |_| {});
        let asked = table.partitions().enumerate().map(target).map(ask).collect();
        Self { topic, asked, tallies: Vec::new() }
    }
}

impl Job<TableCalls> for Tallies {
    /// In the order of [`Table::partitions`]. An indexlet that has gone has none.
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
