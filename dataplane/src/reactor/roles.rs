//! A core's machines with their disks, and which of them each link belongs to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_nic::{Closed, Nic, Receiver, Side};
use tailrace_ssd::{Device, Directory, Journal, JournalOptions, StorageError, Store, StoreOptions};
use tailrace_uring::{Completion, Uring};
use tailrace_wire::handshake::{Endpoint, Service};
use tailrace_wire::{Frame, Handled, LinkId, Malformed, Monotonic, Now, Outbox};

use super::budget::Permit;
use super::switchboard::{Call, Carrier, Delivery, Switchboard};
use super::{DataplaneError, Settings};
use crate::{Agent, Machine, Peer, Relay, Sequencer, Shard};

/// Every core has a relay, as its first role.
const RELAY: usize = 0;

struct Role {
    /// `None` for the relay.
    service: Option<Service>,
    machine: Box<dyn Machine>,
    disk: Option<(PathBuf, Device)>,
}

struct Owner {
    role: usize,
    peer: Peer,
    _permit: Option<Permit>,
}

pub(super) struct Roles {
    switchboard: Arc<Switchboard>,
    core: usize,
    roles: Vec<Role>,
    /// By the slot of the link.
    owners: Vec<Option<Owner>>,
    /// Calls to other roles of this core, which need no thread to make.
    loops_wanted: Vec<Call>,
    pub now: Now,
}

fn directory(
    settings: &Settings,
    service: Service,
) -> Result<(PathBuf, Directory), DataplaneError> {
    let path = settings.dir.join(service.to_string().replace(' ', "-"));
    let directory = Directory::open(&path).map_err(StorageError::Open).map_err(storage(&path))?;
    Ok((path, directory))
}

fn storage(path: &Path) -> impl Fn(StorageError) -> DataplaneError {
    move |error| DataplaneError::Storage(path.to_owned(), error)
}

fn journal_options(settings: &Settings) -> JournalOptions {
    JournalOptions::new(settings.map.cluster, settings.map.durability)
}

pub(super) fn format(settings: &Settings) -> Result<(), DataplaneError> {
    if settings.map.view.sequencers.contains(&settings.node) {
        let (path, mut directory) = directory(settings, Service::Sequencer)?;
        Journal::format(&mut directory, journal_options(settings)).map_err(storage(&path))?;
    }
    Ok(())
}

impl Role {
    fn open(settings: &Settings, service: Service, index: usize) -> Result<Self, DataplaneError> {
        let Settings { node, map, ceilings, .. } = settings;
        if service == Service::Agent {
            return Ok(Self {
                service: Some(service),
                machine: Box::new(Agent::new(map)),
                disk: None,
            });
        }
        let (path, directory) = directory(settings, service)?;
        let machine: Result<Box<dyn Machine>, _> = match service {
            Service::Shard(shard) => Store::open(&directory, StoreOptions::new(map.cluster, shard))
                .map(|store| Box::new(Shard::new(&map.view, store)) as _),
            _ => Sequencer::open(*node, map, *ceilings, &directory, journal_options(settings))
                .map(|sequencer| Box::new(sequencer) as _),
        };
        let machine = machine.map_err(storage(&path))?;
        Ok(Self {
            service: Some(service),
            machine,
            disk: Some((path, Device::new(directory, index as u32))),
        })
    }
}

impl Roles {
    /// A role's disk completions carry its index as their owner.
    pub fn open(switchboard: Arc<Switchboard>, core: usize) -> Result<Self, DataplaneError> {
        let mut roles =
            vec![Role { service: None, machine: Box::new(Relay::default()), disk: None }];
        for &(service, _) in switchboard.placement.iter().filter(|(_, placed)| *placed == core) {
            roles.push(Role::open(&switchboard.settings, service, roles.len())?);
        }
        Ok(Self {
            switchboard,
            core,
            roles,
            owners: Vec::new(),
            loops_wanted: Vec::new(),
            now: Now::default(),
        })
    }

    pub fn make_calls(&mut self) {
        let calls = |role: &Role| {
            let from = role.service?;
            Some(role.machine.calls().into_iter().map(move |to| Call { from, to, again: false }))
        };
        let calls: Vec<Call> = self.roles.iter().filter_map(calls).flatten().collect();
        calls.into_iter().for_each(|call| self.call(call));
    }

    fn call(&mut self, call: Call) {
        // A link that has failed is made again by the dialler, which knows how to pause.
        if self.switchboard.core_of(call.to) == Some(self.core) && !call.again {
            self.loops_wanted.push(call);
        } else {
            self.switchboard
                .calls
                .send(call)
                .expect("the dialler lives as long as the switchboard");
        }
    }

