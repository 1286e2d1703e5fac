//! A reliable-connected queue pair.

use std::hash::{BuildHasher, RandomState};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::*;

use super::{CompletionQueue, Region, blank, done, made};
use crate::rdma::Fault;
use crate::rdma::work::{Piece, REQUESTS_MAX, Receive, Route};

/// No query gives the inline limit, so these are tried in turn. The first is an append of 128
/// bytes and a little more, in a request of 256. Longer ones are slower inline than not.
const INLINE_BYTES: [u32; 5] = [236, 128, 64, 32, 0];
/// 4.096 µs × 2¹⁴ = 67 ms for each try of a packet. A device may have a higher floor.
const ACK_TIMEOUT: u8 = 14;
/// Not the most, 7, which Soft-RoCE takes to mean for ever.
const RETRIES: u8 = 6;
/// Credits keep a receiver ready, so these bound only a broken peer: 6 tries, 0.64 ms apart.
const NOT_READY_RETRIES: u8 = 6;
const NOT_READY_TIMER: u8 = 12;
const HOPS_MAX: u8 = 64;
const SEQUENCE_MASK: u32 = (1 << 24) - 1;

pub struct QueuePair {
    raw: NonNull<ibv_qp>,
    port: u8,
    sequence: u32,
    inline_bytes: usize,
    region: Arc<Region>,
    completions: Arc<CompletionQueue>,
}

