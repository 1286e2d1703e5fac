//! A data directory: one process uses it at a time, and a new node takes only an empty one.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tailrace_control::RaftStore;
use tailrace_wire::handshake::RING_SOCKET;
use tailrace_wire::{ClusterMap, Incarnation, Level, NodeId};

const LOCK: &str = "lock";
const REMOVED: &str = "removed";

/// Makes `dir` if need be, and holds it against other processes for as long as the file is open.
pub fn lock(dir: &Path, holder: &str) -> Result<File> {
    let open = || {
        create(dir).and_then(|()| File::options().append(true).create(true).open(dir.join(LOCK)))
    };
    let file = open().map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                ". Give it to this user with `chown`: a disk that is newly mounted is root's"
            }
            _ => "",
        };
        anyhow!("cannot use the directory {}: {error}{remedy}", dir.display())
    })?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "{} is in use by another {holder}. Stop that one, or give this one a directory of its own",
            dir.display()
        ),
        other => other.with_context(|| format!("cannot lock {}", dir.display()))?,
    }
    Ok(file)
}

/// Keeps a node from starting in `dir` for as long as the file is open, and changes nothing there.
pub fn lock_for_reading(dir: &Path) -> Result<Option<File>> {
    ensure!(dir.is_dir(), "{} is no directory", dir.display());
    let file = File::open(dir.join(LOCK)).ok();
    let is_used =
        matches!(file.as_ref().map(File::try_lock_shared), Some(Err(TryLockError::WouldBlock)));
    ensure!(!is_used, "{} is in use by a node. Stop that first", dir.display());
    Ok(file)
}

/// The group may pass through what is made, to reach the ring socket.
fn create(dir: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(dir.ancestors().take_while(|path| !path.exists()));
    fs::create_dir_all(dir)?;
    let mut made = missing.into_iter().filter(|path| path.exists());
    made.try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o750)))
}

/// Checks that `node` of `map` may start from a directory that it has locked.
pub fn open(dir: &Path, node: NodeId, map: &ClusterMap, level_max: Level) -> Result<RaftStore> {
    ensure!(
        !dir.join(REMOVED).exists(),
        "the cluster has removed the node that had {}. To use this host again, empty that and add it \
         with a new id",
        dir.display()
    );
    if !RaftStore::is_in(dir) {
        ensure_empty(dir)?;
    }
    Ok(RaftStore::open(dir, node, map, Incarnation(getrandom::u64()?), level_max)?)
}

pub fn mark_removed(dir: &Path) -> Result<()> {
    File::create(dir.join(REMOVED))
        .map(drop)
        .with_context(|| format!("cannot write in {}", dir.display()))
}

/// Keeps a new node from taking over, or overwriting, files that are not its own.
fn ensure_empty(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        ensure!(
            [LOCK, RaftStore::DRAFT, RING_SOCKET, "lost+found"].iter().any(|own| name == *own),
            "{} holds {name:?} but no node's control files. A new node needs an empty directory",
            dir.display()
        );
    }
    Ok(())
}
