//! The cluster's level: when it rises, and what waits for it.

use tailrace_client_machines::{Failure, Fate, Terms};
use tailrace_sim::{Crash, MS, Shape};
use tailrace_wire::Durability::Disk;
use tailrace_wire::record::{Draft, Extras};
use tailrace_wire::{AdminRequest, AdminResponse, Level, Refusal};

use crate::scene::*;

fn at_the_lowest_level() -> Scene {
    Scene::of(Shape { level_max: Level::LOWEST, ..Shape::new(Disk, 1) })
}

fn upgrade(scene: &mut Scene, nodes: &[usize]) {
    for &node in nodes {
        scene.roll(node, Level::HIGHEST, Crash::CleanStop);
        scene.run_for(1000 * MS);
        scene.await_that(|world| world.is_whole());
    }
}

fn raise(scene: &mut Scene) -> AdminResponse {
    let controller = scene.controller().unwrap();
    scene.admin_request(controller, AdminRequest::RaiseLevel(Level::HIGHEST)).unwrap();
    scene.await_that(|world| world.admin_response(controller).is_some());
    scene.admin_response(controller).unwrap().clone()
}

fn append_null(scene: &mut Scene, split: bool) -> Result<(), (Failure, Fate)> {
    scene.open_writer();
    let extras = Extras { is_null: true, ..Extras::NONE };
    let draft = Draft { extras, ..Draft::new(scene.stream, None, b"") };
    let (client, writer, terms) = (scene.client, scene.writer, Terms { split, ..Terms::default() });
    let submitted = scene.session(client).submit(writer, [draft].into_iter(), terms);
    scene.await_result(submitted.unwrap().unwrap().entry)
}

#[test]
fn a_new_cluster_begins_at_the_highest_level_of_its_nodes() {
    assert_eq!(Scene::new(Disk).state().level, Level::HIGHEST);
    assert_eq!(at_the_lowest_level().state().level, Level::LOWEST);
}

#[test]
fn the_level_rises_only_when_asked_and_when_every_node_can_run_it() {
    let mut scene = at_the_lowest_level();
    upgrade(&mut scene, &[LEADER, FOLLOWER]);
    assert!(matches!(raise(&mut scene), AdminResponse::Refused(why) if why.contains("node 3")));
    upgrade(&mut scene, &[SPARE]);
    assert_eq!(scene.state().level, Level::LOWEST);

    scene.crash(&[SPARE], Crash::Kill);
    scene.run_for(2000 * MS);
    assert!(
        matches!(raise(&mut scene), AdminResponse::Refused(why) if why.contains("start or remove"))
    );
    upgrade(&mut scene, &[SPARE]);
    assert_eq!(raise(&mut scene), AdminResponse::Granted);
    assert_eq!(scene.state().level, Level::HIGHEST);
}

#[test]
fn what_a_level_adds_is_refused_until_it_is_committed() {
    let mut scene = at_the_lowest_level();
    upgrade(&mut scene, &[LEADER, FOLLOWER, SPARE]);
    for split in [false, true] {
        let (failure, _) = append_null(&mut scene, split).unwrap_err();
        assert_eq!(failure, Failure::Refused(Refusal::NeedsLevel));
    }
    assert_eq!(raise(&mut scene), AdminResponse::Granted);
    for split in [false, true] {
        assert_eq!(append_null(&mut scene, split), Ok(()));
    }
    let records = scene.read().0;
    assert_eq!(Vec::from_iter(records.iter().map(|(header, _)| header.has_extras())), [true; 2]);
}
