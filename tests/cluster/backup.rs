//! Backups, and their restore into other clusters.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{ErrorKind, Recovery, Transport};
use tailrace_harness::{Fleet, Process, TableLoad, await_value};

use crate::members::{Feeder, assert_counted};
use crate::support::*;

fn back_up(fleet: &Fleet) -> String {
    let dir = fleet.dir.path().join("backup").display().to_string();
    fleet.done(&format!("backup {dir} --timeout 60s")).unwrap();
    dir
}

fn restored(dir: &str, nodes: u32, settings: &str) -> Fleet {
    let fleet = fleet(nodes, settings);
    fleet.done(&format!("restore {dir} --timeout 60s")).unwrap();
    fleet
}

#[track_caller]
fn assert_alike(one: &Fleet, other: &Fleet, lines: &[&str]) {
    for line in lines {
        let [one, other] =
            [one, other].map(|fleet| fleet.run(&format!("{line} --timeout 60s")).unwrap());
        assert!(one.status.success() && !one.stdout.is_empty(), "{line}: {}", text(&one.stderr));
        assert!(one.stdout == other.stdout, "{line}: {}", text(&other.stderr));
    }
}

#[test]
fn streams_come_back_with_their_positions_offsets_times_cursors_and_gaps() {
    let mut old = fleet(3, "durability = \"memory\"\nshards = 2");
    let write = |fleet: &Fleet, line: &str| {
        fs::write(fleet.dir.path().join("input"), sample(700)).unwrap();
        fleet.done(&format!("append {line} {}", fleet.dir.path().join("input").display())).unwrap();
    };
    for line in ["kept --key k", "trimmed --placement split", "gone", "before --atomic", "kept"] {
        write(&old, line);
    }
    old.done("verify").unwrap();
    old.end(&old.ids(), SIGKILL).and_then(|()| old.start_nodes(&old.ids())).unwrap();
    assert_eq!(old.await_whole().unwrap().gaps.len(), 1);
    for line in ["after", "kept", "gone", "emptied", "last"] {
        write(&old, line);
    }
    let changes = "trim trimmed --before 333;trim emptied --before 700;stream delete gone;stream delete last;\
        stream set after --max-age 1h --max-bytes 1GiB;read kept --cursor c --count 5;read --cursor all --count 9";
    changes.split(';').for_each(|line| _ = old.done(line).unwrap());

    let new = restored(&back_up(&old), 3, &format!("{GUARDED}\nshards = 3"));
    let reads = [
        "read --json",
        "read kept --json",
        "read trimmed --json",
        "check-tail",
        "check-tail emptied",
        "check-tail before",
        "cursor list --json",
    ];
    assert_alike(&old, &new, &reads);
    let listed = |fleet: &Fleet| {
        let mut streams = json_lines(fleet.done("stream list --json").unwrap().as_bytes());
        // After a trim it is an estimate.
        streams.iter_mut().for_each(|stream| stream["bytes"] = 0.into());
        streams
    };
    assert_eq!(listed(&old), listed(&new));
    assert!(text(&new.run("read kept").unwrap().stderr).contains("the log has a gap"));
    [&old, &new].into_iter().for_each(|fleet| write(fleet, "kept"));
    assert_alike(&old, &new, &["read kept", "check-tail kept", "check-tail"]);
    new.done("verify").unwrap();
}

