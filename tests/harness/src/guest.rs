//! Tests that run in a guest with a Soft-RoCE device. It is emulated, so nothing there is quick.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::hosts::{run, run_again};
use crate::{Process, await_value};

const INSIDE: &str = "TAILRACE_TEST_IN_GUEST";
const HERE: &str = env!("CARGO_MANIFEST_DIR");
const DEVICE: &str = "/sys/class/infiniband/rxe0";
/// The only place there that can be written to and is on a disk.
pub const SCRATCH: &str = "/var/tmp";

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Returns whether the calling test is in a guest. If not, this has run it again in one, and fails if there is none
/// to be had. `scripts/test` runs all such tests in one guest.
pub fn is_in_guest() -> Result<bool> {
    // A guest takes two CPUs.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if is_inside() {
        return undo_earlier_tests().map(|()| true);
    }
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    run_again(&mut Command::new(Path::new(HERE).join("in-guest"))).map(|()| false)
}

fn undo_earlier_tests() -> Result<()> {
    fs::write("/proc/sys/vm/nr_hugepages", "0")?;
    if Path::new(DEVICE).with_file_name("rxe1").exists() {
        run(Command::new("sh").args(["-c", "rdma link delete rxe1 && ip link delete rdma1"]))?;
    }
    if Path::new(DEVICE).exists() { Ok(()) } else { add_device() }
}

fn ensure_inside() -> Result<()> {
    ensure!(is_inside(), "the test must be in a guest");
    Ok(())
}

/// The device's own counters, such as `sent_pkts`.
pub fn counters() -> Result<BTreeMap<String, u64>> {
    ensure_inside()?;
    let dir = Path::new(DEVICE).join("ports/1/hw_counters");
    // They are otherwise cached for some milliseconds.
    fs::write(dir.join("lifespan"), "0")?;
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry?;
        let count = fs::read_to_string(entry.path())?.trim().parse()?;
        Ok((entry.file_name().to_string_lossy().into_owned(), count))
    };
    fs::read_dir(dir)?.map(read).collect()
}

/// Forces every queue pair of a process into the error state, by way of `breaker.c`.
pub fn break_queue_pairs(pid: u32) -> Result<()> {
    ensure_inside()?;
    let order = Path::new(SCRATCH).join(format!("break-{pid}"));
    fs::write(&order, "")?;
    await_value("a queue pair to break", || (!order.exists()).then_some(()))
}

/// All that the processes which `work` starts hand to the device, by way of `breaker.c`.
pub fn record_sends(work: impl FnOnce()) -> Result<Vec<u8>> {
    ensure_inside()?;
    let path = Path::new(SCRATCH).join("sent");
    fs::write(&path, "")?;
    work();
    let sent = fs::read(&path)?;
    Ok(fs::remove_file(path).map(|()| sent)?)
}

/// Returns once the device has gone, which its driver allows only when all users have closed it.
pub fn delete_device() -> Result<()> {
    ensure_inside()?;
    let mut rdma = Process::spawn(Command::new("rdma").args(["link", "delete", "rxe0"]))?;
    let status = await_value("the device to be released", || rdma.0.try_wait().ok().flatten())?;
    status.success().then_some(()).context("the device was not deleted")
}

pub fn add_device() -> Result<()> {
    ensure_inside()?;
    run(Command::new("rdma").args("link add rxe0 type rxe netdev rdma0".split(' '))).map(drop)
}

/// `rxe1`, whose packets reach nothing.
pub fn add_isolated_device() -> Result<()> {
    ensure_inside()?;
    let script = "ip link add rdma1 up type dummy && ip address add 198.51.100.1/24 dev rdma1 && \
        ip route add 192.0.2.0/24 dev rdma1 metric 9 && rdma link add rxe1 type rxe netdev rdma1";
    run(Command::new("sh").args(["-c", script])).map(drop)
}
