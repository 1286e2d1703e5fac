//! A node's memory budget, unless its config names one.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::sysinfo::sysinfo;

/// For the log's windows, buffers and journal, and for the threads.
const KEPT_BYTES: u64 = 384 << 20;

/// `nodes` share this host. An rlimit is each process's own.
pub fn default_budget_bytes(nodes: usize) -> Result<u64> {
    let own_cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_cgroup = cgroup_limit(Path::new("/sys/fs/cgroup"), &own_cgroups);
    let shared_bytes = sysinfo()?.ram_total().min(of_cgroup.unwrap_or(u64::MAX));
    let own_bytes = getrlimit(Resource::RLIMIT_AS)?.0.min(getrlimit(Resource::RLIMIT_DATA)?.0);
    Ok(budget_within(own_bytes.min(shared_bytes / nodes as u64)))
}

/// A quarter of the rest is left for the allocator's waste, and for what a change has in flight.
fn budget_within(room_bytes: u64) -> u64 {
    (room_bytes.saturating_sub(KEPT_BYTES) / 4 * 3).max(room_bytes / 4)
}

/// The lowest limit of the process's cgroup and those above it, in either version of the interface.
fn cgroup_limit(mount: &Path, own_cgroups: &str) -> Option<u64> {
    let limits = own_cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let files: &[_] = match controllers {
            "" => &["memory.max", "memory.high"],
            "memory" => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        let paths = groups.flat_map(|group| {
            files.iter().map(move |file| mount.join(controllers).join(group).join(file))
        });
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_from_its_cgroup_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "3000\n"),
            ("other/memory.max", "1\n"),
            ("memory/a/memory.limit_in_bytes", "2000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/a/b\n"), Some(3000));
        assert_eq!(cgroup_limit(mount.path(), "3:cpu:/other\n2:memory:/a\n"), Some(2000));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }

    #[test]
    fn the_budget_leaves_room_for_the_log() {
        assert_eq!(
            [256, 1024, 16_384].map(|mib| budget_within(mib << 20) >> 20),
            [64, 480, 12_000]
        );
    }
}
