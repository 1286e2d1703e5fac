//! Carries a machine's requests out on a core's io_uring. Even opening a file does not block.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io;
use std::rc::Rc;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use rustc_hash::FxHashMap;
use slab::Slab;
use tailrace_uring::{Completion, Fd, Output, Token, Uring};

use crate::Directory;
use crate::disk::{Done, FileId, Operation, Outcome, Request};

/// Files that are kept open for reuse.
const OPEN_FILES_MAX: usize = 16;
/// Further reads wait, since each may need a file of its own.
const READS_MAX: usize = 32;

/// The system call that a request is at. Each request takes some of them, in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Open,
    Allocate,
    SyncFile,
    Unlink,
    SyncDirectory,
    Transfer,
}

struct Job {
    request: Request,
    step: Step,
    file: Option<Fd>,
}

pub struct Device {
    directory: Fd,
    open_flags: i32,
    owner: u32,
    jobs: Slab<Job>,
    /// Jobs whose next step is to be started.
    ready: VecDeque<usize>,
    /// Files that are being opened, allocated or removed, and the jobs that wait for that.
    busy: FxHashMap<FileId, Vec<usize>>,
    /// Most recently used last.
    open: Vec<(FileId, Fd)>,
    reads: usize,
    reads_waiting: VecDeque<Request>,
}

impl Device {
    /// The most that a device has open, with room for its writes in flight.
    pub const DESCRIPTORS_MAX: usize = OPEN_FILES_MAX + READS_MAX + 12;

    /// Completions for this device will carry `owner` in their token.
    pub fn new(directory: Directory, owner: u32) -> Self {
        Self {
            directory: Rc::new(directory.handle.into()),
            open_flags: directory.open_flags,
            owner,
            jobs: Slab::new(),
            ready: VecDeque::new(),
            busy: FxHashMap::default(),
            open: Vec::new(),
            reads: 0,
            reads_waiting: VecDeque::new(),
        }
    }

    pub fn submit(&mut self, request: Request) {
        if matches!(request.operation, Operation::Read { .. }) {
            if self.reads == READS_MAX {
                return self.reads_waiting.push_back(request);
            }
            self.reads += 1;
        }
        let key = self.jobs.insert(Job { request, step: Step::Open, file: None });
        self.route(key);
    }

    /// Decides a job's first step, or makes it wait for its file.
    fn route(&mut self, key: usize) {
        let job = &mut self.jobs[key];
        let id = job.request.file;
        if let Some(waiting) = self.busy.get_mut(&id) {
            return waiting.push(key);
        }
        let allocating = matches!(job.request.operation, Operation::Allocate { .. });
        match self.open.iter().rposition(|(open, _)| *open == id) {
            // Closed first, or freeing the file's space would fall to this thread.
            at if matches!(job.request.operation, Operation::Remove) => {
                job.step = Step::Unlink;
                at.map(|at| self.open.remove(at));
                self.busy.insert(id, Vec::new());
            }
            Some(at) if !allocating => {
                (job.step, job.file) = (Step::Transfer, Some(self.open[at].1.clone()));
                self.open[at..].rotate_left(1);
            }
            _ => drop(self.busy.insert(id, Vec::new())),
        }
        self.ready.push_back(key);
    }

    /// Starts every step that is due.
    pub fn flush(&mut self, uring: &mut Uring) {
        while let Some(key) = self.ready.pop_front() {
            let token = Token { owner: self.owner, kind: 0, subject: key as u64 };
            let Job { request, step, file } = &self.jobs[key];
            let Some(file) = file else {
                let name = CString::new(request.file.to_string()).expect("a name has no NUL");
                let allocating = matches!(request.operation, Operation::Allocate { .. });
                let flags = self.open_flags | if allocating { libc::O_CREAT } else { 0 };
                match step {
                    Step::Unlink => uring.unlink(&self.directory, name, token),
                    Step::SyncDirectory => uring.sync(&self.directory, token),
                    _ => uring.open(&self.directory, name, libc::O_RDWR | flags, token),
                }
                continue;
            };
            match (step, &request.operation) {
                (Step::SyncFile, _) => uring.sync(file, token),
                (Step::SyncDirectory, _) => uring.sync(&self.directory, token),
                (_, &Operation::Allocate { bytes }) => uring.allocate(file, bytes, token),
                (_, &Operation::Read { offset, bytes }) => uring.read(file, offset, bytes, token),
                (_, &Operation::Discard { offset, bytes }) => {
                    uring.discard(file, offset, bytes, token)
                }
                (_, Operation::Write { offset, buffer }) if request.file == FileId::Journal => {
                    uring.write_urgent(file, *offset, buffer.clone(), token);
                }
                (_, Operation::Write { offset, buffer }) => {
                    uring.write_synced(file, *offset, buffer.clone(), token);
                }
                (_, Operation::Remove) => unreachable!("a removal opens no file"),
            }
        }
    }

