//! The disk work of a store that needs space first: the next segment, an index, a repaired block.
//!
//! One of each kind runs at a time. One that finds the disk full waits to be tried again.

use std::rc::Rc;

use tailrace_uring::Buffer;
use tracing::debug;

use crate::disk::{Done, FileId, Operation, Outcome, Request, StorageError, is_out_of_space};

/// Past the id of any write of the block writer.
const FIRST_ID: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Segment,
    Seal,
    Repair,
}

const KINDS: [Kind; 3] = [Kind::Segment, Kind::Seal, Kind::Repair];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Allocate,
    Write,
    InFlight,
    Starved,
}

struct DiskJob {
    file: FileId,
    file_bytes: u64,
    write: Option<(u64, Rc<Buffer>)>,
    step: Step,
    found_full: bool,
}

#[derive(Default)]
pub(super) struct DiskJobs([Option<DiskJob>; KINDS.len()]);

impl DiskJobs {
    pub fn start(
        &mut self,
        kind: Kind,
        file: FileId,
        file_bytes: u64,
        write: Option<(u64, Buffer)>,
    ) {
        let write = write.map(|(offset, buffer)| (offset, Rc::new(buffer)));
        let disk_job = DiskJob { file, file_bytes, write, step: Step::Allocate, found_full: false };
        assert!(self.0[kind as usize].replace(disk_job).is_none());
    }

    pub fn write_file(&mut self, kind: Kind, file: FileId, contents: Buffer) {
        self.start(kind, file, contents.len() as u64, Some((0, contents)));
    }

    /// Counts the disk as full until the disk job shows otherwise.
    pub fn expect_full(&mut self, kind: Kind) {
        self.0[kind as usize].iter_mut().for_each(|disk_job| disk_job.found_full = true);
    }

    pub fn cancel_if_starved(&mut self, kind: Kind) {
        self.0[kind as usize].take_if(|disk_job| disk_job.step == Step::Starved);
    }

    #[inline]
    pub fn is_running(&self, kind: Kind) -> bool {
        self.0[kind as usize].is_some()
    }

    /// The contents of the index file that is being written, if it is this one.
    pub fn sealing(&self, file: FileId) -> Option<&Buffer> {
        let disk_job =
            self.0[Kind::Seal as usize].as_ref().filter(|disk_job| disk_job.file == file)?;
        disk_job.write.as_ref().map(|(_, contents)| &**contents)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.iter().flatten().any(|disk_job| disk_job.found_full)
    }

    pub fn is_starved(&self) -> bool {
        self.0.iter().flatten().any(|disk_job| disk_job.step == Step::Starved)
    }

    /// Whether none can get any further by itself.
    pub fn are_quiet(&self) -> bool {
        self.0.iter().flatten().all(|disk_job| disk_job.step == Step::Starved)
    }

    pub fn retry(&mut self) {
        let starved = self.0.iter_mut().flatten().filter(|disk_job| disk_job.step == Step::Starved);
        starved.for_each(|disk_job| disk_job.step = Step::Allocate);
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.0.iter_mut().zip(FIRST_ID..).find_map(|(disk_job, id)| {
            let disk_job = disk_job.as_mut()?;
            let operation = match disk_job.step {
                Step::Allocate => Operation::Allocate { bytes: disk_job.file_bytes },
                Step::Write => disk_job
                    .write
                    .clone()
                    .map(|(offset, buffer)| Operation::Write { offset, buffer })?,
                Step::InFlight | Step::Starved => return None,
            };
            disk_job.step = Step::InFlight;
            Some(Request { file: disk_job.file, id, operation })
        })
    }

    pub fn owns(done: &Done) -> bool {
        done.id >= FIRST_ID
    }

    /// Returns the disk job that this ends, if any.
    pub fn handle_done(
        &mut self,
        Done { file, id, outcome }: Done,
    ) -> Result<Option<Kind>, StorageError> {
        let index = (id - FIRST_ID) as usize;
        let disk_job = self.0[index].as_mut().expect("only a started disk job can finish");
        match outcome {
            Outcome::Allocated(Err(error)) if is_out_of_space(&error) => {
                debug!(name: "DiskFull", "the disk is full");
                (disk_job.step, disk_job.found_full) = (Step::Starved, true);
            }
            Outcome::Allocated(Err(error)) | Outcome::Written(Err(error)) => {
                return Err(StorageError::Write(file, error));
            }
            Outcome::Allocated(Ok(())) if disk_job.write.is_some() => disk_job.step = Step::Write,
            _ => self.0[index] = None,
        }
        Ok(self.0[index].is_none().then_some(KINDS[index]))
    }
}
