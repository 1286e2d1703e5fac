//! The clients of a run with flows: one that feeds each source, an operator, and one that updates.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tailrace_client_machines::{Answer, Failure, Question, Tenure, Terms};
use tailrace_flow::{Log, Script, Trouble, admin};
use tailrace_flow_plan::Method;
use tailrace_wire::record::Draft;
use tailrace_wire::{Claim, Refusal, StreamId, WriterId};

use super::files::{LATENESS_MS, revise};
use crate::random::Random;
use crate::world::{MS, US};

/// What the routines share, and keep through their crashes.
pub(crate) struct Shared {
    pub random: RefCell<Random>,
    pub records: Cell<usize>,
    pub rush_until: Cell<u64>,
    pub is_ending: Cell<bool>,
    pub running: Cell<usize>,
}

impl Shared {
    /// Its time is never more than the lateness behind an earlier one's.
    fn record(&self) -> Vec<u8> {
        let (id, random) =
            (self.records.replace(self.records.get() + 1), &mut *self.random.borrow_mut());
        let (time, key, v) =
            (1000 + 3 * id + random.below(LATENESS_MS), random.below(7), random.below(6));
        match random.below(40) {
            0 => format!("not JSON {id}"),
            1 => format!(r#"{{"id":{id},"time":{time}}}"#),
            _ => format!(r#"{{"id":{id},"time":{time},"key":{key},"v":{v}}}"#),
        }
        .into()
    }

    async fn pause(&self, log: &Log, longest: u64) {
        let (now, span) = (
            log.with(|context| context.now.0).await,
            self.random.borrow_mut().spread(longest / 20..longest),
        );
        let (end, rushed) = (now + span, now + span.min(300 * US));
        let mut now = now;
        while now < if now < self.rush_until.get() { rushed } else { end } && !self.is_ending.get()
        {
            log.pause((end - now).min(if now < self.rush_until.get() { 100 * US } else { MS }))
                .await;
            now = log.with(|context| context.now.0).await;
        }
    }
}

/// Fences an earlier life's writer, whose last records could otherwise come late.
pub(super) async fn open(
    log: &Log,
    name: &str,
    life: u32,
) -> Result<(WriterId, StreamId), Trouble> {
    let tenure =
        Tenure { stream: log.stream(name.into()).await?, claim: Claim(1 + u64::from(life)) };
    let Answer::WriterOpened(writer, ..) = log.ask(Question::OpenByEpoch(tenure)).await? else {
        unreachable!()
    };
    log.with(move |context| {
        context.session.add_writer(writer);
        context.session.writer(writer).tenure = tenure;
    })
    .await;
    Ok((writer, tenure.stream))
}

pub(super) async fn append(
    log: &Log,
    (writer, stream): (WriterId, StreamId),
    values: Vec<Vec<u8>>,
) -> Result<(), Failure> {
    let submitted = log.with(move |context| {
        let drafts = values.iter().map(|value| Draft { stream, key: None, value });
        context.session.submit(writer, drafts, Terms::default()).expect("it waits for each")
    });
    let entry = submitted.await?.entry;
    loop {
        match log.until(move |context| context.session.writer(writer).result(entry)).await {
            Err((Failure::Refused(Refusal::DiskFull), _)) => log.pause(100 * MS).await,
            result => return result.map_err(|(failure, _)| failure),
        }
        log.with(move |context| context.session.resume(writer)).await;
    }
}

pub(super) fn feeder(shared: Rc<Shared>, name: &'static str, life: u32) -> Script<()> {
    Script::new(async move |log| {
        let mut writer = open(log, name, life).await;
        while !shared.is_ending.get() {
            shared.pause(log, 150 * MS).await;
            let count = 1 + shared.random.borrow_mut().below(12);
            let values = Vec::from_iter((0..count).map(|_| shared.record()));
            if writer.is_err() || append(log, writer.clone()?, values).await.is_err() {
                writer = open(log, name, life).await;
            }
        }
        shared.running.set(shared.running.get() - 1);
        Ok(())
    })
}

/// Stops and resumes a flow, and drains it if that changes nothing of its output.
pub(super) fn operator(shared: Rc<Shared>, name: String, drains: bool) -> Script<()> {
    Script::new(async move |log| {
        while !shared.is_ending.get() {
            shared.pause(log, 4000 * MS).await;
            let (Ok(flow), token) =
                (admin::find(log, &name).await, shared.random.borrow_mut().any())
            else {
                continue;
            };
            if drains && token % 4 > 0 {
                _ = admin::drain(log, &flow, token).await;
            } else {
                _ = admin::stop(log, &flow).await;
                shared.pause(log, 100 * MS).await;
            }
            _ = admin::resume(log, &flow).await;
        }
        shared.running.set(shared.running.get() - 1);
        Ok(())
    })
}

/// Waits for no update to end, so some are refused.
pub(super) fn updater(shared: Rc<Shared>, name: String) -> Script<()> {
    Script::new(async move |log| {
        let update = async || {
            let last = admin::history(log, &*admin::find(log, &name).await?).await?.remove(0);
            let methods =
                [Method::Fries, Method::Fries, Method::Fries, Method::Epoch, Method::Restart];
            let method = shared.random.borrow_mut().pick(&methods);
            let text = revise(
                &last.files.text,
                last.version + 1,
                method == Method::Restart,
                &mut shared.random.borrow_mut(),
            );
            super::update(log, &text, method, last.version).await
        };
        while !shared.is_ending.get() {
            shared.pause(log, 3000 * MS).await;
            if let Err(Trouble::File(mistake)) = update().await {
                panic!("{mistake}");
            }
        }
        shared.running.set(shared.running.get() - 1);
        Ok(())
    })
}