#[test]
fn a_backup_under_load_restores_with_its_tables_and_flows_and_they_go_on() {
    let old = fleet(3, "durability = \"disk\"");
    let rows = TableLoad::start(&TRANSPORTS.map(|transport| old.client(transport).unwrap()), 2000)
        .unwrap();
    rows.table
        .create_index(&TableLoad::index("backed").recovery(Recovery::Backup))
        .unwrap()
        .split(0)
        .unwrap();
    old.done("table create still --key k")
        .and_then(|_| old.done("table put still {\"k\":\"a\"}"))
        .unwrap();
    let feeder = Feeder::start(&old);
    old.await_flow("sums", "some input", |flow_status| flow_status.tasks[0].records_in > 200)
        .unwrap();
    let dir = back_up(&old);
    rows.await_progress().unwrap();
    assert!(
        rows.judge().unwrap().is_empty() && !old.done("cursor list").unwrap().contains("_backup")
    );
    feeder.end();

    let mut new = restored(&dir, 1, "durability = \"disk\"");
    assert_alike(&old, &new, &["table scan still --json", "flow history sums --json"]);
    let numbers: u64 = new.done("check-tail numbers").unwrap().trim().parse().unwrap();
    assert!(
        numbers > 200
            && new.read("numbers").unwrap()[..] == old.read("numbers").unwrap()[..numbers as usize]
    );
    new.append("numbers", (numbers..numbers + 100).map(|number| number.to_string())).unwrap();
    new.end(&[1], SIGKILL)
        .and_then(|()| new.start_nodes(&[1]))
        .and_then(|()| new.await_whole())
        .unwrap();
    assert_counted(&new, numbers + 100);
    let sorted = |line| {
        let mut rows = json_lines(new.done(line).unwrap().as_bytes());
        rows.retain(|row| !row["number"].is_null());
        rows.sort_by_key(|row| row["id"].as_u64());
        rows
    };
    assert!(
        sorted("table scan loaded").len() > 1000
            && sorted("table scan loaded") == sorted("table lookup loaded backed")
    );
    new.done("table put still {\"k\":\"b\"}").unwrap();
    new.done("table create more --key k").unwrap();
}

#[test]
fn a_restore_that_is_cut_short_takes_no_appends_and_is_simply_run_again() {
    let old = fleet(1, "durability = \"memory\"");
    old.append("s", (0..300_000).map(|number| format!("{number:0100}"))).unwrap();
    let (dir, mut new) = (back_up(&old), fleet(3, "durability = \"disk\""));
    let client = new.client(Transport::Tcp).unwrap();
    let mut restore =
        Process::spawn(new.command(&format!("restore {dir}")).stderr(Stdio::null())).unwrap();
    await_value("some records", || client.check_tail(None).ok().filter(|&tail| tail > 0)).unwrap();
    restore.0.kill().and_then(|()| restore.0.wait()).unwrap();
    new.end(&[1], SIGKILL).and_then(|()| new.start_nodes(&[1])).unwrap();
    if new.await_whole().unwrap().restoring {
        let stream = client.stream("s").unwrap();
        assert_eq!(
            client.writer().unwrap().append(&stream, b"early").unwrap_err().kind(),
            ErrorKind::InUse
        );
        assert_eq!(client.create_stream("other").unwrap_err().kind(), ErrorKind::InUse);
        for line in ["table create t --key k", "stream delete s"] {
            assert_fails(&new.run(line).unwrap(), 1, "a backup is being restored");
        }
        new.done(&format!("restore {dir} --timeout 60s")).unwrap();
    }
    assert_alike(&old, &new, &["read s --json"]);
}

#[test]
fn a_damaged_backup_and_a_used_cluster_are_refused_before_anything_is_changed() {
    let (old, new) = (fleet(1, "durability = \"memory\""), fleet(1, "durability = \"memory\""));
    old.append("s", ["one", "two"]).unwrap();
    let dir = back_up(&old);
    assert_fails(&old.run(&format!("backup {dir}")).unwrap(), 1, "it is not empty");
    assert_fails(&old.run(&format!("restore {dir}")).unwrap(), 1, "the cluster has been used");
    let flip = |at: usize| move |bytes: &mut Vec<u8>| bytes[at] ^= 2;
    type Damage = Box<dyn Fn(&mut Vec<u8>)>;
    let damages: [(&str, Damage, &str); 6] = [
        ("records", Box::new(flip(41)), "its records are damaged"),
        ("records", Box::new(flip(34)), "its records are damaged"),
        ("records", Box::new(|bytes| bytes.truncate(43)), "cut short"),
        ("manifest", Box::new(flip(60)), "its manifest is damaged"),
        (
            "manifest",
            Box::new(|bytes| bytes[10] = b'3'),
            "it has format 3, which needs a newer Tailrace",
        ),
        ("manifest", Box::new(Vec::clear), "its manifest is damaged"),
    ];
    for (name, damage, expected) in damages {
        let path = format!("{dir}/{name}");
        let (sound, mut bytes) = (fs::read(&path).unwrap(), fs::read(&path).unwrap());
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        assert_fails(&new.run(&format!("restore {dir}")).unwrap(), 1, expected);
        fs::write(&path, sound).unwrap();
    }
    new.done(&format!("restore {dir}")).unwrap();
    assert_eq!(new.read("s").unwrap(), ["one", "two"]);
}
