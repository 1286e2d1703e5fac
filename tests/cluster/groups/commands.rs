//! `consume` and `group`.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM, SIGUSR1};
use serde_json::{Value, json};
use tailrace_client::Transport;
use tailrace_harness::{Fleet, Process, await_value, signal};

use crate::support::*;

const MEMORY: &str = "durability = \"memory\"";

/// Its command runs in the fleet's directory.
fn consume(fleet: &Fleet, flags: &str, exec: &str) -> Command {
    let mut command = fleet.command(&format!("consume {flags}"));
    command.args(["--exec", exec]).current_dir(fleet.dir.path());
    command
}

fn work(fleet: &Fleet, flags: &str, exec: &str) -> String {
    let output = consume(fleet, flags, exec).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

fn group(fleet: &Fleet) -> Value {
    json_lines(fleet.done("group list --json").unwrap().as_bytes()).remove(0)
}

fn await_file(fleet: &Fleet, name: &str) -> String {
    let read =
        || fs::read_to_string(fleet.dir.path().join(name)).ok().filter(|text| text.ends_with('\n'));
    await_value(name, read).unwrap()
}

#[test]
fn three_workers_share_the_records_and_a_later_one_finds_none() {
    let fleet = fleet(3, MEMORY);
    fed(&fleet, "append jobs", numbers(0..90));
    // None goes on before all three have a record.
    let exec =
        "touch $PPID.here; until [ $(ls *.here | wc -l) = 3 ]; do sleep 0.01; done; cat; echo";
    let printed = std::thread::scope(|scope| {
        [(); 3]
            .map(|()| scope.spawn(|| work(&fleet, "jobs --group g", exec)))
            .map(|worker| worker.join().unwrap())
    });
    let mut all = Vec::from_iter(printed.concat().lines().map(|line| line.parse::<u64>().unwrap()));
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..90));
    assert_eq!(work(&fleet, "jobs --group g", "cat"), "");
    let idle = json!({"name": "g", "kind": "workers", "stream": "jobs", "offset": 90, "lag": 0, "in_flight": 0, "workers": 0, "dead_letters": 0});
    assert_eq!(group(&fleet), idle);
    assert_eq!(work(&fleet, "jobs --group other --from 88", "cat"), "8889");
    assert_eq!(work(&fleet, "jobs --group late --from end", "cat"), "");
}

#[test]
fn a_record_is_data_and_never_part_of_the_command() {
    let fleet = fleet(3, MEMORY);
    let records = r#"{"key": "$(touch a)'", "value": "`touch b`; \"", "headers": [{"name": "h", "value": "$HOME"}]}
        {"key_base64": "AP8=", "value": null}"#;
    fed(&fleet, "append jobs --json", records);
    let exec = r#"cat; echo "|${TAILRACE_KEY-unset}|$TAILRACE_KEY_BASE64|$TAILRACE_HEADERS|$TAILRACE_STREAM $TAILRACE_GROUP $TAILRACE_OFFSET $TAILRACE_ATTEMPT""#;
    let expected = r#"`touch b`; "|$(touch a)'|JCh0b3VjaCBhKSc=|[{"name":"h","value":"$HOME"}]|jobs g 0 1
|unset|AP8=||jobs g 1 1
"#;
    assert_eq!(work(&fleet, "jobs --group g", exec), expected);
    assert!(!["a", "b"].iter().any(|name| fleet.dir.path().join(name).exists()));
}

