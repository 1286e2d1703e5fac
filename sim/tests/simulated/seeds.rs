//! The quick sets of seeds, and schedules for what chance shows too seldom.

use tailrace_sim::{Crash, Failure, Fault, MS, Moment, Shape, World, run};
use tailrace_wire::Durability::{Disk, Memory};

use crate::scene::{FOLLOWER, LEADER, SPARE};

fn passes(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let outcome = run(seed, false);
        assert_eq!(outcome.result, Ok(()), "to see it: scripts/simulate --replay {seed}");
        assert!(outcome.acknowledged >= 200 && outcome.faults >= 1, "seed {seed}: {outcome:?}");
    }
}

// Two tests, so that they run side by side.
#[test]
fn the_first_half_of_the_quick_set_passes() {
    passes(0..60);
}

#[test]
fn the_second_half_of_the_quick_set_passes() {
    passes(60..120);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        assert_eq!(run(seed, false), run(seed, false));
        assert_ne!(run(seed, false).digest, run(seed + 1, false).digest);
    }
}

/// The seed only varies the load and the timing.
fn survives(seeds: std::ops::Range<u64>, schedule: fn(&mut World)) {
    for seed in seeds {
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.add_workloads();
        world.run_for(2000 * MS);
        schedule(&mut world);
        [LEADER, FOLLOWER, SPARE].into_iter().for_each(|node| world.start(node));
        assert_eq!(world.judge(), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_sealed_follower_takes_no_ordering() {
    // Chance finds members that disagree. To reach a client, that takes three more failures.
    survives(0..10, |world| {
        let cut = Fault::Cut(vec![(LEADER, SPARE), (SPARE, LEADER)]);
        world.inflict(&cut);
        world.set_trap(Moment::Installing, |_| Fault::DeafCore(FOLLOWER));
        world.run_for(1400 * MS);
        world.inflict(&Fault::Crash(vec![LEADER, FOLLOWER], Crash::Kill));
        world.heal(cut);
    });
}

#[test]
fn a_view_does_not_start_before_its_commit() {
    // The commit never comes, so the follower of the view before is taken for a whole source.
    survives(0..10, |world| {
        world.set_trap(Moment::Committing, Fault::HungDisk);
        world.inflict(&Fault::Crash(vec![FOLLOWER], Crash::CleanStop));
        world.run_for(400 * MS);
        world.inflict(&Fault::Crash(vec![LEADER, SPARE], Crash::PowerLoss));
        world.heal(Fault::HungDisk(SPARE));
    });
}

#[test]
fn a_cluster_that_never_recovers_fails_the_liveness_checker() {
    let mut world = World::new(Shape::new(Memory, 1), 0);
    world.add_workloads();
    world.run_for(1000 * MS);
    world.inflict(&Fault::Crash(vec![0, 1], Crash::Kill));
    assert_eq!(world.judge(), Err(Failure::Liveness("every client appends")));
}

#[test]
fn no_changed_frame_makes_a_node_or_a_session_panic() {
    garble(0..30);
}

#[test]
#[ignore = "slow"]
fn no_changed_frame_makes_one_panic_in_many_more_seeds() {
    garble(30..300);
}

fn garble(seeds: std::ops::Range<usize>) {
    let mut refused = 0;
    for seed in seeds.clone() {
        let shape = Shape::new([Disk, Memory][seed % 2], 1);
        let tuning = tailrace_dataplane_machines::Tuning {
            journal_bytes: 256 << 10,
            segment_bytes: 128 << 10,
            ..shape.tuning
        };
        let mut world = World::new(Shape { tuning, shards: 1 + seed % 3, ..shape }, seed as u64);
        world.add_workloads();
        world.run_for(500 * MS);
        world.garble([10, 50, 300][seed / 2 % 3]);
        for victim in [0, 1, 2] {
            world.run_for(1000 * MS);
            world.inflict(&Fault::Crash(vec![victim], Crash::Kill));
            world.run_for(300 * MS);
            world.start(victim);
        }
        refused += world.refused_frames();
    }
    assert!(refused > seeds.len(), "{refused}");
}
