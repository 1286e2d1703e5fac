//! The end of a run with flows: the clients stop, windows close, and the checker compares.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value as Json;
use tailrace_client_machines::{Answer, Query};
use tailrace_flow::schema::Flows;
use tailrace_flow::{Log, Trouble, admin};
use tailrace_wire::StreamId;

use super::compare::Comparison;
use super::files::VIEW;
use super::input::{Input, read_stream};
use super::{FlowFile, Run, Written, check, commands, kinds};
use crate::trial::{Failure, PATIENCE};
use crate::world::{MS, Party, World};

const RECORDS_MIN: usize = 300;

fn blame(file: &FlowFile) -> impl Fn(String) -> Failure {
    |why| Failure::Flow(format!("{}: {why}", file.name))
}

async fn read_input(log: &Log, run: Run) -> Result<Input, Trouble> {
    let mut input = Input { start: run.start, ..Input::default() };
    for name in run.streams {
        input.streams.insert(name.clone(), read_stream(log, &name).await?);
    }
    for (name, history) in run.histories {
        input.tables.insert(name, history.end(log).await?);
    }
    Ok(input)
}

impl World {
    /// Ends the clients of a world whose faults are healed, and runs the checker.
    pub fn judge_flows(&mut self) -> Result<(), Failure> {
        let run = self.flows.clone().expect("it has flows");
        self.end_flow_clients(&run)?;
        let (client, Run { drawn, .. }) = (self.add_patient_client(), run.clone());
        // Records that were on the disks may be gone then, the definition among them.
        if self.observer.may_have_lost_stored() && !self.state().gaps.is_empty() {
            let mut files = [&drawn.flow].into_iter().chain(&drawn.follower);
            return match files.try_for_each(|file| self.drain_flow(client, file).map(drop)) {
                Err(Failure::Flow(text)) if text.contains("is lost") => Ok(()),
                result => result,
            };
        }
        let read = async move |log: &Log| read_input(log, run).await;
        let input = self.perform(client, "the input is read", read)?;
        self.trace_input(&input);
        let unclosed = self.await_closed_windows(client, &drawn.flow, &input)?;
        let written = self.drain_flow(client, &drawn.flow)?;
        let comparison = Comparison::new(&drawn.flow, &input, &written);
        let tables = BTreeMap::from([(VIEW.into(), comparison.table_writes())]);
        comparison.check().map_err(blame(&drawn.flow))?;
        // A total that is wrong is missing too, and the comparison has said more about that.
        if let Some(total) = unclosed {
            return Err(blame(&drawn.flow)(format!("only a drain has given {total}")));
        }
        if let Some(follower) = &drawn.follower {
            let copied = self.drain_flow(client, follower)?;
            check(follower, &Input { tables, ..Input::default() }, &copied)
                .map_err(blame(follower))?;
        }
        if drawn.flow.writes_table() {
            self.compare_snapshot(client, &written)?;
        }
        self.delete_flows(client)
    }

    fn end_flow_clients(&mut self, Run { shared, .. }: &Run) -> Result<(), Failure> {
        self.observer.trace(self.now, format_args!("the faults have stopped"));
        shared.rush_until.set(self.now + 20 * MS);
        shared.has_long_pauses.set(false);
        self.expect("the input goes on", |_| shared.record_count() >= RECORDS_MIN)?;
        shared.is_ending.set(true);
        self.expect("every client ends", |_| shared.running.get() == 0)?;
        self.set_rough(false);
        self.expect("every node rejoins, and every replica catches up", Self::is_whole)?;
        if let Some(&malformed) = self.net.malformed.first() {
            return Err(Failure::Protocol(malformed));
        }
        self.observer.wrong_gap.take().map_or(Ok(()), |gap| Err(Failure::Gap(gap)))
    }

    /// Waits for the windows that have to close with no drain. Returns the total of one that does not.
    fn await_closed_windows(
        &mut self,
        client: Party,
        file: &FlowFile,
        input: &Input,
    ) -> Result<Option<Json>, Failure> {
        let mut pause = 100 * MS;
        while file.text.contains("window =") {
            let name = file.name.clone();
            let written = self.perform(client, "the output is read", async move |log| {
                admin::resume(log, &*admin::find(log, &name).await?).await?;
                commands::written(log, &name).await
            })?;
            match Comparison::new(file, input, &written).missing_window() {
                Some(_) if pause < PATIENCE => self.run_for(pause),
                missing => return Ok(missing),
            }
            pause *= 2;
        }
        Ok(None)
    }

    /// With the smallest sizes a flow is slow, so it gets more time for as long as it takes records.
    fn drain_flow(&mut self, mut client: Party, file: &FlowFile) -> Result<Written, Failure> {
        let mut taken = 0;
        loop {
            let name = file.name.clone();
            let drain = async move |log: &Log| commands::drain(log, &name).await;
            let failure = match self.perform(client, "a flow drains", drain) {
                Err(failure @ Failure::Liveness(_)) => failure,
                result => return result,
            };
            let before = std::mem::replace(&mut taken, self.trace_tasks(&file.name));
            if taken <= before {
                return Err(failure);
            }
            client = self.add_patient_client();
        }
    }

    fn trace_input(&self, Input { streams, tables, start }: &Input) {
        let trace = |text: fmt::Arguments| self.observer.trace(self.now, text);
        trace(format_args!("the flow has started at position {start}"));
        for (name, records) in streams {
            records.iter().for_each(|record| trace(format_args!("{name}: {record:?}")));
        }
        for (name, changes) in tables {
            changes.iter().for_each(|change| trace(format_args!("{name}: {change:?}")));
        }
    }

    /// Returns how many records they have taken.
    fn trace_tasks(&mut self, name: &str) -> u64 {
        let (client, name) = (self.add_patient_client(), name.to_owned());
        let reports = self.perform(client, "the tasks report", async move |log| {
            log.pause(1000 * MS).await;
            Ok(admin::look(log, &name).await?.reports)
        });
        for report in reports.iter().flatten() {
            self.observer.trace(self.now, format_args!("{report:?}"));
        }
        reports.iter().flatten().map(|report| report.counts.records_in).sum()
    }

    /// A flow that starts now has to come to the same rows, from a checkpoint of the table.
    fn compare_snapshot(&mut self, client: Party, written: &Written) -> Result<(), Failure> {
        let file = kinds::changes("late", "[record.key, record.row]", &mut self.random);
        let late = self.perform(client, "a late flow drains", async move |log| {
            commands::start(log, &file.text).await?;
            commands::drain(log, &file.name).await
        })?;
        let change = |text: &String| serde_json::from_str(text).expect("it is a key and a row");
        let mut rows = BTreeMap::<String, Json>::from_iter(late.output.iter().map(change));
        rows.retain(|_, row| !row.is_null());
        let parse =
            |(key, row): (&String, &String)| (key.clone(), row.parse().expect("it is JSON"));
        (rows == written.rows.iter().map(parse).collect())
            .then_some(())
            .ok_or_else(|| Failure::Flow(format!("a snapshot gives {:?}", late.output)))
    }

    fn delete_flows(&mut self, client: Party) -> Result<(), Failure> {
        self.perform(client, "nothing is left of deleted flows", async |log| {
            for flow in &Flows::of(&*log.state().await?).all {
                admin::delete(log, flow).await?;
            }
            let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
            while let Answer::Streams { page, .. } = log.ask(list.clone()).await?
                && page
                    .iter()
                    .any(|listed| listed.name.starts_with("_flow") || listed.holder.is_some())
            {
                log.pause(50 * MS).await;
            }
            Ok(())
        })
    }
}
