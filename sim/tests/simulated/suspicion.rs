//! Quick suspicion of a silent sequencer.

use tailrace_sim::Fault::{Hold, Pause};
use tailrace_sim::{MS, Party, Shape};
use tailrace_wire::Durability::{Disk, Memory};

use crate::scene::*;

/// For how long an append waits for a sequencer that has just gone silent.
fn pause_ms(scene: &mut Scene, silent: Party) -> u64 {
    scene.append(b"before");
    scene.inflict(&Pause(silent));
    let start = scene.now();
    scene.append(b"after");
    (scene.now() - start) / MS
}

#[test]
fn a_silent_sequencer_is_replaced_within_50_ms_and_its_node_keeps_its_replica() {
    for (durability, silent) in
        [(Memory, LEADER), (Memory, FOLLOWER), (Disk, LEADER), (Disk, FOLLOWER)]
    {
        let mut scene = Scene::new(durability);
        let (replicas, pause_ms) = (scene.replicas(), pause_ms(&mut scene, silent));
        assert!((25..50).contains(&pause_ms), "{pause_ms}");
        assert!(!scene.sequencers().contains(&silent) && !scene.state().is_down(id(silent)));
        assert_eq!(scene.replicas(), replicas);
        assert_eq!(scene.values(), [&b"before"[..], b"after"]);
    }
}

#[test]
fn without_quick_suspicion_the_failure_detector_decides() {
    let mut shape = Shape::new(Memory, 1);
    shape.tuning.suspicion_step_ns = None;
    assert!(pause_ms(&mut Scene::of(shape), LEADER) > 400);
}

#[test]
fn a_sequencer_that_is_silent_while_nothing_is_appended_is_not_suspected() {
    let mut scene = Scene::new(Memory);
    scene.append(b"x");
    scene.run();
    scene.inflict(&Pause(LEADER));
    scene.run();
    assert_eq!(scene.state().attempt.0, 1);
}

#[test]
fn when_two_sequencers_lose_each_other_only_one_goes() {
    let mut scene = Scene::of(Shape { nodes: 5, ..Shape::new(Memory, 1) });
    [Hold(LEADER, FOLLOWER), Hold(FOLLOWER, LEADER)].iter().for_each(|hold| scene.inflict(hold));
    scene.append(b"x");
    scene.run();
    let stayed = scene.sequencers().into_iter().filter(|node| [LEADER, FOLLOWER].contains(node));
    assert_eq!((scene.state().attempt.0, stayed.count()), (2, 1));
}

#[test]
fn sequencers_that_stall_again_and_again_cause_few_view_changes() {
    let mut scene = Scene::of(Shape { nodes: 7, ..Shape::new(Memory, 1) });
    for stall in 0..60 {
        let node = scene.sequencers()[stall % 2];
        scene.inflict(&Pause(node));
        let entry = scene.submit(b"x");
        scene.run();
        scene.heal(Pause(node));
        scene.await_result(entry).unwrap();
        scene.run_for(840 * MS);
    }
    // Three at once, and then one in half a minute.
    let changes = scene.state().attempt.0 - 1;
    assert!((3..=5).contains(&changes), "{changes}");
}
