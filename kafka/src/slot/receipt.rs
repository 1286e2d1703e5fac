//! How a request learns what has become of its entries.

use std::cell::OnceCell;
use std::rc::Rc;

use tailrace_wire::Offset;

use crate::Rejection;
use crate::call::{Answer, Body};

/// With the offset of the entry's first record, if that is known.
type Outcome = Result<Option<Offset>, Rejection>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Receipt(Rc<OnceCell<Outcome>>);

impl Receipt {
    pub fn of(outcome: Outcome) -> Self {
        Self(Rc::new(outcome.into()))
    }

    pub fn fill(&self, outcome: Outcome) {
        self.0.set(outcome).expect("an entry ends once");
    }

    pub fn get(&self) -> Option<&Outcome> {
        self.0.get()
    }
}

/// An answer that shows what these entries have changed, and so waits for them.
pub(crate) struct Held(pub Vec<Receipt>, pub Answer);

impl Held {
    pub fn is_decided(&self) -> bool {
        self.0.iter().all(|receipt| receipt.get().is_some())
    }

    pub fn release(self) -> Answer {
        let Self(receipts, answer) = self;
        let are_written = receipts.iter().all(|receipt| matches!(receipt.get(), Some(Ok(_))));
        if are_written { answer } else { Answer(answer.0, Body::Fallback) }
    }
}
