//! Holding each link to the rights that its handshake has earned, for as long as those are known to last.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_tables_session::message::*;
use tailrace_wire::access::{Pass, Rights, TokenLease};
use tailrace_wire::catalog::Amendment;
use tailrace_wire::message::*;
use tailrace_wire::{
    ClusterState, Frame, Handled, KINDS_END, LinkId, Malformed, Message, Monotonic, Now, Outbox,
    Refusal, take,
};

/// Whatever is not listed, or cannot be parsed, is for nodes alone.
#[inline]
pub(super) fn rights_for(frame: Frame) -> Rights {
    match frame.kind {
        Append::KIND | EagerAppend::KIND | Payloads::KIND | Release::KIND => Rights::Write,
        Change::KIND | ChangeAfter::KIND | Prepare::KIND | Finish::KIND => Rights::Write,
        OpenWriter::KIND | ReopenWriter::KIND | CloseWriter::KIND => Rights::Write,
        ClaimCursor::KIND => Rights::Write,
        SeekRow::KIND | SeekBack::KIND | Introduce::KIND => Rights::Read,
        Get::KIND | Seek::KIND | Scan::KIND | Describe::KIND => Rights::Read,
        Subscribe::KIND | Credit::KIND | Cancel::KIND => Rights::Read,
        CheckTail::KIND | CheckStored::KIND | CheckState::KIND => Rights::Read,
        ListStreams::KIND | ListCursors::KIND => Rights::Read,
        FindStream::KIND => match frame.head() {
            Ok(FindStream { create: 0, .. }) => Rights::Read,
            _ => Rights::Write,
        },
        Amend::KIND => match amendment_of(frame) {
            // The leader knows the few streams that it takes no admin to trim.
            Ok(Amendment::Trim(_)) => Rights::Write,
            Ok(Amendment::SetCursor(..) | Amendment::DeleteCursor(_)) => Rights::Write,
            _ => Rights::Admin,
        },
        Propose::KIND | AwaitLeases::KIND | Verify::KIND | AskTrims::KIND => Rights::Admin,
        // Only a relay gets here with one of these, and the node behind it may know it.
        KINDS_END.. => Rights::Admin,
        _ => Rights::Node,
    }
}

fn amendment_of(frame: Frame<'_>) -> Result<Amendment<'_>, Malformed> {
    frame.split::<Amend>().and_then(|(_, amendment)| Amendment::decode(amendment))
}

#[derive(Default)]
pub(super) struct Guard {
    /// Those that can be revoked.
    passes: BTreeMap<LinkId, Pass>,
    /// Those of tokens that are closed when the lease ends.
    leased: BTreeSet<LinkId>,
    lease_until: Monotonic,
    pub forbidden: u64,
}

impl Guard {
    pub fn admit(
        &mut self,
        link: LinkId,
        (pass, is_leased): (Pass, bool),
        state: &ClusterState,
        outbox: &mut dyn Outbox,
    ) {
        if state.has_revoked(pass) {
            outbox.close(link);
        } else if pass != Pass::Free {
            self.passes.insert(link, pass);
            self.leased.extend((is_leased && matches!(pass, Pass::Token(..))).then_some(link));
        }
    }

    /// The directive with the state that it is for may have been dropped.
    pub fn handle_lease(&mut self, lease: TokenLease, state: &ClusterState) {
        if lease.version <= state.version {
            self.lease_until = lease.until;
        }
    }

    #[inline]
    pub fn has_lease(&self, now: Now) -> bool {
        now.monotonic < self.lease_until
    }

    /// It comes before the roles are polled, since those push records that nobody has just asked for.
    #[inline]
    pub fn poll(&mut self, now: Now, outbox: &mut dyn Outbox) {
        if !self.leased.is_empty() && !self.has_lease(now) {
            std::mem::take(&mut self.leased).into_iter().for_each(|link| outbox.close(link));
        }
    }

    pub fn handle_close(&mut self, link: LinkId) {
        self.passes.remove(&link);
        self.leased.remove(&link);
    }

    pub fn handle_state(
        &mut self,
        earlier: &ClusterState,
        state: &ClusterState,
        outbox: &mut dyn Outbox,
    ) {
        if !earlier.admits_like(state) {
            let revoked = self.passes.extract_if(.., |_, pass| state.has_revoked(*pass));
            revoked.for_each(|(link, _)| outbox.close(link));
        }
    }

    /// A request is told why. Nothing else comes from a client that has heeded such answers.
    #[cold]
    pub fn refuse(
        &mut self,
        link: LinkId,
        frame: Frame,
        outbox: &mut dyn Outbox,
    ) -> Result<Handled, Malformed> {
        self.forbidden += 1;
        let is_trim =
            frame.kind == Amend::KIND && matches!(amendment_of(frame), Ok(Amendment::Trim(_)));
        let is_write = rights_for(frame) == Rights::Write && !is_trim;
        tracing::debug!(
            ?link,
            kind = frame.kind,
            is_write,
            "refused a request that needs more rights"
        );
        let code = if is_write { Refusal::NeedsWrite } else { Refusal::NeedsAdmin }.code();
        match frame.kind {
            Change::KIND | ChangeAfter::KIND | Prepare::KIND | AwaitLeases::KIND => {
                outbox.send(
                    link,
                    frame.view,
                    &Declined { re: take(&mut frame.body())?, code },
                    &[],
                );
            }
            OpenWriter::KIND
            | FindStream::KIND
            | Amend::KIND
            | ClaimCursor::KIND
            | Verify::KIND
            | AskTrims::KIND
            | Propose::KIND
            | KINDS_END.. => {
                let request = take(&mut frame.body())?;
                outbox.send(link, frame.view, &Refused { request, code }, &[]);
            }
            _ => return Err(Malformed("a message that its token has no rights for")),
        }
        Ok(Handled::Done)
    }
}
