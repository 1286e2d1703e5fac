//! Metrics, health, `top` and the log.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use tailrace_client::{Consume, Transport};
use tailrace_harness::{Load, Process, await_value, signal};

use crate::members::SUMS;
use crate::support::*;

const AWKWARD: [(&str, &str); 4] = [
    (r#"a"b\n} 1"#, r#"a\"b\\n} 1"#),
    ("ends in \\", "ends in \\\\"),
    ("# HELP ünï {x=\"y\",} \u{2028}🙂", "# HELP ünï {x=\\\"y\\\",} \u{2028}🙂"),
    (" ", " "),
];

#[test]
fn promtool_accepts_the_metrics_with_awkward_names_and_the_reference_lists_them_all() {
    let mut fleet = fleet(3, "durability = \"disk\"");
    let client = fleet.client(Transport::Tcp).unwrap();
    for (name, _) in AWKWARD {
        fleet.append(name, ["1", "2"]).unwrap();
        client.set_cursor(Some(&client.stream(name).unwrap()), name, 1).unwrap();
        client.consume(Consume::new(&client.stream(name).unwrap(), name)).unwrap().close().unwrap();
    }
    for line in [
        "table create t\"\\ --key k",
        "index create t\"\\ i\" --field n --type integer",
        "table put t\"\\ {\"k\":\"a\",\"n\":1}",
    ] {
        fleet.done(line).unwrap();
    }
    fleet.start_flow(SUMS).and_then(|()| fleet.done("flow stop sums")).unwrap();
    fleet.append("numbers", ["1", "2", "3"]).unwrap();
    fleet.end(&[2], SIGKILL).and_then(|()| fleet.start_nodes(&[2])).unwrap();
    let leader = fleet.await_whole().unwrap().leader;

    let is_whole = |page: &String| {
        sample_in(page, "contents_complete") == Some(1.0)
            && sample_in(page, "table_rows{table=\"t\\\"\\\\\"}") == Some(1.0)
    };
    let page = await_value("a whole page", || {
        Some(http_get(fleet.address(leader), "/metrics").1).filter(is_whole)
    })
    .unwrap();
    for (_, escaped) in AWKWARD {
        let group = format!("group_lag_records{{stream=\"{escaped}\",group=\"{escaped}\"}}");
        assert_eq!(sample_in(&page, &group), Some(2.0), "{escaped}");
        assert_eq!(
            sample_in(&page, &format!("stream_next_offset{{stream=\"{escaped}\"}}")),
            Some(2.0),
            "{escaped}"
        );
    }
    assert_eq!(sample_in(&page, "flow_backlog_records{flow=\"sums\",task=\"0\"}"), Some(3.0));
    for series in [
        "ack_seconds_count",
        "ordering_seconds_count",
        "disk_write_seconds_sum",
        "view",
        "appended_records_total",
    ] {
        assert!(sample_in(&page, series) > Some(0.0), "{series}");
    }
    let promtool = |page: &str| {
        let path = fleet.dir.path().join("page");
        fs::write(&path, page).unwrap();
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(path).unwrap())
            .output()
            .unwrap()
    };
    for page in fleet.ids().into_iter().map(|id| http_get(fleet.address(id), "/metrics").1) {
        assert!(promtool(&page).status.success(), "{}", text(&promtool(&page).stderr));
    }
    assert!(!promtool(&page.replace("\\\"", "\"")).status.success());

    let served =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE tailrace_")?.split(' ').next());
    let docs = include_str!("../../docs/metrics.md")
        .lines()
        .skip_while(|line| *line != "## Metrics")
        .filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let listed = docs.flat_map(|names| names.split(", ")).map(|name| name.trim_matches('`'));
    // Those need a Kafka client or a token, so tests/kafka and tests/web have them.
    let listed =
        listed.filter(|name| !name.starts_with("kafka_group_") && !name.starts_with("token_"));
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(listed));
}

#[test]
fn health_says_whether_a_node_is_at_work_and_why_not() {
    let mut fleet = fleet(3, "durability = \"memory\"");
    await_value("health", || {
        (http_get(fleet.address(1), "/health?probe") == (200, "ok\n".into())).then_some(())
    })
    .unwrap();
    assert_eq!(http_get(fleet.address(1), "/nothing").0, 404);
    fleet.end(&[2, 3], SIGKILL).unwrap();
    let is_told =
        |(code, why): &(u16, String)| *code == 503 && why.contains("start or reconnect nodes 2, 3");
    await_value("the reason", || Some(http_get(fleet.address(1), "/health")).filter(is_told))
        .unwrap();
    assert_eq!(metric(fleet.address(1), "node_up"), Some(0.0));
}

