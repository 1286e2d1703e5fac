//! An open device with a chosen port, and the thread that does its slow work.
//!
//! A process shares each, and closes it once no link uses it. Some drivers cannot be removed until
//! then.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::ports::{Gid, Port, choose};
use super::verbs::Context;
use super::{Fault, Settings};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough for links to follow a probe without opening it again.
const OPEN_MIN: Duration = Duration::from_secs(1);

/// With the process that has opened it, since a child of `fork` needs its own.
type Opened = (Settings, IpAddr, u32, Weak<Device>);

static OPEN: Mutex<Vec<Opened>> = Mutex::new(Vec::new());

type Scrap = Box<dyn Send>;

pub(super) struct Device {
    pub context: Arc<Context>,
    pub port: Port,
    pub gid: Gid,
    scrap: mpsc::Sender<Scrap>,
    /// Queue pairs that exist, whether in use or waiting to be destroyed, share this.
    pub queue_pairs: Arc<()>,
}

/// The port and the GID that a host with the address `local` would use, and their NUMA node.
pub fn examine(settings: &Settings, local: IpAddr) -> Result<(String, Option<usize>), Fault> {
    Context::check_host()?;
    let device = Device::open(settings, local)?;
    Ok((format!("{} {}", device.port, device.gid), device.context.numa_node()))
}

impl Device {
    /// For a link whose TCP connection has the address `local`.
    pub fn open(settings: &Settings, local: IpAddr) -> Result<Arc<Self>, Fault> {
        let mut open = OPEN.lock().expect("no holder panics");
        open.retain(|(.., pid, device)| *pid == std::process::id() && device.strong_count() > 0);
        let mut alike = (open.iter())
            .filter(|(its_settings, its_local, ..)| (its_settings, *its_local) == (settings, local))
            .filter_map(|(.., device)| device.upgrade());
        if let Some(device) = alike.find(|device| device.context.failure().is_none()) {
            return Ok(device);
        }

        let contexts = Context::open_all(settings.device.as_deref())?;
        let ports = contexts.iter().flat_map(Context::ports).collect::<Vec<_>>();
        let (port, gid) = choose(&ports, settings, local)?;
        let context = contexts.into_iter().find(|context| context.name() == port.device);
        let context = Arc::new(context.expect("the port is of one of them"));
        let (scrap, heap) = mpsc::channel();
        let device =
            Arc::new(Self { context, port: port.clone(), gid, scrap, queue_pairs: Arc::default() });
        let for_thread = device.clone();
        (thread::Builder::new().name("tailrace-rdma".into()))
            .spawn(move || Self::keep(for_thread, &heap))
            .map_err(|error| Fault(format!("cannot start a thread: {error}")))?;
        open.push((settings.clone(), local, std::process::id(), Arc::downgrade(&device)));
        Ok(device)
    }

    fn keep(device: Arc<Self>, heap: &mpsc::Receiver<Scrap>) {
        let (opened, device, mut held) = (Instant::now(), Arc::downgrade(&device), Some(device));
        while heap.recv_timeout(CHECK_INTERVAL).err() != Some(RecvTimeoutError::Disconnected) {
            held.take_if(|_| opened.elapsed() > OPEN_MIN);
            if let Some(device) = device.upgrade()
                && device.context.take_events()
                && !device.context.ports().iter().any(|port| device.is_as_chosen(port))
            {
                let Self { port, gid, .. } = &*device;
                device.context.fail(format!("{port} has gone down, or has lost {gid}"));
            }
        }
    }

    fn is_as_chosen(&self, port: &Port) -> bool {
        (port.number, port.lid) == (self.port.number, self.port.lid)
            && port.is_active
            && port.mtu >= self.port.mtu
            && port.gids.contains(&self.gid)
    }

    pub fn slow_to_drop<T: Send>(&self, value: T) -> SlowToDrop<T> {
        SlowToDrop(Some(value), self.scrap.clone())
    }
}

/// A value that the device's thread drops. Destroying a queue waits for firmware, which no core may.
pub(super) struct SlowToDrop<T: Send + 'static>(Option<T>, mpsc::Sender<Scrap>);

impl<T: Send> Deref for SlowToDrop<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send> Drop for SlowToDrop<T> {
    fn drop(&mut self) {
        self.1.send(Box::new(self.0.take())).expect("the thread outlives every sender");
    }
}
