//! Hosts that are not as a node would like them, and the scripts that install and tune.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::thread;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tailrace_client::{Read, Transport};
use tailrace_harness::{
    Cluster, Hosts, PATIENCE, Process, await_value, cpu_time, is_in_own_namespaces,
};
use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
use tailrace_wire::handshake::Hello;
use tailrace_wire::{Endpoint, NodeId, Service};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
    text(&output.stdout)
}

#[test]
fn host_io_uring_is_blocked_so_a_node_names_the_remedy_and_clients_still_work() {
    let mut cluster = in_memory();
    let forbidding = |body: &(dyn Fn() + Sync)| {
        let calls =
            [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
        let rules = BTreeMap::from(calls.map(|call| (call, Vec::new())));
        let (refuse, arch) =
            (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().unwrap());
        let filter: BpfProgram = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch)
            .unwrap()
            .try_into()
            .unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                seccompiler::apply_filter(&filter).unwrap();
                body();
            });
        });
    };
    forbidding(&|| assert_serves(&cluster));
    cluster.stop().unwrap();
    forbidding(&|| {
        assert_fails(&node(&config_of(&cluster), 1).output().unwrap(), 1, "seccomp profile");
        let doctor = Command::new(BINARY).args(["doctor", "--dir", SCRATCH]).output().unwrap();
        assert_fails(&doctor, 1, "1 check failed");
        assert!(text(&doctor.stdout).contains("seccomp profile"));
    });
    cluster.resume(&[]).unwrap();
}

#[test]
fn host_an_unprivileged_user_with_a_64_kib_memlock_limit_runs_on_unregistered_buffers_and_says_so()
{
    // In a namespace of its own, root has no privilege over the host's memory either.
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    succeed(Command::new("ip").args(words("link set lo up")));
    setrlimit(Resource::RLIMIT_MEMLOCK, 64 << 10, 64 << 10).unwrap();
    let cluster = start("--cores 2");
    assert_serves(&cluster);
    let input = sample(20_000);
    run(&cluster, "append s", &input);
    assert!(run(&cluster, "read s", b"") == input);
    assert_eq!(
        cluster.log().matches("runs on unregistered buffers").count(),
        3,
        "{}",
        cluster.log()
    );
}

#[test]
fn host_the_file_system_refuses_o_direct_so_the_node_says_so_and_still_syncs() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    succeed(Command::new("ip").args(words("link set lo up")));
    let dir = tempfile::tempdir_in(SCRATCH).unwrap();
    succeed(Command::new("mount").args(words("-t ramfs none")).arg(dir.path()));
    let mut cluster = Cluster::start(Path::new(BINARY), dir.path(), &[]).unwrap();
    let input = sample(2000);
    run(&cluster, "append s", &input);
    assert_eq!(cluster.log().matches("refuses O_DIRECT").count(), 3, "{}", cluster.log());
    let doctor = succeed(Command::new(BINARY).args(["doctor", "--dir"]).arg(dir.path()));
    assert!(doctor.contains("WARN  O_DIRECT"), "{doctor}");
    cluster.stop().and_then(|()| cluster.resume(&[])).unwrap();
    assert!(run(&cluster, "read s", b"") == input);
    drop(cluster);
    succeed(Command::new("umount").arg(dir.path()));
}

#[test]
fn host_idle_with_a_subscriber_no_core_spins() {
    let cluster = in_memory();
    let (subscriber, mut lines) = spawn(&cluster, "read s --follow");
    run(&cluster, "append s", b"one\n");
    assert_eq!(next_line(&mut lines), "one");
    let pids = [cluster.pids().unwrap(), vec![subscriber.0.id()]].concat();
    let times = || Vec::from_iter(pids.iter().map(|&pid| cpu_time(pid).unwrap()));
    let before = times();
    let rows = json_lines(&run(&cluster, "top --json --count 1 --interval 4s", b""));
    assert!(rows.iter().all(|row| row["appends_per_second"] == 0.0), "{rows:?}");
    // Four that spun would get a second each, even beside another test.
    for (before, after) in before.into_iter().zip(times()) {
        assert!((after - before).as_millis() < 500, "{:?}", after - before);
    }
    run(&cluster, "append s", b"two\n");
    assert_eq!(next_line(&mut lines), "two");
}

