//! The clients of a run with flows: one that feeds each source, an operator, and one that updates.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tailrace_flow::{Log, Script, Trouble, admin};
use tailrace_flow_plan::Method;

use super::commands;
use super::files::revise;
use super::records::Records;
use super::tables::{self, RowWrite};
use super::writer::{append, open};
use crate::random::Random;
use crate::time::{MS, US};

/// What the routines share, and keep through their crashes.
pub(crate) struct Shared {
    random: RefCell<Random>,
    records: RefCell<Records>,
    pub rush_until: Cell<u64>,
    /// Whether a source now and then falls silent for seconds.
    pub has_long_pauses: Cell<bool>,
    pub is_ending: Cell<bool>,
    pub running: Cell<usize>,
}

impl Shared {
    pub(crate) fn new(records: Records, mut random: Random) -> Self {
        let (has_long_pauses, (rush_until, is_ending, running)) =
            (random.one_in(2).into(), Default::default());
        let (random, records) = (random.into(), records.into());
        Self { random, records, rush_until, has_long_pauses, is_ending, running }
    }

    /// Counts one more routine as running.
    pub(crate) fn enlist(self: &Rc<Self>) -> Rc<Self> {
        self.running.update(|running| running + 1);
        self.clone()
    }

    fn leave(&self) -> Result<(), Trouble> {
        self.running.update(|running| running - 1);
        Ok(())
    }

    pub(crate) fn draw<T>(&self, draw: impl FnOnce(&mut Random) -> T) -> T {
        draw(&mut self.random.borrow_mut())
    }

    pub(crate) fn record_count(&self) -> usize {
        self.records.borrow().count
    }

    pub(crate) fn batch(&self, count: usize) -> Vec<String> {
        self.draw(|random| self.records.borrow_mut().batch(count, random))
    }

    pub(crate) fn writes(&self, count: usize) -> Vec<RowWrite> {
        self.draw(|random| self.records.borrow_mut().writes(count, random))
    }

    async fn pause(&self, log: &Log, longest: u64) {
        let mut now = log.with(|context| context.now.0).await;
        let span = self.draw(|random| random.spread(longest / 20..longest));
        let (end, rushed) = (now + span, now + span.min(300 * US));
        while now < if now < self.rush_until.get() { rushed } else { end } && !self.is_ending.get()
        {
            log.pause((end - now).min(if now < self.rush_until.get() { 100 * US } else { MS }))
                .await;
            now = log.with(|context| context.now.0).await;
        }
    }

    /// Waits until a source's next records, and returns how many they are.
    async fn await_batch(&self, log: &Log) -> usize {
        let is_long = self.has_long_pauses.get() && self.draw(|random| random.one_in(10));
        self.pause(log, if is_long { 5000 * MS } else { 150 * MS }).await;
        self.draw(|random| 1 + random.below(12))
    }
}

pub(crate) fn feeder(shared: Rc<Shared>, name: String, life: u32) -> Script<()> {
    Script::new(async move |log| {
        let mut writer = open(log, &name, life).await;
        while !shared.is_ending.get() {
            let lines = shared.batch(shared.await_batch(log).await);
            if writer.is_err() || append(log, writer.clone()?, lines).await.is_err() {
                writer = open(log, &name, life).await;
            }
        }
        shared.leave()
    })
}

/// A write may fail. The table's history tells which have been made.
pub(crate) fn table_writer(shared: Rc<Shared>, name: String) -> Script<()> {
    Script::new(async move |log| {
        while !shared.is_ending.get() {
            let writes = shared.writes(shared.await_batch(log).await.div_ceil(2));
            tables::write(log, &name, writes).await?;
        }
        shared.leave()
    })
}

/// Drains a flow, or stops and resumes it. It waits for no drain to end.
pub(crate) fn operator(shared: Rc<Shared>, name: String, longest_pause: u64) -> Script<()> {
    Script::new(async move |log| {
        while !shared.is_ending.get() {
            shared.pause(log, longest_pause).await;
            let (Ok(flow), token) = (admin::find(log, &name).await, shared.draw(Random::any))
            else {
                continue;
            };
            if token % 4 > 0 {
                _ = admin::drain(log, &flow, token).await;
            } else {
                _ = admin::stop(log, &flow).await;
                shared.pause(log, 100 * MS).await;
            }
            _ = admin::resume(log, &flow).await;
        }
        shared.leave()
    })
}

/// Waits for no update to end, so some are refused.
pub(crate) fn updater(shared: Rc<Shared>, name: String) -> Script<()> {
    Script::new(async move |log| {
        let update = async || {
            let last = admin::history(log, &*admin::find(log, &name).await?).await?.remove(0);
            let methods =
                [Method::Fries, Method::Fries, Method::Fries, Method::Epoch, Method::Restart];
            let method = shared.draw(|random| random.pick(&methods));
            let text = shared.draw(|random| {
                revise(&last.files.text, last.version + 1, method == Method::Restart, random)
            });
            commands::update(log, &text, method, last.version).await
        };
        while !shared.is_ending.get() {
            shared.pause(log, 3000 * MS).await;
            if let Err(Trouble::File(mistake)) = update().await {
                panic!("{mistake}");
            }
        }
        shared.leave()
    })
}
