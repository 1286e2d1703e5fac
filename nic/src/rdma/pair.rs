//! One end of an RDMA link.
//!
//! Its bytes go in pieces, each a send with its credits as the immediate value. Its slot holds:
//!
//! ```text
//! ┌────────────────────────────────┬──────────────────────┐
//! │ depth + 2 buffers for receives │ depth for sends      │
//! └────────────────────────────────┴──────────────────────┘
//! ```
//!
//! The TCP connection stays open beside it, since its closing is what tells of a peer's death. It
//! carries two signs of one byte: `READY` and `BROKEN`.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use nix::sys::socket::{MsgFlags, send};
use tailrace_wire::Malformed;
use tailrace_wire::limits::RDMA_LINKS_MAX;

use super::counts::{Count, Tally};
use super::device::{Device, SlowToDrop};
use super::pool::Slot;
use super::sealing::Sealing;
use super::verbs::QueuePair;
use super::work::{Address, Completed, Piece, REQUESTS_MAX, Receive, Route};
use super::{Fault, Pools, Window};
use crate::Closed;
use crate::buffers::Queue;
use crate::network::Path;
use crate::tls::Cipher;

/// This end's owner now knows the link, and so whose its completions are.
const READY: u8 = 1;
/// This end's queue pair has failed. The other may not have noticed anything.
const BROKEN: u8 = 2;

/// What TLS adds for each piece: into rustls, where it is encrypted or decrypted in place, and out again.
/// rustls also copies what it has decrypted into a queue of its own.
const SEALING_COPIES: usize = 2;
const OPENING_COPIES: usize = 3;

/// Links may close faster than a device destroys their queue pairs.
const QUEUE_PAIRS_MAX: usize = 4 * RDMA_LINKS_MAX;
const DEPTH_MAX: u32 = REQUESTS_MAX as u32 - Window::SPARE_RECEIVES;
/// A request's id is its slot, and then a byte: its receive buffer, or this.
const SEND: u8 = u8::MAX;

#[inline]
pub(super) fn slot_of(id: u64) -> usize {
    (id >> 8) as usize
}

/// The sizes of one end's buffers.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub receive_bytes: usize,
    pub send_bytes: usize,
}

/// A queue pair whose receives are posted, and which has no peer yet.
pub(super) struct Unpaired {
    queues: SlowToDrop<Queues>,
    shape: Shape,
    pub depth: u32,
}

/// In the order of their dropping: the device must let go of the buffers first.
struct Queues {
    pair: QueuePair,
    slot: Slot,
    _counted: Arc<()>,
}

impl Unpaired {
    pub fn new(device: &Arc<Device>, pools: &Pools, shape: Shape) -> Result<Self, Fault> {
        let _counted = device.queue_pairs.clone();
        if Arc::strong_count(&_counted) > QUEUE_PAIRS_MAX {
            return Err(Fault(format!(
                "this process has its limit of {QUEUE_PAIRS_MAX} queue pairs"
            )));
        }
        let room = device.context.limits().requests.saturating_sub(Window::SPARE_RECEIVES);
        let depth = room.clamp(1, DEPTH_MAX);
        let receives = depth + Window::SPARE_RECEIVES;
        // The same for both directions of a shape, so that they share pools.
        let slot =
            pools.slot(device, receives as usize * (shape.receive_bytes + shape.send_bytes))?;
        let (completions, region) = (&slot.pool.completions, &slot.pool.region);
        let pair = QueuePair::new(completions, region, device.port.number, depth, receives)?;
        let end =
            Self { queues: device.slow_to_drop(Queues { pair, slot, _counted }), shape, depth };
        end.post_receives((1 << receives) - 1)?;
        Ok(end)
    }

    pub fn address(&self) -> Address {
        let (pair, device) = (&self.queues.pair, &self.queues.slot.pool.device);
        let (number, sequence) = pair.identity();
        Address { gid: device.gid.address, lid: device.port.lid, number, sequence }
    }