    /// Takes one of this device's completions. Returns the request's end, if this is it.
    pub fn complete(
        &mut self,
        Completion { token, result, output, .. }: Completion,
    ) -> Option<Done> {
        let key = token.subject as usize;
        let job = &mut self.jobs[key];
        let (id, step) = (job.request.file, job.step);
        let allocating = matches!(job.request.operation, Operation::Allocate { .. });
        let is_empty = matches!(job.request.operation, Operation::Allocate { bytes: 0 });
        let error = result.as_ref().err().map(io::Error::kind);
        let next = match step {
            // Such a file system finds the space at each write instead.
            Step::Allocate if error == Some(io::ErrorKind::Unsupported) => Some(Step::SyncFile),
            Step::Unlink if error == Some(io::ErrorKind::NotFound) => Some(Step::SyncDirectory),
            _ if result.is_err() => None,
            Step::Open if is_empty => Some(Step::SyncFile),
            Step::Open if allocating => Some(Step::Allocate),
            Step::Open => Some(Step::Transfer),
            Step::Allocate => Some(Step::SyncFile),
            Step::SyncFile | Step::Unlink => Some(Step::SyncDirectory),
            Step::SyncDirectory | Step::Transfer => None,
        };
        let mut buffer = None;
        match output {
            Output::Opened(file) => job.file = Some(Rc::new(file)),
            Output::Read(read) => buffer = Some(read),
            _ => {}
        }
        if let Some(next) = next {
            job.step = next;
            self.ready.push_back(key);
        }
        if step != Step::Transfer && matches!(next, None | Some(Step::Transfer)) {
            let file = job.file.clone();
            self.unblock(id, file);
        }
        let done = next.is_none().then(|| finish(self.jobs.remove(key).request, result, buffer))?;
        if matches!(done.outcome, Outcome::Read(_)) {
            self.reads -= 1;
            self.reads_waiting.pop_front().into_iter().for_each(|request| self.submit(request));
        }
        Some(done)
    }

    fn unblock(&mut self, id: FileId, file: Option<Fd>) {
        self.open.retain(|(open, _)| *open != id);
        self.open.extend(file.map(|file| (id, file)));
        if self.open.len() > OPEN_FILES_MAX {
            self.open.remove(0);
        }
        for key in self.busy.remove(&id).unwrap_or_default() {
            self.route(key);
        }
    }
}

fn finish(
    Request { file, id, operation }: Request,
    result: io::Result<usize>,
    read: Option<tailrace_uring::Buffer>,
) -> Done {
    let outcome = match operation {
        Operation::Allocate { .. } => Outcome::Allocated(result.map(drop)),
        Operation::Discard { .. } => Outcome::Discarded,
        Operation::Remove => Outcome::Removed(result.map(drop)),
        Operation::Write { buffer, .. } => {
            Outcome::Written(result.and_then(|written| {
                (written == buffer.len()).then_some(()).ok_or_else(short_write)
            }))
        }
        Operation::Read { .. } => Outcome::Read(result.map(|_| read.expect("a read has a buffer"))),
    };
    Done { file, id, outcome }
}

/// The kernel writes what fits, and names no cause.
fn short_write() -> io::Error {
    match getrlimit(Resource::RLIMIT_FSIZE) {
        Ok((RLIM_INFINITY, _)) => io::ErrorKind::StorageFull.into(),
        _ => io::ErrorKind::FileTooLarge.into(),
    }
}
