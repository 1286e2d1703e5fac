//! A run with Kafka's brokers: idempotent producers write to a topic while a group reads it. Then the faults stop, and the
//! group has to get to the end.

use std::rc::Rc;

use tailrace_flow::Script;
use tailrace_history::kafka::{History, Partition};
use tailrace_kafka::Tuning;
use tailrace_kafka_store::partition_name;
use tailrace_wire::StreamId;

use super::clients::{check_frames, read_all, wait_until};
use crate::failure::Failure;
use crate::kafka::{BrokerHost, Client, PARTITIONS, Run, TOPIC, consume, produce, value_of};
use crate::party::Party;
use crate::time::MS;
use crate::world::World;

const ACKS_MIN: usize = 200;

/// What the judge needs of a run.
pub(super) struct KafkaRun {
    run: Rc<Run>,
    streams: Vec<StreamId>,
}

impl World {
    /// Makes a topic, and adds the brokers and their clients.
    pub(super) fn add_kafka(&mut self) -> KafkaRun {
        let random = self.random();
        let tuning = Tuning {
            checkpoint_bytes: random.pick(&[300, 3000, 1 << 20]),
            entry_bytes: random.pick(&[1, 200, 8 << 10]),
            piece_bytes: random.pick(&[50, 8 << 10]),
        };
        self.add_workers(tailrace_flow::Tuning::default());
        for node in 0..self.nodes().len() {
            let worker = self.worker_of(node).expect("it was just added");
            self.client(worker).set_broker_host(BrokerHost::new(tuning));
            self.wires().borrow_mut().brokers.push(worker);
        }
        let client = self.add_patient_client();
        let streams = self.perform(client, "a topic is made", async |log| {
            let mut streams = Vec::new();
            for partition in 0..PARTITIONS as usize {
                streams.push(log.stream(partition_name(&TOPIC, partition)).await?);
            }
            Ok(streams)
        });
        let run = Rc::new(Run { acks_max: 600.into(), ..Run::default() });
        for _ in 0..1 + self.random().below(3) {
            let pause = self.random().spread(60 * MS..600 * MS);
            self.add_kafka_client(&run, async move |client| produce(client, pause).await);
        }
        for number in 0..1 + self.random().below(3) {
            let (is_static, pause) =
                (self.random().one_in(3), self.random().spread(20 * MS..300 * MS));
            self.add_kafka_client(&run, async move |client| {
                consume(client, is_static.then(|| format!("host-{number}")), pause).await
            });
        }
        KafkaRun { run, streams: streams.expect("there are no faults yet") }
    }

    fn add_kafka_client(
        &mut self,
        run: &Rc<Run>,
        body: impl AsyncFnOnce(&mut Client) + Copy + 'static,
    ) {
        let (party, seed, run, wires): (Party, _, _, _) =
            (self.add_patient_client(), self.random().any(), run.clone(), self.wires());
        self.client(party).flow_host().run_always(move |life| {
            let (run, wires) = (run.clone(), wires.clone());
            Script::new(async move |log| {
                body(&mut Client::new(log, (party, seed ^ u64::from(life)), run, wires)).await;
                Ok(())
            })
        });
    }

    /// Ends a run whose faults are healed, and runs every checker.
    pub(super) fn judge_kafka(
        &mut self,
        KafkaRun { run, streams }: &KafkaRun,
    ) -> Result<(), Failure> {
        self.trace(format_args!("the faults have stopped"));
        run.is_calm.set(true);
        let acks = ACKS_MIN.max(run.history.borrow().acks.len() + 20);
        run.acks_max.set(acks);
        wait_until(self, "producers are acknowledged", |_| {
            run.history.borrow().acks.len() >= acks
        })?;
        self.set_rough(false);
        wait_until(self, "every node rejoins, and every replica catches up", World::is_whole)?;
        wait_until(self, "the group commits all that is acknowledged", |world| {
            is_all_committed(
                &run.history.borrow(),
                world.state().gaps.last().map_or(0, |gap| gap.until.0),
            )
        })?;

        let (client, mut history) = (self.add_patient_client(), run.history.borrow().clone());
        for (partition, &stream) in (0..).zip(streams) {
            history.records.extend(self.perform(
                client,
                "a partition is read",
                async move |log| {
                    Ok(read_all(log, stream, move |own| {
                        ((partition, own.header.offset.0), value_of(own.value()))
                    })
                    .await?)
                },
            )?);
        }
        history.has_gap = !self.state().gaps.is_empty();
        self.observer_mut().kafka_acks = history.acks.len();
        if let Some(violation) = history.violations().into_iter().next() {
            return Err(Failure::Kafka(violation.to_string()));
        }
        match run.complaint.get().filter(|_| !history.has_gap) {
            Some(error) => Err(Failure::Kafka(format!("a client was told {error:?}"))),
            None => check_frames(self),
        }
    }
}

/// Records below `lost_until` may have gone with a gap.
fn is_all_committed(history: &History, lost_until: u64) -> bool {
    let is_done = |partition: Partition| {
        let acks = history
            .acks
            .iter()
            .filter(|ack| ack.partition == partition && ack.offset >= lost_until);
        let commits =
            history.commits.iter().filter(|own| own.partition == partition).map(|own| own.offset);
        // The confirmation of the last commit may have been lost.
        let lookups =
            history.lookups.iter().filter(|own| own.partition == partition).map(|own| own.offset);
        acks.map(|ack| ack.offset + 1).max() <= commits.chain(lookups).max()
    };
    (0..PARTITIONS).all(is_done)
}
