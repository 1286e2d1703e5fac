//! Nodes that are restarted, drained, added and removed, under a load of appends, rows and a flow.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_client::{IndexPlacement, Read, Recovery, Transport};
use tailrace_harness::{Fleet, Hosts, Load, Status, TableLoad, await_value, is_in_own_namespaces};

use crate::support::*;

pub const SUMS: &str = "name = 'sums'\nstandby = 'active'\n[operators]
    in = { kind = 'source', stream = 'numbers' }
    sum = { kind = 'aggregate', input = 'in', key = 'record % 7', parallelism = 2, values = { n = 'count()' } }
    out = { kind = 'sink', input = 'sum', stream = 'sums' }";

/// The flow has counted each of so many numbers once.
pub fn assert_counted(fleet: &Fleet, numbers: u64) {
    fleet.drain("sums").unwrap();
    let mut counts = [0; 7];
    for row in json_lines(fleet.read("sums").unwrap().join("\n").as_bytes()) {
        let count = &mut counts[row["key"].as_u64().unwrap() as usize];
        assert!(row["n"].as_u64().unwrap() > *count, "{row} after {count}");
        *count = row["n"].as_u64().unwrap();
    }
    assert_eq!(counts, std::array::from_fn(|key| (numbers + 6 - key as u64) / 7));
}

/// Feeds the flow until it is told to end, and then says how many numbers that were.
pub struct Feeder(Arc<AtomicBool>, JoinHandle<u64>);

impl Feeder {
    pub fn start(fleet: &Fleet) -> Self {
        fleet.start_flow(SUMS).unwrap();
        let (client, is_ending) =
            (fleet.client(Transport::Auto).unwrap(), Arc::<AtomicBool>::default());
        let (stream, mut writer, own) =
            (client.stream("numbers").unwrap(), client.writer().unwrap(), is_ending.clone());
        let feed = move |number: &u64| {
            thread::sleep(Duration::from_millis(1));
            !own.load(SeqCst)
                && writer.append(&stream, number.to_string().as_bytes()).map(|()| true).unwrap()
        };
        Self(is_ending, thread::spawn(|| (0..200_000).take_while(feed).count() as u64))
    }

    pub fn end(self) -> u64 {
        self.0.store(true, SeqCst);
        self.1.join().unwrap()
    }
}

struct Loads(Load, TableLoad, Feeder);

impl Loads {
    fn start(fleet: &Fleet) -> Self {
        let clients =
            || [Transport::Ring, Transport::Tcp].map(|transport| fleet.client(transport).unwrap());
        let rows = TableLoad::start(&clients(), 500).unwrap();
        for spec in [
            TableLoad::index("rebuilt"),
            TableLoad::index("backed up").recovery(Recovery::Backup),
            TableLoad::index("local").placement(IndexPlacement::Local),
        ] {
            rows.table.create_index(&spec).unwrap();
        }
        let loads = Self(Load::start(clients().into()).unwrap(), rows, Feeder::start(fleet));
        loads.await_progress();
        loads
    }

    fn await_progress(&self) {
        self.0.await_progress().and_then(|()| self.1.await_progress()).unwrap();
    }

    fn judge(self, fleet: &Fleet) {
        self.await_progress();
        let (numbers, rows) = (self.2.end(), self.1.judge().unwrap());
        let errors =
            [rows, self.0.judge_among_others(&fleet.client(Transport::Tcp).unwrap()).unwrap()]
                .concat();
        assert!(errors.is_empty(), "{errors:?}");
        assert_counted(fleet, numbers);
        fleet.done("verify --timeout 60s").unwrap();
        assert!(fleet.status().unwrap().gaps.is_empty());
    }
}

fn change(fleet: &Fleet, line: &str) -> Status {
    fleet.done(&format!("cluster {line} --timeout 60s")).unwrap();
    fleet.await_status("the status", |_| true).unwrap()
}

