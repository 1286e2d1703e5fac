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
        let job = DiskJob { file, file_bytes, write, step: Step::Allocate, found_full: false };
        assert!(
            self.0[kind as usize].replace(job).is_none(),
            "one job of each kind runs at a time"
        );
    }

    pub fn write_file(&mut self, kind: Kind, file: FileId, contents: Buffer) {
        self.start(kind, file, contents.len() as u64, Some((0, contents)));
    }

    /// Counts the disk as full until the job shows otherwise.
    pub fn expect_full(&mut self, kind: Kind) {
        self.0[kind as usize].iter_mut().for_each(|job| job.found_full = true);
    }

    /// Returns whether it was.
    pub fn cancel_if_starved(&mut self, kind: Kind) -> bool {
        self.0[kind as usize].take_if(|job| job.step == Step::Starved).is_some()
    }

    #[inline]
    pub fn is_running(&self, kind: Kind) -> bool {
        self.0[kind as usize].is_some()
    }

    /// The contents of the index file that is being written, if it is this one.
    pub fn sealing(&self, file: FileId) -> Option<&Buffer> {
        let job = self.0[Kind::Seal as usize].as_ref().filter(|job| job.file == file)?;
        job.write.as_ref().map(|(_, contents)| &**contents)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.iter().flatten().any(|job| job.found_full)
    }

    pub fn is_starved(&self) -> bool {
        self.0.iter().flatten().any(|job| job.step == Step::Starved)
    }

    /// Whether none can get any further by itself.
    pub fn are_quiet(&self) -> bool {
        self.0.iter().flatten().all(|job| job.step == Step::Starved)
    }

    pub fn retry(&mut self) {
        let starved = self.0.iter_mut().flatten().filter(|job| job.step == Step::Starved);
        starved.for_each(|job| job.step = Step::Allocate);
    }

    #[inline]
    pub fn poll_request(&mut self) -> Option<Request> {
        self.0.iter_mut().zip(FIRST_ID..).find_map(|(job, id)| {
            let job = job.as_mut()?;
            let operation = match job.step {
                Step::Allocate => Operation::Allocate { bytes: job.file_bytes },
                Step::Write => {
                    job.write.clone().map(|(offset, buffer)| Operation::Write { offset, buffer })?
                }
                Step::InFlight | Step::Starved => return None,
            };
            job.step = Step::InFlight;
            Some(Request { file: job.file, id, operation })
        })
    }

    pub fn owns(done: &Done) -> bool {
        done.id >= FIRST_ID
    }

    /// Returns the job that this ends, if any.
    pub fn handle_done(
        &mut self,
        Done { file, id, outcome }: Done,
    ) -> Result<Option<Kind>, StorageError> {
        let index = (id - FIRST_ID) as usize;
        let job = self.0[index].as_mut().expect("only a started job can finish");
        match outcome {
            Outcome::Allocated(Err(error)) if is_out_of_space(&error) => {
                debug!(name: "DiskFull", %file, bytes = job.file_bytes, "the disk is full");
                (job.step, job.found_full) = (Step::Starved, true);
            }
            Outcome::Allocated(Err(error)) | Outcome::Written(Err(error)) => {
                return Err(StorageError::Write(file, error));
            }
            Outcome::Allocated(Ok(())) if job.write.is_some() => job.step = Step::Write,
            _ => self.0[index] = None,
        }
        Ok(self.0[index].is_none().then_some(KINDS[index]))
    }
}
