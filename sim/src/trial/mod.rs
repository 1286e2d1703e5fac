//! One seed's run: faults under load, then calm, then judgement.

mod clients;
mod flows;
mod groups;
mod kafka;
mod log;
mod tables;
mod transactions;

use std::panic::{self, AssertUnwindSafe};

use tailrace_wire::Level;

use crate::failure::Failure;
use crate::flows::Kind;
use crate::nemesis;
use crate::random::Random;
use crate::rare::{self, Counts};
use crate::shape::Shape;
use crate::time::MS;
use crate::world::World;

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub result: Result<(), Failure>,
    pub acknowledged: usize,
    pub faults: usize,
    pub views: u64,
    pub simulated_ms: u64,
    pub reached: Counts,
    pub digest: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Log,
    /// With flows or without.
    Tables,
    /// A worker group, or Kafka's.
    Group,
    Transactions,
    Analytics,
}

/// Tries the log. With `trace`, it tells on standard error what happens.
pub fn run(seed: u64, trace: bool) -> Outcome {
    run_with(seed, trace, Subject::Log, |world| {
        world.add_workloads();
        nemesis::unleash(world);
        world.judge()
    })
}

/// Tries a table and its indexes, in the same way.
pub fn run_tables(seed: u64, trace: bool) -> Outcome {
    run_with(seed, trace, Subject::Tables, |world| {
        world.add_users();
        nemesis::unleash(world);
        world.judge_tables()
    })
}

/// Tries flows, in the same way. An odd seed draws their analytics, and one run in four has no faults.
pub fn run_flows(seed: u64, trace: bool) -> Outcome {
    let (subject, kinds) = if seed % 2 == 1 {
        (Subject::Analytics, &Kind::ANALYTICS[..])
    } else {
        (Subject::Tables, &Kind::DRAWN[..])
    };
    run_with(seed, trace, subject, |world| {
        let kind = world.random().pick(kinds);
        world.add_flows(kind, None);
        if world.random().one_in(4) {
            rush_now_and_then(world)
        } else {
            nemesis::unleash(world)
        }
        world.judge_flows()
    })
}

/// Tries a worker group, in the same way.
pub fn run_groups(seed: u64, trace: bool) -> Outcome {
    run_with(seed, trace, Subject::Group, |world| {
        let run = world.add_group();
        nemesis::unleash(world);
        world.judge_group(&run)
    })
}

/// Tries Kafka's brokers, in the same way.
pub fn run_kafka(seed: u64, trace: bool) -> Outcome {
    run_with(seed, trace, Subject::Group, |world| {
        let run = world.add_kafka();
        nemesis::unleash(world);
        world.judge_kafka(&run)
    })
}

/// Tries transactions and unique indexes, in the same way.
pub fn run_transactions(seed: u64, trace: bool) -> Outcome {
    run_with(seed, trace, Subject::Transactions, |world| {
        let run = world.add_transactors();
        nemesis::unleash(world);
        world.judge_transactions(&run)
    })
}

fn run_with(
    seed: u64,
    trace: bool,
    subject: Subject,
    trial: impl Fn(&mut World) -> Result<(), Failure>,
) -> Outcome {
    rare::subscribe(trace);
    rare::take_counts();
    let mut random = Random::new(seed);
    let (mut shape, world_seed) = (Shape::draw(&mut random), random.any());
    shape.tables = tailrace_tables::Tuning {
        checkpoint_bytes: random.pick(&[1 << 10, 16 << 10]),
        slice_rows: random.pick(&[1, 3, 512]),
        dedup_records_max: random.pick(&[4, 65_536, 65_536]),
        stream_collector_ticks: 40,
        ..shape.tables
    };
    shape.spare_hosts = random.pick(&[0, 0, 0, 3]);
    // A message has to fit in a journal, and its records under half a step of the ceiling.
    if subject != Subject::Log {
        shape.policy.ceiling_step = shape.policy.ceiling_step.max(40_000);
        shape.tuning.journal_bytes *= 2;
        // So does all that a sequencer admits, as it does with the real sizes.
        shape.tuning.window_bytes =
            shape.tuning.window_bytes.min(shape.tuning.journal_bytes as usize / 4);
    }
    if subject == Subject::Group {
        shape.level_max = shape.level_max.max(Level::WORKER_GROUPS);
    }
    if subject == Subject::Analytics {
        shape.level_max = shape.level_max.max(Level::ANALYTICS);
    }
    if subject == Subject::Transactions {
        shape.level_max = shape.level_max.max(Level::TRANSACTIONS);
        shape.tables.intent_patience_ns = random.pick(&[100 * MS, 1000 * MS]);
        shape.tables.release_decisions_ns = random.pick(&[MS, 300 * MS]);
    }
    let mut world = World::new(shape, world_seed);
    world.observer_mut().set_tracing(trace);
    world.observer().trace(0, format_args!("{shape:?}"));
    let result = panic::catch_unwind(AssertUnwindSafe(|| trial(&mut world)));
    let text = |panic: Box<dyn std::any::Any + Send>| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        text.unwrap_or_default().to_owned()
    };
    Outcome {
        result: result.unwrap_or_else(|panic| Err(Failure::Panic(text(panic)))),
        acknowledged: world.history().acknowledged()
            + tables::table_writes(&world)
            + world.observer().groups.acks.len()
            + world.observer().kafka_acks
            + world.observer().commits
            + world.flows().map_or(0, |run| run.shared.record_count()),
        faults: world.faults(),
        views: world.state().attempt.0,
        simulated_ms: world.now() / MS,
        reached: rare::take_counts(),
        digest: world.observer().digest(),
    }
}

/// Lets some seconds pass without faults, with bursts of input.
fn rush_now_and_then(world: &mut World) {
    let weight = world.random().pick(&[1, 1, 200]);
    world.net().set_weight(weight);
    for _ in 0..2 + world.random().below(6) {
        let calm = world.random().spread(50 * MS..2000 * MS);
        world.run_for(calm);
        world.rush_clients();
    }
}