// SAFETY: verbs may be called from any thread.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// It takes receives at once.
    pub fn new(
        completions: &Arc<CompletionQueue>,
        region: &Arc<Region>,
        port: u8,
        sends: u32,
        receives: u32,
    ) -> Result<Self, Fault> {
        let make = |max_inline_data| {
            // SAFETY: the domain and the queue live, and are kept until this is destroyed.
            let raw = unsafe {
                let mut wanted: ibv_qp_init_attr = blank();
                (wanted.send_cq, wanted.recv_cq) = (completions.raw, completions.raw);
                wanted.qp_type = ibv_qp_type::IBV_QPT_RC;
                wanted.cap = ibv_qp_cap {
                    max_send_wr: sends,
                    max_recv_wr: receives,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                };
                ibv_create_qp(completions.context.domain, &mut wanted)
            };
            made("make a queue pair", raw).map(|raw| (raw, max_inline_data as usize))
        };
        let (raw, inline_bytes) = (INLINE_BYTES[1..].iter())
            .fold(make(INLINE_BYTES[0]), |made, &bytes| made.or_else(|_| make(bytes)))?;
        // Packets for an earlier queue pair of the same number then fall outside the window.
        let sequence = RandomState::new().hash_one(raw) as u32 & SEQUENCE_MASK;
        let (region, completions) = (region.clone(), completions.clone());
        let pair = Self { raw, port, sequence, inline_bytes, region, completions };

        use ibv_qp_attr_mask as Mask;
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        // The access flags stay zero: the peer may neither read nor write.
        pair.enter(ibv_qp_state::IBV_QPS_INIT, mask, |wanted| wanted.port_num = port)?;
        Ok(pair)
    }

    /// Its number, and the sequence number of its first packet.
    pub fn identity(&self) -> (u32, u32) {
        // SAFETY: it lives, and its number does not change.
        (unsafe { self.raw.as_ref().qp_num }, self.sequence)
    }

    #[inline]
    pub fn inline_bytes(&self) -> usize {
        self.inline_bytes
    }

    pub fn connect(&self, route: &Route) -> Result<(), Fault> {
        use ibv_qp_attr_mask as Mask;
        let to_receive = (Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN)
            | (Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
        self.enter(ibv_qp_state::IBV_QPS_RTR, to_receive, |wanted| {
            wanted.path_mtu = route.mtu.ilog2() - 7;
            wanted.dest_qp_num = route.to.number & SEQUENCE_MASK;
            wanted.rq_psn = route.to.sequence & SEQUENCE_MASK;
            wanted.min_rnr_timer = NOT_READY_TIMER;
            wanted.ah_attr.port_num = self.port;
            wanted.ah_attr.dlid = route.to.lid;
            wanted.ah_attr.is_global = route.is_global.into();
            wanted.ah_attr.grh = ibv_global_route {
                dgid: ibv_gid { raw: route.to.gid.octets() },
                flow_label: 0,
                sgid_index: route.gid_index,
                hop_limit: HOPS_MAX,
                traffic_class: route.traffic_class,
            };
        })?;
        let to_send = (Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC)
            | (Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY);
        self.enter(ibv_qp_state::IBV_QPS_RTS, to_send, |wanted| {
            wanted.sq_psn = self.sequence;
            (wanted.timeout, wanted.retry_cnt) = (ACK_TIMEOUT, RETRIES);
            wanted.rnr_retry = NOT_READY_RETRIES;
        })
    }

    fn enter(
        &self,
        state: ibv_qp_state::Type,
        mask: ibv_qp_attr_mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> Result<(), Fault> {
        // SAFETY: it is a plain struct.
        let mut wanted: ibv_qp_attr = unsafe { blank() };
        wanted.qp_state = state;
        fill(&mut wanted);
        let mask = (mask | ibv_qp_attr_mask::IBV_QP_STATE).0 as i32;
        // SAFETY: the queue pair lives.
        done("set up a queue pair", unsafe { ibv_modify_qp(self.raw.as_ptr(), &mut wanted, mask) })
    }

    #[inline]
    pub fn post_receives(&self, receives: impl Iterator<Item = Receive>) -> Result<(), Fault> {
        let result = chain(
            receives
                .map(|Receive { id, buffer }| (self.region.span(buffer.start, buffer.len()), id)),
            |wr_id, sg_list, next| ibv_recv_wr { wr_id, next, sg_list, num_sge: 1 },
            // SAFETY: the requests are read during the call, and the region outlives the queue pair.
            |first| unsafe { ibv_post_recv(self.raw.as_ptr(), first, &mut null_mut()) },
        );
        done("post a receive", result)
    }

    /// With one doorbell. A piece's buffer must not be in use by a send that has not completed.
    #[inline]
    pub fn post_sends<'a>(&self, pieces: impl Iterator<Item = Piece<'a>>) -> Result<(), Fault> {
        let span = |Piece { bytes, buffer, .. }: Piece| match buffer {
            Some(offset) => self.region.write(offset, bytes),
            None => {
                assert!(bytes.len() <= self.inline_bytes);
                ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 }
            }
        };
        let flag = |is_set: bool, flag: ibv_send_flags| if is_set { flag.0 } else { 0 };
        let request =
            |Piece { id, bytes, buffer, immediate, signalled }: Piece, sg_list, next| ibv_send_wr {
                wr_id: id,
                next,
                sg_list,
                // To some devices, a span of length zero is one of 2 GiB.
                num_sge: i32::from(!bytes.is_empty()),
                opcode: ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
                send_flags: flag(signalled, ibv_send_flags::IBV_SEND_SIGNALED)
                    | flag(buffer.is_none() && !bytes.is_empty(), ibv_send_flags::IBV_SEND_INLINE),
                imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t {
                    imm_data: immediate.to_be(),
                },
                // SAFETY: it is a plain struct.
                ..unsafe { blank() }
            };
        // SAFETY: the requests and inline bytes are read during the call. Other bytes are in the
        // region, which outlives the queue pair.
        let post = |first| unsafe { ibv_post_send(self.raw.as_ptr(), first, &mut null_mut()) };
        done("post a send", chain(pieces.map(|piece| (span(piece), piece)), request, post))
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it lives. Once the call has returned, the device uses none of its buffers.
        let destroyed = done("destroy a queue pair", unsafe { ibv_destroy_qp(self.raw.as_ptr()) });
        if let Err(Fault(cause)) = destroyed {
            // It may still use them, so no other link must.
            self.completions.context.fail(cause);
        }
    }
}

/// Builds a linked list of requests on the stack, each with its one span, and has `post` post it.
///
/// `make` is given where the item's span is and where the next request is, or null.
#[inline]
fn chain<T, R>(
    items: impl Iterator<Item = (ibv_sge, T)>,
    make: impl Fn(T, *mut ibv_sge, *mut R) -> R,
    post: impl FnOnce(*mut R) -> i32,
) -> i32 {
    let mut spans = [const { MaybeUninit::<ibv_sge>::uninit() }; REQUESTS_MAX];
    let mut requests = [const { MaybeUninit::<R>::uninit() }; REQUESTS_MAX];
    let (spans, first) = (spans.as_mut_ptr().cast::<ibv_sge>(), requests.as_mut_ptr().cast::<R>());
    let mut items = items.enumerate().peekable();
    if items.peek().is_none() {
        return 0;
    }
    while let Some((index, (span, item))) = items.next() {
        assert!(index < REQUESTS_MAX);
        // SAFETY: the index is inside both arrays. So is the next, if there is such an item.
        unsafe {
            let next = items.peek().map_or(null_mut(), |_| first.add(index + 1));
            spans.add(index).write(span);
            first.add(index).write(make(item, spans.add(index), next));
        }
    }
    post(first)
}
