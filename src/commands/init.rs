//! `tailrace init`

use std::fmt::Write as _;
use std::io::Write;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tailrace_node::config::Config;
use tailrace_wire::limits::FAULTS_MAX;
use tailrace_wire::{ClusterId, Durability};
use toml::Value;

use super::dev::{DEFAULT_PORT, durabilities};
use crate::output::stdout;

#[derive(clap::Args)]
pub struct Arguments {
    /// One for each node, as the others and the clients reach it
    #[arg(value_name = "HOST[:PORT]", required = true, value_delimiter = ',', value_parser = host)]
    hosts: Vec<Host>,
    /// Whether an acknowledged record is on disk, or only in memory
    #[arg(long, default_value = "disk", value_parser = durabilities())]
    durability: Durability,
    /// Where each host keeps its data
    #[arg(long, default_value = "/var/lib/tailrace")]
    dir: PathBuf,
    /// Do without TLS and tokens. Whoever reaches a node can then do anything
    #[arg(long)]
    insecure: bool,
}

#[derive(Clone)]
struct Host {
    name: String,
    port: Option<u16>,
}

/// A comma that is followed by a space leaves an empty name, which is skipped.
fn host(text: &str) -> Result<Host, String> {
    let text = text.trim().to_ascii_lowercase();
    let is_ipv6 = |name: &str| name.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok();
    let (name, port) = match text.rsplit_once(':').filter(|_| !is_ipv6(&text)) {
        Some((name, port)) => (
            name,
            Some(port.parse().ok().filter(|&port| port > 0).ok_or("the port must be 1 to 65535")?),
        ),
        None => (&*text, None),
    };
    if is_ipv6(name) {
        return Ok(Host { name: format!("[{}]", name.trim_matches(['[', ']'])), port });
    }
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_plain
        .then(|| Host { name: name.into(), port })
        .ok_or("it is no host's name or address".into())
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let text = compose(arguments, ClusterId(getrandom::u64()?))?;
    Config::parse(&text)?;
    let mut out = stdout();
    Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
}

fn compose(
    Arguments { hosts, durability, dir, insecure }: &Arguments,
    cluster: ClusterId,
) -> Result<String> {
    let hosts = Vec::from_iter(hosts.iter().filter(|host| !host.name.is_empty()));
    let faults = (hosts.len().saturating_sub(1) / 2).min(FAULTS_MAX);
    let security = match insecure {
        true => "# Nothing is authenticated or encrypted.\ninsecure = true",
        false => {
            "# TLS and tokens. `tailrace certs` fills this directory, which is relative to this file.\n\
                  credentials = \"certs\""
        }
    };
    let mut text = format!(
        "# A Tailrace cluster. Every node takes this file: tailrace node --config FILE --id N

# These four are fixed when the cluster first starts.
cluster_id = \"{cluster}\"
# \"disk\" survives a power loss everywhere. \"memory\" is faster, and may then lose the last records.
durability = \"{durability}\"
# The nodes that may be lost at once. It takes twice as many, and one more.
faults = {faults}
# More can be added later.
shards = 1

{security}

# \"busy\" answers sooner, and takes each of a node's `cores` whole.
polling = \"adaptive\"
# How long a node may be silent before others take its roles.
failure_timeout = \"500ms\"
# \"auto\" takes RDMA where that works. \"tcp\" rules it out.
transport = \"auto\"
"
    );
    for (index, Host { name, port }) in hosts.iter().enumerate() {
        // Nodes that share a host need ports and directories of their own.
        let sharing = |hosts: &[&Host]| hosts.iter().filter(|other| other.name == *name).count();
        let (id, port) =
            (index + 1, port.unwrap_or(DEFAULT_PORT + sharing(&hosts[..index]) as u16));
        let dir = if sharing(&hosts) > 1 { &dir.join(format!("node-{id}")) } else { dir.as_path() };
        write!(
            text,
            "\n[[node]]\nid = {id}\naddress = \"{name}:{port}\"\ndir = {}\n",
            quoted(dir)?
        )?;
        text +=
            "# cores = [2, 3]   # the CPUs of its pinned threads; by default one, near the NIC\n";
    }
    Ok(text)
}

fn quoted(path: &Path) -> Result<Value> {
    Ok(path.to_str().context("--dir must be UTF-8")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(hosts: &str, dir: &str) -> Config {
        let hosts = hosts.split([' ', ',']).map(|text| host(text).unwrap()).collect();
        let arguments =
            Arguments { hosts, durability: Durability::Disk, dir: dir.into(), insecure: false };
        Config::parse(&compose(&arguments, ClusterId(1)).unwrap()).unwrap()
    }

    #[test]
    fn hosts_are_taken_as_people_type_them() {
        let config = config("Host-A, 10.0.0.2:9000 fd00::3 [fd00::4]:81,host-a", "/d");
        let nodes = config
            .nodes
            .iter()
            .map(|node_config| format!("{} {}", node_config.address, node_config.dir.display()));
        let expected = [
            "host-a:7460 /d/node-1",
            "10.0.0.2:9000 /d",
            "[fd00::3]:7460 /d",
            "[fd00::4]:81 /d",
            "host-a:7461 /d/node-5",
        ];
        assert_eq!(
            (Vec::from_iter(nodes), config.faults),
            (expected.map(String::from).into(), Some(2))
        );
    }

    #[test]
    fn text_stays_text() {
        let dir = "/d\"\ninsecure = true\n#\\";
        assert_eq!(config("a", dir).nodes[0].dir, Path::new(dir));
        assert!(["a\"b", "a:0", "a:b", "http://a"].iter().all(|text| host(text).is_err()));
    }
}
