//! Puts and deletes.

use tailrace_client_machines::jobs::Job;
use tailrace_client_machines::{Failure, Fate};
use tailrace_wire::limits::KEY_BYTES_MAX;
use tailrace_wire::{Objection, OpenFrame, Refusal, RequestId, ViewNumber};

use crate::answer::open;
use crate::limits::ROW_BYTES_MAX;
use crate::message::{Change, Changed};
use crate::note::Origin;
use crate::page::put_piece;
use crate::target::Target;
use crate::{IndexId, RowVersion, Session, TableCalls, TableId, Tables, hash, refusal};

#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub key: &'a [u8],
    /// `None` deletes the row.
    pub value: Option<&'a [u8]>,
    /// [Held keys](crate::note::HeldKey), whose ids the tablet will choose.
    pub given: &'a [u8],
    /// The version that the row must have.
    pub condition: Option<RowVersion>,
}

pub struct Writing(RequestId);

pub(super) fn check_key(key: &[u8]) -> Result<(), Refusal> {
    (1..=KEY_BYTES_MAX).contains(&key.len()).then_some(()).ok_or(refusal::BAD_ROW_KEY)
}

impl Writing {
    /// After an error nothing is written.
    #[inline]
    pub fn start(session: &mut Session, table: TableId, write: Write) -> Result<Self, Refusal> {
        Self::start_as(session, table, write, None)
    }

    /// The same, or in a [persistent client's](Origin::persistent) name.
    #[inline]
    pub fn start_as(
        session: &mut Session,
        table: TableId,
        write: Write,
        origin: Option<Origin>,
    ) -> Result<Self, Refusal> {
        let (Write { key, given, .. }, value) = (write, write.value.unwrap_or_default());
        check_key(key)?;
        if value.len() > ROW_BYTES_MAX || given.len() > u16::MAX.into() {
            return Err(refusal::ROW_TOO_LARGE);
        }
        let (hash, condition) = (hash(key), write.condition.unwrap_or(RowVersion::MAX));
        let number = Tables::of(session.cluster()).get(table)?.tablet_of(hash);
        let head = Change { condition, deletes: write.value.is_none().into(), ..Change::default() };
        let mut bytes = Vec::with_capacity(2 * size_of::<Change>() + key.len() + value.len());
        let frame = OpenFrame::begin(&mut bytes, ViewNumber(0), &head);
        put_piece(&mut bytes, key);
        put_piece(&mut bytes, given);
        bytes.extend_from_slice(value);
        frame.finish(&mut bytes);
        let (request, target) = (session.new_request(), Target::Tablet(table, number, IndexId(0)));
        let change = Some((hash, origin, session.cluster().gaps.len()));
        session.extension.add((request, request), target, bytes, change);
        Ok(Self(request))
    }
}

impl Job<TableCalls> for Writing {
    /// The write's version, or with `Err` that of a row which has not met the condition. A delete
    /// always has the condition that there is a row.
    type Output = Result<Result<RowVersion, RowVersion>, (Failure, Fate)>;

    fn topic(&self) -> RequestId {
        self.0
    }

    #[inline]
    fn poll(&mut self, session: &mut Session) -> Option<Self::Output> {
        Some(session.extension.take(self.0, self.0)?.and_then(|answer| {
            let (Changed { code, version, .. }, text) =
                open(&answer).map_err(|malformed| (malformed.into(), Fate::Unknown))?;
            match refusal::from_code(code) {
                _ if code == 0 => Ok(Ok(version)),
                refusal::UNMET => Ok(Err(version)),
                refusal => Err((failure_of(refusal, text), Fate::NotWritten)),
            }
        }))
    }
}

/// `text` is the payload of a [`Changed`].
pub(crate) fn failure_of(refusal: Refusal, text: &[u8]) -> Failure {
    match text {
        [] => Failure::Refused(refusal),
        _ => Failure::Objected(Objection(refusal, String::from_utf8_lossy(text).into())),
    }
}
