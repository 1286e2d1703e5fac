//! Clients and shards that see for themselves that a batch is final.

use tailrace_client_machines::{Merge, ReadRange, Step};
use tailrace_sim::Fault::{Hold, HungDisk};
use tailrace_sim::{Crash, MS, Party, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::*;

use crate::scene::*;

#[test]
fn a_position_comes_though_the_leader_never_hears_from_its_follower() {
    for (durability, agent) in
        [(Memory, None), (Disk, None), (Memory, Some(SPARE)), (Disk, Some(SPARE))]
    {
        let mut scene = Scene::new(durability);
        scene.switch_client(agent, 1000);
        scene.inflict(&Hold(FOLLOWER, LEADER));
        let entry = scene.submit_entry(&[b"x"], true);
        scene.run_for(5 * MS);
        assert_eq!(scene.result(entry), Some(Ok(())));
    }
}

#[test]
fn a_position_waits_for_the_word_of_every_sequencer() {
    for durability in [Memory, Disk] {
        let mut scene = Scene::of(Shape::new(durability, 2));
        let [leader, _, last] = scene.sequencers()[..] else { panic!() };
        scene.inflict(&Hold(leader, last));
        let entry = scene.submit_entry(&[b"x"], true);
        scene.run_for(15 * MS);
        assert_eq!(scene.result(entry), None);
        scene.heal(Hold(leader, last));
        assert_eq!(scene.await_result(entry), Ok(()));
    }
}

#[test]
fn in_disk_mode_a_position_waits_for_the_sync_of_each_sequencer() {
    for slow in [LEADER, FOLLOWER] {
        let mut scene = Scene::new(Disk);
        scene.inflict(&HungDisk(slow));
        let entry = scene.submit_entry(&[b"x"], true);
        scene.run();
        assert_eq!(scene.result(entry), None);
        scene.heal(HungDisk(slow));
        assert_eq!(scene.await_result(entry), Ok(()));
    }
}

/// A reader at the tail of the scene's stream, by a client of its own.
struct Tail(Party, RequestId, Merge);

impl Tail {
    fn new(scene: &mut Scene) -> Self {
        let (client, stream) = (scene.add_patient_client(), scene.stream);
        let range = ReadRange { stream, from: Offset(0), until: Offset::MAX, tail: Position::MAX };
        let (reader, merge) = scene.session(client).add_reader(range);
        let mut tail = Self(client, reader, merge);
        assert!(tail.values(scene).is_empty());
        scene.run();
        tail
    }

    fn values(&mut self, scene: &mut Scene) -> Vec<Vec<u8>> {
        let mut values = Vec::new();
        while let Some(step) = scene.session(self.0).read(self.1, &mut self.2) {
            assert!(matches!(step, Ok(Step::Ready(_))));
            values.push(self.2.take().value().to_vec());
        }
        values
    }
}

#[test]
fn a_tail_reader_gets_a_record_though_the_leader_never_hears_from_its_follower() {
    for durability in [Memory, Disk] {
        let mut scene = Scene::new(durability);
        let mut tail = Tail::new(&mut scene);
        scene.inflict(&Hold(FOLLOWER, LEADER));
        scene.submit(b"x");
        scene.run_for(5 * MS);
        assert_eq!(tail.values(&mut scene), [b"x"]);
    }
}

#[test]
fn a_tail_reader_gets_a_record_though_its_shard_never_hears_from_the_follower() {
    let mut scene = Scene::new(Memory);
    let mut tail = Tail::new(&mut scene);
    scene.inflict(&Hold(FOLLOWER, SPARE));
    scene.submit(b"x");
    scene.run_for(5 * MS);
    assert_eq!(tail.values(&mut scene), [b"x"]);
}

#[test]
fn a_record_that_was_only_offered_goes_with_its_view() {
    let mut scene = Scene::new(Memory);
    let mut tail = Tail::new(&mut scene);
    let holds = [Hold(LEADER, FOLLOWER), Hold(scene.client, FOLLOWER)];
    holds.iter().for_each(|hold| scene.inflict(hold));
    scene.submit(b"only the leader has this");
    scene.run_for(5 * MS);
    assert!(tail.values(&mut scene).is_empty());

    let client = scene.client;
    scene.inflict(&tailrace_sim::Fault::ClientCrash(client));
    scene.crash(&[LEADER], Crash::PowerLoss);
    scene.switch_client(None, 1000);
    scene.append(b"kept");
    scene.run();
    assert_eq!(tail.values(&mut scene), [b"kept"]);
}
