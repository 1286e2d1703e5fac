//! Faults that similar systems have shipped, each with the right behaviour. Those that need real
//! processes are in the `cluster` tests of the binary.

use tailrace_client_machines::{Answer, Fate, Query};
use tailrace_sim::Fault::{
    self, Cut, FailedWrite, Flip, FullDisk, Hold, HungDisk, Pause, SlowDisk, Wipe,
};
use tailrace_sim::{Crash, MS, Moment, Rare, Shape, World, take_counts};
use tailrace_ssd::{FileId, RunId};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::Service;
use tailrace_wire::message::CheckTail;
use tailrace_wire::*;

use crate::scene::*;

const ALL: [usize; 3] = [LEADER, FOLLOWER, SPARE];

/// A cluster under load, for faults that the checkers judge.
fn busy(shape: Shape, seed: u64) -> World {
    let mut world = World::new(shape, seed);
    world.add_workloads();
    world.run_for(2000 * MS);
    world
}

#[test]
fn storage_power_fails_everywhere_just_after_an_ack() {
    let mut scene = Scene::new(Disk);
    for count in 1..=5 {
        scene.append(&[count]);
        scene.restart(&ALL, Crash::PowerLoss);
        assert_eq!(scene.values(), Vec::from_iter((1..=count).map(|value| vec![value])));
    }
}

#[test]
fn storage_the_last_write_is_cut_short_or_zeroed_then_restart_append_restart() {
    let mut scene = Scene::of(Shape::new(Disk, 0));
    let mut acknowledged = Vec::new();
    take_counts();
    for round in 0..30 {
        scene.append(&[round]);
        acknowledged.push(vec![round]);
        // A write that fails leaves some of its sectors as they were, or zeroed.
        scene.inflict(&FailedWrite(0));
        scene.submit(&[0xff; 9000]);
        scene.world.inflict(&Fault::ClientCrash(scene.client));
        scene.restart(&[0], Crash::PowerLoss);
        scene.open_writer();
    }
    assert!(take_counts()[Rare::TornTailCut as usize] > 0);
    let (whole, small): (Vec<_>, _) =
        scene.values().into_iter().partition(|value| *value == [0xff; 9000]);
    assert!(small == acknowledged && whole.len() < 30);
}

#[test]
fn storage_one_bit_flips_in_a_segment_in_padding_or_in_metadata() {
    let shape = Shape::new(Disk, 1);
    let tuning = tailrace_dataplane_machines::Tuning {
        segment_bytes: 64 << 10,
        journal_bytes: 256 << 10,
        ..shape.tuning
    };
    let (first, second) = (RunId::first(Position(0)), 1);
    for (service, file, at) in [
        (SHARD, FileId::Segment(first, 0), 3),
        (SHARD, FileId::Segment(first, 0), 1000),
        (SHARD, FileId::Segment(first, 0), 4000),
        (SHARD, FileId::Segment(first, second), 5000),
        (SHARD, FileId::Index(first, 0), 50),
        (Service::Sequencer, FileId::Journal, 40),
        (Service::Sequencer, FileId::Checkpoint(0), 40),
        (Service::Sequencer, FileId::Checkpoint(1), 40),
    ] {
        let mut scene = Scene::of(Shape { tuning, ..shape });
        let values: Vec<_> = (0..50).map(|index| vec![index; 3000]).collect();
        for value in &values {
            scene.append(value);
            scene.run_for(25 * MS);
        }
        scene.crash(&ALL, Crash::CleanStop);
        scene.inflict(&Flip(LEADER, service, file, at));
        scene.restart(&ALL, Crash::CleanStop);
        assert!(scene.values() == values, "{file} at {at}");
        // The scrub repairs it unasked, so that the other replica can be lost.
        scene.run_for(10_000 * MS);
        assert_eq!(scene.replicas(), [SPARE, LEADER]);
        scene.inflict(&Wipe(SPARE));
        assert!(scene.values() == values, "{file} at {at}");
    }
}

