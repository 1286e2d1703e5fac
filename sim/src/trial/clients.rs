//! What all trials do: add clients, make calls on them, and wait for what has to happen.

use std::cell::RefCell;
use std::rc::Rc;

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Answer, Paths, Query};
use tailrace_flow::{Log, Script, Trouble};
use tailrace_tables_session::TableCalls;
use tailrace_wire::StreamId;
use tailrace_wire::record::Record;

use crate::failure::Failure;
use crate::party::{Party, node_of};
use crate::time::MS;
use crate::world::World;

/// For each thing that has to happen once the faults have stopped.
pub(super) const PATIENCE: u64 = 60_000 * MS;

impl World {
    /// Runs a call of a client to its end.
    pub fn await_job<J: Job<TableCalls>>(
        &mut self,
        client: Party,
        start: impl FnOnce(&mut tailrace_tables_session::Session) -> J,
    ) -> Result<J::Output, Failure> {
        let (mut job, mut output) = (start(self.session(client)), None);
        wait_until(self, "a call on a table ends", |world| {
            output = job.poll(world.session(client));
            output.is_some()
        })?;
        Ok(output.expect("it has ended"))
    }

    /// Runs a script on a client, to its end.
    pub fn perform<T: 'static>(
        &mut self,
        client: Party,
        what: &'static str,
        body: impl AsyncFnOnce(&Log) -> Result<T, Trouble> + 'static,
    ) -> Result<T, Failure> {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.client(client).flow_host().run_once(Script::new(async move |log| {
            let result = body(log).await;
            slot.replace(Some(result));
            Ok(())
        }));
        wait_until(self, what, |_| result.borrow().is_some())?;
        result
            .take()
            .expect("it has ended")
            .map_err(|trouble| Failure::Flow(format!("not {what}: {trouble}")))
    }
}

/// Adds a client with drawn paths and patience. Returns it with the longest pause that it should make.
pub(super) fn add_any_client(world: &mut World) -> (Party, u64) {
    let nodes = world.shape().nodes;
    let locals = match world.random().below(4) {
        0 => vec![node_of(world.random().below(nodes))],
        1 => (0..world.nodes().len()).map(node_of).collect(),
        _ => Vec::new(),
    };
    // Its host's only node may be removed.
    let is_stranded = locals.len() <= usize::from(world.shape().spare_hosts > 0);
    let (direct, patience) =
        (is_stranded || world.random().one_in(2), world.random().pick(&[5, 30, 100]));
    (world.add_client(Paths { locals, direct }, patience), world.random().spread(60 * MS..600 * MS))
}

pub(super) fn wait_until(
    world: &mut World,
    what: &'static str,
    is_so: impl FnMut(&mut World) -> bool,
) -> Result<(), Failure> {
    if world.run_until(PATIENCE, is_so) {
        return Ok(());
    }
    world.trace(format_args!("waited in vain until {what}, with {:?}", world.state()));
    world.trace_parties();
    Err(Failure::Liveness(what))
}

pub(super) fn inquire(world: &mut World, client: Party, query: Query) -> Result<Answer, Failure> {
    let (request, mut answer) = (world.session(client).ask(query), None);
    wait_until(world, "a query is answered", |world| {
        answer = world.session(client).take_answer(request);
        answer.is_some()
    })?;
    answer.and_then(Result::ok).ok_or(Failure::Liveness("a query is granted"))
}

/// Fails if one machine has refused another's frame.
pub(super) fn check_frames(world: &mut World) -> Result<(), Failure> {
    world.net().malformed().first().map_or(Ok(()), |&malformed| Err(Failure::Protocol(malformed)))
}

pub(super) async fn read_all<T: 'static>(
    log: &Log,
    stream: StreamId,
    item: impl Fn(Record) -> T + 'static,
) -> Result<Vec<T>, tailrace_client_machines::Failure> {
    let (tail, offsets) = log.tail(stream).await?;
    log.fold(stream, offsets, tail, Vec::new(), move |all, record| all.push(item(record))).await
}
