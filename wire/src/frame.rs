//! Frames: how messages follow one another on a connection, and in the journal.
//!
//! ```text
//! 0        4      6      8              16
//! ┌────────┬──────┬──────┬──────────────┬─────────────────┬───────────┐
//! │ length │ kind │ flag │ view         │ head, by `kind` │ payload … │
//! └────────┴──────┴──────┴──────────────┴─────────────────┴───────────┘
//! ```
//!
//! Integers are little-endian, nothing is aligned, and `length` counts the whole frame. `flag` is 0 unless a
//! node has passed the frame on for a client. Its lowest bit then says that the client is [restricted](Frame::is_restricted),
//! and the others are the [number of its token](Frame::token).

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::limits::FRAME_BYTES_MAX;
use crate::{TokenNumber, ViewNumber};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flag: u16,
    view: ViewNumber,
}

const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 16);

/// Bytes that break the protocol or the format. A connection that brings them is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// Every kind of message that this release has is below this. A later one adds its requests from here up, each starting
/// with a [`RequestId`](crate::RequestId), so that a node which does not know one can refuse it and keep the link.
pub const KINDS_END: u16 = 176;

/// The fixed part of a message.
pub trait Message: FromBytes + IntoBytes + Immutable {
    const KIND: u16;
}

/// One whole frame, borrowed from the bytes that it arrived in.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u16,
    pub view: ViewNumber,
    /// Its sender lacks admin rights, and so may not touch what belongs to a service or a restore.
    pub is_restricted: bool,
    /// Its sender is held to this token's scope and storage.
    pub token: TokenNumber,
    bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    pub const HEADER_BYTES: usize = HEADER_BYTES;

    /// The frame at the start of `bytes`, or `None` if it has not all arrived.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Ok((header, _)) = Header::read_from_prefix(bytes) else { return Ok(None) };
        let length = header.length as usize;
        if !(HEADER_BYTES..=FRAME_BYTES_MAX).contains(&length) {
            return Err(Malformed("not a frame, or a frame past the size limit"));
        }
        let Header { kind, view, flag, .. } = header;
        let (is_restricted, token) = (flag & 1 == 1, TokenNumber((flag >> 1).into()));
        Ok(bytes.get(..length).map(|bytes| Self { kind, view, is_restricted, token, bytes }))
    }

    /// A copy to parse again later.
    pub fn to_vec(self) -> Vec<u8> {
        let mut copy = Vec::with_capacity(self.bytes.len());
        self.pass_on(&mut copy);
        copy
    }

    /// Appends it to `buffer`. The copy has its restriction and its token.
    #[inline]
    pub fn pass_on(self, buffer: &mut Vec<u8>) {
        self.pass_header_on(buffer);
        buffer.extend_from_slice(self.body());
    }

    #[inline]
    pub(crate) fn pass_header_on(self, buffer: &mut Vec<u8>) {
        let (length, flag) =
            (self.bytes.len() as u32, u16::from(self.is_restricted) | (self.token.0 as u16) << 1);
        buffer.extend_from_slice(
            Header { length, kind: self.kind, flag, view: self.view }.as_bytes(),
        );
    }

    /// The frame as it travels, header included.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The head and the payload, unparsed.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// The head and the payload.
    #[inline]
    pub fn split<M: Message>(self) -> Result<(M, &'a [u8]), Malformed> {
        debug_assert_eq!(self.kind, M::KIND);
        let mut body = self.body();
        Ok((take(&mut body)?, body))
    }

    /// The head of a message that has no payload.
    #[inline]
    pub fn head<M: Message>(self) -> Result<M, Malformed> {
        self.split().map(|(head, _)| head)
    }

    /// Refuses a frame that was sent in any view but `view`.
    #[inline]
    pub fn expect_view(self, view: ViewNumber) -> Result<(), Malformed> {
        if self.view == view { Ok(()) } else { Err(Malformed("a message from another view")) }
    }
}

/// The frames of a buffer that must hold nothing but whole frames.
pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Iterator for Frames<'a> {
    type Item = Result<Frame<'a>, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = std::mem::take(&mut self.0);
        if bytes.is_empty() {
            return None;
        }
        let frame = Frame::parse(bytes).and_then(|frame| frame.ok_or(Malformed("a cut frame")));
        Some(frame.inspect(|frame| self.0 = &bytes[frame.bytes.len()..]))
    }
}

/// A frame whose payload is still being appended to its buffer.
#[must_use = "a frame has no length until it is finished"]
pub struct OpenFrame {
    start: usize,
    payload_start: usize,
}

impl OpenFrame {
    #[inline]
    pub fn begin<M: Message>(buffer: &mut Vec<u8>, view: ViewNumber, head: &M) -> Self {
        let start = buffer.len();
        buffer.extend_from_slice(Header { length: 0, kind: M::KIND, flag: 0, view }.as_bytes());
        buffer.extend_from_slice(head.as_bytes());
        Self { start, payload_start: buffer.len() }
    }

    pub fn payload_bytes(&self, buffer: &[u8]) -> usize {
        buffer.len() - self.payload_start
    }

    #[inline]
    pub fn finish(self, buffer: &mut [u8]) {
        let payload_bytes = self.payload_bytes(buffer);
        self.finish_detached(buffer, payload_bytes);
    }

    /// Finishes a frame whose head was not known when it began.
    pub fn finish_with<M: Message>(self, buffer: &mut [u8], head: &M) {
        buffer[self.start + HEADER_BYTES..self.payload_start].copy_from_slice(head.as_bytes());
        self.finish(buffer);
    }

    /// Finishes a frame whose payload the caller will place behind the head by itself.
    #[inline]
    pub fn finish_detached(self, buffer: &mut [u8], payload_bytes: usize) {
        let length = self.payload_start - self.start + payload_bytes;
        assert!(length <= FRAME_BYTES_MAX);
        buffer[self.start..][..4].copy_from_slice((length as u32).as_bytes());
    }

    /// Takes the frame back if it has gained no payload.
    pub fn finish_unless_empty(self, buffer: &mut Vec<u8>) {
        match self.payload_bytes(buffer) {
            0 => buffer.truncate(self.start),
            _ => self.finish(buffer),
        }
    }
}

/// Appends one whole frame to `buffer`.
#[inline]
pub fn encode<M: Message>(buffer: &mut Vec<u8>, view: ViewNumber, head: &M, payload: &[u8]) {
    let frame = OpenFrame::begin(buffer, view, head);
    buffer.extend_from_slice(payload);
    frame.finish(buffer);
}

/// Takes one value off the front of `bytes`.
#[inline]
pub fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, Malformed> {
    let (value, rest) = T::read_from_prefix(bytes).map_err(|_| Malformed("a field is cut"))?;
    *bytes = rest;
    Ok(value)
}

/// Takes `count` bytes off the front of `bytes`.
#[inline]
pub fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..count).ok_or(Malformed("a field is cut"))
}

/// The values of a payload that is an array of `T`.
pub fn items<T: FromBytes>(bytes: &[u8]) -> Result<impl Iterator<Item = T> + Clone, Malformed> {
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(Malformed("an array is cut"));
    }
    Ok(bytes.chunks_exact(size_of::<T>()).filter_map(|item| T::read_from_bytes(item).ok()))
}
