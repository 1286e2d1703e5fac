//! What lookups give, and whom they ask.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use tailrace_client::{
    IndexPlacement, IndexSpec, KeyType, Lookup, PartStats, Recovery, TableSpec, Transport, Write,
};
use tailrace_harness::{TableLoad, await_value};

use super::{all, by_key, fill};
use crate::support::*;

#[test]
fn index_queries_and_writes_during_a_build_give_no_partial_answer_and_lose_no_write() {
    let cluster = start("--durability memory --cores 2");
    let clients = TRANSPORTS.map(|transport| cluster.client(transport).unwrap());
    let load = TableLoad::start(&clients, 20_000).unwrap();
    for spec in [
        TableLoad::index("rebuild"),
        TableLoad::index("backup").recovery(Recovery::Backup),
        TableLoad::index("local").placement(IndexPlacement::Local),
    ] {
        load.table.create_index(&spec).unwrap();
        load.await_progress().unwrap();
    }
    assert!(load.judge().unwrap().is_empty());
}

/// A page has 1,024 rows, and each key here has more.
#[test]
fn index_a_range_ends_on_a_split_key_a_page_ends_among_equal_keys_and_keys_hold_high_bytes() {
    const KEYS: [&[u8]; 6] = [b"\0", b"a", b"a\0", b"a\x7f", b"a\x80", b"\xff\xff"];
    let cluster = in_memory();
    let spec = TableSpec::new("t").tablets(2);
    let table = cluster.client(Transport::Ring).unwrap().create_table(&spec).unwrap();
    let indexes = [IndexPlacement::Global, IndexPlacement::Local].map(|placement| {
        let spec = IndexSpec::new(&format!("{placement:?}"), KeyType::String);
        table.create_index(&spec.placement(placement)).unwrap()
    });
    let submit = |row: u16| {
        let (primary, key) = (row.to_le_bytes(), KEYS[usize::from(row) % KEYS.len()]);
        let write = Write::put(&primary, key).index_key(&indexes[0], key);
        table.submit(&write.index_key(&indexes[1], key)).unwrap()
    };
    Vec::from_iter((0..6600).map(submit)).into_iter().for_each(|reply| _ = reply.wait().unwrap());
    [KEYS[2], KEYS[4], KEYS[5]].into_iter().for_each(|key| indexes[0].split(key).unwrap());

    let mut scanned = by_key(&table);
    scanned.sort_by(|one, other| one.value().cmp(other.value()));
    let ends = [KEYS[2], KEYS[4], KEYS[5]].map(|key| [Included(key), Excluded(key)]).concat();
    let ends = [&ends[..], &[Unbounded]].concat();
    for range in ends.iter().flat_map(|&from| ends.iter().map(move |&to| (from, to))) {
        let lookup = match range.0 {
            Included(key) => Lookup::all().from(key),
            Excluded(key) => Lookup::all().above(key),
            Unbounded => Lookup::all(),
        };
        let lookup = match range.1 {
            Included(key) => lookup.to(key),
            Excluded(key) => lookup.below(key),
            Unbounded => lookup,
        };
        let expected =
            scanned.iter().filter(|row| RangeBounds::<&[u8]>::contains(&range, &row.value()));
        for index in &indexes {
            let found = all(index.lookup(lookup).unwrap());
            assert!(found.iter().eq(expected.clone()), "{index:?} in {range:?}");
        }
    }
}

#[test]
fn an_indexlet_that_grows_splits_by_itself_even_within_one_key() {
    let cluster = in_memory();
    let table = cluster.client(Transport::Tcp).unwrap().create_table(&TableSpec::new("t")).unwrap();
    let spec = IndexSpec::new("n", KeyType::Integer).field("n").split_bytes(64 << 10);
    let index = table.create_index(&spec).unwrap();
    fill(&table, (0..6000).map(|row| (format!("{row:04}"), r#"{"n": 7}"#.into())));
    let parts = await_value("small indexlets", || {
        let parts = table.stats().unwrap().indexes.remove(0).parts;
        let is_whole = parts.iter().map(|part| part.items).sum::<u64>() == 6000;
        (is_whole && parts.iter().all(|part| part.bytes <= 64 << 10)).then_some(parts)
    });
    assert!(parts.unwrap().len() >= 3);
    assert!(all(index.lookup(Lookup::equal(7)).unwrap()) == by_key(&table));
}

#[test]
fn a_lookup_of_one_row_asks_one_indexlet_and_one_tablet_or_with_a_local_index_all_tablets() {
    let cluster = in_memory();
    let client = cluster.client(Transport::Tcp).unwrap();
    for tablets in [2, 16] {
        let spec = TableSpec::new(&tablets.to_string()).tablets(tablets);
        let table = client.create_table(&spec).unwrap();
        fill(&table, (0..200).map(|row| (row.to_string(), format!(r#"{{"n": {row}}}"#))));
        let spec = |name| IndexSpec::new(name, KeyType::Integer).field("n");
        let global = table.create_index(&spec("global")).unwrap();
        let local = table.create_index(&spec("local").placement(IndexPlacement::Local)).unwrap();
        global.split(100).unwrap();
        let reads = || {
            let (stats, sum) = (table.stats().unwrap(), |sum, part: &PartStats| sum + part.reads);
            [&stats.indexes[0].parts, &stats.tablets].map(|parts| parts.iter().fold(0, sum))
        };
        for (index, expected) in [(&global, [1, 1]), (&local, [0, tablets.into()])] {
            for key in [0, 99, 100] {
                let before = reads();
                assert_eq!(all(index.lookup(Lookup::equal(key)).unwrap()).len(), 1);
                let after = reads();
                assert_eq!([after[0] - before[0], after[1] - before[1]], expected, "{key}");
            }
        }
    }
}
