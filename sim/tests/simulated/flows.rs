//! Flows: the quick set of seeds, and schedules for what chance shows too seldom.

use std::ops::Range;

use tailrace_client_machines::{Answer, Query};
use tailrace_flow::admin;
use tailrace_flow::schema::Flows;
use tailrace_sim::flows::{self, Kind};
use tailrace_sim::{Crash, Fault, MS, Party, Rare, Shape, World, run_flows};
use tailrace_wire::Durability::{self, Disk, Memory};
use tailrace_wire::StreamId;

use crate::scene::{FOLLOWER, LEADER, SPARE};

#[test]
fn the_quick_set_passes() {
    // In 147 a gap lies behind the last records of a stream that several tasks share. In 1793 those tasks become one.
    for seed in (0..8).chain([147, 625, 1793, 1987]) {
        assert_eq!(
            run_flows(seed, false).result,
            Ok(()),
            "to see it: scripts/simulate --flows --replay {seed}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn the_seeds_reach_the_rare_branches() {
    let mut unreached = Vec::from(Rare::FLOWS);
    for seed in 0..200 {
        if unreached.is_empty() {
            break;
        }
        let outcome = run_flows(seed, false);
        assert_eq!(outcome.result, Ok(()), "to see it: scripts/simulate --flows --replay {seed}");
        unreached.retain(|&branch| outcome.reached[branch as usize] == 0);
    }
    assert_eq!(unreached, []);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_flows(1, false), run_flows(1, false));
}

/// All nodes are killed, again and again.
fn survives_outages(seeds: Range<u64>, durability: Durability, kind: Kind, standby: &'static str) {
    for seed in seeds {
        let mut world = World::new(Shape::new(durability, 1), seed);
        world.add_flows(kind, Some(standby));
        for turn in 0..8 {
            world.run_for(1500 * MS);
            world.rush_clients();
            world.run_for(turn * MS + MS);
            let outage = Fault::Crash(vec![LEADER, FOLLOWER, SPARE], Crash::Kill);
            world.inflict(&outage);
            world.heal(outage);
        }
        assert_eq!(world.judge_flows(), Ok(()), "seed {seed}");
    }
}

fn is_right_without_faults(seeds: Range<u64>, kind: Kind) {
    for seed in seeds {
        let mut world = World::new(Shape::new(Memory, 0), seed);
        world.add_flows(kind, None);
        world.run_for(2000 * MS);
        assert_eq!(world.judge_flows(), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_source_whose_tasks_wake_one_by_one_makes_no_record_late() {
    is_right_without_faults(12..15, Kind::Windows);
}

#[test]
fn a_drain_keeps_its_windows() {
    is_right_without_faults(0..3, Kind::Drains);
}

#[test]
fn a_put_withdraws_the_old_row() {
    is_right_without_faults(0..2, Kind::Views);
}

#[test]
fn a_task_takes_its_channels_in_the_logs_order() {
    is_right_without_faults(0..2, Kind::Order);
}

#[test]
fn sessions_sets_rankings_expiry_and_outer_joins_equal_the_reference() {
    for kind in Kind::ANALYTICS {
        is_right_without_faults(0..3, kind);
    }
}

#[test]
fn a_replay_repeats_no_output() {
    survives_outages(0..2, Disk, Kind::Joins, "passive");
}

#[test]
fn a_hold_never_passes_an_open_window() {
    survives_outages(0..2, Disk, Kind::Windows, "upstream");
}

#[test]
fn a_trim_waits_until_its_checkpoint_is_stored() {
    survives_outages(0..2, Memory, Kind::Windows, "passive");
}

#[test]
fn a_table_sink_applies_each_write_once() {
    survives_outages(0..2, Disk, Kind::Counts, "passive");
}

#[test]
fn amnesia_reports_its_gap() {
    survives_outages(0..2, Disk, Kind::Amnesia, "amnesia");
}

fn counting(standby: &str) -> (World, Party) {
    let mut world = World::new(Shape::new(Memory, 1), 1);
    world.add_workers(tailrace_flow::Tuning { dead_bytes: 1000, ..Default::default() });
    let text = format!(
        "name = 'f'\nstandby = '{standby}'\ncheckpoint = '100ms'\n[operators]
         in = {{ kind = 'source', stream = 'a' }}
         n = {{ kind = 'aggregate', input = 'in', key = 'record', values = {{ n = 'count()' }}, chain = false }}
         out = {{ kind = 'sink', input = 'n', stream = 'f.out' }}"
    );
    let client = world.add_patient_client();
    world.perform(client, "it starts", async move |log| flows::start(log, &text).await).unwrap();
    (world, client)
}

/// Returns the bytes of all checkpoints so far.
fn count(world: &mut World, client: Party, keys: std::ops::Range<u32>) -> u64 {
    let lines = Vec::from_iter(keys.map(|key| key.to_string()));
    let counted = world.perform(client, "it counts", async move |log| {
        flows::append(log, "a", &lines).await?;
        log.pause(1500 * MS).await;
        Ok(admin::look(log, "f").await?.reports[1].counts.checkpoint_bytes)
    });
    counted.unwrap()
}

#[test]
fn a_checkpoint_costs_what_has_changed_and_the_flows_own_streams_stay_bounded() {
    let (mut world, client) = counting("passive");
    let whole = count(&mut world, client, 10_000..15_000);
    let costs = [50, 500].map(|keys| count(&mut world, client, 10_000..10_000 + keys));
    let (few, more) = (costs[0] - whole, costs[1] - costs[0]);
    assert!(few < whole / 50 && (5 * few..=11 * few).contains(&more), "{whole} {few} {more}");

    let written = (0..30).map(|_| count(&mut world, client, 10_000..15_000)).last().unwrap();
    let list = Query::ListStreams { after: StreamId::LOG, through: StreamId::MAX };
    let listed = world.perform(client, "it lists", async |log| Ok(log.ask(list).await?)).unwrap();
    let Answer::Streams { page, .. } = listed else { panic!("{listed:?}") };
    let kept: u64 = page
        .iter()
        .filter(|listed| listed.name.starts_with("_flow"))
        .map(|listed| listed.facts.bytes)
        .sum();
    assert!(written > 30 * whole && kept < 8 * whole, "{whole} {written} {kept}");
}

#[test]
fn a_primary_that_is_cut_off_from_the_control_plane_is_fenced_by_its_standby() {
    for standby in ["passive", "active"] {
        let (mut world, client) = counting(standby);
        count(&mut world, client, 0..100);
        let task = Flows::of(world.state()).all[0].tasks[1];
        // Its worker still reaches the log.
        let node = task.node.unwrap().0 as Party - 1;
        let others = (0..3).filter(|&other| other != node);
        world.inflict(&Fault::Cut(
            others.flat_map(|other| [(node, other), (other, node)]).collect(),
        ));
        (0..3).for_each(|_| _ = count(&mut world, client, 0..100));
        assert_eq!(Flows::of(world.state()).all[0].tasks[1].node, task.standby);
        let written =
            world.perform(client, "it drains", async |log| flows::drain(log, "f").await).unwrap();
        let expected =
            (1..=4).flat_map(|n| (0..100).map(move |key| format!(r#"{{"key":{key},"n":{n}}}"#)));
        assert_eq!(written.output, Vec::from_iter(expected));
    }
}

#[test]
fn no_changed_frame_makes_a_task_panic() {
    for seed in 0..20 {
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.add_flows(Kind::DRAWN[seed as usize % Kind::DRAWN.len()], None);
        world.garble([10, 50, 300][seed as usize % 3]);
        world.run_for(3000 * MS);
        assert!(world.refused_frames() > 0 || seed % 3 > 0);
    }
}
