//! The commands, as a user types them.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tailrace_harness::Ports;

use crate::support::*;

#[test]
fn a_file_comes_back_byte_for_byte_by_both_transports_in_both_modes_and_after_a_restart() {
    let input = sample(10_000);
    for flags in [
        "--durability disk",
        "--durability memory --shards 3 --cores 2",
        "--nodes 1",
        "--nodes 5 --durability memory --shards 2",
    ] {
        let mut cluster = start(flags);
        let file = cluster.dir.path().join("input");
        std::fs::write(&file, &input).unwrap();
        for by in ["ring", "tcp"] {
            cluster.run(&["append", by, file.to_str().unwrap(), "--transport", by]).unwrap();
        }
        for _restart in 0..2 {
            for (stream, by) in [("ring", "ring"), ("ring", "tcp"), ("tcp", "ring"), ("tcp", "tcp")]
            {
                assert!(
                    run(&cluster, &format!("read {stream} --transport {by}"), b"") == input,
                    "{flags}"
                );
            }
            cluster.stop().unwrap();
            cluster.resume(&[]).unwrap();
        }
        run(&cluster, "append ring", b"more\n");
        assert!(run(&cluster, "read", b"") == [&input[..], &input, b"more\n"].concat());
    }
}

#[test]
fn line_ends_a_leading_mark_and_blank_lines_are_dropped_and_acks_name_the_lines() {
    let cluster = in_memory();
    let output = attempt(&cluster, "append s --acks", b"\xef\xbb\xbfone\r\n\r\n\n two \nthree");
    assert_eq!(
        json_lines(&output.stdout),
        [json!({"line": 1}), json!({"line": 4}), json!({"line": 5})]
    );
    assert_eq!(text(&output.stderr), "appended 3 records to s, and skipped 2 blank lines\n");
    assert_eq!(run(&cluster, "read s", b""), b"one\n two \nthree\n");
}

#[test]
fn eager_and_atomic_acks_give_each_records_place() {
    let cluster = in_memory();
    run(&cluster, "append other", b"x\n");
    let place =
        |line, position, offset| json!({"line": line, "position": position, "offset": offset});
    assert_eq!(
        json_lines(&run(&cluster, "append s --acks --eager", b"a\nb\n")),
        [place(1, 1, 0), place(2, 2, 1)]
    );
    let atomic = run(&cluster, "append s --acks --eager --atomic", b"c\n\nd\n");
    assert_eq!(json_lines(&atomic), [place(1, 3, 2), place(3, 4, 3)]);

    assert_eq!(run(&cluster, "read s --from 1 --count 2", b""), b"b\nc\n");
    assert_eq!(run(&cluster, "read --from 1 --count 2", b""), b"a\nb\n");
    assert_eq!(run(&cluster, "read s --from 9", b""), b"");
    assert_eq!(
        (run(&cluster, "check-tail s", b""), run(&cluster, "check-tail", b"")),
        (b"4\n".into(), b"5\n".into())
    );
    let listed = json_lines(&run(&cluster, "stream list --json", b""));
    let tails =
        Vec::from_iter(listed.iter().map(|value| json!([value["name"], value["next_offset"]])));
    assert_eq!(tails, [json!(["other", 1]), json!(["s", 4])]);
}

#[test]
fn keys_and_binary_values_survive_a_copy_as_json() {
    let cluster = in_memory();
    let given = [
        json!({"key": "k\n", "value": "two\nlines"}),
        json!({"key_base64": "/w==", "value_base64": "AP8="}),
        json!({"key": "", "value": ""}),
        json!({"key": null, "value": "größe"}),
    ];
    run(
        &cluster,
        "append from --json",
        given.iter().map(|object| format!("{object}\n")).collect::<String>().as_bytes(),
    );
    run(&cluster, "append to --json", &run(&cluster, "read from --json", b""));
    let copied = json_lines(&run(&cluster, "read to --json", b""));
    assert_eq!(copied.len(), given.len());
    for (offset, (mut printed, mut expected)) in copied.into_iter().zip(given).enumerate() {
        let time = printed.as_object_mut().unwrap().remove("timestamp").unwrap();
        assert!(
            humantime::parse_rfc3339(time.as_str().unwrap()).unwrap().elapsed().unwrap().as_secs()
                < 600
        );
        (expected["position"], expected["stream"], expected["offset"]) =
            (json!(4 + offset), json!("to"), json!(offset));
        assert_eq!(printed, expected);
    }
}

