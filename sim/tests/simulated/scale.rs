//! How the messages grow with the cluster. Run with `--nocapture` for the counts.

use tailrace_sim::{Crash, MS, Shape};
use tailrace_wire::Durability::{Disk, Memory};
use tailrace_wire::Level;

use crate::scene::*;

const TICKS_A_SECOND: u64 = 20;

/// Returns the heartbeats for each node and tick, and the leader's sends for each append of a thousand a second.
fn count(nodes: usize, level_max: Level) -> (f64, f64) {
    let shape = Shape { nodes, shards: nodes, level_max, ..Shape::new(Disk, 1) };
    let tuning = tailrace_dataplane_machines::Tuning {
        journal_bytes: 256 << 10,
        segment_bytes: 64 << 10,
        ..shape.tuning
    };
    let mut scene = Scene::of(Shape { tuning, ..shape });
    scene.terms.split = true;
    scene.append(b"so that its links are made");
    scene.take_traffic();
    (0..1000).for_each(|_| _ = scene.submit_entry(&[b"x"], true));
    let traffic = scene.take_traffic();
    let heartbeats = traffic.heartbeats as f64 / (TICKS_A_SECOND * nodes as u64) as f64;
    let sends = traffic.sends[&LEADER] as f64 / 1000.0;
    println!(
        "{nodes} nodes and shards, level {level_max}: {heartbeats:.1} heartbeats, {sends:.1} sends"
    );
    (heartbeats, sends)
}

fn assert_flat(nodes: usize) {
    let (heartbeats, sends) = count(nodes, Level::HIGHEST);
    // Beside each append's own, a round goes to each of a shard's two replicas on every tick.
    let rounds = (2 * nodes as u64 * TICKS_A_SECOND) as f64 / 1000.0;
    assert!(
        heartbeats < 11.0 && sends < count(3, Level::HIGHEST).1 + 0.5 + rounds,
        "{heartbeats} {sends}"
    );
}

#[test]
fn twenty_nodes_trade_few_messages() {
    assert_flat(20);
    assert!(count(20, Level::LOWEST).0 >= 19.0);
}

#[test]
#[ignore = "slow"]
fn a_hundred_nodes_trade_few_messages() {
    count(100, Level::LOWEST);
    assert_flat(100);
}

#[test]
fn a_large_cluster_gets_over_the_silent_loss_of_its_controller_and_then_its_leader() {
    let mut scene = Scene::of(Shape { nodes: 20, ..Shape::new(Memory, 1) });
    scene.run_for(5000 * MS);
    assert!(scene.is_whole());
    let (controller, start) = (scene.controller().unwrap(), scene.now());
    scene.crash(&[controller, LEADER], Crash::PowerLoss);
    scene.append(b"x");
    assert!(scene.now() - start < 1500 * MS, "{}", scene.now() - start);
    scene.run_for(5000 * MS);
    let down = (0..20).filter(|&node| scene.state().is_down(id(node)));
    assert_eq!(Vec::from_iter(down), [LEADER, controller]);
    assert_eq!(scene.state().attempt.0, 2);
}