#[test]
fn storage_the_disk_fills_then_restart_while_full_then_free_some_space() {
    let mut scene = Scene::new(Disk);
    scene.append(&[0; 100_000]);
    scene.run();
    scene.inflict(&FullDisk(SPARE));
    let mut written = 1;
    let fill = |scene: &mut Scene, written: &mut u64| {
        scene.append_until_disk_full();
        let Answer::WriterClosed(last) = scene.ask(Query::CloseWriter(scene.writer)) else {
            panic!()
        };
        scene.open_writer();
        *written += last.0;
    };
    fill(&mut scene, &mut written);
    written -= 1;
    assert!(scene.control_status(SPARE).unwrap().disk_full);
    assert_eq!(scene.values().len() as u64, written);

    scene.restart(&ALL, Crash::CleanStop);
    fill(&mut scene, &mut written);
    assert_eq!(scene.values().len() as u64, written);

    scene.heal(FullDisk(SPARE));
    scene.await_that(|world| !world.control_status(SPARE).unwrap().disk_full);
    scene.run();
    scene.append(b"again");
    assert_eq!(scene.values().len() as u64, written + 1);
}

#[test]
fn storage_a_write_or_sync_fails_once() {
    let mut scene = Scene::of(Shape::new(Disk, 0));
    scene.inflict(&FailedWrite(0));
    let entry = scene.submit(b"a");
    scene.run_for(5000 * MS);
    assert_eq!(
        (scene.result(entry), scene.boot(0)),
        (None, None),
        "no ack, and the node has ended"
    );

    let mut scene = Scene::new(Disk);
    scene.inflict(&FailedWrite(FOLLOWER));
    scene.append(b"a");
    assert_eq!((scene.sequencers(), scene.boot(FOLLOWER)), (vec![LEADER, SPARE], None));
}

#[test]
fn recovery_kill_restart_append_reuses_no_position_or_offset() {
    for (durability, faults) in [(Memory, 0), (Memory, 1), (Disk, 0), (Disk, 1)] {
        let (mut scene, mut places) = (Scene::of(Shape::new(durability, faults)), Vec::new());
        for _ in 0..4 {
            let entry = scene.submit_entry(&[b"a"], true);
            let outcome =
                scene.world.session(scene.client).writer(scene.writer).take_outcome(entry).unwrap();
            places.push((outcome.position, outcome.offset));
            scene.restart(&ALL[..=2 * faults], Crash::Kill);
            scene.open_writer();
        }
        assert!(
            places.is_sorted_by(|earlier, later| earlier.0 < later.0 && earlier.1 < later.1),
            "{places:?}"
        );
    }
}

#[test]
fn recovery_a_node_comes_back_with_an_empty_directory() {
    let mut scene = Scene::new(Disk);
    scene.append(b"a");
    let before = scene.state().members[&id(LEADER)].incarnation;
    scene.crash(&[FOLLOWER], Crash::Kill);
    scene.inflict(&Wipe(LEADER));
    scene.start(LEADER);
    // It neither votes nor passes for a source.
    scene.run_for(10_000 * MS);
    assert_eq!((scene.controller(), scene.state().attempt), (None, ViewNumber(1)));
    scene.start(FOLLOWER);
    scene.await_that(|world| world.is_whole());
    assert_ne!(scene.state().members[&id(LEADER)].incarnation, before);
    scene.crash(&[SPARE], Crash::Kill);
    scene.append(b"b");
    assert_eq!(scene.values(), [b"a", b"b"]);
}

#[test]
fn recovery_a_second_failure_during_recovery_or_a_lost_seal() {
    let moments = [
        Moment::Numbering,
        Moment::Sealing,
        Moment::Installing,
        Moment::Committing,
        Moment::Starting,
    ];
    for (seed, moment) in (0..).zip(moments.repeat(6)) {
        let mut world = busy(Shape::new([Disk, Memory][seed % 2], 2), seed as u64);
        // The first failure: the leader is cut off from the controller, and never hears the seal.
        let cut = Cut(vec![(LEADER, 4), (4, LEADER)]);
        world.inflict(&cut);
        world.set_trap(moment, |node| Fault::Crash(vec![node], Crash::PowerLoss));
        world.run_for(3000 * MS);
        assert!((0..5).any(|node| world.boot(node).is_none()), "{moment:?} never came");
        world.heal(cut);
        (0..5).for_each(|node| world.start(node));
        assert_eq!((world.judge(), &world.state().gaps[..]), (Ok(()), &[][..]), "{moment:?}");
    }
}

