//! Backups from the directories of a cluster that will not run again.

use std::process::Output;

use nix::sys::signal::Signal::SIGKILL;
use tailrace_harness::{Fleet, await_value};

use crate::support::*;

fn salvage(old: &Fleet, ids: &[u32]) -> (Output, String) {
    let backup =
        old.dir.path().join(format!("backup-{}-{}", ids[0], ids.len())).display().to_string();
    let dirs = Vec::from_iter(ids.iter().map(|&id| old.node_dir(id).display().to_string()));
    (old.run(&format!("salvage {} {backup}", dirs.join(" "))).unwrap(), backup)
}

/// Returns a new cluster that has it, and what the command has said.
fn salvaged(old: &Fleet, ids: &[u32]) -> (Fleet, String) {
    let sources = || Vec::from_iter(ids.iter().map(|&id| fingerprint(&old.node_dir(id))));
    let before = sources();
    let (output, backup) = salvage(old, ids);
    assert!(output.status.success() && sources() == before, "{}", text(&output.stderr));
    let new = fleet(1, "durability = 'memory'");
    new.done(&format!("restore {backup} --timeout 60s")).unwrap();
    (new, text(&output.stderr))
}

#[test]
fn either_lone_replica_gives_back_streams_tables_and_flows_and_is_not_changed() {
    let mut old = fleet(3, "durability = 'disk'");
    let flow = "name = 'f'\n[operators]
        in = { kind = 'source', stream = 'numbers' }
        out = { kind = 'sink', input = 'in', stream = 'copy' }";
    fed(&old, "append numbers", numbers(0..500));
    old.start_flow(flow).and_then(|()| old.drain("f")).unwrap();
    let lines = "table create t --key k;table put t {\"k\":\"a\",\"n\":1};index create t i --field n --type integer;\
        read numbers --cursor c --count 7";
    lines.split(';').for_each(|line| _ = old.done(line).unwrap());
    fed(&old, "append last --placement split", sample(3000));
    old.done("verify").unwrap();
    let reads = [
        "read numbers --json",
        "read last --json",
        "table lookup t i --eq 1",
        "read numbers --cursor c",
    ];
    let mut expected = Vec::from_iter(reads[..3].iter().map(|line| old.done(line).unwrap()));
    expected.push(numbers(7..500));
    let status = old.status().unwrap();
    let replicas = &status.shards[0].replicas;
    for id in replicas.iter().filter(|id| !status.sequencers.contains(id)) {
        let catalog = || std::fs::read_to_string(old.node_dir(*id).join("catalog")).ok();
        await_value("its copy of the names", || catalog().filter(|text| text.contains("\"last\"")))
            .unwrap();
    }
    assert_fails(&salvage(&old, &[1]).0, 1, "is in use by a node");
    old.end(&old.ids(), SIGKILL).unwrap();

    let other = (1..=3).find(|id| !replicas.contains(id)).unwrap();
    assert_fails(&salvage(&old, &[other]).0, 1, "none of the log's records");
    for &id in replicas {
        let (new, said) = salvaged(&old, &[id]);
        assert!(said.contains("all of the log") && said.contains("may be missing"), "{said}");
        assert!(reads.map(|line| new.done(line).unwrap()) == *expected, "node {id}");
        fed(&new, "append numbers", numbers(500..510));
        new.drain("f").unwrap();
        assert!(new.done("read copy").unwrap() == numbers(0..510));
    }
}

#[test]
fn a_survivor_with_some_of_the_shards_gives_their_records_and_names_what_is_missing() {
    let mut old = fleet(3, "durability = 'memory'\nshards = 3");
    fed(&old, "append s", numbers(0..3000));
    old.done("verify").unwrap();
    let leader = old.status().unwrap().leader;
    old.end(&old.ids(), SIGKILL).unwrap();

    let (part, said) = salvaged(&old, &[leader]);
    assert!(said.contains("are missing") && said.contains("\"s\" lacks records"), "{said}");
    let read = part.done("read s").unwrap();
    let kept = Vec::from_iter(read.lines().map(|line| line.parse::<u64>().unwrap()));
    assert!(kept.is_sorted_by(|one, other| one < other) && (1900..2100).contains(&kept.len()));
    assert!(salvaged(&old, &old.ids()).0.done("read s").unwrap() == numbers(0..3000));
}