#[test]
fn host_nobody_drains_standard_error_and_requests_go_on() {
    let mut cluster = start("--nodes 1");
    cluster.stop().unwrap();
    let mut node = Process::spawn(node(&config_of(&cluster), 1).stderr(Stdio::piped())).unwrap();
    let (address, none) = (cluster.address(), Credentials::default());
    await_value("the node", || cluster.run(&["check-tail"]).ok()).unwrap();
    let id = dial::status(&address, &none, PATIENCE).unwrap().map.cluster;
    let hello = Hello::new(id, Endpoint { node: NodeId(1), service: Service::Sequencer }, None);
    await_value("lines to be dropped", || {
        // The core logs each of these.
        (0..500).for_each(|_| {
            dial::tcp(&address, &hello, &none, PATIENCE).unwrap().write_all(&[0xff; 16]).unwrap()
        });
        metric(&address, "log_lines_dropped_total").filter(|&lines| lines > 0.0)
    })
    .unwrap();
    assert_serves(&cluster);
    assert!(node.stop().unwrap().success());
}

#[test]
#[ignore = "slow"]
fn a_thousand_clients_at_once_are_served() {
    const CLIENTS: usize = 1000;
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, files, files).unwrap();
    let fleet = fleet(3, &format!("{GUARDED}\nfailure_timeout = \"30s\""));
    let (builder, barrier) = (fleet.builder().unwrap(), Barrier::new(CLIENTS + 1));
    let serve = |number: usize| {
        let transport = if number.is_multiple_of(10) { Transport::Auto } else { Transport::Tcp };
        let client = builder.clone().transport(transport).connect()?;
        let (stream, mut writer) =
            (client.create_stream(&format!("s{}", number % 100))?, client.writer()?);
        writer.append(&stream, number.to_string().as_bytes()).map(|()| (client, stream, writer))
    };
    thread::scope(|scope| {
        let (serve, barrier) = (&serve, &barrier);
        for number in 0..CLIENTS {
            scope.spawn(move || {
                barrier.wait();
                let served = serve(number);
                barrier.wait();
                let (client, stream, _writer) = served.unwrap();
                let values = values(&client, Read::stream(&stream));
                assert!(values.len() == 10 && values.contains(&number.to_string().into_bytes()));
            });
        }
        barrier.wait();
        barrier.wait();
    });
    assert_eq!(fleet.done("check-tail").unwrap(), "1000\n");
}

#[test]
fn the_doctor_checks_each_thing_and_gives_every_fault_its_remedy() {
    let dir = tempfile::tempdir_in(SCRATCH).unwrap();
    let config = dir.path().join("cluster.toml");
    succeed(
        Command::new(BINARY)
            .args(words("init 127.0.0.1 --dir data"))
            .stdout(File::create(&config).unwrap()),
    );
    let doctor = || {
        Command::new(BINARY)
            .args(words("doctor --json --id 1 --config"))
            .arg(&config)
            .output()
            .unwrap()
    };
    let security = |stdout: &[u8]| {
        json_lines(stdout).into_iter().find(|value| value["check"] == "security").unwrap()
    };
    assert_fails(&doctor(), 1, "1 check failed");
    assert!(security(&doctor().stdout)["remedy"].as_str().unwrap().contains("tailrace certs"));

    succeed(Command::new(BINARY).args(words("certs --days 10 --config")).arg(&config));
    let output = doctor();
    assert!(
        output.status.success()
            && security(&output.stdout)["found"] == "its certificate ends within 30 days"
    );
    let findings = json_lines(&output.stdout);
    let checks = Vec::from_iter(findings.iter().map(|value| value["check"].as_str().unwrap()));
    let expected = "io_uring,NIC polling,zero copy,polled I/O,open files,security,memlock,directory,O_DIRECT,sync latency,huge pages,governor,RDMA,NUMA";
    assert_eq!(checks.join(","), expected);
    assert!(
        findings.iter().all(|value| (value["level"] == "ok") == value["remedy"].is_null()),
        "{findings:?}"
    );
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
}

#[test]
#[ignore = "slow"]
fn tune_applies_and_reverts_on_a_fake_sysfs() {
    assert!(succeed(&mut Command::new(format!("{ROOT}/tests/tune/fake-host"))).contains("ok"));
}

#[test]
#[ignore = "slow"]
fn three_hosts_are_set_up_from_the_package_by_the_guides_own_lines() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let (hosts, dir) = (Hosts::new(4).unwrap(), tempfile::tempdir_in(SCRATCH).unwrap());
    let mut follow = Command::new(format!("{ROOT}/tests/guide/follow"));
    follow.arg(dir.path()).args(hosts.ids().map(Hosts::address)).env("TAILRACE", BINARY);
    assert!(succeed(&mut follow).contains("the guide has been followed"));
}