fn has_role(status: &Status, id: u32) -> bool {
    let node = status.nodes.iter().find(|node| node.id == id).unwrap();
    status.sequencers.contains(&id)
        || status.shards.iter().any(|shard| shard.replicas.contains(&id))
        || node.parts + node.tasks > 0
        || status.controller == Some(id)
}

#[test]
fn under_load_a_rolling_restart_gives_clients_no_error_and_loses_nothing() {
    let fleet = fleet(3, &format!("{GUARDED}\nshards = 3"));
    let loads = Loads::start(&fleet);
    let status = change(&fleet, "restart");
    assert_eq!(fleet.log().matches("has stopped cleanly, and starts again").count(), 3);
    assert!(status.nodes.iter().all(|node| node.duty == "serving" && node.parts > 0));
    loads.judge(&fleet);

    fs::write(fleet.config(), "durability = 'tape'").unwrap();
    assert_fails(&fleet.run("cluster restart --timeout 60s").unwrap(), 1, "unknown variant `tape`");
    assert_eq!(
        fleet.await_whole().unwrap().nodes.iter().filter(|node| node.duty == "drained").count(),
        1
    );
}

fn every_node_is_replaced_in_turn(settings: &str) {
    let mut fleet = fleet(3, &format!("{settings}\nshards = 2\nfaults = 1"));
    let loads = Loads::start(&fleet);
    for old in 1..=3 {
        let new = fleet.start_newcomer(&[old, old + 1, old + 2]).unwrap();
        let added = change(&fleet, &format!("add-node {}", fleet.address(new)));
        assert!(added.nodes.len() == 4 && has_role(&added, new), "{added:?}");
        loads.await_progress();
        let removed = change(&fleet, &format!("remove-node {old}"));
        assert_eq!(
            Vec::from_iter(removed.nodes.iter().map(|node| node.id)),
            [old + 1, old + 2, new]
        );
        fleet.await_end(old).unwrap();
        fs::remove_dir_all(fleet.node_dir(old).join("shard-0")).unwrap();
    }
    loads.judge(&fleet);

    fleet.configure(&[1, 4, 5, 6]).unwrap();
    assert_fails(
        &node(&fleet.config(), 1).output().unwrap(),
        1,
        "the cluster has removed the node",
    );
    let tail = fleet.done("check-tail numbers").unwrap();
    fleet.end(&[4, 5, 6], SIGTERM).and_then(|()| fleet.start_nodes(&[4, 5, 6])).unwrap();
    assert!(
        fleet.await_whole().unwrap().gaps.is_empty()
            && fleet.done("check-tail numbers").unwrap() == tail
    );
}

#[test]
#[ignore = "slow"]
fn under_load_every_node_is_replaced_in_turn_with_tls_in_memory_mode() {
    every_node_is_replaced_in_turn(GUARDED);
}

#[test]
#[ignore = "slow"]
fn under_load_every_node_is_replaced_in_turn_in_disk_mode() {
    every_node_is_replaced_in_turn("durability = \"disk\"");
}

#[test]
fn a_drained_node_has_no_role_until_it_is_needed_or_undrained() {
    let mut fleet = fleet(3, "durability = \"disk\"\nshards = 3");
    let loads = Loads::start(&fleet);
    assert!(!has_role(&change(&fleet, "drain 3"), 3));
    assert_fails(&fleet.run("cluster drain 1").unwrap(), 1, "would have 1 without node 1");
    assert_fails(&fleet.run("cluster drain 9").unwrap(), 1, "has no node 9");
    fleet.end(&[1], SIGKILL).unwrap();
    loads.await_progress();
    fleet.start_nodes(&[1]).unwrap();
    fleet.await_status("it to be drained again", |status| !has_role(status, 3)).unwrap();
    let status = change(&fleet, "undrain 3");
    assert!(
        status.nodes[2].parts > 0 && status.shards.iter().any(|shard| shard.replicas.contains(&3))
    );
    loads.judge(&fleet);
}

