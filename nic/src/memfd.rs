//! Making and checking the sealed memfd that holds a pair of rings.

use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, SealFlag, fcntl, posix_fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};

use crate::ring::{Capacity, RingEnd};
use crate::shared::Memory;

impl RingEnd {
    /// The node's end, and the memory to hand to the client. All of it is allocated now, so that
    /// a shortage is an error here and never a SIGBUS later.
    pub fn create(capacity: Capacity) -> io::Result<(Self, OwnedFd)> {
        let bytes = capacity.bytes().expect("the node picks a valid capacity");
        // The limit on a file's size holds for a memfd too, and passing it raises SIGXFSZ.
        if bytes as u64 > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
            let cause = "it is larger than the limit on a file's size. Raise `ulimit -f`";
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        let fd =
            memfd_create("tailrace-ring", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        posix_fallocate(&fd, 0, bytes as i64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&fd, FcntlArg::F_ADD_SEALS(seals))?;
        Ok((Self::for_node(Memory::map(&fd)?, capacity), fd))
    }

    /// The client's end.
    pub fn attach(fd: OwnedFd) -> io::Result<Self> {
        let unknown = || io::Error::other("the node offered a ring of an unknown layout");
        let seals = SealFlag::from_bits_truncate(fcntl(&fd, FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) {
            return Err(unknown());
        }
        Self::for_client(Memory::map(&fd)?).ok_or_else(unknown)
    }
}
