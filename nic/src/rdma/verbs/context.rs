//! An open device, with its one protection domain.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::{fs, io};

use rdma_sys::*;

use super::{blank, done, made, set_nonblocking};
use crate::rdma::Fault;
use crate::rdma::ports::{Fabric, Gid, Port};
use crate::rdma::work::Limits;

/// `IBV_QPF_GRH_REQUIRED`, of a port's flags.
const GLOBAL_HEADER_REQUIRED: u8 = 1;

unsafe extern "C" {
    /// What `ibv_query_gid_table` expands to. The bindings leave it out.
    fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        most: usize,
        flags: u32,
        entry_bytes: usize,
    ) -> isize;
}

pub struct Context {
    pub(super) raw: NonNull<ibv_context>,
    pub(super) domain: *mut ibv_pd,
    name: String,
    /// Its directory in sysfs, and that of its device file.
    directory: PathBuf,
    file_directory: PathBuf,
    port_count: u8,
    limits: Limits,
    failure: OnceLock<String>,
}

// SAFETY: verbs may be called from any thread, and this changes nothing after it is opened.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

fn no_device() -> Fault {
    Fault(
        "this host has no RDMA device. If it has such a NIC, install rdma-core and \
         ibverbs-providers, and in a container pass /dev/infiniband through"
            .into(),
    )
}

impl Context {
    /// Cheap, whereas listing devices has the kernel search for its RDMA modules.
    pub fn check_host() -> Result<(), Fault> {
        Path::new("/dev/infiniband").exists().then_some(()).ok_or_else(no_device)
    }

    /// Every RoCE or InfiniBand device that opens. iWARP takes no queue pair that is set up by hand.
    ///
    /// If one has the name `wanted`, only that.
    pub fn open_all(wanted: Option<&str>) -> Result<Vec<Self>, Fault> {
        Self::check_host()?;
        let (mut contexts, mut cause, mut count) = (Vec::new(), no_device(), 0);
        // SAFETY: the list has `count` devices, which are used only until it is freed.
        unsafe {
            let list = NonNull::new(ibv_get_device_list(&mut count)).ok_or_else(no_device)?;
            let devices = std::slice::from_raw_parts(list.as_ptr(), count as usize);
            let is_wanted = |&device: &*mut ibv_device| {
                CStr::from_ptr((*device).name.as_ptr()).to_str().ok() == wanted
            };
            for &device in
                devices.iter().find(|item| is_wanted(item)).map_or(devices, std::slice::from_ref)
            {
                if (*device).transport_type == ibv_transport_type::IBV_TRANSPORT_IB {
                    Self::open(device)
                        .map_or_else(|fault| cause = fault, |context| contexts.push(context));
                }
            }
            ibv_free_device_list(list.as_ptr());
        }
        if contexts.is_empty() { Err(cause) } else { Ok(contexts) }
    }

