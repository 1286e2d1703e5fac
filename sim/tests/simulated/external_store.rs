//! Shards that an external store keeps, rule by rule.

use tailrace_client_machines::{Answer, Failure, Query, ReadRange, Step};
use tailrace_sim::Fault::{Cut, CutFromExternalStores, DeafCore};
use tailrace_sim::{Crash, MS, Party, Shape, World, add_external_store};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::external_store::Sequence;

use tailrace_wire::*;

use crate::scene::*;

const ALL: [Party; 3] = [LEADER, FOLLOWER, SPARE];
const EXTERNAL: ShardId = ShardId(1);

/// All records go to an external store, whose external shard is on `node`.
fn boxed(durability: Durability, node: Party) -> Scene {
    let mut scene = Scene::new(durability);
    let AdminRequest::AddShard { external_store, .. } = add_external_store() else { panic!() };
    let outcome = scene.outcome(AdminRequest::AddShard { nodes: vec![id(node)], external_store });
    assert_eq!(outcome, AdminResponse::Shard(EXTERNAL));
    scene.retire_shard(0);
    scene.run();
    scene
}

fn external_shard(world: &World) -> Party {
    world.state().layout.replicas(EXTERNAL)[0].node.0 as usize - 1
}

impl Scene {
    /// One page for each ten records, and none of them in an external shard's memory.
    fn fill_pages(&mut self, pages: u32) {
        for page in 0..pages {
            self.append_numbers(10 * page..10 * page + 10);
            self.await_that(|world| world.held_bytes(LEADER) == 0);
        }
        self.run();
        self.restart(&ALL, Crash::CleanStop);
    }

    /// How far a read of the stream gets, and why no further.
    fn read_from(&mut self, from: u64) -> (u64, Option<Failure>) {
        let (stream, client, mut failure) = (self.stream, self.client, None);
        let Answer::Tail(tail, offsets) = self.ask(Query::CheckTail(stream)) else { panic!() };
        let range = ReadRange { stream, from: Offset(from), until: offsets.end, tail };
        let (reader, mut merge) = self.session(client).add_reader(range);
        self.await_that(|world| {
            while failure.is_none() {
                match merge.step() {
                    Step::Ready(_) => _ = merge.take(),
                    Step::Starved => match world.session(client).refill(reader, &mut merge) {
                        Some(result) => failure = result.err(),
                        None => return false,
                    },
                    Step::Finished => break,
                    step => panic!("{step:?}"),
                }
            }
            true
        });
        (merge.next_offset().0, failure)
    }
}

#[test]
fn appends_and_reads_of_the_tail_do_not_wait_for_the_external_store() {
    let mut scene = boxed(Memory, SPARE);
    let (view, last) = (scene.state().attempt, scene.pages(EXTERNAL).last);
    scene.inflict(&CutFromExternalStores(ALL.into()));
    scene.append_numbers(0..100);
    scene.assert_has_numbers(100);
    scene.run_for(5000 * MS);
    assert!(scene.pages(EXTERNAL).last == last && scene.held_bytes(LEADER) > 0);
    assert_eq!(scene.control_status(SPARE).unwrap().unreached, [EXTERNAL]);
    assert_eq!((scene.state().attempt, external_shard(&scene)), (view, SPARE));
    scene.heal(CutFromExternalStores(ALL.into()));
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
}

#[test]
fn an_external_shard_that_alone_cannot_reach_the_external_store_is_relieved() {
    let mut scene = boxed(Memory, SPARE);
    scene.inflict(&CutFromExternalStores(vec![SPARE]));
    scene.append_numbers(0..100);
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    assert_eq!(external_shard(&scene), LEADER);
    scene.assert_has_numbers(100);
}

#[test]
fn a_former_external_shard_is_fenced_though_neither_it_nor_the_leader_has_heard() {
    let mut scene = Scene::of(Shape { nodes: 4, ..Shape::new(Memory, 1) });
    let AdminRequest::AddShard { external_store, .. } = add_external_store() else { panic!() };
    scene.outcome(AdminRequest::AddShard { nodes: vec![id(2)], external_store });
    scene.retire_shard(0);
    scene.append_numbers(0..10);
    scene.run();
    scene.inflict(&DeafCore(LEADER));
    scene.inflict(&Cut(vec![(2, 3), (3, 2)]));
    scene.await_that(|world| external_shard(world) != 2);
    scene.run();
    let last = scene.pages(EXTERNAL).last;
    scene.append_numbers(10..20);
    scene.run();
    assert!(scene.pages(EXTERNAL).last == last && scene.held_bytes(LEADER) > 0);
    scene.heal(DeafCore(LEADER));
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    scene.assert_has_numbers(20);
}

#[test]
fn a_record_larger_than_a_page_is_whole_after_its_external_shard_died_half_way() {
    let mut scene = boxed(Disk, SPARE);
    let (value, last) =
        (Vec::from_iter((0..1 << 20).map(|at| (at / 999) as u8)), scene.pages(EXTERNAL).last);
    let (stream, writer, client) = (scene.stream, scene.writer, scene.client);
    let draft = record::Draft::new(stream, None, &value);
    scene.session(client).submit(writer, [draft].into_iter(), Default::default()).unwrap().unwrap();
    scene.await_that(|world| world.pages(EXTERNAL).last > last);
    scene.crash(&[SPARE], Crash::Kill);
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    assert!(scene.pages(EXTERNAL).last > last.plus(5), "no part was written twice");
    scene.restart(&ALL, Crash::CleanStop);
    assert!(scene.values() == [value]);
}

