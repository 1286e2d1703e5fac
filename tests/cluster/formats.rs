//! What each version of the formats has stored still opens, whole. The scripts in `tests/formats` wrote the files.

use std::fs;
use std::process::Command;

use tailrace_client::{Read, Transport};
use tailrace_harness::Cluster;

use crate::support::*;

fn open(file: &str) -> Cluster {
    let mut cluster = in_memory();
    cluster.stop().unwrap();
    fs::remove_dir_all(cluster.dir.path())
        .and_then(|()| fs::create_dir(cluster.dir.path()))
        .unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(format!("{}/tests/formats/{file}", env!("CARGO_MANIFEST_DIR")));
    assert!(
        tar.arg("--transform=s/^data/./")
            .current_dir(cluster.dir.path())
            .status()
            .unwrap()
            .success()
    );
    cluster.resume(&["--cores", "1"]).unwrap();
    cluster
}

fn assert_opens_whole(level: u16) {
    let cluster = open(&format!("{level}.tar.xz"));
    check(&cluster, level);

    let fresh = in_memory();
    run(&fresh, &format!("restore {}", cluster.dir.path().join("backup").display()), b"");
    check(&fresh, level);
}

#[test]
fn the_directories_and_the_backup_of_level_1_open_whole() {
    assert_opens_whole(1);
}

#[test]
#[ignore = "slow"]
fn so_do_those_of_level_3() {
    assert_opens_whole(3);
}

#[test]
fn so_do_those_of_level_4() {
    assert_opens_whole(4);
}

#[test]
fn flows_of_version_1_go_on_from_open_windows_a_half_fed_join_and_waiting_input() {
    let cluster = open("1-flows.tar.xz");
    let printed = |line: &str| text(&run(&cluster, &format!("{line} --timeout 60s"), b""));
    let drained = |flow: &str, stream: &str| {
        printed(&format!("flow drain {flow}"));
        assert_eq!(printed(&format!("read {flow}.errors")), "");
        let mut lines =
            Vec::from_iter(printed(&format!("read {stream}")).lines().map(String::from));
        lines.sort();
        lines
    };

    // Their weeks begin on Thursday, and each key is where its text has put it.
    let visits =
        [10001, 10002].map(|zip| format!("{{\"t\":\"2026-03-09T10:00:00Z\",\"zip\":\"{zip}\"}}\n"));
    run(&cluster, "append visits", visits.concat().as_bytes());
    let week = |zip, [start, end]: [&str; 2], n| {
        format!(
            r#"{{"key":"{zip}","window_start":"2026-{start}T00:00:00Z","window_end":"2026-{end}T00:00:00Z","n":{n}}}"#
        )
    };
    let (closed, open) = (["02-26", "03-05"], ["03-05", "03-12"]);
    for flow in ["weeks-1ms", "weeks-1h"] {
        let expected = [
            week(10001, closed, 1),
            week(10001, open, 3),
            week(10002, open, 2),
            week(10003, open, 1),
        ];
        assert_eq!(drained(flow, flow), expected);
    }

    run(&cluster, "append days", b"\"2026-01-05T11:00:00Z\"\n");
    for flow in ["leap", "idle"] {
        let counts = json_lines(drained(flow, flow).join("\n").as_bytes());
        let counts = counts.iter().map(|day| format!("{} {}", day["window_start"], day["n"]));
        assert_eq!(
            Vec::from_iter(counts),
            [r#""2026-01-01T00:00:00Z" 2"#, r#""2026-01-05T00:00:00Z" 2"#]
        );
    }

    run(&cluster, "append payments", b"{\"id\":\"2\"}\n{\"id\":\"3\"}\n{\"id\":\"4\"}\n");
    assert_eq!(drained("pairs", "pairs"), [r#""1""#, r#""2""#, r#""3""#, r#""4""#]);

    printed("table create totals --key key");
    printed(r#"table put stock {"sku":"lamp"}"#);
    printed("flow drain changes");
    assert_eq!(printed("table get totals lamp"), "{\"key\":\"lamp\",\"n\":5}\n");

    // The file as it is stored now serves for an update, and a reset gives today's keys.
    let file = cluster.dir.path().join("changes.toml");
    fs::write(&file, printed("flow history changes --show 1")).unwrap();
    printed(&format!("flow update {} --method restart", file.display()));
    printed(r#"table put stock {"sku":"lamp"}"#);
    printed("flow drain changes");
    assert_eq!(printed("table get totals lamp"), "{\"key\":\"lamp\",\"n\":6}\n");
    printed("flow reset pairs --from end");
    run(&cluster, "append orders", b"{\"id\":5}\n");
    run(&cluster, "append payments", b"{\"id\":\"5\"}\n");
    assert_eq!(drained("pairs", "pairs").last().unwrap(), "5");
}

fn check(cluster: &Cluster, level: u16) {
    let printed = |line: &str| text(&run(cluster, &format!("{line} --timeout 60s"), b""));
    assert_eq!(printed("read scores --key-separator ="), "ann=3\nbob=5\n");
    assert_eq!(printed("read last"), "inline\nsplit\n");
    assert_eq!(printed("read trimmed --count 1"), "91\n");
    assert_eq!(printed("read trimmed --cursor billing --count 1"), "96\n");
    let client = cluster.client(Transport::Tcp).unwrap();
    let trimmed = client.stream_info(&client.stream("trimmed").unwrap()).unwrap();
    assert_eq!(trimmed.retention().max_bytes(), Some(1 << 30));
    let bulk = values(&client, Read::stream(&client.stream("bulk").unwrap()));
    assert!(bulk.len() == 280 && bulk.iter().all(|value| *value == [b'x'; 500_000]));

    let rows = ["{\"dish\": \"soup\", \"price\": 4.5}\n", "{\"dish\": \"pie\", \"price\": 12}\n"];
    assert_eq!(printed("table lookup menu rebuild"), rows.concat());
    assert_eq!(printed("table lookup menu backup"), rows.concat());
    assert_eq!(printed("table lookup menu local"), [rows[1], rows[0]].concat());

    // The flow has its state, and the second version of its logic.
    run(cluster, "append numbers", b"50\n");
    printed("flow drain sums");
    let sums = json_lines(printed("read sums").as_bytes());
    assert_eq!(Vec::from_iter(sums.iter().map(|value| &value["sum"])), [1, 3, 53]);
    printed("verify");

    if level >= 4 {
        let consume =
            ["consume", "jobs", "--group", "workers", "--exec", "cat; echo .$TAILRACE_ATTEMPT"];
        assert_eq!(text(&cluster.run(&consume).unwrap()), "refused.2\nwaiting.1\nlast.1\n");
        assert_eq!(printed("read jobs.workers.dead"), "dead\n");
    }
    if level >= 3 {
        printed("flow drain copy");
        for stream in ["extras", "copy"] {
            let records = json_lines(printed(&format!("read {stream} --json")).as_bytes());
            let ways = Vec::from_iter(records.iter().map(|record| &record["headers"][0]["value"]));
            assert_eq!(ways, ["inline", "split"]);
            let time = "2026-01-31T12:00:00.000000000Z";
            assert!(
                records
                    .iter()
                    .all(|record| record["value"].is_null() && record["writer_timestamp"] == time)
            );
        }
    }
}
