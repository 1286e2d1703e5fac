//! Resuming a change feed, and what it sees of rows that expire.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{ErrorKind, IndexSpec, KeyType, Lookup, TableSpec, Transport};

use super::{all, fill};
use crate::support::*;

#[test]
fn a_feed_that_is_resumed_after_every_few_changes_gives_each_once() {
    let fleet = fleet(3, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let [table, other] =
        ["t", "other"].map(|name| client.create_table(&TableSpec::new(name)).unwrap());
    fill(&table, (0..100).map(|number| (number.to_string(), String::new())));
    let (mut position, mut keys) = (table.snapshot_and_changes().unwrap().position(), Vec::new());
    fill(&table, (100..200).map(|number| (number.to_string(), String::new())));
    for _ in 0..25 {
        let mut changes = table.changes_after(&position).unwrap();
        keys.extend((0..8).map(|_| text(changes.receive().unwrap().key()).parse::<u32>().unwrap()));
        changes.is_ready();
        position = changes.position();
    }
    keys.sort();
    assert_eq!(keys, Vec::from_iter(0..200));
    table.delete(b"7").unwrap();
    let line =
        fleet.done(&format!("table changes t --after {position} --positions --count 1")).unwrap();
    assert!(
        line.starts_with(r#"{"key":"7""#) && line.contains(r#""row":null,"position":""#),
        "{line}"
    );
    assert_eq!(other.changes_after(&position).unwrap_err().kind(), ErrorKind::Invalid);
    assert!((0..position.len()).all(|length| table.changes_after(&position[..length]).is_err()));
}

#[test]
fn a_row_expires_by_its_last_write_also_after_a_restart_and_feeds_and_indexes_see_that() {
    let (mut fleet, ttl) = (fleet(3, "durability = \"disk\""), Duration::from_secs(3));
    fleet.done("table create t --key id --ttl 3s --tablets 1").unwrap();
    let table = fleet.client(Transport::Tcp).unwrap().table("t").unwrap();
    let index = table.create_index(&IndexSpec::new("n", KeyType::Integer).field("n")).unwrap();
    let mut changes = table.changes().unwrap();
    table.put(b"renewed", br#"{"n": 1}"#).unwrap();
    table.put(b"left", br#"{"n": 2}"#).unwrap();
    fleet.end(&[1, 2, 3], SIGKILL).and_then(|()| fleet.start_nodes(&[1, 2, 3])).unwrap();
    let began = Instant::now();
    table.put(b"renewed", br#"{"n": 3}"#).unwrap();
    let renewal = table.put(b"renewed", br#"{"n": 4}"#).unwrap();
    let mut later = std::iter::repeat_with(|| changes.receive().unwrap())
        .filter(|change| change.version() > renewal);
    assert_eq!(later.find(|change| change.key() == b"renewed").unwrap().value(), None);
    assert!(began.elapsed() >= ttl);
    assert_eq!((all(table.scan()), all(index.lookup(Lookup::all()).unwrap())), (vec![], vec![]));
}
