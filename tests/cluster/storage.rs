//! Real files that are damaged, and a real file system that fills up.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use tailrace_client::{Draft, ErrorKind, Pending, Read, Transport};
use tailrace_harness::{Fleet, await_value, is_in_own_namespaces, mount_tmpfs};

use crate::streams::used_mib;
use crate::support::*;

const SEGMENT: &str = "shard-0/0-000000.segment";

/// Three nodes whose replicas are on the nodes returned, and all of whose records are on disk.
fn filled() -> (Fleet, Vec<u8>, [u32; 2]) {
    let (mut fleet, input) = (fleet(3, "durability = \"memory\""), sample(100_000));
    let path = fleet.dir.path().join("input");
    fs::write(&path, &input).unwrap();
    assert!(fleet.command("append s").arg(path).output().unwrap().status.success());
    fleet.done("verify").unwrap();
    fleet.end(&[1, 2, 3], SIGTERM).unwrap();
    fleet.start_nodes(&[1, 2, 3]).unwrap();
    let replicas = &fleet.await_whole().unwrap().shards[0].replicas;
    (fleet, input, [replicas[0], replicas[1]])
}

fn damage(fleet: &Fleet, id: u32, name: &str, at: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(fleet.node_dir(id).join(name)).unwrap();
    file.write_all_at(bytes, at).and_then(|()| file.sync_all()).unwrap();
}

#[test]
fn storage_damage_is_never_served_and_is_repaired_from_the_other_replica() {
    let (mut fleet, input, [first, second]) = filled();
    damage(&fleet, first, SEGMENT, 1 << 20, &[0x55; 8192]);
    damage(&fleet, second, SEGMENT, 5 << 20, &[0x55]);
    assert!(fleet.run("read s --transport tcp").unwrap().stdout == input);

    let verified = fleet.run("verify --json").unwrap();
    let rows = json_lines(&verified.stdout);
    assert!(verified.status.success() && rows[0]["checksum"] == rows[1]["checksum"], "{rows:?}");
    fleet.end(&[second], SIGKILL).unwrap();
    assert!(fleet.run("read s").unwrap().stdout == input);
}

#[test]
fn storage_the_scrub_repairs_damage_that_nobody_reads() {
    let (mut fleet, _, [first, _]) = filled();
    fleet.end(&[1, 2, 3], SIGTERM).unwrap();
    damage(&fleet, first, SEGMENT, 1 << 20, &[0x55; 8192]);
    fleet.start_nodes(&[1, 2, 3]).unwrap();
    let (file, mut page) = (File::open(fleet.node_dir(first).join(SEGMENT)).unwrap(), [0; 4096]);
    await_value("the repair", || {
        file.read_exact_at(&mut page, 1 << 20).ok().filter(|()| page != [0x55; 4096])
    })
    .unwrap();
    fleet.await_whole().unwrap();
    let verified = fleet.run("verify").unwrap();
    assert!(verified.status.success(), "{}{}", text(&verified.stdout), text(&verified.stderr));
}

#[test]
fn storage_what_every_copy_has_lost_is_an_error_for_readers_and_for_verify() {
    let (fleet, input, replicas) = filled();
    replicas.iter().for_each(|&id| damage(&fleet, id, SEGMENT, 2 << 20, &vec![0x55; 2 << 20]));
    let spare = (1..=3).find(|id| !replicas.contains(id)).unwrap();
    if fleet.node_dir(spare).join(SEGMENT).exists() {
        damage(&fleet, spare, SEGMENT, 2 << 20, &vec![0x55; 2 << 20]);
    }
    let read = fleet.run("read s").unwrap();
    assert_fails(&read, 1, "damaged");
    assert!(read.stdout.len() > 500_000 && input.starts_with(&read.stdout));
    // A replica then has something to say before each refusal.
    assert!(fleet.run("trim s --before 1").unwrap().status.success());
    assert_fails(&fleet.run("read s --from 1").unwrap(), 1, "damaged");
    assert_fails(&fleet.run("verify").unwrap(), 1, "2 replicas could not be verified");
}

#[test]
fn storage_a_damaged_control_file_or_journal_does_not_keep_a_node_out() {
    let (mut fleet, input, _) = filled();
    fleet.end(&[1, 2, 3], SIGTERM).unwrap();
    for name in ["control-a", "sequencer/0.checkpoint", "sequencer/1.checkpoint"] {
        damage(&fleet, 1, name, 40, &[0x55]);
    }
    fleet.start_nodes(&[1, 2, 3]).unwrap();
    assert!(fleet.await_whole().unwrap().gaps.is_empty());
    assert!(fleet.run("read s").unwrap().stdout == input);
}

