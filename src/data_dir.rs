//! A node's data directory: its lock, and `node.json`, which says whose data it is and whether the
//! node stopped cleanly.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tailrace_wire::handshake::{Incarnation, RING_SOCKET, Roster};
use tailrace_wire::{ClusterId, ClusterMap, Durability, Layout, NodeId, View};

const FORMAT: u32 = 1;
const IDENTITY: &str = "node.json";
const IDENTITY_DRAFT: &str = "node.json.new";
const LOCK: &str = "lock";

/// What every node of a cluster must agree on, and none may change.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    cluster: ClusterId,
    durability: Durability,
    view: View,
    layout: Layout,
}

impl Charter {
    pub fn of(map: &ClusterMap) -> Self {
        Self {
            cluster: map.cluster,
            durability: map.durability,
            view: map.view.clone(),
            layout: map.layout.clone(),
        }
    }

    /// The first thing in which `other` differs, said of `other`.
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.cluster != other.cluster {
            Some(format!("belongs to cluster {}, not {}", other.cluster, self.cluster))
        } else if self.durability != other.durability {
            Some(format!("has durability `{}`, not `{}`", other.durability, self.durability))
        } else {
            (self != other).then(|| "has other `faults`, `shards` or nodes".into())
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    node: NodeId,
    incarnation: Incarnation,
    charter: Charter,
    /// `None` until the cluster is founded.
    roster: Option<Roster>,
    running: bool,
}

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

pub struct DataDir {
    path: PathBuf,
    identity: Identity,
    _lock: File,
}

impl DataDir {
    /// Locks the directory, and checks that `node` of `map` may start from it.
    pub fn open(path: &Path, node: NodeId, map: &ClusterMap) -> Result<Self> {
        let (_lock, shown, charter) = (lock(path, "node")?, path.display(), Charter::of(map));
        let Some(mut identity) = read_identity(path)? else {
            ensure_empty(path)?;
            let incarnation = Incarnation(getrandom::u64()?);
            let identity = Identity {
                format: FORMAT,
                node,
                incarnation,
                charter,
                roster: None,
                running: false,
            };
            let dir = Self { path: path.into(), identity, _lock };
            return dir.save().map(|()| dir);
        };
        let owner = identity.node;
        ensure!(
            owner == node,
            "{shown} holds the data of node {owner}, not {node}. Check --id and `dir`"
        );
        if identity.roster.is_none() {
            identity.charter = charter;
        } else if let Some(difference) = charter.difference(&identity.charter) {
            bail!(
                "the data in {shown} {difference}. These are fixed at founding: put the config back as it was"
            );
        }
        ensure!(
            !identity.running,
            "node {node} did not stop cleanly, and this version cannot recover from that: it may \
             have lost what it acknowledged. Its data in {shown} is untouched. To start an empty \
             cluster, move the data of every node away"
        );
        Ok(Self { path: path.into(), identity, _lock })
    }

    pub fn incarnation(&self) -> Incarnation {
        self.identity.incarnation
    }

    pub fn roster(&self) -> Option<&Roster> {
        self.identity.roster.as_ref()
    }

    pub fn set_founded(&mut self, roster: Roster) -> Result<()> {
        self.identity.roster = Some(roster);
        self.save()
    }

    pub fn set_running(&mut self, running: bool) -> Result<()> {
        self.identity.running = running;
        self.save()
    }

    fn save(&self) -> Result<()> {
        let replace = || -> io::Result<()> {
            let mut draft = File::create(self.path.join(IDENTITY_DRAFT))?;
            draft.write_all(&serde_json::to_vec_pretty(&self.identity)?)?;
            draft.sync_all()?;
            fs::rename(self.path.join(IDENTITY_DRAFT), self.path.join(IDENTITY))?;
            File::open(&self.path)?.sync_all()?;
            File::open(self.path.join(".."))?.sync_all()
        };
        replace().with_context(|| format!("cannot write {}", self.path.join(IDENTITY).display()))
    }
}

fn read_identity(dir: &Path) -> Result<Option<Identity>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let path = dir.join(IDENTITY);
    let read = || {
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let Versioned { format } = serde_json::from_slice(&bytes)?;
        ensure!(format == FORMAT, "it has format {format}, which needs a newer Tailrace");
        Ok(Some(serde_json::from_slice(&bytes)?))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Keeps a new node from taking over, or overwriting, files that are not its own.
fn ensure_empty(dir: &Path) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        ensure!(
            [LOCK, IDENTITY_DRAFT, RING_SOCKET, "lost+found"].iter().any(|own| name == *own),
            "{} holds {name:?} but no {IDENTITY}. A new node needs an empty directory",
            dir.display()
        );
    }
    Ok(())
}