#[test]
fn a_client_that_has_slept_through_every_change_finds_the_cluster_by_its_addresses() {
    let mut fleet = fleet(1, "durability = \"disk\"\nfaults = 0");
    fleet.append("s", ["kept"]).unwrap();
    let new = fleet.start_newcomer(&[1]).unwrap();
    let client = fleet.client(Transport::Tcp).unwrap();
    let stream = client.stream("s").unwrap();
    let (other, waiting) = (in_memory(), http_get(fleet.address(new), "/health"));
    assert_eq!(waiting.0, 503, "{waiting:?}");
    assert_fails(
        &fleet.run(&format!("cluster add-node {}", other.address())).unwrap(),
        1,
        "belongs to cluster",
    );
    change(&fleet, &format!("add-node {}", fleet.address(new)));
    change(&fleet, "remove-node 1");
    fleet.await_end(1).unwrap();
    assert_eq!(values(&client, Read::stream(&stream)), [b"kept"]);
}

#[test]
fn a_new_node_that_does_not_listen_yet_is_waited_for() {
    let mut fleet = fleet(3, GUARDED);
    let new = fleet.start_newcomer(&[1, 2, 3]).unwrap();
    fleet.end(&[new], SIGKILL).unwrap();
    let (add, began) = (format!("add-node {}", fleet.address(new)), Instant::now());
    let output = fleet.run(&format!("cluster {add} --timeout 3s")).unwrap();
    assert_fails(&output, 1, "start the new node first");
    assert!(began.elapsed() >= Duration::from_secs(3));
    fleet.start_nodes(&[new]).unwrap();
    assert_eq!(change(&fleet, &add).nodes.len(), 4);
}

#[test]
fn a_node_that_was_removed_while_it_was_down_finds_out_though_nobody_dials_it() {
    let mut fleet = fleet(4, GUARDED);
    fleet.end(&[1], SIGKILL).unwrap();
    change(&fleet, "remove-node 1");
    fleet.start_nodes(&[1]).and_then(|()| fleet.await_end(1)).unwrap();
    assert!(fleet.node_dir(1).join("removed").exists());
}

#[test]
fn recovery_a_node_is_removed_during_a_partition_and_what_is_unsafe_is_refused() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let (binary, scratch) = (BINARY.as_ref(), SCRATCH.as_ref());
    let mut fleet =
        Fleet::start_on(Hosts::new(4).unwrap(), binary, scratch, "durability = \"disk\"").unwrap();
    let load = Load::start(vec![fleet.client(Transport::Tcp).unwrap()]).unwrap();
    fleet.hosts.as_ref().unwrap().cut(4, &[0, 1, 2, 3]).unwrap();
    await_value("the eviction", || fleet.log().contains("node 4 is down").then_some(())).unwrap();
    let ask = |host, line: &str| {
        let mut command = Hosts::command(host, BINARY);
        command
            .args(words(line))
            .args(["--timeout", "1s", "--cluster", fleet.address(host)])
            .output()
            .unwrap()
    };
    assert_fails(&ask(4, "cluster remove-node 1"), 1, "nothing was changed");
    await_value("the refusal", || {
        text(&ask(1, "cluster remove-node 2").stderr)
            .contains("while it lacks node 4")
            .then_some(())
    })
    .unwrap();
    assert_eq!(change(&fleet, "remove-node 4").nodes.len(), 3);
    assert_fails(
        &fleet.run("cluster remove-node 3").unwrap(),
        1,
        "needs 3 nodes, and would be left with 2",
    );

    fleet.hosts.as_ref().unwrap().heal().unwrap();
    fleet.await_end(4).unwrap();
    load.await_progress().unwrap();
    assert!(load.judge(&fleet.client(Transport::Tcp).unwrap()).unwrap().is_empty());
}