    /// `path` hears if the link breaks.
    pub fn connect(
        self,
        route: &Route,
        peer_depth: u32,
        peer_receive_bytes: usize,
        path: Arc<Path>,
    ) -> Result<Pair, Fault> {
        self.queues.pair.connect(route)?;
        Ok(Pair {
            window: Window::new(self.depth, peer_depth),
            piece_bytes: self.shape.send_bytes.min(peer_receive_bytes),
            end: self,
            used_receives: 0,
            is_ready: false,
            sealing: None,
            tally: Tally::default(),
            path,
        })
    }

    #[inline]
    fn id(&self, buffer: u8) -> u64 {
        (self.queues.slot.index as u64) << 8 | u64::from(buffer)
    }

    #[inline]
    fn receive_offset(&self, buffer: u32) -> usize {
        self.queues.slot.offset() + buffer as usize * self.shape.receive_bytes
    }

    #[inline]
    fn send_offset(&self, buffer: u32) -> usize {
        self.receive_offset(self.depth + Window::SPARE_RECEIVES)
            + buffer as usize * self.shape.send_bytes
    }

    /// `buffers` has a bit for each.
    #[inline]
    fn post_receives(&self, mut buffers: u32) -> Result<(), Fault> {
        self.queues.pair.post_receives(std::iter::from_fn(|| {
            let buffer = (buffers != 0).then(|| buffers.trailing_zeros())?;
            buffers &= buffers - 1;
            let (id, offset) = (self.id(buffer as u8), self.receive_offset(buffer));
            Some(Receive { id, buffer: offset..offset + self.shape.receive_bytes })
        }))
    }
}

pub struct Pair {
    end: Unpaired,
    window: Window,
    piece_bytes: usize,
    /// A bit for each buffer that is to be posted again.
    used_receives: u32,
    /// Whether the other end is.
    is_ready: bool,
    sealing: Option<Sealing>,
    tally: Tally,
    path: Arc<Path>,
}

