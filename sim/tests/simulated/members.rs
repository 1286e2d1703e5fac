//! Adding, draining and removing nodes, and what a backup holds back, rule by rule.

use tailrace_client_machines::{Answer, Failure, Query};
use tailrace_sim::SERVICES;
use tailrace_sim::{Crash, Fault, MS, Party, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::*;

use crate::scene::*;

impl Scene {
    fn with_spares(durability: Durability, spare_hosts: usize) -> Self {
        Self::of(Shape { spare_hosts, shards: 2, ..Shape::new(durability, 1) })
    }

    /// Asks again while the controller changes, as the command does.
    fn obtain(&mut self, request: AdminRequest) {
        for _ in 0..20 {
            self.await_that(|world| world.controller().is_some());
            match self.outcome(request.clone()) {
                AdminResponse::Granted => return,
                AdminResponse::Elsewhere | AdminResponse::Unknown => self.run(),
                other => panic!("{request:?}: {other:?}"),
            }
        }
        panic!("{request:?} is never heard");
    }

    fn add_node(&mut self) {
        let request = self.start_newcomer().unwrap();
        self.obtain(request);
        self.await_that(|world| world.is_whole());
    }

    fn remove_node(&mut self, node: Party) {
        self.obtain(AdminRequest::RemoveNode(id(node)));
        self.await_that(|world| world.state().has_removed(id(node)));
    }
}

#[test]
fn every_node_is_replaced_in_turn_and_every_record_stays() {
    for durability in [Disk, Memory] {
        let mut scene = Scene::with_spares(durability, 3);
        for old in 0..3 {
            scene.append_numbers(100 * old..100 * old + 100);
            scene.add_node();
            scene.remove_node(old as Party);
            scene.await_that(|world| world.boot(old as Party).is_none());
            scene.assert_has_numbers(100 * old + 100);
        }
        assert_eq!(Vec::from_iter(scene.state().members.keys().copied()), [3, 4, 5].map(id));
    }
}

#[test]
fn recovery_a_node_is_removed_during_a_partition_and_what_is_unsafe_is_refused() {
    let mut scene = Scene::with_spares(Disk, 1);
    scene.append_numbers(0..200);
    scene.assert_refused(AdminRequest::RemoveNode(id(FOLLOWER)), "would be left with 2");
    scene.add_node();
    let cut = Fault::partition(&[LEADER], scene.parties());
    scene.inflict(&cut);
    scene.await_that(|world| world.state().is_down(id(LEADER)) && world.state().has_view());
    scene.assert_refused(AdminRequest::RemoveNode(id(FOLLOWER)), "while it lacks node 1");
    scene.remove_node(LEADER);
    scene.append_numbers(200..300);
    scene.heal(cut);
    scene.run_for(2000 * MS);
    scene.assert_has_numbers(300);
}

#[test]
fn a_node_is_not_dismissed_while_its_history_is_not_whole_elsewhere() {
    let mut scene = Scene::with_spares(Disk, 1);
    scene.append_numbers(0..200);
    scene.add_node();
    let leaving = scene.replicas()[0];
    let hung = Vec::from_iter((0..4).filter(|&node| node != leaving).map(Fault::HungDisk));
    scene.obtain(AdminRequest::RemoveNode(id(leaving)));
    hung.iter().for_each(|fault| scene.inflict(fault));
    scene.run_for(5000 * MS);
    assert_eq!(scene.state().members[&id(leaving)].duty, Duty::Leaving);
    hung.into_iter().for_each(|fault| scene.heal(fault));
    scene.await_that(|world| world.state().has_removed(id(leaving)));
    scene.assert_has_numbers(200);
}

#[test]
fn a_node_that_has_missed_an_addition_catches_up_and_is_needed_for_a_majority() {
    let mut scene = Scene::with_spares(Disk, 2);
    scene.append_numbers(0..100);
    scene.add_node();
    scene.crash(&[FOLLOWER], Crash::Kill);
    let request = scene.start_newcomer().unwrap();
    scene.obtain(request);
    scene.await_that(|world| world.state().members[&id(4)].duty == Duty::Serving);
    scene.await_that(|world| SERVICES.unrest(world.state()).is_none());
    scene.start(FOLLOWER);
    scene.await_that(|world| world.is_whole());
    let idle = |node: &Party| *node != FOLLOWER && !scene.sequencers().contains(node);
    let victims = Vec::from_iter((0..5).filter(idle).take(2));
    for victim in victims {
        scene.crash(&[victim], Crash::Kill);
        scene.await_that(|world| {
            world.state().is_down(id(victim)) && SERVICES.unrest(world.state()).is_none()
        });
    }
    scene.append_numbers(100..200);
    scene.assert_has_numbers(200);
}

#[test]
fn a_controller_that_starts_with_an_old_state_does_not_seat_removed_nodes_again() {
    // Whether a node has saved its last state is left to chance.
    for count in 100..112 {
        let mut scene = Scene::of(Shape { spare_hosts: 2, ..Shape::new(Disk, 0) });
        (0..count).for_each(|number| scene.append_numbers(number..number + 1));
        (0..2).for_each(|_| scene.add_node());
        scene.crash(&[2], Crash::CleanStop);
        scene.start(2);
        scene.run_for(1000 * MS);
        scene.await_that(|world| world.is_whole());
        (0..2).for_each(|old| scene.remove_node(old));
        scene.restart(&[2], Crash::Kill);
        scene.assert_has_numbers(count);
    }
}

#[test]
fn a_node_that_is_removed_as_it_arrives_is_not_seated_afterwards() {
    for delay in 0..20 {
        let mut scene = Scene::of(Shape { spare_hosts: 1, ..Shape::new(Memory, 0) });
        let request = scene.start_newcomer().unwrap();
        scene.obtain(request);
        scene.run_for(delay * MS / 10);
        scene.remove_node(1);
        scene.run();
        scene.restart(&[0], Crash::CleanStop);
    }
}

#[test]
fn an_id_is_never_used_twice() {
    let mut scene = Scene::with_spares(Memory, 1);
    scene.add_node();
    let info = NodeInfo::clone(&scene.state().members[&id(3)].info);
    scene.remove_node(3);
    scene.assert_refused(AdminRequest::AddNode(info), "none is used twice");
}

#[test]
fn a_drain_leaves_enough_nodes_at_work_and_can_be_undone() {
    let mut scene = Scene::with_spares(Memory, 0);
    scene.append_numbers(0..200);
    scene.obtain(AdminRequest::Drain(id(LEADER)));
    scene.await_that(|world| world.is_whole());
    assert!(!scene.sequencers().contains(&LEADER) && !scene.replicas().contains(&LEADER));
    scene.assert_refused(AdminRequest::Drain(id(SPARE)), "needs 2 nodes at work");
    scene.obtain(AdminRequest::Undrain(id(LEADER)));
    scene.await_that(|world| world.is_whole());
    assert!(scene.replicas().contains(&LEADER));
    scene.assert_has_numbers(200);
}

#[test]
fn a_backups_cursor_holds_trims_and_deletions_until_it_has_stood_still_for_a_minute() {
    let mut scene = Scene::new(Memory);
    scene.append_numbers(0..100);
    let Answer::Streams { version, .. } = scene.ask(Query::VERSION) else { panic!() };
    // It is past the records, so no ordinary cursor would hold them.
    scene.ask(Query::amend(StreamId::LOG, version, Amendment::SetCursor("_backup-1", Offset(100))));
    assert_eq!(scene.amend(Amendment::Trim(Offset(60))), 0);
    assert_eq!(scene.try_amend(Amendment::Delete), Err(Failure::Refused(Refusal::BackingUp)));
    scene.run_for(50_000 * MS);
    assert_eq!(scene.values().len(), 100);
    scene.run_for(15_000 * MS);
    assert_eq!(scene.values().len(), 40);
}

#[test]
fn a_cluster_that_has_a_stream_takes_no_restore_nor_any_step_of_one() {
    let mut scene = Scene::new(Memory);
    scene.run();
    let restoring = Restoring { until: Position(10), checksum: 1 };
    scene.assert_refused(AdminRequest::BeginRestore(restoring), "has been used");
    assert_eq!(
        scene.try_amend(Amendment::Create("other")),
        Err(Failure::Refused(Refusal::NotRestoring))
    );
}
