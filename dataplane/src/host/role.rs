//! One role of a core. It is polled only when something has changed for it, so a core's turn costs
//! nothing for the roles that are dormant or idle.

use std::cell::Cell;
use std::rc::Rc;

use tailrace_dataplane_machines::Machine;
use tailrace_dataplane_machines::metrics::{DiskMetrics, Metrics};
use tailrace_ssd::{Done, FileId, Operation, Outcome, Request, StorageError, is_out_of_space};
use tailrace_uring::Buffer;
use tailrace_wire::control::{RolesReport, next_lag};
use tailrace_wire::{LinkId, Monotonic, Now, Outbox, Service};
use tracing::debug;

/// A write that is still out at its second tick is late.
const LATE_TICKS: u64 = 2;

/// A write or an allocation that its machine is waiting for.
struct Write {
    file: FileId,
    id: u64,
    /// The tick and the time.
    began: (u64, Monotonic),
    /// A write's offset and bytes. A file system that copies on write reserves no space for them, so they
    /// may meet a full disk, and are then sent again on each tick.
    bytes: Option<(u64, Rc<Buffer>)>,
    attempt: Attempt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    Refused,
    Due,
    Again,
}

pub(super) struct Role {
    /// `None` for the relay.
    pub service: Option<Service>,
    machine: Box<dyn Machine>,
    may_have_work: bool,
    may_have_requests: bool,
    /// As of its last poll.
    pub deadline: Option<Monotonic>,
    /// Oldest first.
    writes: Vec<Write>,
    lacks_space: bool,
    /// A stop does not wait for space.
    is_stopping: bool,
    disk_lag: u32,
    disk: DiskMetrics,
}

impl Role {
    pub fn new(service: Option<Service>, machine: Box<dyn Machine>) -> Self {
        let (deadline, writes, disk_lag, disk) = Default::default();
        Self {
            service,
            machine,
            may_have_work: true,
            may_have_requests: true,
            deadline,
            writes,
            lacks_space: false,
            is_stopping: false,
            disk_lag,
            disk,
        }
    }

    pub fn machine(&self) -> &dyn Machine {
        &*self.machine
    }

    /// The machine, for anything that may change it.
    #[inline]
    pub fn stir(&mut self) -> &mut dyn Machine {
        (self.may_have_work, self.may_have_requests) = (true, true);
        &mut *self.machine
    }

    #[inline]
    pub fn is_dormant(&self) -> bool {
        !self.may_have_work && !self.may_have_requests && self.deadline.is_none()
    }

    pub fn handle_tick(&mut self, ticks: u64) {
        let is_late = self.writes.first().is_some_and(|write| ticks - write.began.0 >= LATE_TICKS);
        self.disk_lag = next_lag(self.disk_lag, is_late);
        self.retry_writes();
    }

    fn retry_writes(&mut self) {
        let refused = self.writes.iter_mut().filter(|write| write.attempt == Attempt::Refused);
        refused.for_each(|write| write.attempt = Attempt::Due);
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.retry_writes();
        self.stir().stop();
    }

    pub fn report(&self, report: &mut RolesReport) {
        report.lacks_disk_space |= self.lacks_space;
        self.machine.report(self.disk_lag, report);
    }

    pub fn measure(&self, metrics: &mut Metrics) {
        metrics.disk.add(&self.disk);
        self.machine.measure(metrics);
    }

    #[inline]
    pub fn drain_requests(&mut self, began: (u64, Monotonic), mut submit: impl FnMut(Request)) {
        if !std::mem::take(&mut self.may_have_requests) {
            return;
        }
        for write in self.writes.iter_mut().filter(|write| write.attempt == Attempt::Due) {
            let (offset, buffer) = write.bytes.clone().expect("only bytes are sent again");
            write.attempt = Attempt::Again;
            submit(Request {
                file: write.file,
                id: write.id,
                operation: Operation::Write { offset, buffer },
            });
        }
        while let Some(request) = self.machine.poll_request() {
            let Request { file, id, .. } = request;
            let mut watch =
                |bytes| self.writes.push(Write { file, id, began, bytes, attempt: Attempt::First });
            match &request.operation {
                Operation::Write { offset, buffer } => {
                    self.disk.written_bytes += buffer.len() as u64;
                    watch(Some((*offset, buffer.clone())));
                }
                Operation::Allocate { .. } => watch(None),
                Operation::Read { bytes, .. } => self.disk.read_bytes += *bytes as u64,
                Operation::Discard { .. } | Operation::Remove => {}
            }
            self.may_have_work = true;
            submit(request);
        }
    }

    pub fn handle_done(
        &mut self,
        done: Done,
        now: Monotonic,
        outbox: &mut dyn Outbox,
    ) -> Result<(), StorageError> {
        let is_it = |write: &Write| {
            (write.file, write.id) == (done.file, done.id)
                && match done.outcome {
                    Outcome::Written(_) => write.bytes.is_some(),
                    Outcome::Allocated(_) => write.bytes.is_none(),
                    _ => false,
                }
        };
        if let Some(at) = self.writes.iter().position(is_it) {
            if matches!(&done.outcome, Outcome::Written(Err(error)) if is_out_of_space(error))
                && !self.is_stopping
            {
                debug!(name: "WriteRetried", "a write waits for disk space");
                self.writes[at].attempt = Attempt::Refused;
                self.tell_of_space();
                return Ok(());
            }
            self.disk.writes.record(now.since(self.writes.remove(at).began.1));
            self.tell_of_space();
        }
        self.stir().handle_done(done, outbox)
    }

    fn tell_of_space(&mut self) {
        let lacks_space = self.writes.iter().any(|write| write.attempt != Attempt::First);
        if std::mem::replace(&mut self.lacks_space, lacks_space) != lacks_space {
            self.stir().handle_disk_space(lacks_space);
        }
    }

    /// Returns whether it had work.
    #[inline]
    pub fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) -> bool {
        if !self.may_have_work && self.deadline.is_none_or(|time| time > now.monotonic) {
            return false;
        }
        let mut watched = Watched { outbox, saw_backlog: Cell::new(false) };
        let worked = self.stir().poll(now, &mut watched);
        (self.may_have_work, self.deadline) =
            (worked || watched.saw_backlog.get(), self.machine.deadline());
        worked
    }
}

/// A backlog shrinks without any event, so a machine that has seen one is polled again.
struct Watched<'a> {
    outbox: &'a mut dyn Outbox,
    saw_backlog: Cell<bool>,
}

impl Outbox for Watched<'_> {
    fn buffer(&mut self, link: LinkId) -> &mut Vec<u8> {
        self.outbox.buffer(link)
    }

    fn write(&mut self, link: LinkId, parts: &[&[u8]]) {
        self.outbox.write(link, parts);
    }

    fn backlog_bytes(&self, link: LinkId) -> usize {
        let bytes = self.outbox.backlog_bytes(link);
        self.saw_backlog.update(|saw| saw || bytes > 0);
        bytes
    }

    fn close(&mut self, link: LinkId) {
        self.outbox.close(link);
    }
}
