//! That the suite runs and reports, on loopback and on a testbed. Nothing here depends on a time.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;
use tailrace_harness::{Hosts, Process, await_value, is_in_own_namespaces, text};

const SUITE: &str = env!("CARGO_BIN_EXE_tailrace-benches");
const BRIEFLY: [&str; 4] = ["--rounds", "1", "--duration", "20ms"];

fn suite(out: &Path) -> Command {
    suite_for(out, BRIEFLY[3])
}

fn suite_for(out: &Path, duration: &str) -> Command {
    let mut command = Command::new(SUITE);
    command.arg("--tailrace").arg(Path::new(SUITE).with_file_name("tailrace"));
    command
        .arg("--out")
        .arg(out)
        .args(["--dir", env!("CARGO_TARGET_TMPDIR")])
        .args(&BRIEFLY[..3])
        .arg(duration);
    command
}

/// Returns its standard output.
fn done(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

fn results(out: &Path) -> Value {
    serde_json::from_slice(&fs::read(out.join("results.json")).unwrap()).unwrap()
}

fn all<'a>(results: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    results["sheets"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(move |sheet| sheet[kind].as_array().unwrap())
}

fn has_row(results: &Value, row: &str) -> bool {
    all(results, "cells").any(|cell| cell["row"] == row && cell["samples"][0].as_f64() > Some(0.0))
}

/// The target is 10 for 1,000 appends. A node allocates a little with each tick, so a run that the machine has
/// slowed counts more, and is made again. What an append or a batch allocates shows in every run.
#[test]
fn an_append_allocates_nothing() {
    let most_of_any_role = || {
        let dir = tempfile::tempdir().unwrap();
        done(suite_for(dir.path(), "100ms").arg("costs"));
        let is_long_load = |cell: &&Value| {
            let row = cell["row"].as_str().unwrap();
            cell["column"] == "Allocations for 1,000"
                && (row.starts_with("One busy node") || row.starts_with("tcp, 256 in flight"))
        };
        let results = results(dir.path());
        let counts =
            all(&results, "cells").filter(is_long_load).map(|cell| cell["samples"][0].as_f64());
        counts.flatten().reduce(f64::max).unwrap()
    };
    assert!((0..3).map(|_| dbg!(most_of_any_role())).any(|most| most <= 10.0));
}

#[test]
#[ignore = "slow"]
fn the_quick_form_measures_every_contender_and_writes_every_file() {
    let dir = tempfile::tempdir().unwrap();
    let printed = done(suite(dir.path()).args(["--quick", "--rows", "1000"]));
    let (results, page) =
        (results(dir.path()), fs::read_to_string(dir.path().join("report.html")).unwrap());
    for row in [
        "Append by ring",
        "Corfu baseline",
        "Redis",
        "JetStream",
        "etcd, syncing",
        "PostgreSQL: lookup",
    ] {
        assert!(has_row(&results, row) && page.contains(row) && printed.contains(row), "{row}");
    }
    assert!(all(&results, "goals").count() >= 37);
    for goal in all(&results, "goals") {
        assert!(goal["samples"][0].is_number(), "{goal}");
    }
    assert_eq!(page.matches("<svg").count(), all(&results, "charts").count());
    assert!(page.contains("Linux") && dir.path().join("plots/load-p99.svg").exists());

    let log = fs::read(dir.path().join("histograms/latency.hlog")).unwrap();
    let tags = Vec::from_iter(IntervalLogIterator::new(&log).map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) => interval.tag().unwrap().as_str().to_owned(),
        other => panic!("{other:?}"),
    }));
    assert!(tags.contains(&"append-by-tcp".into()), "{tags:?}");
}

#[test]
fn a_mixed_run_checks_its_records_through_kills() {
    let dir = tempfile::tempdir().unwrap();
    done(suite(dir.path()).args(["soak", "--kills", "3"]));
    let results = results(dir.path());
    assert!(
        ["Appends", "Outputs of the flow", "Conditional puts"]
            .iter()
            .all(|row| has_row(&results, row))
    );
}

#[test]
#[ignore = "slow"]
fn a_group_is_measured_beside_redis() {
    let dir = tempfile::tempdir().unwrap();
    done(suite(dir.path()).arg("groups"));
    assert!(["Redis", "Tailrace by ring"].iter().all(|row| has_row(&results(dir.path()), row)));
}

#[test]
#[ignore = "slow"]
fn transfers_are_measured_beside_postgresql() {
    let dir = tempfile::tempdir().unwrap();
    done(suite(dir.path()).args(["transactions", "--rows", "100"]));
    assert!(
        ["PostgreSQL, memory", "Tailrace by ring, disk"]
            .iter()
            .all(|row| has_row(&results(dir.path()), row))
    );
}