#[test]
fn after_its_last_attempt_a_record_is_a_dead_letter_and_its_key_goes_on() {
    let fleet = fleet(3, MEMORY);
    fed(
        &fleet,
        "append jobs --key k --header trace=7",
        format!("bad\n{}\ngood\n", "x".repeat((1 << 20) - 40)),
    );
    let exec = "echo $TAILRACE_OFFSET.$TAILRACE_ATTEMPT; grep -q good || exit 3";
    let attempts =
        work(&fleet, "jobs --group g --ordered-by-key --max-attempts 2 --backoff 1ms", exec);
    assert_eq!(words(&attempts), ["0.1", "0.2", "1.1", "1.2", "2.1"]);
    let dead = json_lines(fleet.done("read jobs.g.dead --json").unwrap().as_bytes());
    let headers = |letter: &Value| {
        let all = letter["headers"].as_array().unwrap().iter();
        Vec::from_iter(all.map(|header| {
            format!("{}={}", header["name"].as_str().unwrap(), header["value"].as_str().unwrap())
        }))
    };
    let expected = "trace=7,tailrace-reason=the command exited with 3,tailrace-stream=jobs,tailrace-group=g,tailrace-offset=0,tailrace-attempts=2";
    assert_eq!(
        (&dead[0]["key"], &dead[0]["value"], headers(&dead[0]).join(",")),
        (&json!("k"), &json!("bad"), expected.into())
    );
    // It has no room for more headers.
    assert_eq!(
        (dead[1]["value"].as_str().unwrap().len(), headers(&dead[1]).len()),
        ((1 << 20) - 40, 1)
    );
    assert_eq!((dead.len(), &group(&fleet)["dead_letters"]), (2, &json!(2)));
}

#[test]
fn dead_letters_get_into_a_stream_that_another_writer_keeps_busy() {
    let fleet = fleet(3, MEMORY);
    fed(&fleet, "append jobs", numbers(0..3));
    let client = fleet.client(Transport::Tcp).unwrap();
    let (errors, mut writer) = (client.create_stream("errors").unwrap(), client.writer().unwrap());
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            work(&fleet, "jobs --group g --max-attempts 1 --dead-letter errors", "false")
        });
        while !worker.is_finished() {
            writer.append(&errors, b"").unwrap();
        }
    });
    assert_eq!(words(&fleet.done("read errors").unwrap()), ["0", "1", "2"]);
}

#[test]
fn a_running_command_keeps_its_record_gets_signals_and_spends_no_attempt_on_a_stop() {
    let fleet = fleet(3, MEMORY);
    fed(&fleet, "append jobs", "slow\n");
    let exec = "trap 'echo >poked' USR1; trap 'echo >stopped; exit 1' TERM; echo >began
        for turn in $(seq 600); do sleep 0.1; [ $turn != 40 ] || echo >overran; done";
    let mut first =
        Process::spawn(consume(&fleet, "jobs --group g --ack-wait 2s", exec).stderr(Stdio::null()))
            .unwrap();
    await_file(&fleet, "began");
    let mut second =
        Process::spawn(&mut consume(&fleet, "jobs --group g", "echo $TAILRACE_ATTEMPT >taken"))
            .unwrap();
    await_file(&fleet, "overran");
    let busy = group(&fleet);
    assert!(
        busy["workers"] == 2 && busy["in_flight"] == 1 && !fleet.dir.path().join("taken").exists(),
        "{busy}"
    );
    signal(first.0.id(), SIGUSR1).unwrap();
    await_file(&fleet, "poked");
    signal(first.0.id(), SIGTERM).unwrap();
    assert_eq!(
        (first.0.wait().unwrap().code(), await_file(&fleet, "stopped")),
        (Some(143), "\n".into())
    );
    assert_eq!(
        (await_file(&fleet, "taken"), second.0.wait().unwrap().code()),
        ("1\n".into(), Some(0))
    );
}

#[test]
fn the_record_of_a_worker_that_is_killed_goes_to_another_long_before_its_time() {
    let fleet = fleet(3, MEMORY);
    fed(&fleet, "append jobs", "only\n");
    let first = Process::spawn(&mut consume(
        &fleet,
        "jobs --group g --ack-wait 1h",
        "echo $$ >pid; exec sleep 60",
    ))
    .unwrap();
    let command = await_file(&fleet, "pid");
    signal(first.0.id(), SIGKILL).unwrap();
    assert_eq!(work(&fleet, "jobs --group g", "echo $TAILRACE_ATTEMPT"), "2\n");
    let state = fs::read_to_string(format!("/proc/{}/stat", command.trim()));
    assert!(
        state.is_err() || state.is_ok_and(|state| state.contains(") Z ")),
        "the command has outlived its worker"
    );
}