    /// Adopts the links that have been made for this core. Returns whether there were any.
    #[inline]
    pub fn adopt_links(&mut self, nic: &mut Nic) -> bool {
        let deliveries = &self.switchboard.mailboxes[self.core].deliveries;
        if deliveries.is_empty() && self.loops_wanted.is_empty() {
            return false;
        }
        if let Some(delivery) = deliveries.pop() {
            self.adopt(delivery, nic);
        }
        while let Some(Call { from, to: to @ Endpoint { node, service }, .. }) =
            self.loops_wanted.pop()
        {
            let (calling, answering) = nic.add_loop();
            self.assign(answering, self.role_of(service), Peer::Node(node), None);
            self.assign(calling, self.role_of(from), Peer::Called(to), None);
        }
        true
    }

    fn adopt(&mut self, delivery: Delivery, nic: &mut Nic) {
        match delivery {
            Delivery::Link { service, peer, carrier, permit } => {
                let side =
                    if matches!(peer, Peer::Called(_)) { Side::Calling } else { Side::Answering };
                let link = match carrier {
                    Carrier::Connection(connection) => nic.adopt(connection, side),
                    Carrier::Pipe(pipe) => nic.adopt_pipe(pipe, side),
                };
                self.assign(link, self.role_of(service), peer, permit);
            }
            Delivery::Relay { ring, onward, permit } => {
                let (ring, onward) =
                    (nic.adopt(ring, Side::Answering), nic.adopt(onward, Side::Calling));
                self.assign(ring, RELAY, Peer::Joined(onward), Some(permit));
                self.assign(onward, RELAY, Peer::Joined(ring), None);
            }
        }
    }

    fn role_of(&self, service: Service) -> usize {
        self.roles.iter().position(|role| role.service == Some(service)).expect("this core runs it")
    }

    fn assign(&mut self, link: LinkId, role: usize, peer: Peer, _permit: Option<Permit>) {
        self.owners.resize_with(self.owners.len().max(Nic::slot(link) + 1), || None);
        self.owners[Nic::slot(link)] = Some(Owner { role, peer, _permit });
        self.roles[role].machine.handle_open(link, peer);
    }

    pub fn complete(
        &mut self,
        completion: Completion,
        outbox: &mut dyn Outbox,
    ) -> Result<(), DataplaneError> {
        let Role { machine, disk, .. } = &mut self.roles[completion.token.owner as usize];
        let (path, device) = disk.as_mut().expect("only a role with a disk has completions");
        device
            .complete(completion)
            .map_or(Ok(()), |done| machine.handle_done(done, outbox).map_err(storage(path)))
    }

    #[inline]
    pub fn start_disk_requests(&mut self, uring: &mut Uring) {
        for Role { machine, disk, .. } in &mut self.roles {
            if let Some((_, device)) = disk {
                while let Some(request) = machine.poll_request() {
                    device.submit(request);
                }
                device.flush(uring);
            }
        }
    }

    /// Gives each role a slice of background work. Returns whether any had some.
    #[inline]
    pub fn poll(&mut self, outbox: &mut dyn Outbox) -> bool {
        let mut any = false;
        for Role { machine, disk, .. } in &mut self.roles {
            if machine.poll(self.now, outbox) {
                any = true;
                if let Some((damage, (path, _))) = machine.poll_damage().zip(disk.as_ref()) {
                    tracing::error!("refused a read: {}", storage(path)(damage));
                }
            }
        }
        any
    }

    pub fn deadline(&self) -> Option<Monotonic> {
        self.roles.iter().filter_map(|role| role.machine.deadline()).min()
    }

    pub fn stop(&mut self) {
        self.roles.iter_mut().for_each(|role| role.machine.stop());
    }

    pub fn are_stopped(&self) -> bool {
        self.roles.iter().all(|role| role.machine.is_stopped())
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
        let owner = self.owners[Nic::slot(link)].as_ref().expect("every link is assigned");
        self.roles[owner.role].machine.handle_frame(link, frame, self.now, outbox)
    }

    fn closed(&mut self, link: LinkId, cause: Closed, outbox: &mut dyn Outbox) {
        let Owner { role, peer, .. } =
            self.owners[Nic::slot(link)].take().expect("every link is assigned");
        let Role { service, machine, .. } = &mut self.roles[role];
        machine.handle_close(link, outbox);
        if let Closed::Malformed(cause) = cause {
            let role = service.map_or("relay".into(), |service| service.to_string());
            tracing::warn!("the {role} closed a connection: {cause}");
        }
        if let (Peer::Called(to), Some(from)) = (peer, *service) {
            self.call(Call { from, to, again: true });
        }
    }
}
