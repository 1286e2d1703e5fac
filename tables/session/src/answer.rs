//! Reading what a tablet or an indexlet has answered.

use tailrace_wire::{Frame, Malformed, Message};

use crate::RowVersion;
use crate::message::Page;
use crate::page::PagedRow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub version: RowVersion,
}

impl Row {
    #[inline]
    pub(crate) fn of(PagedRow { version, key, value, .. }: PagedRow) -> Option<Self> {
        (version != RowVersion(0)).then(|| Self { key: key.into(), value: value.into(), version })
    }
}

/// The head and the payload of a call's answer.
#[inline]
pub(crate) fn open<M: Message>(answer: &[u8]) -> Result<(M, &[u8]), Malformed> {
    let frame = Frame::parse(answer)?.filter(|frame| frame.kind == M::KIND);
    frame.ok_or(Malformed("an answer that does not fit its request"))?.split()
}

/// A page's items, and where to go on if there are more.
#[inline]
pub(crate) fn open_page(answer: &[u8]) -> Result<(&[u8], Option<&[u8]>), Malformed> {
    let (Page { resume_bytes, .. }, payload) = open(answer)?;
    let end = payload.len().checked_sub(resume_bytes as usize).ok_or(Malformed("a cut page"))?;
    Ok((&payload[..end], (resume_bytes > 0).then(|| &payload[end..])))
}