/// If it cannot be sent the connection has gone, and reading it will tell.
fn tell(socket: BorrowedFd, sign: u8) {
    let _ = send(socket.as_raw_fd(), &[sign], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
}

impl Pair {
    pub(super) fn slot(&self) -> &Slot {
        &self.end.queues.slot
    }

    /// All that it carries will be encrypted.
    pub(super) fn seal_with(&mut self, cipher: Cipher) {
        self.sealing = Some(Sealing::new(cipher));
    }

    /// Bytes that it has taken, and has not yet handed to the device.
    #[inline]
    pub(crate) fn unsent_bytes(&self) -> usize {
        self.sealing.as_ref().map_or(0, |sealing| sealing.unsent.pending().len())
    }

    /// Lets the other end send. A poller must have the link by now.
    pub(crate) fn start(&self, socket: BorrowedFd) {
        tell(socket, READY);
    }

    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Takes what has come by the socket.
    pub(crate) fn handle_signs(&mut self, signs: &[u8]) -> Result<(), Closed> {
        signs.iter().try_for_each(|&sign| match sign {
            READY if !std::mem::replace(&mut self.is_ready, true) => Ok(()),
            BROKEN => Err(self.fail(Fault("the other end's queue pair has failed".into()))),
            _ => Err(Malformed("bytes by TCP on an RDMA link").into()),
        })
    }

    #[cold]
    fn fail(&self, fault: Fault) -> Closed {
        self.path.fail(fault.clone());
        Closed::Rdma(fault)
    }

    #[cold]
    fn fail_here(&self, fault: Fault, socket: BorrowedFd) -> Closed {
        tell(socket, BROKEN);
        self.fail(fault)
    }

    #[inline]
    pub(crate) fn complete(
        &mut self,
        Completed { id, result }: Completed,
        inbox: &mut Queue,
        socket: BorrowedFd,
    ) -> Result<(), Closed> {
        let (bytes, credits) = result.map_err(|fault| self.fail_here(fault, socket))?;
        self.tally.add(Count::Completions, 1);
        if id as u8 == SEND {
            self.window.handle_sent();
            return Ok(());
        }
        let buffer = u32::from(id as u8);
        self.window.handle_message(bytes > 0, credits)?;
        let (region, offset) = (&self.end.queues.slot.pool.region, self.end.receive_offset(buffer));
        self.used_receives |= 1 << buffer;
        self.tally.add(Count::Copies, usize::from(bytes > 0));
        let Some(sealing) = &mut self.sealing else {
            region.read(offset, bytes, &mut inbox.bytes);
            return Ok(());
        };
        region.read(offset, bytes, &mut sealing.received);
        self.tally.add(Count::Copies, OPENING_COPIES * usize::from(bytes > 0));
        Ok(sealing.open(&mut inbox.bytes)?)
    }

    /// Sends what the window allows of `outgoing`, with one doorbell. Returns how many bytes that is.
    #[inline]
    pub(crate) fn flush(
        &mut self,
        outgoing: &[u8],
        wants_input: bool,
        socket: BorrowedFd,
    ) -> Result<usize, Closed> {
        let Some(mut sealing) = self.sealing.take() else {
            return self.post(outgoing, wants_input).map_err(|fault| self.fail_here(fault, socket));
        };
        let taken = self.post_sealed(&mut sealing, outgoing, wants_input, socket);
        self.sealing = Some(sealing);
        taken
    }

    /// Goes on until the window is full, since only a completion leads to the next flush.
    #[inline]
    fn post_sealed(
        &mut self,
        sealing: &mut Sealing,
        outgoing: &[u8],
        wants_input: bool,
        socket: BorrowedFd,
    ) -> Result<usize, Closed> {
        let mut taken = 0;
        loop {
            let sealed = sealing.seal(&outgoing[taken..])?;
            taken += sealed;
            self.tally.add(Count::Copies, SEALING_COPIES * sealed.div_ceil(self.piece_bytes));
            let sent = self.post(sealing.unsent.pending(), wants_input);
            sealing.unsent.advance(sent.map_err(|fault| self.fail_here(fault, socket))?);
            if taken == outgoing.len() || !sealing.unsent.pending().is_empty() {
                return Ok(taken);
            }
        }
    }

    #[inline]
    fn post(&mut self, outgoing: &[u8], wants_input: bool) -> Result<usize, Fault> {
        let Self { end, window, tally, .. } = self;
        if self.used_receives != 0 {
            tally.add(Count::Receives, self.used_receives.count_ones() as usize);
            end.post_receives(std::mem::take(&mut self.used_receives))?;
        }
        if !self.is_ready {
            return Ok(0);
        }
        let (mut rest, mut sends) = (outgoing, 0);
        end.queues.pair.post_sends(std::iter::from_fn(|| {
            let message = window.poll_message(!rest.is_empty(), wants_input)?;
            let count = if message.has_data { rest.len().min(self.piece_bytes) } else { 0 };
            let is_inline = count <= end.queues.pair.inline_bytes();
            sends += 1;
            tally.add(Count::InlineSends, usize::from(is_inline));
            tally.add(Count::Copies, usize::from(message.has_data));
            Some(Piece {
                id: end.id(SEND),
                bytes: rest.split_off(..count)?,
                buffer: (!is_inline).then(|| end.send_offset(message.buffer)),
                immediate: message.credits,
                signalled: message.signalled,
            })
        }))?;
        let sent = outgoing.len() - rest.len();
        tally.add(Count::Sends, sends);
        tally.add(Count::Doorbells, sends.min(1));
        tally.add(Count::SentBytes, sent);
        Ok(sent)
    }

    pub(crate) fn publish_counts(&mut self) {
        self.tally.publish();
    }
}

impl Drop for Pair {
    /// A link may be given up for its silence before the device has run out of retries.
    fn drop(&mut self) {
        self.path.doubt();
    }
}
