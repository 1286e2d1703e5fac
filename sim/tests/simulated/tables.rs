//! Tables and indexes: the quick set of seeds, and schedules for what chance shows too seldom.

use tailrace_client_machines::Paths;
use tailrace_client_machines::jobs::CatchingUp;
use tailrace_sim::{Crash, Fault, MS, Party, Rare, Shape, World, run_tables, take_counts};
use tailrace_tables_session::Tables;
use tailrace_tables_session::message::{Address, Gather};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::{NodeId, ViewNumber};

use crate::scene::{FOLLOWER, LEADER, SPARE, id};

fn party(node: NodeId) -> Party {
    node.0 as Party - 1
}

fn busy(shape: Shape, seed: u64) -> World {
    let mut world = World::new(shape, seed);
    world.add_users();
    world.run_for(2000 * MS);
    world
}

#[test]
fn the_quick_set_passes() {
    for seed in 0..40 {
        assert_eq!(
            run_tables(seed, false).result,
            Ok(()),
            "to see it: scripts/simulate --tables --replay {seed}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn the_seeds_reach_the_rare_branches() {
    let mut unreached = Vec::from(Rare::TABLES);
    // Few seeds lead to these. The tests of capacity have schedules for the last two.
    unreached.retain(|rare| {
        ![Rare::PartBroken, Rare::PartUnfit, Rare::PartMovedForMemory].contains(rare)
    });
    for seed in 0..1000 {
        if unreached.is_empty() {
            break;
        }
        let outcome = run_tables(seed, false);
        assert_eq!(outcome.result, Ok(()), "to see it: scripts/simulate --tables --replay {seed}");
        assert!(outcome.acknowledged >= 100 && outcome.faults >= 1, "seed {seed}: {outcome:?}");
        unreached.retain(|&branch| outcome.reached[branch as usize] == 0);
    }
    assert_eq!(unreached, []);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..3 {
        assert_eq!(run_tables(seed, false), run_tables(seed, false));
    }
}

#[test]
fn no_read_is_served_after_the_lease_has_ended() {
    // A client is cut off together with a node, so neither hears that the tablets have moved.
    for seed in 0..4 {
        let mut world = busy(Shape::new(Memory, 1), seed);
        let node = party(world.table().tablets[0].assignment.node);
        let cut = Fault::partition(&[node, world.parties() - 1], world.parties());
        world.inflict(&cut);
        world.run_for(8000 * MS);
        world.heal(cut);
        assert_eq!(world.judge_tables(), Ok(()), "seed {seed}");
    }
}

#[test]
fn partitions_move_when_only_the_way_between_a_tablet_and_an_indexlet_is_cut() {
    let pairs = |world: &World| {
        let table = world.table();
        let tablets =
            Vec::from_iter(table.tablets.iter().map(|tablet| party(tablet.assignment.node)));
        let indexlets = table.indexlets().map(|(_, indexlet)| party(indexlet.assignment.node));
        Vec::from_iter(indexlets.flat_map(|one| tablets.iter().map(move |&other| [one, other])))
    };
    let mut tried = 0;
    for seed in 0..12 {
        let mut world = busy(Shape::new(Memory, 2), seed);
        let watched = [world.sequencers()[0], world.controller().unwrap()];
        let is_unwatched = |pair: &[Party; 2]| !pair.iter().any(|node| watched.contains(node));
        let mut cuts = pairs(&world).into_iter().filter(is_unwatched);
        let Some([one, other]) = cuts.find(|[one, other]| one != other) else { continue };
        let cut = Fault::Cut(vec![(one, other), (other, one)]);
        world.inflict(&cut);
        let is_repaired = |world: &mut World| {
            pairs(world).iter().all(|&pair| pair != [one, other] && pair != [other, one])
        };
        assert!(world.run_until(5000 * MS, is_repaired), "seed {seed}");
        world.heal(cut);
        assert_eq!(world.judge_tables(), Ok(()), "seed {seed}");
        tried += 1;
    }
    assert!(tried >= 3, "{tried}");
}

/// Returns what a replaced tablet tells an indexlet, if the seed has a trim overtake its loading.
fn overtake_a_loading(seed: u64) -> Option<Vec<u8>> {
    let shape = Shape { nodes: 5, ..Shape::new(Memory, 1) };
    let tables = tailrace_tables::Tuning { checkpoint_bytes: 1 << 10, ..shape.tables };
    let mut world = busy(Shape { tables, ..shape }, seed);
    // The next leader has no replica.
    world.inflict(&Fault::Crash(vec![LEADER], Crash::Kill));
    world.run_for(2000 * MS);
    world.start(LEADER);
    assert!(world.run_until(60_000 * MS, World::is_whole));
    let replicas = Vec::from_iter(world.state().replicas().map(|endpoint| party(endpoint.node)));
    let taken = [&replicas[..], &world.sequencers()].concat();
    let mut nodes = world.table().tablets.iter().map(|tablet| party(tablet.assignment.node));
    let (node, view) = (nodes.find(|node| !taken.contains(node))?, world.state().view.number);

    // It takes its stream over, reaches no shard, and then does not hear that it is replaced.
    let holds = Vec::from_iter(replicas.iter().map(|&replica| Fault::Hold(node, replica)));
    let all = Fault::Crash(Vec::from_iter(0..5), Crash::CleanStop);
    holds.iter().chain([&all]).for_each(|fault| world.inflict(fault));
    world.heal(all);
    assert!(world.run_until(60_000 * MS, |world| world.state().view.number > view));
    world.run_for(120 * MS);
    let tablet = *world.table().tablets.iter().find(|tablet| tablet.assignment.node == id(node))?;
    let from = world.table().indexlets().find(|(_, indexlet)| !indexlet.is_leaving())?.1.epoch;
    world.inflict(&Fault::DeafCore(node));
    world.run_for(20_000 * MS);

    let client = world.add_client(Paths { locals: Vec::new(), direct: true }, 1000);
    let link = world.open_bare(client, tablet.assignment.endpoint(), Some(id(LEADER)));
    let to = Address { epoch: tablet.epoch, ..Address::default() };
    world.session_and_outbox(client).1.send(
        link,
        ViewNumber(0),
        &Gather { to, from, hash: 0 },
        &[],
    );
    world.run_for(100 * MS);
    // One whose stream is empty has opened without a shard.
    let is_loading = world.bare_frames(client, link).is_empty();
    take_counts();
    holds.into_iter().for_each(|hold| world.heal(hold));
    world.run_for(100 * MS);
    let is_overtaken = take_counts()[Rare::ReaderToldOfTrim as usize] > 0;
    world.run_for(500 * MS);
    (is_loading && is_overtaken).then(|| world.bare_frames(client, link).into())
}

#[test]
fn a_tablet_whose_loading_is_overtaken_by_its_successors_trim_never_opens() {
    assert_eq!((0..100).find_map(overtake_a_loading), Some(Vec::new()));
}

#[test]
fn in_disk_mode_no_acknowledged_write_is_lost_when_power_fails_everywhere_again_and_again() {
    let shape = Shape::new(Disk, 1);
    let tables =
        tailrace_tables::Tuning { checkpoint_bytes: 1 << 10, slice_rows: 1, ..shape.tables };
    take_counts();
    for seed in 0..4 {
        let mut world = busy(Shape { tables, ..shape }, seed);
        for _ in 0..4 {
            let outage = Fault::Crash(vec![LEADER, FOLLOWER, SPARE], Crash::PowerLoss);
            world.inflict(&outage);
            world.heal(outage);
            world.run_for(3000 * MS);
        }
        assert_eq!(world.judge_tables(), Ok(()), "seed {seed}");
        assert!(world.table_history().rollbacks.is_empty());
    }
    assert!(take_counts()[Rare::CheckpointReleased as usize] > 0);
}

#[test]
fn after_a_gap_every_indexlet_is_rebuilt_and_equals_a_scan() {
    take_counts();
    for seed in 0..4 {
        let mut world = busy(Shape::new(Memory, 1), seed);
        let last = Tables::of(world.state()).last_number;
        let outage = Fault::Crash(vec![LEADER, FOLLOWER, SPARE], Crash::PowerLoss);
        world.inflict(&outage);
        world.heal(outage);
        assert_eq!(world.judge_tables(), Ok(()), "seed {seed}");
        assert_eq!(world.table_history().rollbacks.len(), 1);
        assert!(world.table().indexlets().all(|(_, indexlet)| indexlet.backup.0 > last));
    }
    assert!(take_counts()[Rare::IndexletRebuilt as usize] > 0);
}

#[test]
fn a_write_that_a_gap_may_have_taken_is_not_applied_again() {
    let nodes = [LEADER, FOLLOWER, SPARE];
    for seed in 0..12 {
        let mut world = busy(Shape::new(Memory, 1), seed);
        // Others read its writes, while it hears of none. They die before they are ordered.
        let client = world.parties() - 1;
        let holds = nodes.map(|node| Fault::Hold(node, client));
        holds.iter().for_each(|hold| world.inflict(hold));
        world.rush_clients();
        world.run_for(3 * MS);
        let outage = Fault::Crash(nodes.into(), Crash::Kill);
        world.inflict(&outage);
        nodes.iter().for_each(|&node| world.inflict(&Fault::Reset(client, Some(node))));
        holds.into_iter().chain([outage]).for_each(|fault| world.heal(fault));
        assert_eq!(world.judge_tables(), Ok(()), "seed {seed}");
        assert_eq!(world.table_history().rollbacks.len(), 1);
    }
}

#[test]
fn no_changed_frame_makes_a_table_host_or_its_client_panic() {
    let mut refused = 0;
    for seed in 0..40 {
        let mut world = busy(Shape::new([Disk, Memory][seed % 2], 1), seed as u64);
        world.garble([10, 50, 300][seed / 2 % 3]);
        for victim in [LEADER, FOLLOWER, SPARE] {
            world.run_for(1500 * MS);
            world.inflict(&Fault::Crash(vec![victim], Crash::Kill));
            world.start(victim);
        }
        refused += world.refused_frames();
    }
    assert!(refused > 100, "{refused}");
}

#[test]
fn once_a_drop_returns_not_even_a_node_that_is_cut_off_serves_the_rows() {
    use tailrace_client_machines::jobs::Job;
    use tailrace_tables_session::{Gets, TableAdmin, TableRequest, TableSpec};

    let mut world = World::new(Shape::new(Memory, 1), 1);
    let [admin, reader] =
        [1000, 5].map(|ticks| world.add_client(Paths { locals: Vec::new(), direct: true }, ticks));
    let administer = |world: &mut World, client, request| {
        world.await_job(client, |session| TableAdmin::start(session, request)).unwrap().unwrap()
    };
    let spec = TableSpec {
        name: "t".into(),
        key_field: None,
        tablets: Some(3),
        tablet_bytes: 1 << 30,
        ttl_ns: None,
    };
    world.run_for(1500 * MS);
    administer(&mut world, admin, TableRequest::CreateTable(spec));
    world.await_job(reader, CatchingUp::start).unwrap().unwrap();
    let table = Tables::of(world.state()).named("t").unwrap().clone();
    let mut keys = (0..u8::MAX).map(|byte| [byte]);
    let host_of = |key: &[u8; 1]| {
        party(table.tablets[table.tablet_of(tailrace_tables_session::hash(key))].assignment.node)
    };
    let key = keys.find(|key| host_of(key) == FOLLOWER).unwrap();
    let is_served = |world: &mut World| {
        let mut get = Gets::start(world.session(reader), table.id, [&key[..]]).unwrap();
        let mut result = None;
        assert!(world.run_until(60_000 * MS, |world| {
            result = get.poll(world.session(reader));
            result.is_some()
        }));
        result.unwrap().is_ok()
    };
    assert!(is_served(&mut world));
    world.inflict(&Fault::partition(&[FOLLOWER, reader], world.parties()));
    administer(&mut world, admin, TableRequest::DropTable(table.id));
    assert!(!is_served(&mut world));
}
