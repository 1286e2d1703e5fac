//! A data directory: one process uses it at a time, and a new node takes only an empty one.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tailrace_control::Vault;
use tailrace_wire::handshake::RING_SOCKET;
use tailrace_wire::{ClusterMap, Incarnation, NodeId};

const LOCK: &str = "lock";

/// Makes `dir` if need be, and holds it against other processes for as long as the file is open.
pub fn lock(dir: &Path, holder: &str) -> Result<File> {
    let open = || fs::create_dir_all(dir).and_then(|()| File::create(dir.join(LOCK)));
    let file = open().with_context(|| format!("cannot use the directory {}", dir.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "{} is in use by another {holder}. Stop that one, or give this one a directory of its own",
            dir.display()
        ),
        other => other.with_context(|| format!("cannot lock {}", dir.display()))?,
    }
    Ok(file)
}

/// Checks that `node` of `map` may start from a directory that it has locked.
pub fn open(dir: &Path, node: NodeId, map: &ClusterMap) -> Result<Vault> {
    if !Vault::is_in(dir) {
        ensure_empty(dir)?;
    }
    Ok(Vault::open(dir, node, map, Incarnation(getrandom::u64()?))?)
}

/// Keeps a new node from taking over, or overwriting, files that are not its own.
fn ensure_empty(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        ensure!(
            [LOCK, Vault::DRAFT, RING_SOCKET, "lost+found"].iter().any(|own| name == *own),
            "{} holds {name:?} but no node's control files. A new node needs an empty directory",
            dir.display()
        );
    }
    Ok(())
}
