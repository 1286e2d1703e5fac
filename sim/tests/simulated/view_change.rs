//! The view change, rule by rule.

use tailrace_client_machines::{Failure, Fate, Query};
use tailrace_sim::Fault::{Cut, Hold, HungDisk, Pause, Wipe};
use tailrace_sim::{Crash, Fault, MS, Moment, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::control::{Directive, Task};
use tailrace_wire::*;

use crate::scene::*;

const ALL: [usize; 3] = [LEADER, FOLLOWER, SPARE];

#[test]
fn a_broken_connection_is_a_failure_at_once_and_silence_within_the_timeout() {
    for (fault, soonest, latest) in
        [(Fault::Crash(vec![LEADER], Crash::Kill), 0, 3), (Pause(LEADER), 400, 550)]
    {
        let mut scene = Scene::new(Memory);
        let began = scene.now();
        scene.inflict(&fault);
        scene.await_that(|world| world.sequencers() == [FOLLOWER, SPARE]);
        assert!(
            (soonest..=latest).contains(&((scene.now() - began) / MS)),
            "{}",
            scene.now() - began
        );
    }
}

#[test]
fn the_new_order_is_the_sources_ordered_entries_and_then_its_pending_ones() {
    let mut scene = Scene::new(Memory);
    scene.submit_entry(&[b"ordered"], true);
    scene.inflict(&Hold(LEADER, FOLLOWER));
    scene.append(b"pending");
    scene.world.inflict(&Fault::ClientCrash(scene.client));
    scene.crash(&[LEADER], Crash::Kill);
    assert_eq!(scene.values(), [&b"ordered"[..], b"pending"]);
}

#[test]
fn acks_from_different_views_do_not_add_up() {
    let mut scene = Scene::new(Memory);
    let client = scene.client;
    scene.append(b"a");
    scene.inflict(&Hold(client, FOLLOWER));
    let entry = scene.submit(b"b");
    scene.crash(&[LEADER], Crash::Kill);
    scene.run();
    assert_eq!((scene.sequencers(), scene.result(entry)), (vec![FOLLOWER, SPARE], None));
    scene.heal(Hold(client, FOLLOWER));
    scene.await_result(entry).unwrap();
}

#[test]
fn a_member_installs_only_the_view_that_it_has_promised_and_only_once() {
    let mut scene = Scene::new(Memory);
    scene.append(b"a");
    scene.restart(&[FOLLOWER], Crash::Kill);
    scene.run_for(1000 * MS);
    scene.inflict(&Hold(LEADER, SPARE));
    scene.append(b"b");
    let (view, sequencers) = (scene.state().view.number, scene.sequencers());
    for (node, view) in sequencers
        .iter()
        .flat_map(|&node| [1, view.0, view.0 + 1].map(|view| (node, ViewNumber(view))))
    {
        let boot = scene.boot(node).unwrap();
        let (streams, writers, timestamp) = Default::default();
        let gap =
            Some(Gap { view, from: Position(0), until: Position(9), streams, writers, timestamp });
        scene.direct(
            node,
            Directive::Task(Task::Install { view, boot, source: id(node), source_boot: boot, gap }),
        );
    }
    scene.heal(Hold(LEADER, SPARE));
    scene.append(b"c");
    assert_eq!((scene.values().len(), scene.state().attempt), (3, view));
}

#[test]
fn with_too_few_nodes_appends_stop_and_the_status_says_why() {
    let mut scene = Scene::new(Memory);
    scene.crash(&[FOLLOWER, SPARE], Crash::Kill);
    let entry = scene.submit(b"a");
    scene.run_for(5000 * MS);
    assert_eq!(scene.result(entry), None);
    assert!(
        scene.control_status(LEADER).unwrap().trouble.as_ref().unwrap().ends_with("nodes 2, 3")
    );
    scene.start(SPARE);
    scene.await_result(entry).unwrap();
}

#[test]
fn the_controller_moves_to_a_node_without_a_sequencer() {
    let mut scene = Scene::new(Memory);
    scene.crash(&[LEADER], Crash::Kill);
    scene.append(b"a");
    assert_eq!((scene.sequencers(), scene.controller()), (vec![FOLLOWER, SPARE], Some(SPARE)));
    scene.start(LEADER);
    scene.await_that(|world| world.controller() == Some(LEADER));
    scene.run_for(5000 * MS);
    assert_eq!((scene.state().attempt, scene.controller()), (ViewNumber(2), Some(LEADER)));
}

#[test]
fn a_controller_is_elected_however_slow_the_votes_are() {
    for seed in 0..30 {
        let mut world = tailrace_sim::World::new(Shape::new(Memory, 1), seed);
        world.run_for(1000 * MS);
        for fault in
            ALL.into_iter().flat_map(|node| [Fault::SlowDisk(node), Fault::SlowNetwork(node)])
        {
            world.inflict(&fault);
        }
        world.inflict(&Fault::Crash(vec![SPARE], Crash::Kill));
        assert!(
            world.run_until(30_000 * MS, |world| world.state().is_down(id(SPARE))),
            "seed {seed}"
        );
    }
}

#[test]
fn a_node_that_is_cut_off_unseats_no_controller() {
    let mut scene = Scene::of(Shape::new(Memory, 2));
    let cut = Fault::partition(&[3], 5);
    scene.inflict(&cut);
    scene.run_for(5000 * MS);
    scene.heal(cut);
    assert!(!scene.run_until(5000 * MS, |world| world.controller() != Some(4)));
}

#[test]
fn a_leader_and_a_follower_that_cannot_reach_each_other_are_parted() {
    let mut scene = Scene::new(Memory);
    scene.inflict(&Cut(vec![(LEADER, FOLLOWER), (FOLLOWER, LEADER)]));
    scene.append(b"a");
    assert_eq!(scene.values(), [b"a"]);
    assert_eq!(scene.sequencers(), [LEADER, SPARE]);
}

#[test]
fn a_replaced_replica_holds_nothing_up_and_copies_the_history() {
    let mut scene = Scene::new(Memory);
    (0..50).for_each(|_| scene.append(&[7; 100_000]));
    scene.run();
    scene.inflict(&Wipe(SPARE));
    scene.append(b"new");
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    assert_eq!(scene.replicas(), [FOLLOWER, LEADER]);
    scene.start(SPARE);
    scene.await_that(|world| world.is_whole());
    scene.inflict(&Wipe(LEADER));
    assert_eq!(scene.values().len(), 51);
}

#[test]
fn a_clean_stop_of_all_loses_nothing_in_memory_mode() {
    let mut scene = Scene::new(Memory);
    scene.append(b"still pending");
    scene.restart(&ALL, Crash::CleanStop);
    scene.append(b"b");
    assert_eq!(scene.values(), [&b"still pending"[..], b"b"]);
}

#[test]
fn a_gap_begins_after_the_last_whole_entry() {
    // The second shard is on the sequencers' nodes, and the first has a replica on the spare.
    let mut scene = Scene::of(Shape { shards: 2, ..Shape::new(Memory, 1) });
    scene.append(b"kept");
    scene.run();
    [LEADER, FOLLOWER].iter().for_each(|&node| scene.inflict(&HungDisk(node)));
    scene.submit_entry(&[&b"on both shards"[..]; 100], false);
    scene.run_for(40 * MS);
    scene.crash(&ALL, Crash::PowerLoss);
    [LEADER, FOLLOWER].iter().for_each(|&node| scene.heal(HungDisk(node)));
    scene.restart(&ALL, Crash::Kill);
    let (records, gaps) = scene.read();
    assert_eq!((records.len(), gaps), (1, vec![(1, 100_000_000)]));
}

#[test]
fn a_gap_takes_no_records_that_a_hung_disk_may_have() {
    let mut scene = Scene::of(Shape { nodes: 5, ..Shape::new(Memory, 1) });
    scene.append(b"kept");
    scene.run();
    let (all, replicas) = (Vec::from_iter(0..5), scene.replicas());
    scene.crash(&all, Crash::Kill);
    replicas.iter().for_each(|&node| scene.inflict(&HungDisk(node)));
    all.iter().for_each(|&node| scene.start(node));
    scene.run_for(20_000 * MS);
    replicas.iter().for_each(|&node| scene.heal(HungDisk(node)));
    scene.await_that(|world| world.is_whole());
    assert_eq!(scene.state().gaps[0].from, Position(1));
}

#[test]
fn an_old_copy_that_has_a_member_down_still_gives_that_a_moment_to_start() {
    let mut scene = Scene::new(Disk);
    scene.append(b"first");
    scene.crash(&[FOLLOWER], Crash::CleanStop);
    scene.run_for(1000 * MS);
    scene.copy_directory(LEADER);
    scene.crash(&[SPARE], Crash::CleanStop);
    scene.start(FOLLOWER);
    scene.append(b"second");
    scene.run_for(1000 * MS);
    scene.crash(&[LEADER, FOLLOWER], Crash::CleanStop);
    scene.inflict(&Fault::GoBack(LEADER));
    [LEADER, SPARE].iter().for_each(|&node| scene.start(node));
    scene.run_for(1500 * MS);
    scene.start(FOLLOWER);
    assert_eq!(scene.values(), [&b"first"[..], b"second"]);
}

#[test]
fn a_member_that_does_not_return_is_waited_for_until_its_loss_is_accepted() {
    let mut scene = Scene::new(Memory);
    assert!(!scene.accept_loss());
    scene.append(b"kept");
    scene.run();
    scene.append(b"lost");
    scene.crash(&ALL, Crash::Kill);
    [LEADER, SPARE].iter().for_each(|&node| scene.start(node));
    scene.run_for(1500 * MS);
    assert_eq!(scene.controller(), None);
    assert!(!scene.accept_loss());
    scene.run_for(10_000 * MS);
    assert!(scene.trouble().starts_with("only node 2 may still have"), "{}", scene.trouble());
    assert_eq!(scene.try_ask(Query::CheckTail(StreamId::LOG), 1000 * MS), None);

    assert!(scene.accept_loss());
    let entry = scene.submit(b"of a closed writer");
    assert_eq!(
        scene.await_result(entry),
        Err((Failure::Refused(Refusal::WriterLost), Fate::Unknown))
    );
    scene.open_writer();
    scene.append(b"new");
    let (records, gaps) = scene.read();
    let places: Vec<_> =
        records.iter().map(|(header, _)| (header.position.0, header.offset.0)).collect();
    assert_eq!((places, gaps), (vec![(0, 0), (100_000_000, 100_000_000)], vec![(1, 100_000_000)]));
}

#[test]
fn in_disk_mode_there_is_no_gap_without_the_operators_word() {
    let mut scene = Scene::of(Shape { nodes: 5, ..Shape::new(Disk, 1) });
    scene.append(b"a");
    scene.run();
    [LEADER, FOLLOWER].iter().for_each(|&node| scene.inflict(&Wipe(node)));
    [LEADER, FOLLOWER].iter().for_each(|&node| scene.start(node));
    scene.run_for(10_000 * MS);
    assert!(
        scene.trouble().starts_with("every journal of view 1") && scene.state().gaps.is_empty()
    );
    assert!(scene.accept_loss());
    scene.await_that(|world| world.is_whole());
    assert_eq!(scene.state().gaps[0].from, Position(1));
}

#[test]
fn an_install_that_hangs_is_given_up_for_another_member() {
    let mut scene = Scene::of(Shape { nodes: 5, ..Shape::new(Disk, 1) });
    scene.set_trap(Moment::Numbering, |_| HungDisk(2));
    scene.crash(&[LEADER], Crash::Kill);
    scene.append(b"a");
    assert_eq!((scene.sequencers(), scene.state().attempt), (vec![FOLLOWER, 3], ViewNumber(3)));
}

#[test]
fn after_a_gap_the_only_node_with_the_names_is_waited_for_even_if_it_fails_again() {
    let mut scene =
        Scene::of(tailrace_sim::Shape { nodes: 3, ..tailrace_sim::Shape::new(Memory, 0) });
    scene.append(b"a");
    scene.run();
    scene.set_trap(tailrace_sim::Moment::Installing, |_| Fault::Crash(vec![LEADER], Crash::Kill));
    scene.crash(&[LEADER], Crash::Kill);
    scene.start(LEADER);
    scene.run_for(5000 * MS);
    assert!(scene.trouble().contains("the latest names"), "{}", scene.trouble());
    scene.start(LEADER);
    let found = scene.ask(Query::FindStream { name: "s".into(), create: false });
    assert_eq!(found, tailrace_client_machines::Answer::StreamFound(scene.stream));
}
