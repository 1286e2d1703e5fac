//! The quick set of seeds, and the proof that the checkers notice mistakes.

use tailrace_sim::{Crash, Failure, Fault, MS, Moment, Shape, World, run};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::probe::{Bug, set_bug};

use crate::scene::{FOLLOWER, LEADER, SPARE};

fn passes(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let outcome = run(seed, None, false);
        assert_eq!(outcome.result, Ok(()), "to see it: scripts/simulate --replay {seed}");
        assert!(outcome.acknowledged >= 200 && outcome.faults >= 1, "seed {seed}: {outcome:?}");
    }
}

#[test]
fn the_first_half_of_the_quick_set_passes() {
    passes(0..400);
}

#[test]
fn the_second_half_of_the_quick_set_passes() {
    passes(400..800);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(run(seed, None, false), run(seed, None, false));
        assert_ne!(run(seed, None, false).digest, run(seed + 1, None, false).digest);
    }
}

/// The search starts at a seed that is known to show the bug. Any change to the code may move that.
fn is_caught(bug: Bug, known: u64) {
    let breaks_a_promise =
        |&seed: &u64| matches!(run(seed, Some(bug), false).result, Err(Failure::Promise(_)));
    let seed = (known..known + 10_000).find(breaks_a_promise).expect("no checker noticed");
    println!("{bug:?} shows in seed {seed}");
    assert_eq!(run(seed, None, false).result, Ok(()));
}

/// For a bug that chance shows too seldom. The seed only varies the load and the timing.
fn is_caught_by(bug: Bug, schedule: fn(&mut World)) {
    let judge = |seed, bug| {
        set_bug(bug);
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.add_workloads();
        world.run_for(2000 * MS);
        schedule(&mut world);
        [LEADER, FOLLOWER, SPARE].into_iter().for_each(|node| world.start(node));
        world.judge()
    };
    let breaks_a_promise = |&seed: &u64| matches!(judge(seed, Some(bug)), Err(Failure::Promise(_)));
    let seed = (0..100).find(breaks_a_promise).expect("no checker noticed");
    println!("{bug:?} shows in seed {seed} of its schedule");
    assert_eq!(judge(seed, None), Ok(()));
}

#[test]
fn a_record_exposed_before_all_followers_ack_is_caught() {
    is_caught(Bug::ExposeBeforeAllAcks, 75);
}

#[test]
fn acks_added_across_views_are_caught() {
    is_caught(Bug::AddAcksAcrossViews, 388);
}

#[test]
fn state_merged_at_install_is_caught() {
    is_caught(Bug::MergeAtInstall, 650);
}

#[test]
fn a_sealed_replica_that_takes_ordering_is_caught() {
    // Chance finds members that disagree. To reach a client, that takes three more failures.
    is_caught_by(Bug::OrderWhileSealed, |world| {
        let cut = Fault::Cut(vec![(LEADER, SPARE), (SPARE, LEADER)]);
        world.inflict(&cut);
        world.set_trap(Moment::Installing, |_| Fault::DeafCore(FOLLOWER));
        world.run_for(1400 * MS);
        world.inflict(&Fault::Crash(vec![LEADER, FOLLOWER], Crash::Kill));
        world.heal(cut);
    });
}

#[test]
fn a_view_started_before_its_commit_is_caught() {
    // The commit never comes, so the follower of the view before is taken for a whole source.
    is_caught_by(Bug::StartBeforeCommit, |world| {
        world.set_trap(Moment::Committing, Fault::HungDisk);
        world.inflict(&Fault::Crash(vec![FOLLOWER], Crash::CleanStop));
        world.run_for(400 * MS);
        world.inflict(&Fault::Crash(vec![LEADER, SPARE], Crash::PowerLoss));
        world.heal(Fault::HungDisk(SPARE));
    });
}

#[test]
fn an_emptied_member_as_the_source_is_caught() {
    is_caught(Bug::EmptiedSource, 21);
}

#[test]
fn an_ack_before_the_sync_is_caught() {
    is_caught(Bug::AckBeforeSync, 24);
}

#[test]
fn an_old_copy_of_a_directory_that_is_trusted_is_caught() {
    is_caught(Bug::TrustOldCopy, 197);
}

#[test]
fn a_leader_that_goes_by_its_own_clock_is_caught() {
    is_caught(Bug::TrustOwnClock, 24);
}

#[test]
fn retention_that_follows_a_jump_of_all_clocks_is_caught() {
    is_caught(Bug::RetainByAgreedTime, 2);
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
    let mut refused = 0;
    for seed in 0..300 {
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
    assert!(refused > 500, "{refused}");
}
