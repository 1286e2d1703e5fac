//! The hardware, the programs and the settings of a run.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;

use crate::Options;
use crate::product::output_of;
use crate::site::{Job, Server};

/// After the colon of a file's first line that starts with `name`.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}

fn first_line(command: &mut Command) -> Option<String> {
    output_of(command).ok()?.lines().next().map(String::from)
}

/// In one line, without what this host does not tell. `dir` is on the disk that counts.
pub fn describe_host(dir: &Path) -> String {
    let file = |path: &str| fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let memory_kib = field("/proc/meminfo", "MemTotal")
        .and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok());
    let devices = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let parts = [
        Some(format!("{cpus} CPUs")),
        field("/proc/cpuinfo", "model name"),
        file("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
            .map(|text| format!("{text} governor")),
        memory_kib.map(|kib| format!("{} GiB", kib >> 20)),
        file("/proc/sys/kernel/osrelease").map(|release| format!("Linux {release}")),
        first_line(Command::new("findmnt").args(["-no", "FSTYPE,SOURCE", "--target"]).arg(dir)),
    ];
    let devices = devices.map(|device| format!("RDMA device {}", device.file_name().display()));
    Vec::from_iter(parts.into_iter().flatten().chain(devices)).join(", ")
}

pub fn facts(options: &Options) -> Result<Vec<(String, String)>> {
    let mut facts = vec![
        ("Began".into(), humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
        ("This host".into(), describe_host(&options.dir)),
    ];
    for (index, host) in options.hosts.iter().enumerate() {
        facts.push((
            host.name.clone(),
            Server::start(options, index, Job::Describe)?.greeting.clone(),
        ));
    }
    let product = output_of(Command::new(&options.tailrace).arg("--version"))?;
    facts.push(("Product".into(), product.trim().into()));
    let postgres = options.postgres.join("postgres");
    let peers =
        ["redis-server", "nats-server", "etcd"].map(Path::new).into_iter().chain([&*postgres]);
    let versions = peers.filter(|_| options.is_on_loopback());
    let versions = versions.filter_map(|peer| first_line(Command::new(peer).arg("--version")));
    facts.extend(versions.map(|version| ("Peer".into(), version)));
    let network = if options.is_on_loopback() { "loopback" } else { "the hosts' network" };
    let Options { rounds, duration, transport, .. } = options;
    let settings = format!(
        "{rounds} rounds of {duration:?}, by {transport} over {network}. Unless a table says otherwise: three \
         nodes with one core each, f = 1, memory mode, 128-byte records, one request in flight."
    );
    facts.push(("Settings".into(), settings));
    facts.push(("Arguments".into(), Vec::from_iter(std::env::args().skip(1)).join(" ")));
    Ok(facts)
}
