//! The client's side of tables.
//!
//! The session runs `errands`: single requests, each sent again until its part has answered. The
//! calls that take several are machines of their own, which their caller keeps and polls.

pub(crate) mod errands;
mod gets;
mod pages;
mod wishing;
mod write;

use tailrace_wire::tables::page::PagedRow;
use tailrace_wire::{Frame, Malformed, Message, RequestId, RowVersion};

pub use self::gets::Gets;
pub use self::pages::Pages;
pub use self::wishing::{Tallies, Wishing};
pub use self::write::{Write, Writing};
use crate::{Failure, Session};

/// A call that is under way. Dropping it without [`Session::end_job`] leaks its errands.
pub trait Job {
    type Output;

    /// Its errands have this [`Topic::Call`](crate::Topic::Call).
    fn topic(&self) -> RequestId;

    /// Takes it as far as it can go. Returns `None` if it has to wait.
    fn poll(&mut self, session: &mut Session) -> Option<Self::Output>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub version: RowVersion,
}

impl Row {
    #[inline]
    fn of(PagedRow { version, key, value, .. }: PagedRow) -> Option<Self> {
        (version != RowVersion(0)).then(|| Self { key: key.into(), value: value.into(), version })
    }
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::Garbled(malformed)
    }
}

/// The head and the payload of an errand's answer.
#[inline]
fn open<M: Message>(answer: &[u8]) -> Result<(M, &[u8]), Malformed> {
    let frame = Frame::parse(answer)?.filter(|frame| frame.kind == M::KIND);
    frame.ok_or(Malformed("an answer that does not fit its request"))?.split()
}

/// A page's items, and where to go on if there are more.
#[inline]
fn open_page(answer: &[u8]) -> Result<(&[u8], Option<&[u8]>), Malformed> {
    let (tailrace_wire::message::Page { resume_bytes, .. }, payload) = open(answer)?;
    let end = payload.len().checked_sub(resume_bytes as usize).ok_or(Malformed("a cut page"))?;
    Ok((&payload[..end], (resume_bytes > 0).then(|| &payload[end..])))
}
