//! Choosing CPUs, and pinning threads to them: by the machine's topology with the `hwloc`
//! feature, and along the affinity mask without.

use std::path::Path;

pub use imp::{available, pin};

/// Those of `cpus` that are on a NUMA node, or all of them if none is.
pub fn near(cpus: Vec<usize>, numa_node: Option<usize>, sysfs: &Path) -> Vec<usize> {
    let Some(node) = numa_node else { return cpus };
    let is_near =
        |cpu: &usize| sysfs.join(format!("devices/system/node/node{node}/cpu{cpu}")).exists();
    if cpus.iter().any(is_near) { cpus.into_iter().filter(is_near).collect() } else { cpus }
}

#[cfg(feature = "hwloc")]
mod imp {
    use std::io;

    use hwlocality::Topology;
    use hwlocality::cpu::binding::CpuBindingFlags;
    use hwlocality::cpu::cpuset::CpuSet;
    use hwlocality::object::types::ObjectType;

    /// The CPUs that this thread may use: one of each physical core, then their siblings.
    pub fn available() -> io::Result<Vec<usize>> {
        let topology = Topology::new().map_err(io::Error::other)?;
        let allowed = topology.cpu_binding(CpuBindingFlags::THREAD).map_err(io::Error::other)?;
        let mut cpus: Vec<(usize, usize)> = (topology.objects_with_type(ObjectType::PU))
            .filter_map(|cpu| Some((cpu.sibling_rank(), cpu.os_index()?)))
            .filter(|&(_, cpu)| allowed.is_set(cpu))
            .collect();
        cpus.sort_by_key(|&(sibling, _)| sibling);
        Ok(cpus.into_iter().map(|(_, cpu)| cpu).collect())
    }

    /// Pins the calling thread. Memory that it touches first is then on its own NUMA node.
    pub fn pin(cpu: usize) -> io::Result<()> {
        let topology = Topology::new().map_err(io::Error::other)?;
        let unit =
            topology.pu_with_os_index(cpu).ok_or(io::Error::other("there is no such CPU"))?;
        let set: CpuSet = unit.cpuset().expect("a CPU has a CPU set").clone_target();
        topology.bind_cpu(&set, CpuBindingFlags::THREAD).map_err(io::Error::other)
    }
}

#[cfg(not(feature = "hwloc"))]
mod imp {
    use std::io;

    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::Pid;

    const THIS_THREAD: Pid = Pid::from_raw(0);

    /// The CPUs that this thread may use.
    pub fn available() -> io::Result<Vec<usize>> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        Ok((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect())
    }

    /// Pins the calling thread. Memory that it touches first is then on its own NUMA node.
    pub fn pin(cpu: usize) -> io::Result<()> {
        let mut set = CpuSet::new();
        set.set(cpu)?;
        Ok(sched_setaffinity(THIS_THREAD, &set)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_near_the_nic_are_preferred_if_any_may_be_used() {
        let sysfs = tempfile::tempdir().unwrap();
        for cpu in [1, 3] {
            let path = format!("devices/system/node/node1/cpu{cpu}");
            std::fs::create_dir_all(sysfs.path().join(path)).unwrap();
        }
        assert_eq!(near(vec![0, 1, 2, 3], Some(1), sysfs.path()), [1, 3]);
        assert_eq!(near(vec![0, 2], Some(1), sysfs.path()), [0, 2]);
        assert_eq!(near(vec![0, 1], None, sysfs.path()), [0, 1]);
    }
}
