//! Questions to the leader. Each is safe to ask again, and is when its link breaks.

use std::collections::{BTreeMap, VecDeque};

use tailrace_wire::{Frame, Malformed, Outbox, RequestId, ViewNumber};

use crate::questions::decode;
use crate::routes::Routes;
use crate::{Answer, Failure, Question, Topic};

struct Call {
    question: Question,
    ticks: u32,
    /// Whether anyone will take the answer.
    wanted: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    open: BTreeMap<RequestId, Call>,
    unsent: VecDeque<RequestId>,
    answered: BTreeMap<RequestId, Result<Answer, Failure>>,
}

impl Calls {
    pub fn ask(&mut self, request: RequestId, question: Question) {
        self.open.insert(request, Call { question, ticks: 0, wanted: true });
        self.unsent.push_back(request);
    }

    pub fn take(&mut self, request: RequestId) -> Option<Result<Answer, Failure>> {
        self.answered.remove(&request)
    }

    pub fn abandon(&mut self, request: RequestId) {
        self.answered.remove(&request);
        self.open.entry(request).and_modify(|call| call.wanted = false);
    }

    fn finish(
        &mut self,
        request: RequestId,
        result: Result<Answer, Failure>,
        news: &mut Vec<Topic>,
    ) {
        if self.open.remove(&request).is_some_and(|call| call.wanted) {
            self.answered.insert(request, result);
            news.push(Topic::Call(request));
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
                call.question.send(routes.calls(), request, view, outbox);
            }
        }
    }
}
