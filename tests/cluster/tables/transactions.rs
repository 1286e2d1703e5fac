//! Transactions and unique indexes, without faults.

use std::thread;

use tailrace_client::{
    Draft, Error, ErrorKind, Fate, IndexPlacement, IndexSpec, KeyType, Lookup, Recovery, TableSpec,
    Transport,
};

use super::all;
use crate::support::*;

#[test]
fn the_command_commits_all_or_none_and_names_the_row() {
    let cluster = in_memory();
    run(&cluster, "table create accounts --key id", b"");
    let version = text(&run(&cluster, r#"table put accounts {"id":"a"}"#, b""));
    let steps = |version: &str| {
        let first = format!(
            r#"{{"put": "accounts", "row": {{"id": "a", "balance": 5}}, "if_version": {}}}"#,
            version.trim()
        );
        let rest = [
            r#"{"put": "accounts", "row": {"id": 7}}"#,
            r#"{"delete": "accounts", "key": "absent"}"#,
            "",
            r#"{"check": "accounts", "key": 8, "if_version": 0}"#,
            r#"{"append": "transfers", "key": "a", "value": "5"}"#,
        ];
        format!("\u{feff}{first}\r\n{}", rest.join("\r\n"))
    };
    assert_fails(
        &attempt(&cluster, "transact", steps("999").as_bytes()),
        1,
        r#"the row "a" of the table "accounts""#,
    );
    for (line, cause) in [
        (r#"{"put": "accounts"}"#, "line 7: a step has just one"),
        (r#"{"check": "accounts", "key": "a"}"#, "needs `if_version`"),
        (r#"{"delete": "accounts", "key": "a", "if_verison": 1}"#, "unknown field"),
        (r#"{"delete": "nothing", "key": "a"}"#, "no table named"),
    ] {
        assert_fails(
            &attempt(&cluster, "transact", format!("{}\n{line}", steps(&version)).as_bytes()),
            1,
            cause,
        );
    }
    assert_eq!(
        (text(&run(&cluster, "table scan accounts", b"")), run(&cluster, "read transfers", b"")),
        ("{\"id\":\"a\"}\n".into(), vec![])
    );
    run(&cluster, "transact", steps(&version).as_bytes());
    assert_eq!(json_lines(&run(&cluster, "table get accounts a", b""))[0]["balance"], 5);
    assert_eq!(
        (
            json_lines(&run(&cluster, "table scan accounts", b"")).len(),
            run(&cluster, "read transfers", b"")
        ),
        (2, b"5\n".into())
    );
}

#[test]
fn a_transaction_sees_its_own_writes_conflicts_on_its_reads_and_has_limits() {
    let fleet = fleet(3, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let (table, stream) =
        (client.create_table(&TableSpec::new("t")).unwrap(), client.create_stream("s").unwrap());
    let mut transaction = client.transaction();
    assert_eq!(transaction.get(&table, b"absent").unwrap(), None);
    transaction.put(&table, b"own", b"1");
    transaction.append(Draft::new(&stream, b"event"));
    assert_eq!(transaction.get(&table, b"own").unwrap().unwrap().value(), b"1");
    table.put(b"absent", b"").unwrap();
    let error = transaction.commit().unwrap_err();
    assert_eq!((error.kind(), error.fate()), (ErrorKind::Conflict, Some(Fate::NotWritten)));

    let fill = |rows: u32, bytes| {
        client.transact(|transaction| {
            (0..rows)
                .for_each(|number| transaction.put(&table, &number.to_le_bytes(), &vec![0; bytes]));
            Ok::<_, Error>(())
        })
    };
    for (rows, bytes) in [(1001, 1), (3, 1_000_000), (1, 1_000_001)] {
        assert_eq!(fill(rows, bytes).unwrap_err().kind(), ErrorKind::Limit);
    }
    client.delete_stream(&stream).unwrap();
    let error = client.transact(|transaction| {
        transaction.put(&table, b"own", b"1");
        transaction.append(Draft::new(&stream, b"event"));
        Ok::<_, Error>(())
    });
    assert_eq!(
        error.map_err(|error| (error.kind(), error.fate())),
        Err((ErrorKind::NoSuchStream, Some(Fate::NotWritten)))
    );
    assert_eq!(all(table.scan()).len(), 1);
    fill(2, 1_000_000).and_then(|()| fill(1000, 2000)).unwrap();
    assert_eq!(all(table.scan()).len(), 1001);
}

#[test]
fn one_of_sixteen_wins_a_unique_key_also_across_a_split_and_a_failover() {
    let mut fleet = fleet(3, "durability = \"memory\"");
    let clients = Vec::from_iter((0..16).map(|_| fleet.client(Transport::Tcp).unwrap()));
    let spec = IndexSpec::new("by-name", KeyType::Integer).field("name").unique();
    for (name, spec) in [
        ("a", spec.clone()),
        ("b", spec.clone().recovery(Recovery::Backup)),
        ("c", spec.placement(IndexPlacement::Local)),
    ] {
        let index =
            clients[0].create_table(&TableSpec::new(name)).unwrap().create_index(&spec).unwrap();
        let race = |number: usize, keys: std::ops::Range<u32>| {
            let (client, table) = (&clients[number], clients[number].table(name).unwrap());
            let events = client.create_stream("events").unwrap();
            let claim = |key: &u32| {
                let (id, row) = (format!("{key}-{number}"), format!(r#"{{"name": {key}}}"#));
                let written = match number % 3 {
                    0 => table.put(id.as_bytes(), row.as_bytes()).map(drop),
                    way => client.transact(|transaction| {
                        transaction.put(&table, id.as_bytes(), row.as_bytes());
                        (way == 1).then(|| transaction.append(Draft::new(&events, b"")));
                        Ok(())
                    }),
                };
                written
                    .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Duplicate, "{error}"))
                    .is_ok()
            };
            keys.filter(claim).count()
        };
        let victim = 1 + u32::from(name.as_bytes()[0]) % 3;
        let wins: usize = thread::scope(|scope| {
            let racers =
                Vec::from_iter((0..16).map(|number| scope.spawn(move || race(number, 0..120))));
            index.split(60).unwrap();
            fleet.end(&[victim], nix::sys::signal::Signal::SIGKILL).unwrap();
            racers.into_iter().map(|racer| racer.join().unwrap()).sum()
        });
        assert_eq!((wins, all(index.lookup(Lookup::all()).unwrap()).len()), (120, 120));
        fleet.start_nodes(&[victim]).and_then(|()| fleet.await_whole()).unwrap();
    }
}

#[test]
fn a_unique_index_is_not_built_on_duplicates_and_frees_a_key_that_is_given_up() {
    let cluster = in_memory();
    run(&cluster, "table create users --key id", b"");
    run(&cluster, "table load users -", b"id,team,name\n1,a,ann\n2,a,ann\n3,a,\n4,a,\n");
    let create =
        "index create users names --field team --type string --field name --type string --unique";
    assert_fails(&attempt(&cluster, create, b""), 1, r#"the rows "1" and "2" have the same key"#);
    run(&cluster, "table delete users 2", b"");
    run(&cluster, create, b"");
    let put = r#"table put users {"id":"5","team":"a","name":"ann"}"#;
    assert_fails(&attempt(&cluster, put, b""), 1, r#"in the unique index "names""#);
    let twins = ["6", "7"].map(|id| {
        format!(r#"{{"put": "users", "row": {{"id": {id}, "team": "b", "name": "bob"}}}}"#)
    });
    assert_fails(&attempt(&cluster, "transact", twins.join("\n").as_bytes()), 1, "unique index");
    run(&cluster, "table delete users 1", b"");
    run(&cluster, put, b"");
}

#[test]
fn a_transaction_hands_a_unique_key_on_within_a_tablet_and_between_tablets() {
    for tablets in [1, 8] {
        let cluster = in_memory();
        run(&cluster, &format!("table create seats --key id --tablets {tablets}"), b"");
        run(&cluster, "index create seats taken --field seat --type integer --unique", b"");
        let put = |id, seat| {
            format!("{{\"put\": \"seats\", \"row\": {{\"id\": {id}, \"seat\": {seat}}}}}\n")
        };
        for turn in 0..4 {
            let steps = String::from_iter((0..6).map(|id| put(id, (id + turn) % 6)));
            run(&cluster, "transact", steps.as_bytes());
        }
        run(
            &cluster,
            "transact",
            format!("{}{{\"delete\": \"seats\", \"key\": 0}}", put(9, 3)).as_bytes(),
        );
        for steps in [
            put(1, 4) + &put(10, 4),
            put(1, 7) + &put(10, 4) + &put(11, 4),
            put(1, 7) + &put(10, 5),
        ] {
            assert_fails(&attempt(&cluster, "transact", steps.as_bytes()), 1, "unique index");
        }
        let rows = run(&cluster, "table lookup seats taken --from 0", b"");
        let ids = serde_json::Deserializer::from_slice(&rows).into_iter::<serde_json::Value>();
        assert_eq!(
            Vec::from_iter(ids.map(|row| row.unwrap()["id"].as_u64().unwrap())),
            [3, 4, 5, 9, 1, 2]
        );
    }
}

#[test]
fn a_table_of_another_cluster_is_refused() {
    let clusters = [in_memory(), in_memory()];
    let [own, other] = clusters.each_ref().map(|cluster| cluster.client(Transport::Tcp).unwrap());
    let tables = [&own, &other].map(|client| client.create_table(&TableSpec::new("t")).unwrap());
    let mut transaction = own.transaction();
    assert_eq!(transaction.get(&tables[1], b"a").unwrap_err().kind(), ErrorKind::Invalid);
    transaction.put(&tables[1], b"a", b"1");
    assert_eq!(transaction.commit().unwrap_err().kind(), ErrorKind::Invalid);
    assert!(tables[0].get(b"a").unwrap().is_none());
}

#[test]
fn a_refusal_that_comes_of_a_stale_read_is_a_conflict() {
    let fleet = fleet(3, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let table = client.create_table(&TableSpec::new("t").tablets(1)).unwrap();
    let attempts = [(); 2].map(|()| {
        let mut transaction = client.transaction();
        transaction.get(&table, b"z-counter").unwrap();
        transaction.put(&table, b"z-counter", b"1");
        transaction.write(&table, &tailrace_client::Write::put(b"order-1", b"").if_version(0));
        transaction
    });
    assert_eq!(
        attempts.map(|own| own.commit().map_err(|error| error.kind())),
        [Ok(()), Err(ErrorKind::Conflict)]
    );
}

#[test]
fn the_order_service_books_each_payment_once_and_a_flow_keeps_its_view() {
    let cluster = in_memory();
    let flow = concat!("flow start ", env!("CARGO_MANIFEST_DIR"), "/client/examples/revenue.toml");
    for line in ["table create revenue --key key", "stream create ledger", flow] {
        run(&cluster, line, b"");
    }
    for _ in 0..2 {
        let mut command = std::process::Command::new(
            std::path::Path::new(BINARY).with_file_name("examples").join("orders"),
        );
        let newest_first = json_lines(
            &command.env("TAILRACE_CLUSTER", cluster.address()).output().unwrap().stdout,
        );
        assert_eq!(Vec::from_iter(newest_first.iter().map(|order| &order["id"])), ["o3", "o1"]);
    }
    run(&cluster, "flow drain revenue", b"");
    let cents = ["balances ann", "balances bob", "revenue 1", "revenue 2"].map(|row| {
        json_lines(&run(&cluster, &format!("table get {row}"), b""))[0]["cents"].clone()
    });
    assert_eq!(cents, [-2100, -450, 1350, 1200]);
}
