//! Tables on real processes that are killed, paused and restarted, and on a disk that fills up.

use std::fs;
use std::thread;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tailrace_client::{
    ErrorKind, IndexPlacement, IndexSpec, KeyType, Lookup, Recovery, TableSpec, Transport,
};
use tailrace_harness::{Fleet, TableLoad, await_value, is_in_own_namespaces, mount_tmpfs};

use super::{all, by_key, fill};
use crate::streams::used_mib;
use crate::support::*;

const KINDS: [(&str, IndexPlacement, Recovery); 3] = [
    ("rebuild", IndexPlacement::Global, Recovery::Rebuild),
    ("backup", IndexPlacement::Global, Recovery::Backup),
    ("local", IndexPlacement::Local, Recovery::Rebuild),
];

fn specs() -> [IndexSpec; 3] {
    KINDS.map(|(name, at, method)| TableLoad::index(name).placement(at).recovery(method))
}

fn loaded(fleet: &Fleet) -> TableLoad {
    let clients = TRANSPORTS.map(|transport| fleet.client(transport).unwrap());
    let load = TableLoad::start(&clients, 2000).unwrap();
    specs().iter().for_each(|spec| _ = load.table.create_index(spec).unwrap());
    load.await_progress().unwrap();
    load
}

#[test]
fn lookups_keep_their_promises_while_nodes_are_killed_and_indexes_are_built_split_and_moved() {
    let mut fleet = fleet(3, "durability = \"memory\"\nshards = 2");
    let load = loaded(&fleet);
    let (table, indexes) = (&load.table, load.table.indexes().unwrap());
    for victim in fleet.ids() {
        let spec = TableLoad::index(&format!("beside the kill of {victim}"));
        thread::scope(|scope| {
            scope.spawn(|| table.create_index(&spec).unwrap());
            for index in &indexes[..2] {
                scope.spawn(move || index.split(2 * i64::from(victim) - 4).unwrap());
            }
            fleet.end(&[victim], SIGKILL).unwrap();
        });
        load.await_progress().unwrap();
        fleet.start_nodes(&[victim]).unwrap();
        fleet.await_whole().unwrap();
        indexes[victim as usize % 2].move_indexlet(Some(1.into()), victim).unwrap();
    }
    assert_eq!(table.stats().unwrap().indexes[1].parts.len(), 4);
    let errors = load.judge().unwrap();
    assert!(errors.is_empty(), "{errors:?}");
}

#[test]
fn a_paused_node_serves_no_stale_row_when_it_resumes() {
    let fleet = fleet(3, "durability = \"memory\"");
    let load = loaded(&fleet);
    let leader = fleet.status().unwrap().leader;
    fleet.signal(&[leader], SIGSTOP).unwrap();
    load.await_progress().unwrap();
    fleet.signal(&[leader], SIGCONT).unwrap();
    fleet.await_whole().unwrap();
    load.await_progress().unwrap();
    let errors = load.judge().unwrap();
    assert!(errors.is_empty(), "{errors:?}");
}

/// A tablet's replicas are the copies of its stream, and its state is whatever those replay to.
#[test]
fn derived_kill_under_load_then_compare_the_state_that_each_replica_gives() {
    let mut fleet = fleet(3, "durability = \"disk\"");
    let load = loaded(&fleet);
    fleet.end(&[1, 2, 3], SIGKILL).unwrap();
    fleet.start_nodes(&[1, 2, 3]).unwrap();
    load.await_progress().unwrap();
    let table = load.table.clone();
    let errors = load.judge().unwrap();
    assert!(errors.is_empty(), "{errors:?}");

    let state = || {
        let indexes = table.indexes().unwrap().into_iter();
        (
            by_key(&table),
            Vec::from_iter(indexes.map(|index| all(index.lookup(Lookup::all()).unwrap()))),
        )
    };
    let (expected, replicas) = (state(), fleet.await_whole().unwrap().shards.remove(0).replicas);
    fleet.done("verify").unwrap();
    for absent in replicas {
        fleet.end(&[1, 2, 3], SIGTERM).unwrap();
        fleet.start_nodes(&Vec::from_iter((1..=3).filter(|&id| id != absent))).unwrap();
        assert!(state() == expected, "without node {absent}");
        fleet.start_nodes(&[absent]).unwrap();
        fleet.await_whole().unwrap();
    }
}

