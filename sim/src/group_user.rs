//! A program that works for a group. It does most jobs, and refuses, keeps, gives back or forgets some.

use tailrace_client_machines::Failure;
use tailrace_client_machines::script::{Context, Script};
use tailrace_groups::{
    Choices, Chores, Grant, Group, Outcome, Receipt, Shared, Taken, Tuning, Verdict, Worker,
    WorkerId,
};
use tailrace_history::groups::{Ack, Delivery, History};
use tailrace_tables_session::TableCalls;
use tailrace_wire::record::Record;
use tailrace_wire::{Monotonic, Objection, Refusal};

use crate::random::Random;
use crate::time::{MS, US};

/// A job with this value is always refused.
pub(crate) const POISON: &[u8] = b"poison";

#[derive(Clone)]
pub(crate) struct Habits {
    pub group: Group,
    pub choices: Choices,
    pub tuning: Tuning,
    /// The most jobs that it has at once.
    pub jobs_max: usize,
}

struct Job {
    grant: Grant,
    is_poison: bool,
    due: Monotonic,
}

#[derive(Default)]
struct Life {
    joining: Option<Script<Result<Shared, Failure>, TableCalls>>,
    member: Option<(Shared, Chores<TableCalls>)>,
    jobs: Vec<Job>,
    /// Each with its place among the history's acknowledgements.
    receipts: Vec<(Receipt, usize)>,
    /// Nothing of it runs until then, as if its process were stopped.
    paused_until: Monotonic,
    next_mood: Monotonic,
}

pub(crate) struct GroupUser {
    habits: Habits,
    life: Life,
    /// From then on it neither pauses nor leaves, and answers in time.
    pub is_calm: bool,
    /// A failure that no fault explains.
    pub complaint: Option<Failure>,
}

impl GroupUser {
    pub fn new(habits: Habits) -> Self {
        Self { habits, life: Life::default(), is_calm: false, complaint: None }
    }

    /// Its process has died.
    pub fn forget(&mut self) {
        self.life = Life::default();
    }

    pub fn poll(
        &mut self,
        context: &mut Context<TableCalls>,
        history: &mut History,
        random: &mut Random,
    ) {
        if !context.has_reached(self.life.paused_until) {
            return;
        }
        let Some((worker, chores)) = &mut self.life.member else {
            return self.join(context, random);
        };
        if chores.poll(context).is_some() {
            self.forget();
            return self.join(context, random);
        }
        let worker = worker.clone();
        let mut worker = worker.lock().expect("no holder panics");
        self.settle(&mut worker, context, history, random);
        self.take(&mut worker, context, history, random);
        if !self.is_calm && context.has_reached(self.life.next_mood) {
            self.life.next_mood = context.now.plus(random.spread(100 * MS..3000 * MS));
            match random.below(12) {
                0 => self.life.paused_until = context.now.plus(random.spread(50 * MS..14_000 * MS)),
                1 => worker.close(),
                _ => {}
            }
        }
        worker.poll(context);
        if worker.poll_alarm(context) {
            context.due = context.now;
        }
    }

    fn join(&mut self, context: &mut Context<TableCalls>, random: &mut Random) {
        let (Habits { group, choices, tuning, .. }, id) =
            (self.habits.clone(), WorkerId(random.any()));
        self.life.joining.get_or_insert_with(|| {
            Script::new(async move |log| {
                tailrace_groups::join(log, (id, tuning), group, choices).await
            })
        });
        match Script::poll_slot(&mut self.life.joining, context) {
            Some(Ok(worker)) => {
                self.life.member = Some((worker.clone(), Chores::new(worker)));
                context.due = context.now;
            }
            Some(Err(failure)) => self.complain(failure),
            None => {}
        }
    }

    fn complain(&mut self, failure: Failure) {
        if matches!(
            failure,
            Failure::Garbled(_) | Failure::Objected(Objection(Refusal::NoSuchStream, _))
        ) {
            self.complaint = Some(failure);
        }
    }

    fn take(
        &mut self,
        worker: &mut Worker,
        context: &mut Context<TableCalls>,
        history: &mut History,
        random: &mut Random,
    ) {
        let room = self.habits.jobs_max.saturating_sub(self.life.jobs.len());
        match (room > 0).then(|| worker.take(context, room, true)).flatten() {
            Some(Ok(Taken::Records(deliveries))) => {
                for delivery in deliveries {
                    let (grant, now) = (delivery.grant, context.now);
                    let record = Record::parse(&delivery.record).expect("it is a record");
                    assert_eq!(record.header.offset, grant.offset, "a job has its own record");
                    history.deliveries.push(Delivery {
                        offset: grant.offset.0,
                        attempt: grant.attempt,
                        asked: now.0,
                        got: now.0,
                    });
                    let longest =
                        if !self.is_calm && random.one_in(30) { 6000 * MS } else { 20 * MS };
                    let due = now.plus(random.spread(longest / 200..longest));
                    self.life.jobs.push(Job { grant, is_poison: record.value() == POISON, due });
                }
                context.has_reached(context.now.plus(US));
            }
            Some(Ok(Taken::Absent(..))) => context.due = context.now,
            Some(Err(failure)) => self.complain(failure),
            Some(Ok(Taken::Finished)) | None => {}
        }
    }

    fn settle(
        &mut self,
        worker: &mut Worker,
        context: &mut Context<TableCalls>,
        history: &mut History,
        random: &mut Random,
    ) {
        self.life.receipts.retain(|(receipt, index)| {
            let Some(outcome) = worker.outcome(receipt) else { return true };
            history.acks[*index].confirmed =
                (outcome == Outcome::Confirmed).then_some(context.now.0);
            worker.forget(receipt);
            false
        });
        for job in Vec::from_iter(self.life.jobs.extract_if(.., |job| context.has_reached(job.due)))
        {
            let Grant { offset, lease, attempt, .. } = job.grant;
            let verdict = match random.below(if self.is_calm { 1 } else { 24 }) {
                _ if job.is_poison => Verdict::Refused(None),
                1 => Verdict::Refused(None),
                2 => Verdict::Refused(Some(random.spread(MS..2000 * MS))),
                3 => Verdict::Released,
                4 => Verdict::Extended(None),
                5 => continue,
                _ => Verdict::Done,
            };
            let Some(receipt) = worker.settle(verdict, [(lease, offset)], Some("no")) else {
                continue;
            };
            if verdict == Verdict::Done {
                self.life.receipts.push((receipt, history.acks.len()));
                history.acks.push(Ack {
                    offset: offset.0,
                    attempt,
                    sent: context.now.0,
                    confirmed: None,
                });
                continue;
            }
            worker.forget(&receipt);
            if verdict == Verdict::Extended(None) {
                self.life
                    .jobs
                    .push(Job { due: context.now.plus(random.spread(MS..900 * MS)), ..job });
            }
        }
    }
}
