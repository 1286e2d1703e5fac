//! Rows and the change feed, through the client library.

use std::collections::BTreeMap;
use std::thread;

use futures_lite::future::{block_on, zip};
use tailrace_client::{ErrorKind, Fate, IndexSpec, KeyType, Lookup, TableSpec, Transport, Write};
use tailrace_harness::await_value;

use super::{all, by_key, fill};
use crate::support::*;

#[test]
fn of_clients_that_race_with_conditional_puts_each_increment_counts_once() {
    let cluster = start("--durability disk --cores 2");
    let table = cluster.client(Transport::Tcp).unwrap().create_table(&TableSpec::new("t")).unwrap();
    let index = table.create_index(&IndexSpec::new("n", KeyType::Integer)).unwrap();
    let increment = |transport| {
        let table = cluster.client(transport).unwrap().table("t").unwrap();
        let (index, mut done) = (table.index("n").unwrap(), 0);
        while done < 50 {
            let old = table.get(b"count").unwrap();
            let version = old.as_ref().map_or(0, |row| row.version());
            let count = old.map_or(0, |row| row.value()[0]) + 1;
            let write = Write::put(b"count", std::slice::from_ref(&count)).if_version(version);
            match table.write(&write.index_key(&index, i64::from(count))) {
                Ok(_) => done += 1,
                Err(error) => assert!(error.version() > Some(version), "{error}"),
            }
        }
    };
    thread::scope(|scope| {
        for transport in [TRANSPORTS; 2].concat() {
            scope.spawn(move || increment(transport));
        }
    });
    let found = all(index.lookup(Lookup::all()).unwrap());
    assert!(found.len() == 1 && found[0].value() == [200], "{found:?}");
}

#[test]
fn rows_at_the_limits_come_back_whole_and_one_past_them_is_refused() {
    let cluster = in_memory();
    for transport in TRANSPORTS {
        let spec = TableSpec::new(&transport.to_string()).tablets(1).tablet_bytes(8 << 20);
        let table = cluster.client(transport).unwrap().create_table(&spec).unwrap();
        let index = table.create_index(&IndexSpec::new("i", KeyType::String)).unwrap();
        let (keys, value) = (Vec::from_iter((0..9).map(|byte| [byte; 1024])), vec![7; 1_000_001]);
        let put =
            |key, value| table.write(&Write::put(key, value).index_key(&index, &[0; 1024][..]));
        keys.iter().for_each(|key| _ = put(key, &value[1..]).unwrap());
        let found = table.get_many(&keys).unwrap().into_iter().flatten().collect::<Vec<_>>();
        assert!(found.len() == 9 && found.iter().all(|row| row.value() == &value[1..]));
        assert!(found == by_key(&table) && found == all(index.lookup(Lookup::all()).unwrap()));

        for (key, value, kind, cause) in [
            (&b"full"[..], &b""[..], ErrorKind::Limit, "tablet"),
            (b"k", &value, ErrorKind::Limit, "1,000,000"),
            (&[1; 1025], b"", ErrorKind::Invalid, "1,024"),
            (b"", b"", ErrorKind::Invalid, "1,024"),
        ] {
            let error = put(key, value).unwrap_err();
            assert_eq!((error.kind(), error.fate()), (kind, Some(Fate::NotWritten)), "{error}");
            assert!(error.to_string().contains(cause), "{error}");
        }
        // A full tablet still takes what does not make it grow.
        put(&keys[0], &value[1..]).unwrap();
        assert_eq!(
            [table.delete(&keys[0]).unwrap(), table.delete(&keys[0]).unwrap()],
            [true, false]
        );
        put(b"full", b"no more").unwrap();
    }
}

#[test]
fn async_calls_on_a_table_run_side_by_side_and_fail_once_it_is_dropped() {
    fn is_send<T: Send>(value: T) -> T {
        value
    }
    let cluster = in_memory();
    let client = cluster.client(Transport::Ring).unwrap();
    block_on(is_send(async {
        let table = client.create_table_async(&TableSpec::new("t")).await.unwrap();
        let mut changes = table.changes_async().await.unwrap();
        let spec = IndexSpec::new("n", KeyType::Float).field("n");
        let writing = async {
            for number in 0..200u8 {
                let value = format!(r#"{{"n": -{number}}}"#);
                table.put_async(&[number], value.as_bytes()).await.unwrap();
            }
        };
        let following = async {
            for _ in 0..200 {
                let change = changes.receive_async().await.unwrap();
                let row = table.get_async(change.key()).await.unwrap().unwrap();
                assert_eq!((Some(row.value()), row.version()), (change.value(), change.version()));
            }
        };
        let index = zip(table.create_index_async(&spec), zip(writing, following)).await.0.unwrap();
        let mut rows = index.lookup(Lookup::all()).unwrap();
        for number in (0..200).rev() {
            assert_eq!(rows.next_async().await.unwrap().unwrap().key(), [number]);
        }
        assert_eq!(rows.next_async().await.unwrap(), None);

        table.drop_index_async(&index).await.unwrap();
        let error = index.lookup(Lookup::all()).unwrap().next_async().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoSuchIndex);
        client.drop_table_async(&table).await.unwrap();
        assert_eq!(table.get_async(&[0]).await.unwrap_err().kind(), ErrorKind::NoSuchTable);
        assert_eq!(changes.receive_async().await.unwrap_err().kind(), ErrorKind::NoSuchTable);
    }));
}

#[test]
fn a_feed_from_a_snapshot_adds_up_to_the_rows_after_a_checkpoint_has_trimmed_their_commits() {
    let cluster = in_memory();
    let spec = TableSpec::new("t").tablets(1);
    let table = cluster.client(Transport::Tcp).unwrap().create_table(&spec).unwrap();
    fill(&table, (0..100).map(|row| (row.to_string(), "old".into())));
    table.delete(b"50").unwrap();
    fill(&table, (0..1000).map(|turn| ((turn % 10).to_string(), format!("{turn:8000}"))));
    let is_trimmed =
        || table.snapshot_and_changes().ok()?.receive().ok().filter(|change| change.version() != 1);
    await_value("a trim", is_trimmed).unwrap();

    let (mut changes, mut copy) = (table.snapshot_and_changes().unwrap(), BTreeMap::new());
    table.delete(b"51").unwrap();
    let last = table.put(b"52", b"new").unwrap();
    while copy.get(&b"52"[..]).is_none_or(|&(version, _)| version < last) {
        let change = changes.receive().unwrap();
        match change.value() {
            Some(value) => copy.insert(change.key().to_vec(), (change.version(), value.to_vec())),
            None => copy.remove(change.key()),
        };
    }
    let rows = by_key(&table);
    let rows = rows.iter().map(|row| (row.key().to_vec(), (row.version(), row.value().to_vec())));
    assert!(copy.len() == 98 && copy == rows.collect());
}
