//! A completion queue, and the channel that its events come by.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use super::{Context, done, made, set_nonblocking};
use crate::rdma::Fault;
use crate::rdma::work::Completed;

const BATCH: usize = 32;

pub struct CompletionQueue {
    pub(super) raw: *mut ibv_cq,
    channel: NonNull<ibv_comp_channel>,
    pub(super) context: Arc<Context>,
}

// SAFETY: verbs may be called from any thread.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// Queues take the device's interrupts in turn, by their `number`.
    pub fn new(context: &Arc<Context>, entries: usize, number: u64) -> Result<Self, Fault> {
        let device = context.raw.as_ptr();
        // SAFETY: the context lives, and the channel is made before the queue and outlives it.
        unsafe {
            let channel = made("make a completion channel", ibv_create_comp_channel(device))?;
            let mut queue = Self { raw: null_mut(), channel, context: context.clone() };
            set_nonblocking(queue.as_fd())?;
            let vector = number % (*device).num_comp_vectors.max(1) as u64;
            let raw =
                ibv_create_cq(device, entries as i32, null_mut(), channel.as_ptr(), vector as i32);
            queue.raw = made("make a completion queue", raw)?.as_ptr();
            Ok(queue)
        }
    }

    /// Hands over completions until there are none.
    #[inline]
    pub fn drain(&self, mut handle: impl FnMut(Completed)) {
        let mut batch = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
        loop {
            // SAFETY: there is room for `BATCH` completions.
            let count = unsafe { ibv_poll_cq(self.raw, BATCH as i32, batch.as_mut_ptr().cast()) };
            let Ok(count) = usize::try_from(count) else {
                return self.context.fail("a completion queue has failed".into());
            };
            // SAFETY: the call has filled this many.
            batch[..count].iter().for_each(|each| handle(unsafe { describe(each.as_ptr()) }));
            if count < BATCH {
                return;
            }
        }
    }

    /// Asks for one event, at the next completion.
    pub fn arm(&self) {
        // SAFETY: the queue lives.
        let result = unsafe { ibv_req_notify_cq(self.raw, 0) };
        if let Err(Fault(cause)) = done("arm a completion queue", result) {
            self.context.fail(cause);
        }
    }

    /// Takes and acknowledges the one event that an arming brings. Returns whether it had come.
    pub fn take_events(&self) -> bool {
        let (mut queue, mut unused) = (null_mut(), null_mut());
        // SAFETY: the channel lives, and serves only this queue.
        unsafe {
            if ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut unused) == 0 {
                ibv_ack_cq_events(queue, 1);
                return true;
            }
        }
        if io::Error::last_os_error().kind() != io::ErrorKind::WouldBlock {
            self.context.fail(format!("{} has been removed", self.context.name()));
        }
        false
    }
}

/// # Safety
/// `ibv_poll_cq` must have filled it. A driver fills only the fields that the status and the kind of
/// request give a meaning to, so no others are read.
#[inline]
unsafe fn describe(completion: *const ibv_wc) -> Completed {
    // SAFETY: by the caller's word.
    unsafe {
        let result = match (*completion).status {
            ibv_wc_status::IBV_WC_SUCCESS if (*completion).opcode == ibv_wc_opcode::IBV_WC_SEND => {
                Ok((0, 0))
            }
            ibv_wc_status::IBV_WC_SUCCESS => {
                let has_immediate = (*completion).wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
                let immediate =
                    has_immediate.then(|| (*completion).imm_data_invalidated_rkey_union.imm_data);
                Ok(((*completion).byte_len as usize, immediate.map_or(0, u32::from_be)))
            }
            status => Err(explain(status)),
        };
        Completed { id: (*completion).wr_id, result }
    }
}

#[cold]
fn explain(status: ibv_wc_status::Type) -> Fault {
    // SAFETY: the library has a static text for any status.
    let text = unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_string_lossy();
    match status {
        ibv_wc_status::IBV_WC_RETRY_EXC_ERR => Fault::no_answer(),
        ibv_wc_status::IBV_WC_WR_FLUSH_ERR => {
            Fault("a queue pair has gone into the error state".into())
        }
        _ => Fault(format!("a queue pair has failed: {text}")),
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor until it is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held shares of it, and every event taken was acknowledged. A
        // device that has been removed refuses the first call, and the descriptor must still go.
        unsafe {
            if !self.raw.is_null() && ibv_destroy_cq(self.raw) != 0 {
                self.channel.as_mut().refcnt = 0;
            }
            ibv_destroy_comp_channel(self.channel.as_ptr());
        }
    }
}
