//! What becomes of the verdicts that a program waits for.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_client_machines::Failure;

use crate::ids::Sequence;

/// Stands for a verdict until its [`Outcome`] is taken, or it is forgotten.
#[derive(Debug)]
pub struct Receipt(Range<Sequence>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Confirmed,
    /// Some record has gone to another attempt, is dead, or has been settled before.
    TooLate,
    /// The worker has missed what became of it.
    Unknown,
    /// The worker goes on trying.
    Failed(Failure),
}

/// One for each command. A large verdict takes several.
#[derive(Default)]
pub(super) struct Outcomes(BTreeMap<Sequence, Option<Outcome>>);

impl Outcomes {
    pub fn expect(&mut self, commands: Range<Sequence>) -> Receipt {
        self.0
            .extend((commands.start.0..commands.end.0).map(|sequence| (Sequence(sequence), None)));
        Receipt(commands)
    }

    /// The first outcome of a command stands.
    pub fn set(&mut self, command: Sequence, outcome: Outcome) {
        self.0.entry(command).and_modify(|slot| _ = slot.get_or_insert(outcome));
    }

    pub fn fail_all(&mut self, failure: &Failure) {
        self.0
            .values_mut()
            .for_each(|slot| _ = slot.get_or_insert_with(|| Outcome::Failed(failure.clone())));
    }

    /// A verdict is confirmed only if all of its commands are.
    pub fn get(&self, receipt: &Receipt) -> Option<Outcome> {
        self.0.range(receipt.0.clone()).try_fold(Outcome::Confirmed, |all, (_, outcome)| {
            Some(Some(outcome.clone()?).filter(|own| *own != Outcome::Confirmed).unwrap_or(all))
        })
    }

    pub fn forget(&mut self, receipt: &Receipt) {
        self.0.extract_if(receipt.0.clone(), |_, _| true).count();
    }
}
