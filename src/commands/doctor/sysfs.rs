//! What `/sys` says of the CPUs, the memory and the devices.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::stat::{major, minor};

use super::Finding;

pub struct Sysfs(pub PathBuf);

pub fn interface_of(ip: IpAddr) -> Option<String> {
    let has_it = |interface_address: &InterfaceAddress| {
        interface_address.address.is_some_and(|address| {
            address.as_sockaddr_in().is_some_and(|v4| v4.ip() == ip)
                || address.as_sockaddr_in6().is_some_and(|v6| v6.ip() == ip)
        })
    };
    getifaddrs().ok()?.find(has_it).map(|interface_address| interface_address.interface_name)
}

fn read(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

fn list(dir: &Path) -> BTreeSet<String> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect()
}

fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

/// That of the device's nearest parent that has one, or else of the first device that it is made of.
fn numa_of_device(device: &Path) -> Option<usize> {
    let device = fs::canonicalize(device).ok()?;
    let lower = list(&device)
        .into_iter()
        .filter(|name| name.starts_with("lower_"))
        .map(|name| device.join(name));
    let slaves =
        list(&device.join("slaves")).into_iter().map(|name| device.join("slaves").join(name));
    let own = device.ancestors().find_map(|parent| read(&parent.join("numa_node"))?.parse().ok());
    own.or_else(|| lower.chain(slaves).find_map(|part| numa_of_device(&part)))
}

impl Sysfs {
    pub fn rdma_devices(&self) -> Vec<String> {
        list(&self.0.join("class/infiniband")).into_iter().collect()
    }

    pub fn numa_of_nic(&self, interface: &str) -> Option<usize> {
        numa_of_device(&self.0.join("class/net").join(interface))
    }

    pub fn numa_of_disk(&self, dir: &Path) -> Option<usize> {
        let device = fs::metadata(dir).ok()?.dev();
        numa_of_device(&self.0.join(format!("dev/block/{}:{}", major(device), minor(device))))
    }

    pub(super) fn huge_pages(&self) -> Finding {
        let count = |name| {
            read(&self.0.join("kernel/mm/hugepages/hugepages-2048kB").join(name))?.parse().ok()
        };
        let (all, free): (u64, u64) =
            (count("nr_hugepages").unwrap_or(0), count("free_hugepages").unwrap_or(0));
        let transparent = read(&self.0.join("kernel/mm/transparent_hugepage/enabled"));
        let has_transparent = transparent.is_some_and(|text| !text.contains("[never]"));
        let found = format!(
            "{all} are reserved, of which {free} free; transparent ones are {}",
            if has_transparent { "on" } else { "off" }
        );
        Finding::ok("huge pages", found)
            .unless(all > 0 || has_transparent, "run `tailrace-tune apply --cores LIST`")
    }

    pub(super) fn governor(&self, cpus: &[usize]) -> Finding {
        let of = |cpu| {
            read(&self.0.join(format!("devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")))
        };
        let governors = BTreeSet::from_iter(cpus.iter().filter_map(of));
        if governors.is_empty() {
            return Finding::ok("governor", "the kernel does not set these CPUs' speed");
        }
        Finding::ok("governor", format!("{} on CPUs {}", commas(&governors), commas(cpus))).unless(
            governors.iter().all(|text| text == "performance"),
            format!("run `tailrace-tune apply --cores {}`", commas(cpus)),
        )
    }

    /// `cpus` is `None` if they are yet to be chosen.
    pub(super) fn numa(
        &self,
        cpus: Option<&[usize]>,
        nic: Option<usize>,
        disk: Option<usize>,
    ) -> Finding {
        let dir = self.0.join("devices/system/node");
        let nodes = Vec::from_iter(
            list(&dir).iter().filter_map(|name| name.strip_prefix("node")?.parse::<usize>().ok()),
        );
        if nodes.len() <= 1 {
            return Finding::ok("NUMA", "the host has one node, which cores, NIC and SSD share");
        }
        let node_of = |cpu| {
            nodes.iter().copied().find(|node| dir.join(format!("node{node}/cpu{cpu}")).exists())
        };
        let cores = BTreeSet::from_iter(cpus.unwrap_or_default().iter().filter_map(node_of));
        let name = |nodes: &BTreeSet<usize>| {
            if nodes.is_empty() {
                "no known node".into()
            } else {
                format!("node {}", commas(nodes))
            }
        };
        let [on_cores, on_nic, on_disk] =
            [cores.clone(), nic.into_iter().collect(), disk.into_iter().collect()]
                .map(|set| name(&set));
        let found =
            format!("the cores are on {on_cores}, the NIC on {on_nic}, and the SSD on {on_disk}");
        let remedy = match nic.or(disk).or(cores.first().copied()) {
            _ if cpus.is_none() => "pass --config and --id, to compare them".into(),
            Some(best) if cores != BTreeSet::from([best]) => {
                let cpus = read(&dir.join(format!("node{best}/cpulist"))).unwrap_or_default();
                format!("set the node's `cores` to some of the CPUs {cpus}")
            }
            Some(best) if disk.is_some_and(|disk| disk != best) => {
                format!("choose a `dir` on an SSD of node {best}")
            }
            _ => return Finding::ok("NUMA", found),
        };
        Finding::ok("NUMA", found).unless(false, remedy)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Two sockets. The NIC is on the second, under a bond.
    fn host() -> (tempfile::TempDir, Sysfs) {
        let dir = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("devices/system/node/node0/cpu0", ""),
            ("devices/system/node/node1/cpu1", ""),
            ("devices/system/node/node1/cpulist", "1\n"),
            ("devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance\n"),
            ("devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave\n"),
            ("devices/pci/slot/numa_node", "1\n"),
            ("devices/pci/slot/net/eth0/mtu", "1500\n"),
            ("class/net/bond0/mtu", "1500\n"),
            ("kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n"),
        ] {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, text))
                .unwrap();
        }
        symlink(
            dir.path().join("devices/pci/slot/net/eth0"),
            dir.path().join("class/net/bond0/lower_eth0"),
        )
        .unwrap();
        let sysfs = Sysfs(dir.path().into());
        (dir, sysfs)
    }

    #[test]
    fn each_fault_of_a_host_comes_with_its_remedy() {
        let (_dir, sysfs) = host();
        let nic = sysfs.numa_of_nic("bond0");
        for (finding, remedy) in [
            (sysfs.governor(&[0]), None),
            (sysfs.governor(&[0, 1]), Some("run `tailrace-tune apply --cores 0,1`")),
            (sysfs.huge_pages(), Some("run `tailrace-tune apply --cores LIST`")),
            (sysfs.numa(Some(&[1]), nic, Some(1)), None),
            (
                sysfs.numa(Some(&[0]), nic, Some(1)),
                Some("set the node's `cores` to some of the CPUs 1"),
            ),
            (sysfs.numa(Some(&[1]), nic, Some(0)), Some("choose a `dir` on an SSD of node 1")),
        ] {
            assert_eq!(finding.remedy.as_deref(), remedy, "{finding:?}");
        }
    }
}
