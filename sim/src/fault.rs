//! What can go wrong.

use tailrace_ssd::FileId;
use tailrace_wire::Service;

use crate::party::Party;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    CleanStop,
    /// Its writes still finish, and its peers hear of it at once.
    Kill,
    /// Its writes are lost or torn, and it falls silent.
    PowerLoss,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash(Vec<Party>, Crash),
    /// The node comes back with an empty directory.
    Wipe(Party),
    /// The node comes back with the copy of its directory that `World::copy_directory` took.
    GoBack(Party),
    /// The nodes are started again with this memory budget, and later with their own.
    LowMemory(Vec<Party>, u64),
    Pause(Party),
    /// The node's core hears nothing from its monitor.
    DeafCore(Party),
    /// Nothing passes from the first of each pair to the second.
    Cut(Vec<(Party, Party)>),
    /// The same for one pair, but the control plane still gets through.
    Hold(Party, Party),
    /// Breaks the links of the first to the second, or with `None` about half of all its links.
    Reset(Party, Option<Party>),
    SlowNetwork(Party),
    /// These nodes reach no external store.
    CutFromExternalStores(Vec<Party>),
    SlowDisk(Party),
    HungDisk(Party),
    FullDisk(Party),
    /// The same on a file system that copies on write.
    FullOfCopies(Party),
    /// The node's next write fails.
    FailedWrite(Party),
    /// Flips a bit of this byte.
    Flip(Party, Service, FileId, usize),
    /// Sets the node's wall clock back.
    ClockStep(Party),
    /// The nodes' wall clocks are so far ahead, until it is healed.
    ClockJump(Vec<Party>, i64),
    ClientCrash(Party),
}

impl Fault {
    /// Cuts `side` off from all other parties.
    pub fn partition(side: &[Party], parties: usize) -> Self {
        let others = (0..parties).filter(|other| !side.contains(other));
        let pairs =
            others.flat_map(|other| side.iter().flat_map(move |&own| [(own, other), (other, own)]));
        Self::Cut(pairs.collect())
    }
}
