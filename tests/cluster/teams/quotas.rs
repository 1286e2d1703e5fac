//! A token's rate and storage.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGKILL;
use tailrace_client::{Draft, ErrorKind, Fate, Placement};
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