#[test]
fn top_shows_each_nodes_rates_and_latencies() {
    let mut fleet = fleet(3, "durability = \"disk\"");
    fleet.end(&[3], SIGKILL).unwrap();
    let _load = Load::start(vec![fleet.client(Transport::Tcp).unwrap()]).unwrap();
    let rows = await_value("a reading with appends", || {
        let rows = json_lines(fleet.done("top --json --count 1 --interval 200ms").ok()?.as_bytes());
        (rows[0]["appends_per_second"].as_f64()? > 0.0 && rows[0]["ordering_p99_us"].is_u64())
            .then_some(rows)
    });
    let rows = rows.unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["role"].as_str().unwrap())),
        ["leader", "follower", "down"]
    );
    assert!(rows[0]["ack_p50_us"].as_u64().unwrap() <= rows[0]["ack_p99_us"].as_u64().unwrap());
    let shown = fleet.done("top --count 2 --interval 10ms").unwrap();
    assert!(shown.matches("APPENDS/S").count() == 2 && !shown.contains('\x1b'), "{shown}");
}

#[test]
fn a_stalled_loop_is_reported_in_a_log_of_json_lines() {
    let mut cluster = start("--nodes 1 --polling busy");
    cluster.stop().unwrap();
    let (log, mut command) = (cluster.dir.path().join("json"), node(&config_of(&cluster), 1));
    let node = Process::spawn(
        command.arg("--json").stdout(Stdio::null()).stderr(File::create(&log).unwrap()),
    )
    .unwrap();
    await_value("the node", || cluster.run(&["check-tail"]).ok()).unwrap();
    signal(node.0.id(), SIGSTOP).unwrap();
    await_value("a call to time out", || cluster.run(&["check-tail", "--timeout", "300ms"]).err())
        .unwrap();
    signal(node.0.id(), SIGCONT).unwrap();
    assert!(metric(&cluster.address(), "core_stalls_total{core=\"0\"}") >= Some(1.0));
    let lines = || {
        Some(fs::read(&log).unwrap())
            .filter(|bytes| bytes.ends_with(b"\n"))
            .map(|bytes| json_lines(&bytes))
    };
    let stall =
        await_value("the report", || lines()?.into_iter().find(|line| line["stalled_ms"].is_u64()))
            .unwrap();
    assert_eq!(
        (&stall["level"], &stall["core"], &stall["threadName"]),
        (&"WARN".into(), &0.into(), &"core-0".into())
    );
}

#[test]
fn the_reference_lists_every_setting_and_every_refusal() {
    let docs =
        [include_str!("../../docs/settings.md"), include_str!("../../docs/errors.md")].concat();
    let refusals = (1..256)
        .map(tailrace_tables_session::refusal::from_code)
        .filter(|refusal| !matches!(refusal, tailrace_wire::Refusal::Other(_)));
    refusals.for_each(|refusal| {
        assert!(docs.contains(&format!("| {} | ", refusal.code())), "{refusal:?}")
    });
    let dir = tempfile::tempdir_in(SCRATCH).unwrap();
    for (table, prefix) in [("", ""), ("[[node]]", "node."), ("[rdma]", "rdma.")] {
        fs::write(dir.path().join("c"), format!("{table}\nunknown = 1")).unwrap();
        let error = text(&node(&dir.path().join("c"), 1).output().unwrap().stderr);
        let names = Vec::from_iter(
            error.split('`').skip(3).step_by(2).filter(|&name| name != "node" && name != "rdma"),
        );
        assert!(names.len() >= 5, "{error}");
        names.iter().for_each(|name| {
            assert!(docs.contains(&format!("`{prefix}{name}`")), "{prefix}{name}")
        });
    }
}

#[test]
fn decisions_are_logged_only_when_that_is_asked_for() {
    let mut fleet = fleet(1, "durability = 'memory'");
    let refuse = |fleet: &tailrace_harness::Fleet| {
        assert_fails(&feed(fleet, "append s --if-offset 7", "secret\n"), 1, "offset")
    };
    fed(&fleet, "append s", "1\n");
    refuse(&fleet);
    for (setting, is_logged) in [("RUST_LOG=other=trace", false), ("RUST_LOG=tailrace=trace", true)]
    {
        fleet.end(&[1], nix::sys::signal::Signal::SIGTERM).unwrap();
        fleet.start_node_by(1, &[setting]).and_then(|()| fleet.await_whole()).unwrap();
        refuse(&fleet);
        if is_logged {
            fleet.await_log("node 1 DEBUG a condition has failed").unwrap();
        } else {
            fleet
                .end(&[1], nix::sys::signal::Signal::SIGTERM)
                .and_then(|()| fleet.start_nodes(&[1]))
                .unwrap();
            fleet.await_whole().unwrap();
            let log = fleet.log();
            assert!(
                log.matches("has stopped cleanly").count() == 2 && !log.contains("DEBUG"),
                "{log}"
            );
        }
    }
    assert!(!fleet.log().contains("secret"));
    let said = text(&feed(&fleet, "append s -vv", "2\n").stderr);
    assert!(said.contains("submitting an entry") && said.contains("has acknowledged"), "{said}");
}
