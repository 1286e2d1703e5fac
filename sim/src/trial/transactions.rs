//! A run with transactions, beside gets and puts. Then the faults stop, and every row has to be free, every index to equal a scan,
//! and every decision to be trimmed.

use std::collections::BTreeSet;
use std::rc::Rc;

use tailrace_client_machines::jobs::Job;
use tailrace_flow::{Log, Script, Trouble};
use tailrace_tables_session::key::KeyRange;
use tailrace_tables_session::{
    DECISIONS_STREAM, Order, Pages, Row, TableAdmin, TableId, TableRequest, Tables, Tallies,
};

use super::clients::{add_any_client, check_frames, read_all, wait_until};
use crate::failure::Failure;
use crate::random::Random;
use crate::tables::rows::table_spec;
use crate::tables::transactor::{ROWS, Run, Transactor, draw_index, field_of};
use crate::time::MS;
use crate::world::World;

const COMMITS_MIN: usize = 30;
/// For this long after a gap, a tablet from before it may still hold a lease.
const LEASE_NS: u64 = 1100 * MS;

impl World {
    pub(super) fn add_transactors(&mut self) -> Rc<Run> {
        let (client, tablets) =
            (self.add_patient_client(), [(); 2].map(|()| self.random().pick(&[1, 2, 3, 5])));
        let index = draw_index("unique".into(), true, self.random());
        let made = self.perform(client, "the tables are made", async move |log| {
            let mut tables = [TableId(0); 2];
            for ((id, name), tablets) in tables.iter_mut().zip(["first", "second"]).zip(tablets) {
                log.run(move |session| {
                    TableAdmin::start(session, TableRequest::CreateTable(table_spec(name, tablets)))
                })
                .await?;
                *id = Tables::of(&*log.state().await?).named(name).expect("it was made").id;
            }
            log.run(move |session| {
                TableAdmin::start(session, TableRequest::CreateIndex(tables[1], index))
            })
            .await?;
            Ok((tables, log.stream("events".into()).await?))
        });
        let ((tables, events), (history, busy, commits, is_calm, complaint)) =
            (made.expect("there are no faults yet"), Default::default());
        let (beat_ns, operations_max) =
            (self.random().spread(100 * MS..800 * MS).into(), 1200.into());
        let run = Rc::new(Run {
            tables,
            events,
            beat_ns,
            history,
            operations_max,
            busy,
            commits,
            is_calm,
            complaint,
        });
        for number in 0..3 + self.random().below(3) {
            let ((party, _), seed, run) = (add_any_client(self), self.random().any(), run.clone());
            self.client(party).flow_host().run_always(move |life| {
                let (run, random) = (run.clone(), Random::new(seed ^ u64::from(life)));
                Script::new(async move |log| Transactor { log, run, number, random }.work().await)
            });
        }
        run
    }

    pub(super) fn judge_transactions(&mut self, run: &Rc<Run>) -> Result<(), Failure> {
        let live = self.settle_transactions(run);
        self.observer_mut().commits = run.commits.get();
        if let Some(gap) = self.observer_mut().take_wrong_gap() {
            return Err(Failure::Gap(gap));
        }
        check_frames(self)?;
        live?;
        let mut history = run.history.borrow_mut();
        history.doubtful_until =
            self.observer().tables.rollbacks.last().map_or(0, |gap| gap.recorded + LEASE_NS);
        history
            .violation()
            .or(run.complaint.take())
            .map_or(Ok(()), |text| Err(Failure::Transaction(text)))
    }

    fn settle_transactions(&mut self, run: &Rc<Run>) -> Result<(), Failure> {
        self.trace(format_args!("the faults have stopped"));
        let commits = run.commits.get() + COMMITS_MIN;
        run.is_calm.set(true);
        run.beat_ns.set(20 * MS);
        run.operations_max.set(usize::MAX);
        wait_until(self, "transactions are committed", |_| run.commits.get() >= commits)?;
        run.operations_max.set(0);
        run.beat_ns.set(1000 * MS);
        wait_until(self, "every call ends", |_| run.busy.borrow().is_empty())?;
        self.set_rough(false);
        wait_until(self, "every node rejoins, and every replica catches up", World::is_whole)?;

        let (client, run) = (self.add_patient_client(), run.clone());
        let second = run.tables[1];
        self.perform(client, "every decision is trimmed", async |log| {
            let stream = log.stream(DECISIONS_STREAM.into()).await?;
            while !log.tail(stream).await?.1.is_empty() {
                log.pause(200 * MS).await;
            }
            Ok(())
        })
        .or_else(|failure| {
            if self.observer().have_all_clocks_jumped() { Ok(()) } else { Err(failure) }
        })?;
        self.perform(
            client,
            "every index equals a scan, without stale entries",
            async move |log| {
                while !indexes_agree(log, second).await? {
                    log.pause(200 * MS).await;
                }
                Ok(())
            },
        )?;
        self.perform(client, "every row is free", async move |log| {
            let events = read_all(log, run.events, |own| {
                usize::from_le_bytes(own.value().try_into().expect("it is an id"))
            })
            .await?;
            let settled = log.with(|context| context.now.0).await;
            log.pause(MS).await;
            let reader = Transactor { log, run: run.clone(), number: 0, random: Random::new(0) };
            for number in 0..2 * ROWS {
                reader.get(number).await.ok_or("a row cannot be read")?;
            }
            let mut history = run.history.borrow_mut();
            (history.events, history.settled) = (events, settled);
            Ok(())
        })
    }
}

async fn all_of(log: &Log, mut pages: Pages) -> Result<Vec<Row>, Trouble> {
    let mut rows = Vec::new();
    pages.page_rows = 2;
    let all = log.until(move |context| {
        while !pages.has_ended() {
            match pages.poll(context.session)? {
                Ok(page) => rows.extend(page),
                Err(failure) => return Some(Err(failure)),
            }
        }
        Some(Ok(std::mem::take(&mut rows)))
    });
    Ok(all.await?)
}

async fn indexes_agree(log: &Log, id: TableId) -> Result<bool, Trouble> {
    let table = Tables::of(&*log.state().await?).get(id).expect("it is never dropped").clone();
    let mut rows =
        all_of(log, log.with(move |context| Pages::scan(context.session, id, u64::MAX)).await)
            .await?;
    rows.sort_by_key(|row| field_of(row, "number"));
    let own = table.clone();
    let tallies = log.run(move |session| Tallies::start(session, &own)).await?.concat();
    let mut agree =
        BTreeSet::from_iter(rows.iter().map(|row| field_of(row, "number"))).len() == rows.len();
    for index in table.listed() {
        let (ids, copies) = (
            (id, index.id),
            usize::from(index.spec.is_local) + usize::from(index.spec.has_indexlets()),
        );
        for order in [Order::Ascending, Order::Descending] {
            let mut pages = log
                .with(move |context| {
                    Pages::lookup(context.session, ids, KeyRange::default(), u64::MAX)
                })
                .await;
            pages.order = order;
            agree &= all_of(log, pages).await? == rows;
            rows.reverse();
        }
        let entries = tallies
            .iter()
            .filter(|tally| tally.index == index.id)
            .map(|tally| tally.items as usize);
        agree &= index.is_quiet() && entries.sum::<usize>() == copies * rows.len();
    }
    Ok(agree)
}