    /// # Safety
    /// `device` must be of a list that is not yet freed.
    unsafe fn open(device: *mut ibv_device) -> Result<Self, Fault> {
        // SAFETY: the device's texts end in a zero, and each call gets what the one before made.
        unsafe {
            let text = |text: &[_]| CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned();
            let name = text(&(*device).name);
            let raw = made(&format!("open {name}"), ibv_open_device(device))
                .map_err(|fault| Fault(format!("{fault}. Check who may use /dev/infiniband")))?;
            let mut attributes: ibv_device_attr = blank();
            let queried =
                done("query an RDMA device", ibv_query_device(raw.as_ptr(), &mut attributes));
            let mut context = Self {
                raw,
                domain: std::ptr::null_mut(),
                name,
                directory: text(&(*device).ibdev_path).into(),
                file_directory: text(&(*device).dev_path).into(),
                port_count: attributes.phys_port_cnt,
                limits: Limits {
                    requests: attributes.max_qp_wr as u32,
                    completions: attributes.max_cqe as u32,
                    region_bytes: attributes.max_mr_size as usize,
                },
                failure: OnceLock::new(),
            };
            queried?;
            set_nonblocking(BorrowedFd::borrow_raw(raw.as_ref().async_fd))?;
            context.domain = made("make a protection domain", ibv_alloc_pd(raw.as_ptr()))?.as_ptr();
            Ok(context)
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn numa_node(&self) -> Option<usize> {
        fs::read_to_string(self.directory.join("device/numa_node")).ok()?.trim().parse().ok()
    }

    /// Those that answer, as they are now.
    pub fn ports(&self) -> Vec<Port> {
        let query = |number| {
            // SAFETY: the exported call fills a prefix of the struct that it is given.
            unsafe {
                let mut port: ibv_port_attr = blank();
                let result = ibv_query_port(self.raw.as_ptr(), number, (&raw mut port).cast());
                (result == 0).then_some((number, port))
            }
        };
        let ports: Vec<_> = (1..=self.port_count).filter_map(query).collect();
        let gids = self.gids(ports.iter().map(|(_, port)| port.gid_tbl_len as usize).sum());
        let describe = |&(number, ref port): &(u8, ibv_port_attr)| Port {
            device: self.name.clone(),
            number,
            is_active: port.state == ibv_port_state::IBV_PORT_ACTIVE,
            lid: port.lid,
            mtu: 128 << port.active_mtu.clamp(ibv_mtu::IBV_MTU_256, ibv_mtu::IBV_MTU_4096),
            needs_global_header: port.flags & GLOBAL_HEADER_REQUIRED != 0,
            gids: gids
                .iter()
                .filter(|(port, _)| *port == u32::from(number))
                .map(|&(_, gid)| gid)
                .collect(),
        };
        ports.iter().map(describe).collect()
    }

    /// Each with its port. A route can name only the first 256 of a port.
    fn gids(&self, most: usize) -> Vec<(u32, Gid)> {
        let mut entries = Vec::<ibv_gid_entry>::with_capacity(most);
        // SAFETY: there is room for `most` entries, and the result is how many were written.
        unsafe {
            let (context, size) = (self.raw.as_ptr(), size_of::<ibv_gid_entry>());
            let count = _ibv_query_gid_table(context, entries.as_mut_ptr(), most, 0, size);
            entries.set_len(count.max(0) as usize);
        }
        let describe = |entry: &ibv_gid_entry| {
            let fabric = [Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2];
            let fabric = *fabric.get(entry.gid_type as usize)?;
            // SAFETY: both views of the union are the same 16 bytes.
            let address = unsafe { entry.gid.raw }.into();
            Some((entry.port_num, Gid { index: entry.gid_index.try_into().ok()?, address, fabric }))
        };
        entries.iter().filter_map(describe).collect()
    }

    /// Takes and acknowledges the device's events. Returns whether a port may have changed.
    pub fn take_events(&self) -> bool {
        const FATAL: [u32; 2] = [
            ibv_event_type::IBV_EVENT_CQ_ERR as u32,
            ibv_event_type::IBV_EVENT_DEVICE_FATAL as u32,
        ];
        let (mut event, mut any) = (MaybeUninit::<ibv_async_event>::uninit(), false);
        // SAFETY: a call that succeeds has filled the event. Its type is read as an integer, since
        // a newer kernel has some that the enum lacks.
        unsafe {
            while ibv_get_async_event(self.raw.as_ptr(), event.as_mut_ptr()) == 0 {
                let kind = (&raw const (*event.as_ptr()).event_type).cast::<u32>().read();
                ibv_ack_async_event(event.as_mut_ptr());
                if FATAL.contains(&kind) {
                    self.fail(format!("{} has failed", self.name));
                }
                any = true;
            }
        }
        // A driver that cannot take a device from its users sends no event, and waits for them.
        if io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock
            || !self.file_directory.exists()
        {
            self.fail(format!("{} has been removed", self.name));
        }
        any
    }

    /// Marks it as of no more use. The first cause is kept.
    pub fn fail(&self, cause: String) {
        let _ = self.failure.set(cause);
    }

    #[inline]
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that was made from it held a share of it, and so is gone.
        unsafe {
            if !self.domain.is_null() {
                ibv_dealloc_pd(self.domain);
            }
            ibv_close_device(self.raw.as_ptr());
        }
    }
}
