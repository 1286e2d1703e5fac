//! What a shard knows of its readers' scopes. It has no names, so it asks the leader which streams a token would find in a listing.

use std::collections::{BTreeMap, BTreeSet};

use tailrace_wire::catalog::{Listed, take_name, take_optional_name};
use tailrace_wire::message::{ListStreams, Streams};
use tailrace_wire::record::Header;
use tailrace_wire::{
    ClusterState, Frame, LinkId, Malformed, Offset, Outbox, RequestId, StreamId, TokenNumber,
    ViewNumber, hide, take,
};

/// About one stream, or with [`StreamId::LOG`] about all that are new.
type Question = (TokenNumber, StreamId);

/// On a subscription.
pub(crate) enum Verdict {
    /// With the token whose [filter](Scopes::filter) its records have to pass.
    Read(Option<TokenNumber>),
    Refuse,
    /// For the leader.
    Wait,
}

#[derive(Default)]
struct Known {
    shown: BTreeSet<StreamId>,
    /// No other of the users' streams through this one is shown.
    through: StreamId,
    /// The last that a read of the whole log has met.
    met: StreamId,
}

#[derive(Default)]
pub(crate) struct Scopes {
    /// Of each token that has a scope.
    known: BTreeMap<TokenNumber, Known>,
    questions: BTreeSet<Question>,
    /// With the stream that had been met by then.
    asking: Option<(Question, StreamId)>,
    last_asked: TokenNumber,
    /// Until its reader has been told, or has gone.
    refused: BTreeSet<Question>,
    gaps: usize,
}

impl Scopes {
    pub fn handle_state(&mut self, cluster: &ClusterState) {
        if std::mem::replace(&mut self.gaps, cluster.gaps.len()) != self.gaps {
            self.known.clear();
        }
        let scoped =
            cluster.tokens.iter().filter(|token| token.scope.is_some()).map(|token| token.number());
        self.known =
            scoped.map(|number| (number, self.known.remove(&number).unwrap_or_default())).collect();
        self.questions.retain(|(token, _)| self.known.contains_key(token));
        self.refused.clear();
    }

    #[inline]
    pub fn judge(&mut self, token: TokenNumber, stream: StreamId) -> Verdict {
        match self.known.get(&token) {
            None => Verdict::Read(None),
            Some(_) if stream == StreamId::LOG => Verdict::Read(Some(token)),
            Some(known) if known.shown.contains(&stream) => Verdict::Read(None),
            Some(_) if self.refused.remove(&(token, stream)) => Verdict::Refuse,
            Some(_) => {
                self.questions.insert((token, stream));
                Verdict::Wait
            }
        }
    }

    /// Of the records from `start` on, hides those outside the scope. If it meets a stream that it has to ask about, it drops the rest, and
    /// returns the position to read on from.
    pub fn filter(
        &mut self,
        token: TokenNumber,
        records: &mut Vec<u8>,
        start: usize,
    ) -> Option<Offset> {
        let Some(known) = self.known.get_mut(&token) else {
            hide(records, start, |_| false);
            return None;
        };
        let (mut end, mut unknown) = (start, None);
        while let Ok(header) = Header::parse(&records[end..]) {
            if header.stream > known.through {
                (known.met, unknown) =
                    (known.met.max(header.stream), Some(Offset(header.position.0)));
                self.questions.insert((token, StreamId::LOG));
                break;
            }
            end += header.record_bytes();
        }
        records.truncate(end);
        hide(records, start, |stream| known.shown.contains(&stream));
        unknown
    }

    #[inline]
    pub fn has_questions(&self) -> bool {
        !self.questions.is_empty()
    }

    pub fn handle_close(&mut self) {
        self.asking = None;
    }

    /// Takes the leader's answer.
    pub fn handle_frame(&mut self, frame: Frame) -> Result<(), Malformed> {
        let Some(((token, stream), met)) = self.asking.take() else { return Ok(()) };
        let Some(known) = self.known.get_mut(&token) else { return Ok(()) };
        let ((Streams { last_stream, more, .. }, mut page), mut last) =
            (frame.split()?, known.through);
        while !page.is_empty() {
            last = take::<Listed>(&mut page)?.stream;
            take_name(&mut page).and_then(|_| take_optional_name(&mut page))?;
            known.shown.insert(last);
        }
        self.questions.remove(&(token, stream));
        if stream == StreamId::LOG {
            known.through = if more == 0 { last_stream.max(met) } else { last };
        } else if !known.shown.contains(&stream) {
            self.refused.insert((token, stream));
        }
        Ok(())
    }

    /// Returns whether it has asked. Questions take turns, so no token can keep another waiting.
    #[inline]
    pub fn poll(&mut self, (link, view): (LinkId, ViewNumber), outbox: &mut dyn Outbox) -> bool {
        if self.questions.is_empty() || self.asking.is_some() {
            return false;
        }
        let later = self.questions.range((self.last_asked.next(), StreamId::LOG)..).next();
        let (token, stream) = *later.or(self.questions.first()).expect("there is one");
        let known = &self.known[&token];
        let (after, through) = if stream == StreamId::LOG {
            (known.through, StreamId::MAX)
        } else {
            (StreamId(stream.0 - 1), stream)
        };
        outbox.send_for(
            link,
            view,
            (true, token),
            &ListStreams { request: RequestId(0), after, through },
            &[],
        );
        (self.asking, self.last_asked) = (Some(((token, stream), known.met)), token);
        true
    }
}
