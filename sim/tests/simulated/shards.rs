//! Adding and retiring shards, rule by rule.

use tailrace_client_machines::{Paths, ReadRange, Step};
use tailrace_sim::Fault::{self, FullDisk, Hold, HungDisk};
use tailrace_sim::{Crash, MS, Moment, Party, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::Service;
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::*;

use crate::scene::*;

const ALL: [usize; 3] = [LEADER, FOLLOWER, SPARE];

pub fn add_on(nodes: &[Party]) -> AdminRequest {
    AdminRequest::AddShard { nodes: nodes.iter().copied().map(id).collect(), external_store: None }
}

impl Scene {
    pub fn outcome(&mut self, request: AdminRequest) -> AdminResponse {
        let controller = self.controller().unwrap();
        self.admin_request(controller, request).err().unwrap_or_else(|| {
            self.await_that(|world| world.admin_response(controller).is_some());
            self.admin_response(controller).unwrap().clone()
        })
    }

    pub fn retire_shard(&mut self, shard: u16) {
        assert_eq!(
            self.outcome(AdminRequest::RetireShard(ShardId(shard))),
            AdminResponse::Shard(ShardId(shard))
        );
        self.await_that(|world| world.state().layout.shard(ShardId(shard)).is_retired());
    }

    #[track_caller]
    pub fn assert_refused(&mut self, request: AdminRequest, expected: &str) {
        let outcome = self.outcome(request);
        assert!(
            matches!(&outcome, AdminResponse::Refused(why) if why.contains(expected)),
            "{outcome:?}"
        );
    }

    /// Appends the numbers as records, in one entry.
    pub fn append_numbers(&mut self, numbers: std::ops::Range<u32>) {
        let values = Vec::from_iter(numbers.map(u32::to_le_bytes));
        let entry = self.submit_entry(&Vec::from_iter(values.iter().map(|value| &value[..])), true);
        self.await_result(entry).unwrap();
    }

    #[track_caller]
    pub fn assert_has_numbers(&mut self, count: u32) {
        assert_eq!(self.values(), Vec::from_iter((0..count).map(u32::to_le_bytes)));
    }

    fn positions(&self, shard: u16) -> (u64, u64) {
        let positions = &self.state().layout.shard(ShardId(shard)).positions;
        (positions.start.0, positions.end.0)
    }

    fn has_files(&self, node: Party, shard: u16) -> bool {
        !self.files(node, Service::Shard(ShardId(shard))).is_empty()
    }
}

#[test]
fn a_shard_begins_behind_the_ordered_entries_and_before_the_pending_ones() {
    let mut scene = Scene::new(Memory);
    scene.append_numbers(0..100);
    let values = Vec::from_iter((100..300).map(u32::to_le_bytes));
    scene.submit_entry(&Vec::from_iter(values.iter().map(|value| &value[..])), false);
    assert_eq!(scene.outcome(add_on(&[])), AdminResponse::Shard(ShardId(1)));
    assert_eq!((scene.positions(1).0, scene.state().view.number), (100, ViewNumber(2)));
    scene.assert_has_numbers(300);
    scene.run();
    // The follower had no replica, and the spare is no sequencer.
    assert_eq!(ALL.map(|node| scene.has_files(node, 1)), [false, true, true]);
}

#[test]
fn a_reader_that_follows_the_log_finds_a_new_shard() {
    let mut scene = Scene::new(Memory);
    let (stream, client) =
        (scene.stream, scene.add_client(Paths { locals: Vec::new(), direct: true }, 1000));
    let range = ReadRange { stream, from: Offset(0), until: Offset::MAX, tail: Position::MAX };
    let (reader, mut merge) = scene.session(client).add_reader(range);
    scene.append_numbers(0..10);
    scene.outcome(add_on(&[]));
    scene.retire_shard(0);
    scene.append_numbers(10..300);
    scene.await_that(|world| {
        loop {
            match merge.step() {
                Step::Ready(_) => _ = merge.take(),
                Step::Starved if world.session(client).refill(reader, &mut merge).is_some() => {}
                Step::Starved => return merge.next_offset() == Offset(300),
                step => panic!("{step:?}"),
            }
        }
    });
}

#[test]
fn a_retired_shard_takes_no_more_and_its_replicas_are_still_replaced() {
    let mut scene = Scene::of(Shape { shards: 2, ..Shape::new(Disk, 1) });
    scene.append_numbers(0..200);
    scene.retire_shard(0);
    assert_eq!(scene.positions(0), (0, 200));
    scene.append_numbers(200..400);
    scene.crash(&[LEADER], Crash::Kill);
    scene.await_that(|world| {
        world
            .state()
            .layout
            .replica(ShardId(0), id(FOLLOWER))
            .is_some_and(|replica| replica.complete)
    });
    scene.inflict(&Fault::Wipe(LEADER));
    scene.start(LEADER);
    scene.await_that(|world| world.is_whole());
    scene.crash(&[SPARE], Crash::Kill);
    scene.assert_has_numbers(400);
    let view = scene.state().attempt;
    scene.await_that(|world| world.controller().is_some());
    scene.retire_shard(0);
    assert_eq!((scene.positions(0), scene.state().attempt), ((0, 200), view));
}

#[test]
fn another_controller_finishes_a_retirement() {
    let mut scene = Scene::of(Shape { shards: 2, ..Shape::new(Memory, 1) });
    scene.append_numbers(0..200);
    scene.set_trap(Moment::Installing, |_| Fault::Crash(vec![SPARE], Crash::Kill));
    scene.admin_request(SPARE, AdminRequest::RetireShard(ShardId(1))).unwrap();
    scene.await_that(|world| world.state().layout.shard(ShardId(1)).is_retired());
    assert_eq!((scene.positions(1), scene.boot(SPARE)), ((0, 200), None));
    scene.assert_has_numbers(200);
}

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_reason() {
    let mut scene = Scene::new(Memory);
    scene.assert_refused(AdminRequest::RetireShard(ShardId(0)), "the last that takes records");
    scene.assert_refused(AdminRequest::RetireShard(ShardId(1)), "there is no shard 1");
    scene.assert_refused(add_on(&[LEADER]), "name 2 different nodes");
    scene.assert_refused(add_on(&[LEADER, LEADER]), "name 2 different nodes");
    scene.assert_refused(add_on(&[LEADER, 8]), "no node 9");
    assert_eq!(scene.admin_request(LEADER, add_on(&[])), Err(AdminResponse::Elsewhere));
    assert_eq!(scene.state().attempt, ViewNumber(1));

    scene.inflict(&Hold(LEADER, FOLLOWER));
    scene.admin_request(SPARE, add_on(&[])).unwrap();
    scene.assert_refused(add_on(&[]), "under way");
    scene.heal(Hold(LEADER, FOLLOWER));
    scene
        .await_that(|world| world.admin_response(SPARE) == Some(&AdminResponse::Shard(ShardId(1))));

    scene.crash(&[LEADER], Crash::Kill);
    scene.run();
    scene.assert_refused(add_on(&[LEADER, SPARE]), "node 1 is down");
    scene.start(LEADER);
    scene.await_that(|world| world.is_whole());
    let lost = scene.sequencers();
    scene.inflict(&Hold(lost[0], LEADER));
    scene.crash(&lost[1..], Crash::Kill);
    scene.await_that(|world| !world.state().has_view() && world.controller().is_some());
    scene.assert_refused(add_on(&[]), "no view is running");
}

#[test]
fn no_shard_is_added_past_the_limit() {
    let mut scene = Scene::of(Shape { shards: SHARDS_MAX, ..Shape::new(Memory, 1) });
    scene.assert_refused(add_on(&[]), "limit of 256 shards");
}

#[test]
fn a_controller_that_cannot_know_the_outcome_says_so() {
    let mut scene = Scene::new(Memory);
    scene.set_trap(Moment::Committing, HungDisk);
    assert_eq!(scene.outcome(add_on(&[])), AdminResponse::Unknown);
}

#[test]
fn a_directory_that_cannot_be_made_is_made_later() {
    let mut scene = Scene::new(Memory);
    scene.inflict(&FullDisk(FOLLOWER));
    let boot = scene.boot(FOLLOWER);
    scene.outcome(add_on(&[FOLLOWER, SPARE]));
    scene.append_numbers(0..200);
    scene.run();
    assert!(!scene.has_files(FOLLOWER, 1) && scene.held_bytes(LEADER) > 0);
    scene.heal(FullDisk(FOLLOWER));
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    assert!(scene.has_files(FOLLOWER, 1) && scene.boot(FOLLOWER) == boot);
}

#[test]
fn a_gap_keeps_what_an_added_shard_has_and_is_not_held_back_by_a_retired_one() {
    let mut scene = Scene::new(Memory);
    scene.append_numbers(0..100);
    scene.outcome(add_on(&[]));
    scene.retire_shard(0);
    scene.append_numbers(100..300);
    scene.run();
    scene.restart(&ALL, Crash::PowerLoss);
    assert_eq!(scene.state().gaps[0].from, Position(300));
    assert_eq!(scene.read().0.len(), 300);
}

#[test]
fn a_history_is_pieced_together_from_nodes_that_meet_in_another_shards_stripe() {
    let mut scene = Scene::of(Shape { nodes: 9, shards: 2, ..Shape::new(Disk, 1) });
    let mut former = Vec::new();
    for records in [70, 128] {
        (0..records).for_each(|_| scene.append(b"a"));
        scene.run();
        let replicas = scene.replicas()[..2].to_vec();
        scene.crash(&replicas, Crash::Kill);
        scene.run();
        former.extend(replicas);
    }
    scene.append(b"a");
    former.into_iter().for_each(|node| scene.start(node));
    scene.await_that(|world| world.is_whole());
    assert_eq!(scene.values().len(), 199);
}

#[test]
fn in_memory_mode_an_idle_shard_does_not_widen_a_gap() {
    for wait_ms in [0, 13, 26, 39] {
        let mut scene = Scene::of(Shape { shards: 2, ..Shape::new(Memory, 1) });
        scene.run_for(wait_ms * MS);
        scene.append(b"on one shard");
        scene.run_for(30 * MS);
        scene.restart(&ALL, Crash::PowerLoss);
        scene.run_for(5000 * MS);
        assert_eq!(Vec::from_iter(scene.state().gaps.iter().map(|gap| gap.from)), [Position(1)]);
    }
}
