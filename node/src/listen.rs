//! Where a node may listen. Beyond loopback it needs credentials, or the operator's word.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result, anyhow, ensure};
use tailrace_wire::NodeId;

use crate::config::Config;

pub fn resolve(address: &str) -> Result<Vec<IpAddr>> {
    let found = address.to_socket_addrs().with_context(|| format!("cannot look up {address}"))?;
    Ok(found.map(|socket_addr| socket_addr.ip().to_canonical()).collect())
}

pub fn check(config: &Config, node: NodeId) -> Result<()> {
    let own = config.node(node)?;
    check_socket(
        config,
        node,
        own.listen.as_ref().unwrap_or(&own.address),
        ("listen", own.listen.is_some()),
    )?;
    own.kafka_socket().map_or(Ok(()), |address| {
        check_socket(config, node, address, ("kafka_listen", own.kafka_listen.is_some()))
    })
}

/// `setting` is the one that says where to listen, if that is not the address that others use.
fn check_socket(
    config: &Config,
    node: NodeId,
    address: &str,
    (setting, is_set): (&str, bool),
) -> Result<()> {
    let ips = resolve(address)?;
    let is_loopback = |ips: &[IpAddr]| ips.iter().all(IpAddr::is_loopback);
    ensure!(
        is_loopback(&ips) || config.credentials.is_some() || config.insecure == Some(true),
        "node {node} will not listen on {address} unguarded. Set `credentials` in the config and run \
         `tailrace certs`, or on a network that you trust, set `insecure = true`"
    );
    // Debian's /etc/hosts gives a host's own name a loopback address.
    let is_remote = |other: &str| resolve(other).is_ok_and(|ips| !is_loopback(&ips));
    let port = address.rsplit(':').next().unwrap_or_default();
    ensure!(
        is_set
            || !is_loopback(&ips)
            || !config.nodes.iter().any(|node_config| is_remote(&node_config.address)),
        "{address} is a loopback address on this host, where other hosts cannot reach it. Give node \
         {node} `{setting} = \"0.0.0.0:{port}\"`, or correct /etc/hosts"
    );
    Ok(())
}

/// Whether a node could listen for Kafka's clients there, once it has given up the port that it has now.
pub(crate) fn check_free(address: &str, own_port: Option<u16>) -> Result<()> {
    let host = own_port.and_then(|port| address.strip_suffix(&format!(":{port}")));
    bind(&host.map_or(address.into(), |host| format!("{host}:0")), "change this node's `kafka`")
        .map(drop)
}

pub fn bind(address: &str, remedy: &str) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!(
                "cannot listen on {address}: the port is in use. Stop what uses it, or {remedy}"
            )
        }
        _ => anyhow!(
            "cannot listen on {address}: {error}. Check that it is this host's, or {remedy}"
        ),
    })
}
