//! A token's rate and storage.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{Draft, ErrorKind, Fate, Placement, TableSpec};
use tailrace_harness::await_value;

use super::*;

#[test]
fn a_client_past_its_rate_is_slowed_and_named_and_loses_nothing() {
    let fleet = fleet(3, GUARDED);
    let token = team_token(&fleet, "noisy", "--rights write --rate 200kB");
    for (transport, placement) in [
        (Transport::Tcp, Placement::Inline),
        (Transport::Ring, Placement::Inline),
        (Transport::Tcp, Placement::Split),
    ] {
        let client = client_with(&fleet, &token, transport);
        let (stream, mut writer) = (
            client.create_stream(&format!("{transport}{placement:?}")).unwrap(),
            client.writer().unwrap(),
        );
        writer.set_placement(placement);
        let began = Instant::now();
        (0..300).for_each(|_| drop(writer.submit(&[Draft::new(&stream, &[7; 1000])]).unwrap()));
        writer.flush().unwrap();
        assert!(
            began.elapsed() > Duration::from_millis(1400),
            "{stream:?} took {:?}",
            began.elapsed()
        );
        assert_eq!(client.check_tail(Some(&stream)).unwrap(), 300);
    }
    let listed = json_lines(fleet.done("client list --json").unwrap().as_bytes());
    for transport in ["tcp", "ring"] {
        let is_it = |client: &&serde_json::Value| {
            client["token"] == "noisy" && client["transport"] == transport
        };
        assert!(
            listed
                .iter()
                .filter(is_it)
                .any(|client| client["sent_bytes"].as_u64().unwrap() >= 300_000),
            "{listed:?}"
        );
    }
}

#[test]
fn a_wait_for_the_rate_that_is_longer_than_the_timeout_is_no_failure() {
    let fleet = fleet(3, GUARDED);
    let token = team_token(&fleet, "slow", "--rights write --rate 20kB");
    let file = file_with(&fleet, &"7".repeat(100_000));
    done_with(&fleet, &token, &format!("append s {file} --timeout 3s"));
}

#[test]
fn a_token_past_its_storage_is_refused_until_it_has_made_room_also_after_a_failover() {
    let mut fleet = fleet(3, GUARDED);
    let token = team_token(&fleet, "small", "--rights admin --prefix us/ --storage 100kB");
    done_with(&fleet, &token, "table create us/t --key k --tablets 1");
    done_with(&fleet, &token, "table put us/t {\"k\":\"a\"}");
    fed(&fleet, "append elsewhere", "7".repeat(500_000));
    let client = client_with(&fleet, &token, Transport::Tcp);
    let (stream, writer) =
        (client.create_stream("us/s").unwrap(), client.shared_writer(Placement::Inline));
    let refusal = (0..200).find_map(|_| writer.append(&stream, &[7; 1000]).err()).unwrap();
    assert_eq!((refusal.kind(), refusal.fate()), (ErrorKind::Limit, Some(Fate::NotWritten)));
    assert!(refusal.to_string().contains("storage"), "{refusal}");
    let tail = client.check_tail(Some(&stream)).unwrap();
    assert!((90..=100).contains(&tail), "{tail}");

    let put = || run_with(&fleet, &token, "table put us/t {\"k\":\"a\",\"n\":1}");
    await_value("a table to refuse it", || said(&put()).contains("storage").then_some(())).unwrap();
    done_with(&fleet, &token, "table delete us/t a");
    fed(&fleet, "append elsewhere", "more\n");

    let leader = fleet.status().unwrap().leader;
    fleet.end(&[leader], SIGKILL).unwrap();
    assert_eq!(writer.append(&stream, b"x").unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(client.check_tail(Some(&stream)).unwrap(), tail);
    client.trim(&stream, tail).unwrap();
    await_value("room", || writer.append(&stream, b"x").ok()).unwrap();
    await_value("room for a row", || {
        run_with(&fleet, &token, "table put us/t {\"k\":\"b\"}").status.success().then_some(())
    })
    .unwrap();
}

#[test]
fn limits_that_cannot_work_are_refused() {
    let fleet = fleet(1, GUARDED);
    for (flags, cause) in
        [("--prefix _table", "no prefix"), ("--rate 10", "rate"), ("--storage 0", "storage")]
    {
        let output = fleet.run(&format!("token create t --rights write {flags}")).unwrap();
        assert!(!output.status.success() && said(&output).contains(cause), "{}", said(&output));
    }
}

#[test]
fn a_group_works_a_full_stream_off_though_it_has_dead_letters() {
    let fleet = fleet(1, GUARDED);
    let token = team_token(&fleet, "small", "--rights admin --prefix us/ --storage 1kB");
    done_with(
        &fleet,
        &token,
        &format!(
            "append us/s {} --atomic",
            file_with(&fleet, &format!("{0}\n{0}\n", "7".repeat(1000)))
        ),
    );
    assert_fails(
        &run_with(&fleet, &token, &format!("append us/s {}", file_with(&fleet, "x"))),
        1,
        "storage",
    );
    done_with(&fleet, &token, "consume us/s --group g --exec false --max-attempts 1");
    assert_eq!(done_with(&fleet, &token, "check-tail us/s.g.dead"), "2\n");
}

#[test]
fn a_tables_history_is_given_back_before_it_fills_a_quota_and_deletes_make_room() {
    let fleet = fleet(3, GUARDED);
    let client = client_with(
        &fleet,
        &team_token(&fleet, "small", "--rights admin --prefix us/ --storage 1MB"),
        Transport::Tcp,
    );
    let (table, value) = (client.create_table(&TableSpec::new("us/t")).unwrap(), [7; 20_000]);
    for _ in 0..150 {
        await_value("room to overwrite", || table.put(b"hot", &value).ok()).unwrap();
    }
    let mut keys = Vec::new();
    let is_refused = || {
        let key = keys.len().to_le_bytes();
        table.put(&key, &value).map(|_| keys.push(key)).err()
    };
    assert_eq!(await_value("a refusal", is_refused).unwrap().kind(), ErrorKind::Limit);
    keys.iter().for_each(|key| _ = table.delete(key).unwrap());
    await_value("room", || table.put(b"new", &value).ok()).unwrap();
}

#[test]
fn a_transaction_that_takes_seconds_at_its_tokens_rate_commits() {
    let fleet = fleet(3, GUARDED);
    let token = team_token(&fleet, "slow", "--rights admin --rate 100kB");
    done_with(&fleet, &token, "table create t --key k");
    let steps = format!(
        "{{\"put\": \"t\", \"row\": {{\"k\": 1}}}}\n{{\"append\": \"s\", \"value\": \"{}\"}}",
        "7".repeat(250_000)
    );
    done_with(&fleet, &token, &format!("transact {}", file_with(&fleet, &steps)));
    assert_eq!(fleet.done("check-tail s").unwrap(), "1\n");
}
