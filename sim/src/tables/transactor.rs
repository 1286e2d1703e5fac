//! A client that makes transactions, gets and puts on two small tables, and now and then dawdles or gives up in a commit.
//!
//! Rows of the second table are also deleted, and have one of a few keys in a unique index.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Failure, Fate};
use tailrace_flow::Log;
use tailrace_history::transactions::{History, Operation, OperationId, Outcome, Seen};
use tailrace_tables_session::key::KeyType;
use tailrace_tables_session::step::{Effect, Step};
use tailrace_tables_session::{
    Abort, Committing, Gets, IndexField, IndexSpec, Pages, Row, RowVersion, Steps, TableAdmin,
    TableId, TableRequest, Tables, Write, Writing, refusal,
};
use tailrace_wire::record::Draft;
use tailrace_wire::{Objection, Refusal, StreamId};

use super::rows;
use crate::random::Random;
use crate::time::{MS, US};

/// In each table. A row's number is its key, and those of the second table follow those of the first.
pub(crate) const ROWS: u8 = 4;
const UNIQUE_KEYS: usize = 5;

/// What a trial shares with its clients.
pub(crate) struct Run {
    pub tables: [TableId; 2],
    pub events: StreamId,
    /// All clients begin their bursts at multiples of this, and so meet.
    pub beat_ns: Cell<u64>,
    pub history: RefCell<History>,
    /// Clients begin nothing once there are so many.
    pub operations_max: Cell<usize>,
    pub busy: RefCell<BTreeSet<usize>>,
    pub commits: Cell<usize>,
    pub is_calm: Cell<bool>,
    pub complaint: RefCell<Option<String>>,
}

pub(crate) struct Transactor<'a> {
    pub log: &'a Log,
    pub run: Rc<Run>,
    pub number: usize,
    pub random: Random,
}

pub(crate) fn field_of(row: &Row, name: &str) -> u64 {
    serde_json::from_slice::<serde_json::Value>(&row.value)
        .ok()
        .and_then(|own| own[name].as_u64())
        .unwrap_or(u64::MAX)
}

/// On the unique key, and if it is not unique then on the writer too.
pub(crate) fn draw_index(name: String, is_unique: bool, random: &mut Random) -> IndexSpec {
    let more =
        (!is_unique).then(|| IndexField { path: "writer".into(), key_type: KeyType::Integer });
    IndexSpec { more: more.into_iter().collect(), is_unique, ..rows::draw_index(0, name, random) }
}

impl Run {
    fn table_of(&self, row: u8) -> TableId {
        self.tables[usize::from(row / ROWS)]
    }

    fn begin(
        &self,
        began: u64,
        reads: Vec<Seen>,
        writes: Vec<u64>,
        has_event: bool,
    ) -> OperationId {
        let operations = &mut self.history.borrow_mut().operations;
        operations.push(Operation { began, outcome: Outcome::Unknown, reads, writes, has_event });
        operations.len() - 1
    }

    fn end(&self, id: OperationId, outcome: Outcome) {
        self.history.borrow_mut().operations[id].outcome = outcome;
    }

    fn fail(&self, failure: Failure, fate: Fate) -> Outcome {
        use Refusal::{BadDefinition, Damaged, DiskFull, NameTaken, WriterClosed, WriterLost};
        let is_expected = match failure {
            Failure::Refused(own) | Failure::Objected(Objection(own, _)) => {
                [DiskFull, Damaged, WriterClosed, WriterLost, NameTaken, BadDefinition]
                    .contains(&own)
                    || [
                        refusal::OUT_OF_MEMORY,
                        refusal::FORGOTTEN,
                        refusal::DUPLICATE,
                        refusal::NO_SUCH_INDEX,
                    ]
                    .contains(&own)
            }
            _ => failure.is_outage(),
        };
        if !is_expected {
            self.complaint.replace(Some(format!("a call has failed: {failure:?}")));
        }
        if fate == Fate::Unknown { Outcome::Unknown } else { Outcome::NotWritten }
    }
}

/// That a row of the second table is absent does not tell since when.
fn seen(number: u8, row: Option<&Row>) -> Option<Seen> {
    let (version, writer) =
        row.map_or((0, None), |row| (row.version.0, Some(field_of(row, "writer") as usize)));
    (row.is_some() || number < ROWS).then_some(Seen { row: number.into(), version, writer })
}

