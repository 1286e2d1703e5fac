//! The choice of a port and a GID, on tables like those of real hosts.

use tailrace_nic::rdma::Settings;
use tailrace_nic::rdma::ports::Fabric::{self, *};
use tailrace_nic::rdma::ports::{Gid, Port, choose};

fn port(device: &str, is_active: bool, gids: &[(&str, Fabric)]) -> Port {
    let gid = |(index, &(address, fabric)): (u8, &(&str, Fabric))| Gid {
        index,
        address: address.parse().unwrap(),
        fabric,
    };
    let gids = (0..).zip(gids).map(gid).collect();
    Port {
        device: device.into(),
        number: 1,
        is_active,
        lid: 0,
        mtu: 1024,
        needs_global_header: false,
        gids,
    }
}

/// A ConnectX lists each address twice, with RoCE v1 first.
fn roce(device: &str, is_active: bool, addresses: &[&str]) -> Port {
    let all = ["fe80::1"].iter().chain(addresses);
    port(device, is_active, &Vec::from_iter(all.flat_map(|&text| [(text, RoceV1), (text, RoceV2)])))
}

fn host() -> Vec<Port> {
    vec![
        roce("mlx5_0", false, &["::ffff:10.0.0.1"]),
        roce("mlx5_1", true, &["fd00::1", "::ffff:10.0.1.1"]),
        roce("mlx5_2", true, &["::ffff:10.0.2.1"]),
    ]
}

fn chosen(ports: &[Port], settings: &str, local: &str) -> String {
    let settings: Settings = serde_json::from_str(settings).unwrap();
    match choose(ports, &settings, local.parse().unwrap()) {
        Ok((port, gid)) => format!("{} {}", port.device, gid.index),
        Err(fault) => fault.to_string(),
    }
}

#[test]
fn the_default_is_roce_v2_with_the_connections_own_address() {
    assert_eq!(chosen(&host(), "{}", "10.0.2.1"), "mlx5_2 3");
    assert_eq!(chosen(&host(), "{}", "::ffff:10.0.2.1"), "mlx5_2 3");
    assert_eq!(chosen(&host(), "{}", "fd00::1"), "mlx5_1 3");
}

#[test]
fn with_another_address_it_is_infiniband_or_else_the_most_routable() {
    let mut ports = host();
    assert_eq!(chosen(&ports, "{}", "192.168.0.9"), "mlx5_1 5");
    ports.push(port("mlx5_3", true, &[("fe80::2", InfiniBand)]));
    assert_eq!(chosen(&ports, "{}", "192.168.0.9"), "mlx5_3 0");
    assert_eq!(chosen(&ports, "{}", "10.0.2.1"), "mlx5_2 3");
    assert_eq!(chosen(&[roce("a", true, &[])], "{}", "10.0.0.1"), "a 1");
    assert_eq!(chosen(&[port("a", true, &[("fe80::1", RoceV1)])], "{}", "10.0.0.1"), "a 0");
}

#[test]
fn settings_come_first() {
    assert_eq!(chosen(&host(), r#"{"device": "mlx5_1"}"#, "10.0.2.1"), "mlx5_1 5");
    assert_eq!(chosen(&host(), r#"{"device": "mlx5_2", "gid_index": 2}"#, "10.0.2.1"), "mlx5_2 2");
}

#[test]
fn each_mistake_is_named_with_what_there_is() {
    for (settings, expected) in [
        (r#"{"device": "eth0"}"#, "choose from: mlx5_0 port 1, mlx5_1 port 1, mlx5_2 port 1"),
        (r#"{"port": 2}"#, "no RDMA port has the device name and port number"),
        (r#"{"device": "mlx5_0"}"#, "RDMA is down on mlx5_0 port 1. Check the cable"),
        (r#"{"gid_index": 9}"#, "mlx5_2 port 1 GID 3 (10.0.2.1, RoCE v2)"),
        (r#"{"mtu": 4096}"#, "the RDMA MTU of mlx5_2 port 1 is only 1024"),
        (r#"{"mtu": 1500}"#, "not 1500"),
    ] {
        let message = chosen(&host(), settings, "10.0.2.1");
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        chosen(&[port("a", true, &[])], "{}", "::1").contains("Give its interface an IP address")
    );
}

#[test]
fn gids_suit_each_other_only_within_one_fabric_and_address_family() {
    let gids = &host()[1].gids;
    let suiting = |of: usize| {
        Vec::from_iter(gids.iter().filter(|gid| gid.suits(&gids[of])).map(|gid| gid.index))
    };
    assert_eq!([suiting(0), suiting(3), suiting(5)], [vec![0, 2, 4], vec![1, 3], vec![5]]);
}
