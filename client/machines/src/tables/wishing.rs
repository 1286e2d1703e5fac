//! Changing and looking at the set of tables.
//!
//! The leader's state is the measure. A wish is done only when the leader has a state that meets
//! it, and every call starts by catching up with the leader. So it sees all wishes before it.

use std::sync::Arc;

use tailrace_wire::message::{Describe, Described, Propose, Tally};
use tailrace_wire::tables::{Seat, Table, Verdict, Wish};
use tailrace_wire::{Epoch, IndexId, Malformed, RequestId, StateVersion, items};

use super::errands::Target;
use super::{Job, open};
use crate::{Answer, Failure, Question, Session};

enum Step {
    AskingLeader(RequestId),
    /// With the leader's version.
    CatchingUp(RequestId, StateVersion),
    /// For a steward's word that the state has moved on, and then for that state.
    Waiting(RequestId),
}

pub struct Wishing {
    topic: RequestId,
    wish: Option<Wish>,
    /// The first version that has met the wish.
    met: Option<StateVersion>,
    step: Step,
}

impl Wishing {
    /// Without a wish it only catches up.
    pub fn start(session: &mut Session, wish: Option<Wish>) -> Self {
        let topic = session.new_topic();
        Self { topic, wish, met: None, step: Self::ask_leader(session, topic) }
    }

    fn ask_leader(session: &mut Session, topic: RequestId) -> Step {
        Step::AskingLeader(session.ask_for(topic, Question::CheckState))
    }

    fn await_state(&self, session: &mut Session, version: StateVersion) -> RequestId {
        session.send_errand(self.topic, Target::State(version), &Describe::default(), |_| {})
    }

    /// Returns the next step, or `None` if it is done.
    fn judge(
        &mut self,
        session: &mut Session,
        leader: StateVersion,
    ) -> Result<Option<Step>, Failure> {
        let Some(wish) = &self.wish else { return Ok(None) };
        let cluster = session.cluster().clone();
        let verdict = self.met.map_or_else(|| wish.judge(&cluster), |_| Ok(Verdict::Met));
        let request = match verdict.map_err(Failure::Objected)? {
            Verdict::Met if *self.met.get_or_insert(cluster.version) <= leader => return Ok(None),
            Verdict::Met => return Ok(Some(Self::ask_leader(session, self.topic))),
            Verdict::Open => {
                let head = Propose { revision: cluster.tables.revision, ..Propose::default() };
                session.send_errand(self.topic, Target::AnySteward, &head, |bytes| {
                    serde_json::to_writer(bytes, wish).expect("a wish has no value that JSON lacks")
                })
            }
            Verdict::Waits(Some((seat, epoch))) => {
                let head = Describe { waits: 1, ..Describe::default() };
                session.send_errand(self.topic, Target::Part(seat, epoch), &head, |_| {})
            }
            Verdict::Waits(None) => self.await_state(session, cluster.version.next()),
        };
        Ok(Some(Step::Waiting(request)))
    }

    fn advance(&mut self, session: &mut Session) -> Option<Result<Option<Step>, Failure>> {
        let mut answer =
            |request| Some(session.errands.take(self.topic, request)?.map_err(|it| it.0));
        Some(match self.step {
            Step::AskingLeader(request) => session.take_answer(request)?.and_then(|answer| {
                let Answer::State(version) = answer else {
                    return Err(Malformed("an answer that does not fit its question").into());
                };
                Ok(Some(Step::CatchingUp(self.await_state(session, version), version)))
            }),
            Step::CatchingUp(request, leader) => {
                answer(request)?.and_then(|_| self.judge(session, leader))
            }
            Step::Waiting(request) => answer(request)?.and_then(|answer| {
                if answer.is_empty() {
                    return Ok(Some(Self::ask_leader(session, self.topic)));
                }
                let (Described { version, .. }, _) = open(&answer)?;
                Ok(Some(Step::Waiting(self.await_state(session, version))))
            }),
        })
    }
}

impl Job for Wishing {
    type Output = Result<(), Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        loop {
            match self.advance(session)? {
                Ok(Some(step)) => self.step = step,
                done => return Some(done.map(drop)),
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
        let topic = session.new_topic();
        let target = |(number, (seat, epoch)): (usize, (Seat, Epoch))| match number {
            _ if number < table.tablets.len() => Target::Tablet(table.id, number, IndexId(0)),
            _ => Target::Part(seat, epoch),
        };
        let ask = |target| session.send_errand(topic, target, &Describe::default(), |_| {});
        let asked = table.parts().enumerate().map(target).map(ask).collect();
        Self { topic, asked, tallies: Vec::new() }
    }
}

impl Job for Tallies {
    /// In the order of [`Table::parts`]. An indexlet that has gone has none.
    type Output = Result<Vec<Vec<Tally>>, Failure>;

    fn topic(&self) -> RequestId {
        self.topic
    }

    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        while let Some(&request) = self.asked.get(self.tallies.len()) {
            let answer = session.errands.take(self.topic, request)?.map_err(|(failure, _)| failure);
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
