//! Queries to the leader. Each is safe to ask again, and is when its link breaks.

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::{Frame, Malformed, Outbox, RequestId, StateVersion, ViewNumber};

use crate::queries::decode;
use crate::{Answer, Failure, Query, Routes, Topic};

struct Call {
    query: Query,
    topic: RequestId,
    ticks: u32,
    /// Whether anyone will take the answer.
    wanted: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    open: BTreeMap<RequestId, Call>,
    unsent: VecDeque<RequestId>,
    /// Each with its topic.
    answered: BTreeMap<RequestId, (RequestId, Result<Answer, Failure>)>,
}

impl Calls {
    pub fn ask(
        &mut self,
        topic: RequestId,
        request: RequestId,
        query: Query,
        routes: &mut Routes,
        news: &mut Vec<Topic>,
    ) {
        let awaited = query.awaited_state();
        self.open.insert(request, Call { query, topic, ticks: 0, wanted: true });
        match awaited {
            None => self.unsent.push_back(request),
            Some(version) if version > routes.cluster.version => routes.watch(),
            Some(version) => self.finish(request, Ok(Answer::State(version)), news),
        }
    }

    pub fn handle_state(&mut self, version: StateVersion, news: &mut Vec<Topic>) {
        let reached = self.open.iter().filter_map(|(&request, call)| {
            Some((request, call.query.awaited_state().filter(|&awaited| awaited <= version)?))
        });
        for (request, awaited) in Vec::from_iter(reached) {
            self.finish(request, Ok(Answer::State(awaited)), news);
        }
    }

    pub fn take(&mut self, request: RequestId) -> Option<Result<Answer, Failure>> {
        self.answered.remove(&request).map(|(_, result)| result)
    }

    /// Of the topic's calls, through `last`.
    pub fn abandon(&mut self, topic: RequestId, last: RequestId) {
        self.answered.extract_if(topic..=last, |_, (request, _)| *request == topic).count();
        self.open.range_mut(topic..=last).for_each(|(_, call)| call.wanted &= call.topic != topic);
    }

    fn finish(
        &mut self,
        request: RequestId,
        result: Result<Answer, Failure>,
        news: &mut Vec<Topic>,
    ) {
        if let Some(Call { topic, wanted: true, .. }) = self.open.remove(&request) {
            self.answered.insert(request, (topic, result));
            news.push(Topic::Call(topic));
        }
    }

    pub fn handle_frame(&mut self, frame: Frame, news: &mut Vec<Topic>) -> Result<(), Malformed> {
        decode(frame).map(|(request, result)| self.finish(request, result, news))
    }

    pub fn handle_down(&mut self) {
        self.unsent = self.open.keys().copied().collect();
    }

    pub fn waited_ticks(&self) -> u32 {
        self.open.first_key_value().map_or(0, |(_, call)| call.ticks)
    }

    pub fn handle_tick(&mut self, routes: &Routes, news: &mut Vec<Topic>) {
        self.open.values_mut().for_each(|call| call.ticks += 1);
        // The oldest call has the lowest id.
        while let Some((&request, call)) = self.open.first_key_value()
            && let Some(failure) = routes.failure([routes.calls()].into_iter(), call.ticks)
        {
            self.finish(request, Err(failure), news);
        }
        self.unsent.retain(|request| self.open.contains_key(request));
    }

    #[inline]
    pub fn transmit(&mut self, view: ViewNumber, routes: &mut Routes, outbox: &mut dyn Outbox) {
        if self.unsent.is_empty() || !routes.want(routes.calls()) {
            return;
        }
        for request in self.unsent.drain(..) {
            if let Some(call) = self.open.get(&request) {
                call.query.send(routes.calls(), request, view, outbox);
            }
        }
    }
}