#[test]
fn recovery_the_leader_is_paused_replaced_then_resumed() {
    let mut scene = Scene::new(Memory);
    scene.append(b"a");
    scene.inflict(&Pause(LEADER));
    let (stale, writer) = scene.switch_client(None, 1000);
    scene.append(b"b");
    // It wakes up without any news of its fall.
    scene.inflict(&Fault::partition(&[LEADER], 3));
    scene.heal(Pause(LEADER));
    (scene.client, scene.writer) = (stale, writer);
    let query = CheckTail { request: RequestId(1), stream: StreamId::LOG };
    let link = scene.offer(None, (LEADER, Service::Sequencer), 1, query, &[]);
    scene.run_for(5000 * MS);
    assert_eq!(scene.bare_frames(stale, link).len(), 0);
    scene.append(b"c");
    assert_eq!(scene.values(), [b"a", b"b", b"c"]);
}

#[test]
fn recovery_a_disk_hangs_or_one_replica_is_merely_slow() {
    for (durability, node) in
        [Disk, Memory].into_iter().flat_map(|mode| ALL.map(|node| (mode, node)))
    {
        for fault in [HungDisk(node), SlowDisk(node)] {
            let mut scene = Scene::new(durability);
            // In memory mode a follower writes too seldom for slowness to show.
            let shows = durability == Disk || node != FOLLOWER || matches!(fault, HungDisk(_));
            scene.inflict(&fault);
            let began = scene.now();
            while scene.now() < began + 12_000 * MS {
                scene.append(b"a");
                scene.run_for(20 * MS);
            }
            let is_in_use = scene.sequencers().contains(&node) || scene.replicas().contains(&node);
            assert_eq!(is_in_use, !shows, "{fault:?} in {durability} mode");
            let entry = scene.submit(b"quick again");
            assert_eq!(scene.result(entry), Some(Ok(())));
        }
    }
}

#[test]
fn recovery_a_sequencer_behind_a_slow_network_is_evicted() {
    for node in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Memory);
        scene.inflict(&Fault::SlowNetwork(node));
        scene.await_that(|world| !world.sequencers().contains(&node));
        assert!(!scene.state().is_down(id(node)));
    }
}

#[test]
fn client_an_ack_is_lost_the_view_changes_and_the_client_retries() {
    for (victim, is_ordered) in
        [(LEADER, false), (LEADER, true), (FOLLOWER, false), (FOLLOWER, true)]
    {
        let mut scene = Scene::new(Memory);
        scene.world.inflict(&Hold(victim, scene.client));
        let entry = scene.submit(b"once");
        scene.run_for(if is_ordered { 100 * MS } else { 0 });
        assert_eq!(scene.result(entry), None);
        scene.crash(&[victim], Crash::PowerLoss);
        scene.await_result(entry).unwrap();
        assert_eq!(scene.values(), [b"once"]);
    }
}

#[test]
fn client_no_node_answers() {
    let mut scene = Scene::new(Memory);
    scene.switch_client(None, 10);
    scene.append(b"a");
    ALL.iter().for_each(|&node| scene.inflict(&Pause(node)));
    let (began, sent) = (scene.now(), scene.submit(b"sent"));
    scene.world.inflict(&Fault::Reset(scene.client, Some(LEADER)));
    let unsent = scene.submit(b"never sent");
    assert_eq!(scene.await_result(sent).unwrap_err().1, Fate::Unknown);
    assert_eq!(scene.await_result(unsent).unwrap_err().1, Fate::NotWritten);
    assert!((1000..1200).contains(&((scene.now() - began) / MS)));
}

#[test]
fn client_leaves_a_dead_local_agent_for_another_path() {
    for fault in [Fault::Crash(vec![LEADER], Crash::Kill), Pause(LEADER)] {
        let mut scene = Scene::new(Memory);
        scene.switch_client(Some(LEADER), 1000);
        scene.inflict(&Hold(FOLLOWER, LEADER));
        let entry = scene.submit(b"once");
        scene.inflict(&fault);
        scene.await_result(entry).unwrap();
        assert_eq!(scene.world.session(scene.client).local(), None);
        assert_eq!(scene.values(), [b"once"]);
    }
}
