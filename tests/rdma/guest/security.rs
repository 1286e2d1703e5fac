//! RDMA in a cluster with credentials.

use tailrace_harness::PATIENCE;
use tailrace_nic::dial;
use tailrace_nic::tls::Credentials;
use tailrace_wire::handshake::Secret;

use super::*;

const GUARDED: &str = "transport = \"rdma\"\ncredentials = \"certs\"";

#[test]
fn with_credentials_rdma_is_for_those_with_a_token_and_pools_take_reserved_huge_pages() {
    if !is_in_guest().unwrap() {
        return;
    }
    fs::write("/proc/sys/vm/nr_hugepages", "64").unwrap();
    let fleet = fleet(GUARDED);
    fs::write("/var/tmp/input", "x".repeat(100_000) + "\n").unwrap();
    let before = packets();
    succeed(&fleet, "append s /var/tmp/input --transport rdma");
    assert_eq!(succeed(&fleet, "read s --transport rdma").stdout.len(), 100_001);
    assert!(packets() - before > 300);

    let reader = text(&succeed(&fleet, "token create reader --rights read").stdout);
    for (token, expected) in [("", "it needs a token"), (&reader, "write rights")] {
        let mut append = fleet.command("append s /var/tmp/input --transport rdma --timeout 60s");
        let said = text(&append.env("TAILRACE_TOKEN", token).output().unwrap().stderr);
        assert!(said.contains(expected), "{said}");
    }
    let count = |name| {
        fs::read_to_string(format!("/sys/kernel/mm/hugepages/hugepages-2048kB/{name}")).unwrap()
    };
    assert_ne!(count("free_hugepages"), count("nr_hugepages"));
}

/// With `--nocapture` it prints the copies that docs/rdma.md has.
#[test]
#[ignore = "slow"]
fn no_value_reaches_the_device_in_the_clear_unless_plain_text_is_asked_for_by_name() {
    const VALUE: &str = "a-value-that-nobody-may-see";
    if !is_in_guest().unwrap() {
        return;
    }
    fs::write("/var/tmp/input", format!("{VALUE}\n").repeat(5000)).unwrap();
    for (setting, flag, is_plain) in
        [("", "", false), ("rdma.plaintext = true", " --rdma-plaintext", true)]
    {
        let sent = guest::record_sends(|| {
            let fleet = fleet(&format!("{GUARDED}\n{setting}"));
            let by_rdma =
                |line: &str| succeed(&fleet, &format!("{line} --transport rdma{flag}")).stdout;
            by_rdma("append s /var/tmp/input");
            assert!(by_rdma("read s") == fs::read("/var/tmp/input").unwrap());
            for in_flight in [1, 64] {
                let line = format!(
                    "bench append --json --duration 300s --in-flight {in_flight} --count {}",
                    300 * in_flight
                );
                let report: Value = serde_json::from_slice(&by_rdma(&line)).unwrap();
                println!(
                    "plain text: {is_plain}, in flight: {in_flight}, copies: {}",
                    report["rdma_counts"]["copies"]
                );
            }
        });
        let sent = text(&sent.unwrap());
        assert!(sent.len() > 4 * 5000 * VALUE.len());
        assert_eq!(sent.contains(VALUE), is_plain);
    }
}

#[test]
#[ignore = "slow"]
fn a_peer_that_breaks_tls_during_set_up_is_hung_up_on_and_the_node_goes_on() {
    if !is_in_guest().unwrap() {
        return;
    }
    let fleet = fleet(GUARDED);
    let secret = Secret::parse(fleet.token.as_ref().unwrap()).unwrap();
    let credentials =
        Credentials::new(&fs::read(fleet.ca()).unwrap(), None).unwrap().with_token(secret);
    let hello = Hello::new(
        ClusterId(0xf1),
        Endpoint { node: NodeId(1), service: Service::Sequencer },
        None,
    );
    let pid = fleet.status().unwrap().nodes[0].pid;
    for rubbish in
        [[&[23, 3, 3, 0, 32][..], &[0; 32]].concat(), vec![21, 3, 3, 0, 2, 2, 40], vec![0xff; 100]]
    {
        let mut stream =
            dial::tcp(fleet.address(1), &hello.by_rdma(), &credentials, PATIENCE).unwrap();
        stream.socket.write_all(&rubbish).unwrap();
        let _ = stream.socket.read_to_end(&mut Vec::new());
    }
    succeed(&fleet, "check-tail --transport rdma");
    assert_eq!(fleet.status().unwrap().nodes[0].pid, pid);
}