#[test]
fn overwrites_leave_the_log_bounded_and_a_restart_brings_back_every_table_and_index() {
    let mut cluster = in_memory();
    let client = cluster.client(Transport::Tcp).unwrap();
    let tables = ["hot", "cold"].map(|name| {
        let table = client.create_table(&TableSpec::new(name).tablets(2)).unwrap();
        specs().iter().for_each(|spec| _ = table.create_index(spec).unwrap());
        table
    });
    let row = |turn: i32| ((turn % 500).to_string(), format!(r#"{{"number":{:4000}}}"#, -turn));
    fill(&tables[1], (0..500).map(row));
    fill(&tables[0], (0..75_000).map(row));
    // Each replica has been sent 300 MB.
    let used =
        || (1..=3).map(|id| used_mib(&cluster.dir.path().join(format!("node-{id}/shard-0"))));
    await_value("the trims", || used().max().filter(|&mib| mib < 150)).unwrap();

    cluster.stop().unwrap();
    cluster.resume(&[]).unwrap();
    let tables = cluster.client(Transport::Ring).unwrap().tables().unwrap();
    assert_eq!(tables.len(), 2);
    for (table, end) in tables.iter().zip([75_000, 500]) {
        for (name, ..) in KINDS {
            let rows = all(table.index(name).unwrap().lookup(Lookup::all()).unwrap());
            let rows = rows.iter().map(|row| (text(row.key()), text(row.value())));
            assert!(rows.eq((end - 500..end).rev().map(row)), "{table:?} by {name}");
        }
    }
}

#[test]
fn on_a_full_disk_writes_are_refused_by_name_and_dropping_a_table_makes_room() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let mut ip = std::process::Command::new("ip");
    assert!(ip.args(words("link set lo up")).status().unwrap().success());
    mount_tmpfs(SCRATCH, "size=300m").unwrap();
    fs::write(format!("{SCRATCH}/ballast"), vec![1; 100 << 20]).unwrap();
    let fleet = fleet(1, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let [large, small] = ["large", "small"].map(|name| {
        let table = client.create_table(&TableSpec::new(name).tablets(1)).unwrap();
        table.put(b"first", b"{}").map(|_| table).unwrap()
    });
    small.create_index(&IndexSpec::new("n", KeyType::Integer).field("n")).unwrap();

    let put = |row: u32| large.put(&row.to_le_bytes(), &[7; 256 << 10]).err();
    assert_eq!((0..2000).find_map(put).unwrap().kind(), ErrorKind::DiskFull);
    // Until a tablet has heard of the full disk, its puts get the room that is kept for deletes.
    let refusal = await_value("the refusal", || small.put(b"second", br#"{"n": 1}"#).err());
    assert_eq!(refusal.unwrap().kind(), ErrorKind::DiskFull);
    for table in [&large, &small] {
        assert_eq!(table.get(b"first").unwrap().unwrap().value(), b"{}");
    }
    client.drop_table(&large).unwrap();
    await_value("room", || small.put(b"second", br#"{"n": 2}"#).ok()).unwrap();
    let found = all(small.index("n").unwrap().lookup(Lookup::all()).unwrap());
    assert!(found.len() == 1 && found[0].value() == br#"{"n": 2}"#, "{found:?}");
}

#[test]
fn a_disk_that_rows_have_filled_has_room_again_once_they_are_deleted() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let mut ip = std::process::Command::new("ip");
    assert!(ip.args(words("link set lo up")).status().unwrap().success());
    mount_tmpfs(SCRATCH, "size=260m").unwrap();
    let fleet = fleet(1, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let table = client.create_table(&TableSpec::new("t").tablets(6)).unwrap();
    let (keys, value) = (Vec::from_iter((0..600u32).map(u32::to_le_bytes)), vec![7; 500_000]);
    let puts = Vec::from_iter(
        keys.iter().map(|key| table.submit(&tailrace_client::Write::put(key, &value)).unwrap()),
    );
    let errors = Vec::from_iter(puts.into_iter().filter_map(|put| put.wait().err()));
    assert_eq!(errors[0].kind(), ErrorKind::DiskFull);
    // A tablet refuses everything until the puts that it had taken before the disk filled are in the log.
    for key in &keys {
        let deleted = await_value("a tablet to go on", || match table.delete(key) {
            Err(error) if error.kind() == ErrorKind::DiskFull => None,
            result => Some(result),
        });
        deleted.unwrap().unwrap();
    }
    await_value("room", || table.put(b"new", &value).ok()).unwrap();
    assert_eq!(table.scan().count(), 1);
}