#[test]
fn a_group_holds_a_trim_back_until_it_has_worked_or_is_deleted() {
    let fleet = fleet(3, MEMORY);
    fleet.done("stream create jobs").unwrap();
    for name in ["a", "b"] {
        work(&fleet, &format!("jobs --group {name}"), "true");
    }
    fed(&fleet, "append jobs", numbers(0..3));
    fleet.done("trim jobs --before 3").unwrap();
    assert_eq!(work(&fleet, "jobs --group a", "cat"), "012");
    assert_eq!(fleet.done("read jobs").unwrap(), numbers(0..3));
    assert_fails(&fleet.run("cursor delete _group-b").unwrap(), 1, "tailrace group delete");

    let mut worker = Process::spawn(
        consume(&fleet, "jobs --group b --follow --backoff 1h", "echo >began; false")
            .stderr(Stdio::piped()),
    )
    .unwrap();
    await_file(&fleet, "began");
    fleet.done("group delete b").unwrap();
    let said = std::io::read_to_string(worker.0.stderr.take().unwrap()).unwrap();
    assert!(
        said.contains("the group \"b\" has been deleted")
            && worker.0.wait().unwrap().code() == Some(1),
        "{said}"
    );
    assert_eq!(fleet.done("read jobs").unwrap(), "");
    assert_fails(&fleet.run("group delete b").unwrap(), 1, "no such group");
    fleet.done("group delete a").unwrap();
    fleet.done("stream delete jobs").unwrap();
}

#[test]
fn settings_that_cannot_work_are_refused_and_make_no_group() {
    let fleet = fleet(3, MEMORY);
    fed(&fleet, "append jobs", "one\n");
    let long = format!("jobs --group {}", "g".repeat(201));
    for (flags, status, expected) in [
        ("absent --group g", 1, "no stream named"),
        ("jobs --group g --from 2", 1, "past the stream's next"),
        ("jobs --group g --from soon", 2, "give an offset"),
        ("jobs --group g --dead-letter jobs", 1, "the stream that they come from"),
        ("jobs --group g --dead-letter _dead", 1, "cannot name a stream"),
        ("jobs --group g --max-attempts 0", 2, "invalid value"),
        (&long, 1, "1 to 200 bytes"),
    ] {
        assert_fails(&consume(&fleet, flags, "true").output().unwrap(), status, expected);
    }
    assert_eq!(fleet.done("group list --json").unwrap(), "");
    work(&fleet, "jobs --group g", "true");
    assert_fails(
        &consume(&fleet, "jobs --group g --ordered-by-key", "true").output().unwrap(),
        1,
        "use a new group",
    );
}

#[test]
fn a_group_goes_on_from_a_backup() {
    let (old, new) = (fleet(3, MEMORY), fleet(3, MEMORY));
    fed(&old, "append jobs", numbers(0..5));
    let exec = "[ $TAILRACE_OFFSET != 1 ] || exit 1; [ $TAILRACE_OFFSET != 3 ] || { kill $PPID; sleep 60; }";
    let stopped = consume(&old, "jobs --group g --backoff 5s", exec).output().unwrap();
    assert_eq!(stopped.status.code(), Some(143));
    let backup = old.dir.path().join("backup");
    old.done(&format!("backup {}", backup.display())).unwrap();
    new.done(&format!("restore {}", backup.display())).unwrap();
    let attempts = work(&new, "jobs --group g", "echo $TAILRACE_OFFSET.$TAILRACE_ATTEMPT");
    assert_eq!(
        std::collections::BTreeSet::from_iter(words(&attempts)),
        ["1.2", "3.1", "4.1"].into()
    );
}

#[test]
fn a_worker_needs_write_rights_and_no_more() {
    let fleet = fleet(3, GUARDED);
    fed(&fleet, "append jobs", "bad\n");
    let run = |rights| {
        consume(&fleet, "jobs --group g --max-attempts 1", "false")
            .env("TAILRACE_TOKEN", rights)
            .output()
            .unwrap()
    };
    let (reader, writer) = (token(&fleet, "read"), token(&fleet, "write"));
    assert_fails(&run(&reader), 1, "write rights");
    assert!(run(&writer).status.success());
    assert!(
        text(&run_with(&fleet, &reader, "group list --json").stdout).contains("\"dead_letters\":1")
    );
    for line in ["group delete g", "trim jobs --before 1"] {
        assert_fails(&run_with(&fleet, &writer, line), 1, "admin rights");
    }
}
