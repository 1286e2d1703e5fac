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
    let address = own.listen.as_ref().unwrap_or(&own.address);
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
        own.listen.is_some()
            || !is_loopback(&ips)
            || !config.nodes.iter().any(|node_config| is_remote(&node_config.address)),
        "{address} is a loopback address on this host, where other hosts cannot reach it. Give node \
         {node} `listen = \"0.0.0.0:{port}\"`, or correct /etc/hosts"
    );
    Ok(())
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
