//! Hosts in network namespaces, joined by a bridge, with nftables to cut them apart.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

const INSIDE: &str = "TAILRACE_TEST_IN_NAMESPACES";

/// Runs the calling test again, in network and mount namespaces of its own. So it touches nothing
/// of this machine's, needs no root, and leaves nothing behind. Returns whether this is that run.
pub fn is_in_own_namespaces() -> Result<bool> {
    if env::var_os(INSIDE).is_some() {
        return Ok(true);
    }
    let mut command = Command::new("unshare");
    run_again(command.args(["--map-root-user", "--net", "--mount"]).env(INSIDE, "1"))
        .map(|()| false)
}

/// Has `wrapper` run the calling test.
pub(crate) fn run_again(wrapper: &mut Command) -> Result<()> {
    let name = thread::current().name().context("a test's thread has its name")?.to_owned();
    let output = run(wrapper.arg(env::current_exe()?).args([
        "--exact",
        &name,
        "--include-ignored",
        "--nocapture",
    ]))?;
    ensure!(output.contains("1 passed"), "the test did not run: {output}");
    println!("{output}");
    Ok(())
}

/// Returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} failed: {out}{errors}");
    Ok(out.into_owned())
}

fn ip(line: &str) -> Result<()> {
    run(Command::new("ip").args(line.split(' '))).map(drop)
}

/// Only for a test that [`is_in_own_namespaces`].
pub fn mount_tmpfs(at: impl AsRef<OsStr>, options: &str) -> Result<()> {
    ensure!(env::var_os(INSIDE).is_some(), "the test must be in namespaces of its own");
    fs::create_dir_all(at.as_ref())?;
    run(Command::new("mount").args(["-t", "tmpfs", "-o", options, "none"]).arg(at)).map(drop)
}

/// The test itself is on the bridge, as host 0.
pub struct Hosts {
    count: u32,
}

impl Hosts {
    pub fn new(count: u32) -> Result<Self> {
        mount_tmpfs("/run", "size=1m")?;
        ip("link set lo up")?;
        ip("link add hub up type bridge")?;
        ip(&format!("address add {}/24 dev hub", Self::address(0)))?;
        for id in 1..=count {
            ip(&format!("netns add host-{id}"))?;
            ip(&format!(
                "link add to-{id} up master hub type veth peer name wire netns host-{id}"
            ))?;
            ip(&format!("-n host-{id} address add {}/24 dev wire", Self::address(id)))?;
            ip(&format!("-n host-{id} link set wire up"))?;
            ip(&format!("-n host-{id} link set lo up"))?;
            Self::nft(
                id,
                "add table ip cuts; add chain ip cuts in { type filter hook input priority 0; }",
            )?;
        }
        Ok(Self { count })
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        1..=self.count
    }

    pub fn address(id: u32) -> String {
        format!("10.74.60.{}", 100 + id)
    }

    pub fn command(id: u32, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("host-{id}")]).arg(program);
        command
    }

    fn nft(id: u32, script: &str) -> Result<()> {
        run(Self::command(id, "nft").arg(script)).map(drop)
    }

    /// Drops all that `others` send to the host `id`, and all that it sends to those that are hosts.
    pub fn cut(&self, id: u32, others: &[u32]) -> Result<()> {
        let pairs = others.iter().flat_map(|&other| [(id, other), (other, id)]);
        pairs.filter(|&(to, _)| to > 0).try_for_each(|(to, from)| {
            Self::nft(to, &format!("add rule ip cuts in ip saddr {} drop", Self::address(from)))
        })
    }

    /// Drops all that the host `id` sends to `other`.
    pub fn mute(&self, id: u32, other: u32) -> Result<()> {
        let chain = "add chain ip cuts out { type filter hook postrouting priority 0; }";
        Self::nft(
            id,
            &format!("{chain}; add rule ip cuts out ip daddr {} drop", Self::address(other)),
        )
    }

    /// Undoes each [`cut`](Self::cut).
    pub fn heal(&self) -> Result<()> {
        self.ids().try_for_each(|id| Self::nft(id, "flush chain ip cuts in"))
    }
}
