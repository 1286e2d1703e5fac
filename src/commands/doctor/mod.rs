//! `tailrace doctor`

mod disk;
mod sysfs;
mod uring;

use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::Serialize;
use tailrace_nic::{Transport, rdma};
use tailrace_node::config::Config;
use tailrace_node::host_cpus;
use tailrace_node::{MEMLOCK_BYTES_USUAL, choose_cpus, credentials, listen};
use tailrace_uring::Options;
use tailrace_wire::NodeId;

use self::sysfs::Sysfs;
use crate::output::{counted, json_line, stdout};

/// For a thousand clients, each with a few connections.
const FILES_WANTED: u64 = 16_384;
const CERTIFICATE_WARNING: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Run it as the user that the node runs as. It leaves nothing behind.
#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config, to check one node's directory, cores, address and credentials
    #[arg(long, value_name = "FILE", requires = "id")]
    config: Option<PathBuf>,
    /// Which node of the config
    #[arg(long, value_name = "N", requires = "config")]
    id: Option<u32>,
    /// Where the data is to be, if there is no config
    #[arg(long, default_value = ".", conflicts_with = "config")]
    dir: PathBuf,
    /// Print one JSON object for each finding
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// A node runs, but could do better.
    Warn,
    /// A node does not start.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    found: String,
    remedy: Option<String>,
}

impl Finding {
    fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, level: Level::Ok, found: found.into(), remedy: None }
    }

    fn unless(self, is_well: bool, remedy: impl Into<String>) -> Self {
        if is_well {
            self
        } else {
            Self { level: Level::Warn, remedy: Some(remedy.into()), ..self }
        }
    }

    fn fail(check: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { level: Level::Fail, remedy: Some(remedy.into()), ..Self::ok(check, found) }
    }
}

/// What is to run on the host, as far as that is known.
struct Plan {
    dir: PathBuf,
    cpus: Vec<usize>,
    ip: Option<IpAddr>,
    transport: Transport,
    rdma: rdma::Settings,
    uring: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut findings = vec![files()?];
    let plan = match arguments.config.as_ref().zip(arguments.id) {
        Some((path, id)) => {
            let (config, node) = (Config::load(path)?, NodeId(id));
            let own = config.node(node)?;
            let ip = *listen::resolve(&own.address)?
                .first()
                .context("the node's name has no address")?;
            findings.push(security(&config, path, node));
            let dir = config.map(path)?.node(node).expect("the config has it").dir.clone();
            let (transport, rdma) = (config.transport.unwrap_or_default(), config.rdma(own));
            Plan {
                dir,
                cpus: choose_cpus(&config, node, ip)?,
                ip: Some(ip),
                transport,
                rdma,
                uring: config.uring_options(),
            }
        }
        None => {
            let (ip, transport, rdma) = Default::default();
            let uring =
                Options { busy_poll_us: Options::host_busy_poll_us(), ..Options::default() };
            Plan {
                dir: arguments.dir.clone(),
                cpus: host_cpus::available()?,
                ip,
                transport,
                rdma,
                uring,
            }
        }
    };
    let (sysfs, dir) = (Sysfs("/sys".into()), disk::nearest(&plan.dir)?);
    findings.splice(..0, uring::examine(plan.uring, &dir));
    let (rdma, rdma_node) = rdma(&plan, &sysfs);
    findings.push(memlock(!sysfs.rdma_devices().is_empty())?);
    findings.extend(disk::examine(&dir));
    findings.extend([sysfs.huge_pages(), sysfs.governor(&plan.cpus), rdma]);
    let nic = rdma_node.or_else(|| sysfs.numa_of_nic(&sysfs::interface_of(plan.ip?)?));
    findings.push(sysfs.numa(plan.ip.map(|_| &plan.cpus[..]), nic, sysfs.numa_of_disk(&dir)));

    let mut out = stdout();
    for finding @ Finding { check, level, found, remedy } in &findings {
        if arguments.json {
            json_line(&mut out, finding)?;
            continue;
        }
        writeln!(out, "{:5} {check:13} {found}", ["ok", "WARN", "FAIL"][*level as usize])?;
        remedy.iter().try_for_each(|remedy| writeln!(out, "{:19} Remedy: {remedy}", ""))?;
    }
    out.flush()?;
    let failed = findings.iter().filter(|finding| finding.level == Level::Fail).count() as u64;
    ensure!(failed == 0, "a node cannot run here: {} failed", counted(failed, "check"));
    Ok(())
}

fn files() -> Result<Finding> {
    let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let remedy =
        format!("raise `ulimit -Hn`, or the unit's LimitNOFILE, to {FILES_WANTED} or more");
    Ok(Finding::ok("open files", format!("{limit} may be open"))
        .unless(limit >= FILES_WANTED, remedy))
}

fn memlock(has_rdma: bool) -> Result<Finding> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
    let found = match limit {
        RLIM_INFINITY => "unlimited".into(),
        _ => format!("{} KiB may be locked. Only RDMA and zero-copy sends need more", limit >> 10),
    };
    let is_enough = limit == RLIM_INFINITY || !has_rdma && limit >= MEMLOCK_BYTES_USUAL;
    let remedy =
        "run `ulimit -l unlimited`, or `tailrace-tune apply`. The package's unit has no limit";
    Ok(Finding::ok("memlock", found).unless(is_enough, remedy))
}

fn security(config: &Config, path: &Path, node: NodeId) -> Finding {
    let check = "security";
    match listen::check(config, node).and_then(|()| credentials::of_node(config, path, node)) {
        Err(error) => Finding::fail(check, "the node would not start", format!("{error:#}")),
        Ok(credentials) if !credentials.has_tls() => Finding::ok(
            check,
            "there is no TLS, and no token is asked for",
        )
        .unless(config.insecure != Some(true), "set `credentials`, and run `tailrace certs`"),
        Ok(credentials) if credentials.check(CERTIFICATE_WARNING).is_ok() => {
            Finding::ok(check, "its certificate is valid")
        }
        Ok(_) => Finding::ok(check, "its certificate ends within 30 days").unless(
            false,
            format!("delete node-{node}.pem, run `tailrace certs`, and restart the node"),
        ),
    }
}

/// With the device's NUMA node.
fn rdma(plan: &Plan, sysfs: &Sysfs) -> (Finding, Option<usize>) {
    let (check, devices) = ("RDMA", sysfs.rdma_devices().join(", "));
    let finding = match plan.ip.map(|ip| rdma::examine(&plan.rdma, ip)) {
        _ if plan.transport == Transport::Tcp => Finding::ok(check, "the config asks for TCP"),
        Some(Ok((device, numa_node))) => {
            return (Finding::ok(check, format!("it uses {device}")), numa_node);
        }
        Some(Err(fault)) if plan.transport == Transport::Rdma => {
            Finding::fail(check, "the config asks for it, and it does not work", fault.0)
        }
        _ if devices.is_empty() => Finding::ok(check, "there is no device, so TCP is used"),
        Some(Err(fault)) => {
            Finding::ok(check, format!("{devices} cannot be used")).unless(false, fault.0)
        }
        None => Finding::ok(check, format!("found {devices}. With --config, the node's is tried")),
    };
    (finding, None)
}