#[test]
fn a_read_finds_its_first_page_by_bisection() {
    let mut scene = boxed(Disk, SPARE);
    scene.fill_pages(300);
    scene.run_for(1000 * MS);
    let before = scene.pages(EXTERNAL).gets;
    assert_eq!(scene.read_from(2955), (3000, None));
    assert!((5..25).contains(&(scene.pages(EXTERNAL).gets - before)));
}

#[test]
fn a_page_that_is_lost_or_damaged_is_reported_and_never_skipped() {
    for is_lost in [true, false] {
        let mut scene = boxed(Disk, SPARE);
        let last = scene.pages(EXTERNAL).last;
        scene.fill_pages(20);
        let pages = &mut scene.pages(EXTERNAL).all;
        let page = pages.get_mut(&last.plus(8)).unwrap();
        *page.last_mut().unwrap() ^= 1;
        pages.retain(|&sequence, _| !is_lost || sequence != last.plus(8));
        // The gateway may have the page in its cache.
        scene.restart(&ALL, Crash::CleanStop);
        assert_eq!(scene.read_from(0), (70, Some(Failure::Refused(Refusal::Damaged))));
        assert_eq!(scene.read_from(80), (200, None));
    }
}

#[test]
fn an_external_store_that_has_lost_its_last_pages_takes_new_ones_and_the_loss_is_reported() {
    let mut scene = boxed(Disk, SPARE);
    let last = scene.pages(EXTERNAL).last.plus(15);
    scene.fill_pages(20);
    scene.run();
    let pages = scene.pages(EXTERNAL);
    pages.all.retain(|&sequence, _| sequence <= last);
    pages.last = last;
    scene.append_numbers(200..210);
    scene.await_that(|world| world.held_bytes(LEADER) == 0);
    assert_eq!(scene.read_from(0), (150, Some(Failure::Refused(Refusal::Damaged))));
    assert_eq!(scene.read_from(200), (210, None));
}

#[test]
fn a_message_from_a_stranger_among_the_pages_does_no_harm() {
    let mut scene = boxed(Disk, SPARE);
    let pages = scene.pages(EXTERNAL);
    pages.last = pages.last.plus(1);
    pages.all.insert(pages.last, b"hello".into());
    scene.fill_pages(3);
    scene.assert_has_numbers(30);
}

#[test]
fn only_the_pages_before_the_first_live_record_are_purged() {
    let mut scene = boxed(Disk, SPARE);
    let (last, stream) = (scene.pages(EXTERNAL).last, scene.stream);
    scene.fill_pages(20);
    let first = |world: &mut World| world.pages(EXTERNAL).all.keys().next().copied();
    assert_eq!(first(&mut scene), Some(Sequence(1)));
    scene.ask(Query::amend(stream, CatalogVersion(0), Amendment::Trim(Offset(75))));
    scene.run_for(3000 * MS);
    assert_eq!(first(&mut scene), Some(last.plus(8)));
    scene.restart(&ALL, Crash::CleanStop);
    let range = ReadRange { stream, from: Offset(0), until: Offset(200), tail: Position(200) };
    let (records, skipped) = scene.read_range(range, 60_000 * MS);
    assert_eq!((records.len(), skipped), (125, vec![(0, 75)]));

    scene.ask(Query::amend(stream, CatalogVersion(0), Amendment::Trim(Offset(200))));
    scene.run_for(3000 * MS);
    let last = scene.pages(EXTERNAL).last;
    scene.run_for(3000 * MS);
    assert!(first(&mut scene) > Some(Sequence(20)) && scene.pages(EXTERNAL).last == last);
}

#[test]
fn a_gap_waits_for_the_external_store_and_keeps_what_that_has() {
    let mut scene = boxed(Memory, SPARE);
    scene.append_numbers(0..100);
    scene.run();
    scene.inflict(&CutFromExternalStores(ALL.into()));
    scene.append_numbers(100..110);
    scene.crash(&ALL, Crash::PowerLoss);
    ALL.into_iter().for_each(|node| scene.start(node));
    scene.await_that(|world| {
        let trouble =
            world.controller().and_then(|node| world.control_status(node)?.trouble.as_ref());
        trouble.is_some_and(|trouble| trouble.contains("cannot reach the servers of shard 1"))
    });
    assert!(scene.state().gaps.is_empty() && !scene.accept_loss());
    scene.heal(CutFromExternalStores(ALL.into()));
    scene.await_that(|world| world.is_whole());
    let (records, gaps) = scene.read();
    assert_eq!((records.len(), gaps[0].0), (100, 100));
}

#[test]
fn no_changed_frame_makes_an_external_shard_panic() {
    let mut refused = 0;
    for seed in 0..40 {
        let mut world = World::new(Shape::new(Memory, 1), seed);
        world.run_for(1500 * MS);
        world.admin_request(SPARE, add_external_store()).unwrap();
        world.add_workloads();
        world.run_for(500 * MS);
        world.garble([10, 50][seed as usize % 2]);
        world.run_for(3000 * MS);
        refused += world.refused_frames();
    }
    assert!(refused > 100, "{refused}");
}
