//! A node's disk: requests finish late and out of order, and faults tear, lose or fail them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use tailrace_dataplane::RoleIndex;
use tailrace_ssd::{Done, MemoryDisk, Operation, Outcome, Request};
use tailrace_wire::Service;

use crate::fault::Crash;
use crate::random::Random;
use crate::time::{MS, US};

const SECTOR_BYTES: usize = 512;

struct Pending {
    due: u64,
    role: RoleIndex,
    service: Service,
    request: Request,
}

#[derive(Default)]
pub(crate) struct Disk {
    pub volumes: BTreeMap<Service, MemoryDisk>,
    /// In the order of their submission.
    pending: Vec<Pending>,
    pub is_rough: bool,
    pub is_slow: bool,
    pub is_hung: bool,
    /// A full disk has only the space that was in use when it filled, whatever is freed later.
    pub is_full: bool,
    /// It reserves nothing, so while it is full any write fails.
    pub copies_on_write: bool,
    capacity_bytes: Option<usize>,
    pub fails_next_write: bool,
}

impl Disk {
    pub fn latency(&self, random: &mut Random) -> u64 {
        match (self.is_slow, self.is_rough) {
            (true, _) => random.spread(160 * MS..240 * MS),
            (_, true) if random.one_in(30) => random.spread(MS..40 * MS),
            (_, true) => random.spread(20 * US..MS),
            _ => 20 * US,
        }
    }

    pub fn submit(
        &mut self,
        role: RoleIndex,
        service: Service,
        request: Request,
        now: u64,
        random: &mut Random,
    ) {
        let allocations = self.pending.iter().filter(|earlier| {
            (earlier.service, earlier.request.file) == (service, request.file)
                && matches!(earlier.request.operation, Operation::Allocate { .. })
        });
        let due = allocations.map(|earlier| earlier.due).fold(now + self.latency(random), u64::max);
        self.pending.push(Pending { due, role, service, request });
    }

    pub fn next_due(&self) -> Option<u64> {
        self.pending.iter().map(|pending| pending.due).min().filter(|_| !self.is_hung)
    }

    fn free_bytes(&mut self) -> u64 {
        if !self.is_full {
            self.capacity_bytes = None;
            return u64::MAX;
        }
        let used_bytes = self.volumes.values().map(MemoryDisk::used_bytes).sum();
        self.capacity_bytes.get_or_insert(used_bytes).saturating_sub(used_bytes) as u64
    }

    pub fn poll_done(&mut self, now: u64, random: &mut Random) -> Option<(RoleIndex, Done)> {
        let due = self.next_due().filter(|&due| due <= now)?;
        let index = self.pending.iter().position(|pending| pending.due == due)?;
        let Pending { role, service, request, .. } = self.pending.remove(index);
        let free_bytes = self.free_bytes();
        let (volume, file, id) =
            (self.volumes.entry(service).or_default(), request.file, request.id);
        let size = volume.files.get(&file).map_or(0, Vec::len) as u64;
        let outcome = match request.operation {
            Operation::Allocate { bytes }
                if bytes.saturating_sub(size) > free_bytes && !self.copies_on_write =>
            {
                Outcome::Allocated(Err(ErrorKind::StorageFull.into()))
            }
            Operation::Write { offset, ref buffer }
                if (offset + buffer.len() as u64).saturating_sub(size) > free_bytes
                    || self.is_full && self.copies_on_write =>
            {
                Outcome::Written(Err(ErrorKind::StorageFull.into()))
            }
            Operation::Write { .. } if std::mem::take(&mut self.fails_next_write) => {
                tear(volume, request, random);
                Outcome::Written(Err(io::Error::other("the disk failed")))
            }
            _ => volume.execute(request).outcome,
        };
        Some((role, Done { file, id, outcome }))
    }

    /// Settles the requests that were out when their process ended.
    pub fn interrupt(&mut self, crash: Crash, random: &mut Random) {
        for Pending { service, request, .. } in std::mem::take(&mut self.pending) {
            let volume = self.volumes.entry(service).or_default();
            match random.below(3) {
                _ if crash == Crash::PowerLoss && self.is_hung => {}
                0 if crash == Crash::PowerLoss => {}
                1 if crash == Crash::PowerLoss => tear(volume, request, random),
                _ => drop(volume.execute(request)),
            }
        }
    }
}

/// Writes only some sectors: a prefix, or any. Others keep their old bytes, or become zeros.
fn tear(volume: &mut MemoryDisk, Request { file, operation, .. }: Request, random: &mut Random) {
    let Operation::Write { offset, buffer } = operation else { return };
    let Some(old) = volume.files.get_mut(&file).and_then(|bytes| bytes.get_mut(offset as usize..))
    else {
        return;
    };
    let (prefix, is_scattered, zeroes) =
        (random.below(buffer.len() / SECTOR_BYTES), random.one_in(2), random.one_in(3));
    for (index, (old, new)) in
        old.chunks_mut(SECTOR_BYTES).zip(buffer.chunks(SECTOR_BYTES)).enumerate()
    {
        if if is_scattered { random.one_in(2) } else { index < prefix } {
            old.copy_from_slice(new);
        } else if zeroes {
            old.fill(0);
        }
    }
}
