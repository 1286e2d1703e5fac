//! A core's host, joined to real links and disks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_dataplane_machines::{Peer, Setup, keeps_files, open_external_shard};
use tailrace_nic::{Closed, Nic, Receiver, Side};
use tailrace_ssd::{Device, Directory, StorageError, Volume};
use tailrace_uring::{Buffer, Completion, Uring};
use tailrace_wire::limits::SHARDS_MAX;
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Now, Outbox, Service, ShardId};

use super::DataplaneError;
use super::budget::Permit;
use super::shared::{Admission, BlockingJob, Carrier, Delivery, Shared};
use super::stopwatch::Stopwatch;
use crate::{Host, RoleIndex, founding_roles, open_role};

/// The directory of a new shard.
#[derive(Default)]
struct Making {
    is_asked: bool,
    has_failed: bool,
}

pub(super) struct Roles {
    shared: Arc<Shared>,
    core: usize,
    pub host: Host,
    /// By role. A disk's completions carry that index as their owner.
    disks: Vec<Option<(PathBuf, Device)>>,
    /// The roles whose disks may have a step to start.
    busy_disks: Vec<RoleIndex>,
    making: BTreeMap<ShardId, Making>,
    /// By the slot of the link.
    permits: Vec<Option<Permit>>,
    pub now: Now,
    pub stopwatch: Stopwatch,
}

fn storage(path: &Path) -> impl Fn(StorageError) -> DataplaneError {
    move |error| DataplaneError::Storage(path.to_owned(), error)
}

fn tables_tuning(setup: &Setup) -> tailrace_tables::Tuning {
    tailrace_tables::Tuning::new(setup.tuning.segment_bytes)
}

impl Roles {
    /// Opens the roles of a new cluster, and every later shard that has a directory. So a core's
    /// first report already tells of all the records that it has.
    pub fn open(shared: Arc<Shared>, core: usize) -> Result<Self, DataplaneError> {
        let (setup, mut machines, mut disks) = (&shared.settings.setup, Vec::new(), vec![None]);
        let later = setup.map.state.layout.shards.len() as u16..SHARDS_MAX as u16;
        let later = later.map(|id| Service::Shard(ShardId(id)));
        let later = later.filter(|&service| shared.path_of(service).try_exists().unwrap_or(true));
        let all = founding_roles(setup, shared.settings.cpus.len()).chain(later);
        for service in all.filter(|&service| shared.core_of_own(service) == core) {
            // A spare fills its window for the first time in an install, while every append waits.
            if service == Service::Sequencer {
                Buffer::prefill(setup.tuning.window_bytes);
            }
            let path = shared.path_of(service);
            let directory: io::Result<_> =
                keeps_files(service).then(|| Directory::open(&path)).transpose();
            let mut directory = directory.map_err(StorageError::Open).map_err(storage(&path))?;
            let volume = directory.as_mut().map(|directory| directory as &mut dyn Volume);
            machines.push((
                service,
                open_role(setup, tables_tuning(setup), service, volume).map_err(storage(&path))?,
            ));
            disks.push(
                directory.map(|directory| (path, Device::new(directory, disks.len() as u32))),
            );
        }
        let host = Host::new(setup, machines);
        let (busy_disks, making, permits, now) = Default::default();
        Ok(Self {
            shared,
            core,
            host,
            disks,
            busy_disks,
            making,
            permits,
            now,
            stopwatch: Stopwatch::new(core),
        })
    }

    /// Takes on the shards that this core should have a role for, or asks for their directories.
    fn seek_roles(&mut self, nic: &mut Nic) {
        let is_own = |shard| self.shared.core_of_own(Service::Shard(shard)) == self.core;
        let lacking = Vec::from_iter(self.host.lacking().filter(|&(shard, _)| is_own(shard)));
        for (shard, is_native) in lacking {
            if !is_native {
                let external_shard = open_external_shard(&self.shared.settings.setup, shard);
                self.host.add_shard(shard, external_shard, self.now, nic);
                self.disks.push(None);
            } else if !std::mem::replace(&mut self.making.entry(shard).or_default().is_asked, true)
            {
                self.shared.send(self.core, BlockingJob::MakeDirectory(shard));
            }
        }
    }

    /// After a failure the next tick tries again. Meanwhile the leader gets the replica moved.
    fn add_shard(&mut self, shard: ShardId, directory: io::Result<Directory>, nic: &mut Nic) {
        let (setup, service) = (&self.shared.settings.setup, Service::Shard(shard));
        let path = self.shared.path_of(service);
        let opened = directory.map_err(StorageError::Open).and_then(|mut directory| {
            Ok((open_role(setup, tables_tuning(setup), service, Some(&mut directory))?, directory))
        });
        let has_failed = self.making.remove(&shard).is_some_and(|making| making.has_failed);
        match opened {
            Ok((machine, directory)) => {
                self.disks.push(Some((path, Device::new(directory, self.disks.len() as u32))));
                self.host.add_shard(shard, machine, self.now, nic);
            }
            Err(error) => {
                if !has_failed {
                    tracing::warn!("{}; it is tried again until it works", storage(&path)(error));
                }
                self.making.insert(shard, Making { is_asked: false, has_failed: true });
            }
        }
    }