#[test]
fn storage_the_disk_fills_then_restart_while_full_then_free_some_space_or_trim() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    assert!(
        std::process::Command::new("ip").args(words("link set lo up")).status().unwrap().success()
    );
    mount_tmpfs(SCRATCH, "size=300m").unwrap();
    let ballast = format!("{SCRATCH}/ballast");
    fs::write(&ballast, vec![1; 140 << 20]).unwrap();
    let mut fleet = fleet(1, "durability = \"memory\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    let stream = client.create_stream("s").unwrap();
    let append = |count| {
        let mut writer = client.writer().unwrap();
        let mut results = (0..count)
            .map(|_| writer.submit_eager(&[Draft::new(&stream, &[7; 256 << 10])])?.wait());
        (results.find_map(Result::err).map(|error| error.kind()), writer.close().unwrap())
    };
    let readable = || values(&client, Read::stream(&stream)).len() as u64;

    let (error, mut written) = append(2000);
    assert_eq!((error, readable()), (Some(ErrorKind::DiskFull), written));
    fleet.await_status("the report", |status| status.nodes[0].disk_full).unwrap();

    fleet.end(&[1], SIGTERM).unwrap();
    fleet.start_nodes(&[1]).unwrap();
    let (error, more) = append(2000);
    written += more;
    assert_eq!((error, readable()), (Some(ErrorKind::DiskFull), written));

    fs::remove_file(ballast).unwrap();
    fleet.await_status("room", |status| !status.nodes[0].disk_full).unwrap();
    await_value("appends", || (append(1) == (None, 1)).then_some(())).unwrap();
    assert_eq!(readable(), written + 1);

    // This time nothing but a trim makes room, and that leaves a few records in every run.
    let (kept, mut writer) = (client.create_stream("kept").unwrap(), client.writer().unwrap());
    let entry = [Draft::new(&stream, &[7; 256 << 10]), Draft::new(&kept, b"small")];
    let error = (0..2000).find_map(|_| writer.submit_eager(&entry).and_then(Pending::wait).err());
    let (kept_records, tail) = (writer.close().unwrap(), client.check_tail(Some(&stream)).unwrap());
    assert_eq!(error.unwrap().kind(), ErrorKind::DiskFull);
    fleet.end(&[1], SIGTERM).unwrap();
    fleet.start_nodes(&[1]).unwrap();
    assert_eq!(client.trim(&stream, tail - 2).unwrap().first_offset(), tail - 2);
    await_value("appends", || (append(1) == (None, 1)).then_some(())).unwrap();
    await_value("much room", || (used_mib(&fleet.node_dir(1).join("shard-0")) < 120).then_some(()))
        .unwrap();
    assert_eq!((append(200), readable()), ((None, 200), 203));
    assert_eq!(values(&client, Read::stream(&kept)).len() as u64, kept_records);
}

#[test]
fn storage_a_full_disk_is_logged_and_shown_takes_deletes_and_outlasts_a_kill() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    assert!(
        std::process::Command::new("ip").args(words("link set lo up")).status().unwrap().success()
    );
    mount_tmpfs(SCRATCH, "size=400m").unwrap();
    let mut fleet = fleet(1, "durability = \"disk\"");
    // The log must have room of its own.
    let (log, logs) = (fleet.dir.path().join("log"), format!("{SCRATCH}/logs"));
    mount_tmpfs(&logs, "size=4m").unwrap();
    fs::remove_file(&log)
        .and_then(|()| std::os::unix::fs::symlink(format!("{logs}/log"), &log))
        .unwrap();
    fleet
        .end(&[1], SIGTERM)
        .and_then(|()| fleet.start_nodes(&[1]))
        .and_then(|()| fleet.await_whole())
        .unwrap();
    let client = fleet.client(Transport::Tcp).unwrap();
    let table = client.create_table(&tailrace_client::TableSpec::new("t")).unwrap();
    [b"a", b"b"].iter().for_each(|key| _ = table.put(*key, b"row").unwrap());
    let stream = client.create_stream("s").unwrap();
    let fill = || {
        let (entry, mut writer) =
            ([Draft::new(&stream, &[7; 256 << 10])], client.writer().unwrap());
        let error =
            (0..2000).find_map(|_| writer.submit_eager(&entry).and_then(Pending::wait).err());
        assert_eq!(error.unwrap().kind(), ErrorKind::DiskFull);
        writer.close().unwrap()
    };
    let written = fill();
    fs::write(format!("{SCRATCH}/rest"), vec![1; 100 << 20]).unwrap_err();

    fleet.end(&[1], SIGKILL).and_then(|()| fleet.start_nodes(&[1])).unwrap();
    // The last segment may have some room left, and the node then asks for no more until that is used.
    let written = written + fill();
    fleet
        .await_status("the report", |status| status.nodes[0].disk_full && status.trouble.is_none())
        .unwrap();
    assert_eq!(values(&client, Read::stream(&stream)).len() as u64, written);
    fleet.await_log("disk is full").unwrap();
    assert_eq!(
        (http_get(fleet.address(1), "/health").0, metric(fleet.address(1), "node_up")),
        (503, Some(0.0))
    );
    assert_eq!(table.put(b"c", b"row").unwrap_err().kind(), ErrorKind::DiskFull);
    assert!(table.delete(b"a").unwrap());
    assert_eq!(table.scan().count(), 1);
}