#[test]
fn a_part_that_fails_is_named_and_the_others_are_kept() {
    let dir = tempfile::tempdir().unwrap();
    let output = suite(dir.path())
        .args(["tables", "idle", "--rows", "10", "--postgres", "/none"])
        .output()
        .unwrap();
    let results = results(dir.path());
    assert_eq!(output.status.code(), Some(1));
    assert!(results["failures"][0].as_str().unwrap().contains("--postgres"), "{results}");
    assert_eq!(all(&results, "goals").count(), 1);
}

/// Four hosts with an sshd each, which see their own directories at `shared`.
struct Testbed {
    _daemons: Vec<Process>,
    shared: PathBuf,
    own: Vec<PathBuf>,
}

impl Testbed {
    /// A namespace has only one user, so sshd runs under another id than 0 and changes none.
    fn start(dir: &Path) -> Self {
        let (hosts, ssh) = (Hosts::new(4).unwrap(), dir.join(".ssh"));
        let (home, key) = (dir.display(), ssh.join("id_ed25519"));
        fs::create_dir(&ssh).unwrap();
        done(Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(&key));
        fs::copy(key.with_extension("pub"), ssh.join("authorized_keys")).unwrap();
        let config = format!(
            "User bench\nPort 2222\nStrictHostKeyChecking accept-new\nLogLevel error\nHost alias\nHostName {}\n",
            Hosts::address(2)
        );
        fs::write(ssh.join("config"), config).unwrap();
        fs::write(
            dir.join("passwd"),
            format!("root:x:0:0::{home}:/bin/sh\nbench:x:1000:1000::{home}:/bin/sh\n"),
        )
        .unwrap();
        done(Command::new("mount").arg("--bind").arg(dir.join("passwd")).arg("/etc/passwd"));

        let (shared, own) = (
            dir.join("it's $HOME"),
            Vec::from_iter(hosts.ids().map(|id| dir.join(id.to_string()))),
        );
        own.iter().chain([&shared]).for_each(|path| fs::create_dir(path).unwrap());
        let start = |(id, own)| {
            let script = r#"mount --bind "$0" "$1" && exec unshare --map-user=1000 --map-group=1000 \
                "$(PATH=$PATH:/usr/sbin command -v sshd)" -Deq -f /dev/null -h "$2" -o StrictModes=no \
                -o PidFile=none -o "ListenAddress=$3""#;
            let address = format!("{}:2222", Hosts::address(id));
            let daemon = Process::spawn(
                Hosts::command(id, "sh")
                    .args(["-c", script])
                    .args([own, &shared, &key])
                    .arg(&address),
            );
            await_value("sshd", || TcpStream::connect(&address).ok()).and(daemon).unwrap()
        };
        Self { _daemons: hosts.ids().zip(&own).map(start).collect(), shared, own }
    }

    fn script(&self, out: &Path, last: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/testbed"));
        command.arg("--binaries").arg(Path::new(SUITE).parent().unwrap());
        command.arg("--dir").arg(&self.shared).arg("--out").arg(out);
        command.args([
            &Hosts::address(1),
            &format!("alias={}", Hosts::address(2)),
            &Hosts::address(3),
            last,
        ]);
        command
    }

    fn is_clean(&self) -> bool {
        let has_none = |id: u32| {
            done(Command::new("ip").args(["netns", "pids", &format!("host-{id}")])).lines().count()
                == 1
        };
        await_value("only sshd to be left", || (1..=4).all(has_none).then_some(())).is_ok()
            && self.own.iter().all(|dir| fs::read_dir(dir).unwrap().count() == 0)
    }
}

#[test]
#[ignore = "slow"]
fn the_testbed_script_runs_the_suite_by_ssh_and_leaves_nothing() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (testbed, out) = (Testbed::start(dir.path()), dir.path().join("out"));
    done(testbed.script(&out, &Hosts::address(4)).args(["--", "latency", "crash"]).args(BRIEFLY));
    let results = results(&out);
    assert!(
        ["Floor: TCP fan-out", "Append by tcp", "Corfu baseline", "Leader killed"]
            .iter()
            .all(|row| has_row(&results, row))
    );
    assert!(results["facts"].to_string().contains("alias") && !has_row(&results, "Redis"));
    assert!(fs::read_to_string(out.join("hosts/alias.txt")).unwrap().contains("io_uring"));
    assert!(testbed.is_clean());

    // The test itself is on the bridge, and has no sshd.
    let output = testbed.script(&out, &Hosts::address(0)).output().unwrap();
    assert!(!output.status.success() && text(&output.stderr).contains("cannot make a directory"));
    assert!(testbed.is_clean());
}