#[test]
fn lines_are_sent_as_they_arrive_and_pushed_to_a_reader_that_came_first() {
    let cluster = start("--durability memory --shards 2");
    let (_reader, mut records) = spawn(&cluster, "read live --follow");
    let (mut writer, mut acks) = spawn(&cluster, "append live --acks");
    for line in 1..=200 {
        writeln!(writer.0.stdin.as_mut().unwrap(), "line {line}").unwrap();
        assert_eq!(next_line(&mut acks), format!("{{\"line\":{line}}}"));
        assert_eq!(next_line(&mut records), format!("line {line}"));
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_cuts_no_file_short() {
    let cluster = in_memory();
    let file = cluster.dir.path().join("input");
    std::fs::write(&file, sample(50_000)).unwrap();
    for line in [&format!("append s {} --acks", file.display()), "read s"] {
        let (mut process, mut output) = spawn(&cluster, line);
        next_line(&mut output);
        drop(output);
        let mut errors = String::new();
        process.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        assert_eq!((process.0.wait().unwrap().code(), &errors[..]), (Some(0), ""));
    }
    assert_eq!(run(&cluster, "check-tail s", b""), b"50000\n");
}

#[test]
fn status_shows_the_view_the_nodes_and_the_shards() {
    let cluster = start("--durability memory --shards 2");
    let status = &json_lines(&run(&cluster, "status --json", b""))[0];
    assert_eq!(
        [&status["view"], &status["leader"], &status["sequencers"]],
        [&json!(1), &json!(1), &json!([1, 2])]
    );
    let shard = |id: u32, replicas: [u32; 2]| {
        json!({
            "id": id, "replicas": replicas, "catching_up": [], "state": "active",
            "from": 0, "until": null, "kind": "native", "jetstream": null
        })
    };
    assert_eq!(status["shards"], json!([shard(0, [3, 1]), shard(1, [1, 2])]));
    let third = &status["nodes"][2];
    assert_eq!(
        [&third["address"], &third["state"]],
        [&json!(cluster.ports.address(2)), &json!("up")]
    );
    assert_eq!(third["dir"], json!(cluster.dir.path().join("node-3")));
    let command_line = std::fs::read(format!("/proc/{}/cmdline", third["pid"])).unwrap();
    assert!(command_line.ends_with(b"--id\x003\0"));
}

#[test]
fn each_benchmark_does_what_it_counts() {
    let cluster = in_memory();
    for (line, records) in [
        ("append --in-flight 8 --clients 2 --transport tcp", 200),
        ("append --rate 2000 --eager --transport ring", 100),
        ("tail --transport ring", 100),
        ("tail --rate 2000 --transport tcp", 100),
        ("read --transport tcp", 100),
        ("get --rows 50 --in-flight 4 --transport ring", 100),
        ("put --rows 50 --indexes 2 --recovery backup --clients 2 --transport tcp", 200),
        ("lookup --rows 50 --in-flight 4 --transport tcp", 100),
        ("lookup --rows 50 --index-placement local --rate 2000 --transport ring", 100),
    ] {
        let report = &json_lines(&run(
            &cluster,
            &format!("bench {line} --count 100 --duration 1h --json"),
            b"",
        ))[0];
        assert_eq!(
            (&report["records"], &report["durability"]),
            (&json!(records), &json!("memory")),
            "{line}"
        );
        assert!(line.ends_with(report["transport"].as_str().unwrap()));
        let figures = ["p50_us", "p99_us", "p999_us"].map(|name| report[name].as_f64().unwrap());
        assert!(
            figures.is_sorted() && figures[2] > 0.0 && report["per_second"].as_f64() > Some(0.0)
        );
    }
    // Each client appends one record before its clock starts.
    assert_eq!(run(&cluster, "check-tail bench-128", b""), b"303\n");
}

#[test]
fn the_demo_round_trips_its_sample_and_a_file_saved_on_windows() {
    let (ports, file) = (Ports::claim().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, b"\xef\xbb\xbfa;b\r\n\r\n1;\xe9\0\r\nlast").unwrap();
    for (file, expected) in [(None, "byte for byte"), (Some(file.path()), "Every line came back")] {
        let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo"));
        let output = demo
            .args(file)
            .env("TAILRACE", BINARY)
            .env("PORT", ports.port(0).to_string())
            .output()
            .unwrap();
        let printed = text(&output.stdout) + &text(&output.stderr);
        assert!(
            output.status.success() && printed.contains(expected) && printed.contains("p50"),
            "{printed}"
        );
    }
}

#[test]
fn the_examples_run() {
    let cluster = in_memory();
    for (name, expected) in [
        ("blocking", "3 stock[0]: 0"),
        ("pipelined", "200000 records"),
        ("subscriber", "4: tick 5"),
        ("table", "4.5}\n{\"dish\": \"salad\", \"price\": 8}\n"),
    ] {
        let path = Path::new(BINARY).with_file_name("examples").join(name);
        let output = Command::new(path).arg(cluster.address()).output();
        let output = output.expect("build the examples first: cargo build --workspace --examples");
        assert!(text(&output.stdout).contains(expected), "{}", text(&output.stderr));
    }
}