impl Transactor<'_> {
    pub async fn work(&mut self) -> ! {
        loop {
            self.run.busy.borrow_mut().remove(&self.number);
            let beat_ns = self.run.beat_ns.get();
            self.log
                .pause(beat_ns - self.now().await % beat_ns + self.random.spread(US..500 * US))
                .await;
            for _ in 0..self.random.below(4) {
                if self.run.history.borrow().operations.len() < self.run.operations_max.get() {
                    self.run.busy.borrow_mut().insert(self.number);
                    self.act().await;
                }
            }
        }
    }

    async fn now(&self) -> u64 {
        self.log.with(|context| context.now.0).await
    }

    async fn act(&mut self) {
        if !self
            .log
            .state()
            .await
            .is_ok_and(|state| Tables::of(&state).get(self.run.tables[1]).is_ok())
        {
            return;
        }
        let (rows, second) =
            (self.random.pick(&[ROWS, ROWS, 2 * ROWS]), BTreeSet::from_iter(ROWS..2 * ROWS));
        let row = self.random.below(rows.into()) as u8;
        let mut draw =
            |count| BTreeSet::from_iter((0..count).map(|_| self.random.below(rows.into()) as u8));
        let (some, few) = (draw(3), draw(1));
        match self.random.below(24) {
            0..3 => _ = self.get(row).await,
            3 => self.scan().await,
            4..7 => self.put(row).await,
            7 => self.administer().await,
            8 => self.transact(&second, &BTreeSet::new()).await,
            18 => self.transact(&second, &second).await,
            9..12 => self.transact(&few, &some).await,
            12..17 => self.transact(&(&some | &few), &few).await,
            17 => self.transact(&few, &few).await,
            _ => self.transact(&some, &some).await,
        }
    }

    fn value(&mut self, writer: OperationId) -> Vec<u8> {
        format!(
            r#"{{"writer":{writer},"number":{}{:2$}}}"#,
            self.random.below(UNIQUE_KEYS),
            "",
            self.random.pick(&[0, 300])
        )
        .into()
    }

    fn note_read(&self, (began, ended): (u64, u64), number: u8, row: Option<&Row>) {
        self.run.end(
            self.run.begin(began, seen(number, row).into_iter().collect(), Vec::new(), false),
            Outcome::Done(ended),
        );
    }

    /// `None` after a failure.
    pub async fn get(&self, number: u8) -> Option<Option<Row>> {
        let (began, table) = (self.now().await, self.run.table_of(number));
        let rows = self
            .log
            .run(move |session| {
                Gets::start(session, table, [&[number][..]]).expect("the table is there")
            })
            .await;
        let row =
            rows.map_err(|failure| self.run.fail(failure, Fate::NotWritten)).ok()?.pop().flatten();
        self.note_read((began, self.now().await), number, row.as_ref());
        Some(row)
    }

    async fn scan(&self) {
        let (began, table) = (self.now().await, self.run.tables[0]);
        let rows = self.log.run(move |session| Pages::scan(session, table, u64::MAX)).await;
        let ended = self.now().await;
        rows.iter().flatten().for_each(|row| self.note_read((began, ended), row.key[0], Some(row)));
    }

    async fn put(&mut self, number: u8) {
        let id = self.run.begin(self.now().await, Vec::new(), vec![number.into()], false);
        let (value, table) = (self.value(id), self.run.table_of(number));
        let start = move |session: &mut _| {
            let write = Write { key: &[number], value: Some(&value), given: &[], condition: None };
            Writing::start(session, table, write).expect("the table is there")
        };
        let outcome = match self.log.run(start).await {
            Ok(_) => Outcome::Done(self.now().await),
            Err((failure, fate)) => self.run.fail(failure, fate),
        };
        self.run.end(id, outcome);
    }

    async fn administer(&mut self) {
        let (Ok(state), id) = (self.log.state().await, self.run.tables[1]) else { return };
        let table = Tables::of(&state).get(id).expect("it is never dropped");
        let index = self.random.pick(&Vec::from_iter(table.listed()));
        let at = rows::encode(&tailrace_history::tables::Key::Integer(
            self.random.below(UNIQUE_KEYS) as i64,
        ));
        let request = match self.random.below(3) {
            0 if table.indexes.len() < 3 => TableRequest::CreateIndex(
                id,
                draw_index(
                    format!("at-{}", state.version),
                    self.random.one_in(2),
                    &mut self.random,
                ),
            ),
            1 => TableRequest::Split(id, index.id, at),
            _ => TableRequest::Move(
                id,
                index.id,
                at,
                self.random.pick(&Vec::from_iter(state.members.keys().copied())),
            ),
        };
        _ = self
            .log
            .run(|session| TableAdmin::start(session, request))
            .await
            .map_err(|failure| self.run.fail(failure, Fate::NotWritten));
    }

    async fn transact(&mut self, reads: &BTreeSet<u8>, writes: &BTreeSet<u8>) {
        let (began, mut found) = (self.now().await, Vec::new());
        for &number in reads {
            let Some(row) = self.get(number).await else { return };
            found.push((number, row));
        }
        let puts = Vec::from_iter(
            writes.iter().copied().filter(|&number| number < ROWS || !self.random.one_in(3)),
        );
        let (all_seen, has_event) = (
            found.iter().filter_map(|(number, row)| seen(*number, row.as_ref())),
            !self.random.one_in(3),
        );
        let id = self.run.begin(
            began,
            all_seen.collect(),
            puts.iter().map(|&number| number.into()).collect(),
            has_event,
        );
        let steps = Vec::from_iter((reads | writes).into_iter().map(|number| {
            let read = found
                .iter()
                .find(|(own, _)| *own == number)
                .map(|(_, row)| row.as_ref().map_or(RowVersion(0), |row| row.version));
            let effect = match writes.contains(&number) {
                true if puts.contains(&number) => Effect::Put(self.value(id)),
                true => Effect::Delete,
                false => Effect::Check,
            };
            (self.run.table_of(number), [number], read.unwrap_or(RowVersion::MAX), effect)
        }));
        let events = has_event.then_some(self.run.events);
        let start = move |context: &mut tailrace_flow::Context| {
            let rows = steps.iter().map(|(table, key, condition, effect)| {
                (*table, Step { key, condition: *condition, effect: effect.as_slice(), given: &[] })
            });
            let event = id.to_le_bytes();
            let records = events.map(|stream| Draft::new(stream, None, &event));
            Committing::start(
                context.session,
                &Steps { rows: rows.collect(), records: records.into_iter().collect() },
                context.now,
            )
        };
        let outcome = match self.commit(self.log.with(start).await).await {
            None => Outcome::Unknown,
            Some(Ok(())) => Outcome::Done(self.now().await),
            Some(Err(Abort::Failed(failure, fate, _))) => self.run.fail(failure, fate),
            Some(Err(_)) => Outcome::NotWritten,
        };
        self.run.end(id, outcome);
        if matches!(outcome, Outcome::Done(_)) {
            self.run.commits.update(|count| count + 1);
            let keys = Vec::from_iter(
                found
                    .iter()
                    .filter(|(number, _)| *number >= ROWS)
                    .flat_map(|(_, row)| row)
                    .map(|row| field_of(row, "number")),
            );
            if BTreeSet::from_iter(&keys).len() < keys.len() {
                self.run.complaint.replace(Some(format!(
                    "operation {id} has found two rows with one unique key"
                )));
            }
        }
    }

    /// `None` if it has given up.
    async fn commit(&mut self, mut job: Committing) -> Option<Result<(), Abort>> {
        let is_unlucky = !self.run.is_calm.get() && self.random.one_in(8);
        let (after_ns, gives_up) = (self.random.spread(10 * US..3 * MS), self.random.one_in(2));
        let from = if is_unlucky { self.now().await + after_ns } else { u64::MAX / 2 };
        let until = from + self.random.spread(MS..1500 * MS);
        let poll = move |context: &mut tailrace_flow::Context| {
            let is_away =
                context.now.0 >= from && !context.has_reached(tailrace_wire::Monotonic(until));
            let outcome =
                if is_away { gives_up.then_some(None)? } else { Some(job.poll(context.session)?) };
            context.session.end_job(job.topic());
            Some(outcome)
        };
        self.log.until(poll).await
    }
}