    /// Takes what other threads have for this core, and starts the calls that are due. Returns
    /// whether there was anything.
    #[inline]
    pub fn take_mail(&mut self, nic: &mut Nic) -> bool {
        let mut any = false;
        while let Some(directive) = self.shared.mailboxes[self.core].pop_directive() {
            self.host.handle_directive(&directive, self.now, nic);
            self.seek_roles(nic);
            any = true;
        }
        if let Some(delivery) = self.shared.mailboxes[self.core].pop_delivery() {
            self.adopt(delivery, nic);
            any = true;
        }
        while let Some(call) = self.host.poll_call(self.now) {
            if self.shared.core_of(call.to) == Some(self.core) {
                let (calling, answering) = nic.add_loop();
                self.host.handle_answered(
                    answering,
                    call.to.service,
                    Peer::Node(call.to.node),
                    nic,
                );
                self.host.handle_dialled(call, Some(calling), self.now, nic);
            } else {
                self.shared.send(self.core, BlockingJob::Dial(call));
            }
            any = true;
        }
        any
    }

    fn adopt(&mut self, delivery: Delivery, nic: &mut Nic) {
        let mut adopt = |carrier, side| match carrier {
            Carrier::Connection(connection) => nic.adopt(connection, side),
            Carrier::Pipe(pipe) => nic.adopt_pipe(pipe, side),
        };
        match delivery {
            Delivery::Link { service, peer, carrier, admission } => {
                let link = adopt(carrier, Side::Answering);
                self.host.handle_answered(link, service, peer, nic);
                admission.into_iter().for_each(|admission| self.admit(link, admission, nic));
            }
            Delivery::Dialled { call, carrier } => {
                let link = carrier.map(|carrier| adopt(carrier, Side::Calling));
                self.host.handle_dialled(call, link, self.now, nic);
            }
            Delivery::Relay { ring, onward, admission } => {
                let (ring, onward) =
                    (nic.adopt(ring, Side::Answering), nic.adopt(onward, Side::Calling));
                self.host.handle_open(ring, Host::RELAY, Peer::Joined(onward));
                self.host.handle_open(onward, Host::RELAY, Peer::Joined(ring));
                self.admit(ring, admission, nic);
            }
            Delivery::Measure(asker) => {
                let mut metrics = self.host.metrics();
                metrics.log.cores.push(Some(self.stopwatch.metrics.clone()));
                _ = asker.try_send(metrics);
            }
            Delivery::Directory(shard, directory) => self.add_shard(shard, directory, nic),
        }
    }

    fn admit(&mut self, link: LinkId, Admission { pass, permit, meter }: Admission, nic: &mut Nic) {
        self.keep(link, Some(permit));
        self.host.handle_pass(link, pass, meter, nic);
    }

    fn keep(&mut self, link: LinkId, permit: Option<Permit>) {
        self.permits.resize_with(self.permits.len().max(link.slot() + 1), || None);
        self.permits[link.slot()] = permit;
    }

    pub fn complete(
        &mut self,
        completion: Completion,
        outbox: &mut dyn Outbox,
    ) -> Result<(), DataplaneError> {
        let role = RoleIndex(completion.token.owner as usize);
        let (path, device) =
            self.disks[role.0].as_mut().expect("only a role with a disk has completions");
        self.busy_disks.push(role);
        let Some(done) = device.complete(completion) else { return Ok(()) };
        self.host.handle_done(role, done, self.now.monotonic, outbox).map_err(storage(path))
    }

    #[inline]
    pub fn start_disk_requests(&mut self, uring: &mut Uring) {
        self.host.drain_requests(self.now.monotonic, |role, request| {
            self.disks[role.0]
                .as_mut()
                .expect("only a role with a disk has requests")
                .1
                .submit(request);
            self.busy_disks.push(role);
        });
        for role in self.busy_disks.drain(..) {
            self.disks[role.0].iter_mut().for_each(|(_, device)| device.flush(uring));
        }
    }

    /// Gives each role a slice of background work. Returns whether any had some.
    #[inline]
    pub fn poll(&mut self, outbox: &mut dyn Outbox) -> bool {
        let worked = self.host.poll(self.now, outbox, |role, damage| {
            let (path, _) =
                self.disks[role.0].as_ref().expect("only a role with a disk has damage");
            tracing::error!("{}; other nodes are asked for what it held", storage(path)(damage));
        });
        if let Some(report) = self.host.poll_report() {
            self.shared.control.report(self.core, report);
        }
        worked
    }
}

impl Receiver for Roles {
    #[inline]
    fn frame(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        self.host.handle_frame(link, frame, self.now, outbox)
    }

    fn closed(&mut self, link: LinkId, cause: Closed, outbox: &mut dyn Outbox) {
        let role = || self.host.owner(link).map_or("relay".into(), |service| service.to_string());
        match cause {
            Closed::Malformed(cause) => {
                tracing::warn!("the {} closed a connection: {cause}", role())
            }
            Closed::Rdma(cause) => tracing::warn!("the {} lost an RDMA link: {cause}", role()),
            _ => {}
        }
        self.keep(link, None);
        self.host.handle_close(link, self.now, outbox);
    }
}
