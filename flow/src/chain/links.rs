//! How an operator's output gets to those that take it, in this task or in another.

use tailrace_flow_logic::{Fault, Value};
use tailrace_flow_plan::{Logic, Sink};
use tailrace_tables_session::field::primary_key;
use tailrace_tables_session::limits::ROW_BYTES_MAX;

use super::keys::share_of;
use super::wiring::Link;
use super::{Chain, Record};
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Role};

impl<'a> Chain<'a> {
    /// It fails only when the scope is exhausted.
    #[inline]
    pub(super) fn pass(
        &mut self,
        at: usize,
        route: usize,
        mut record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        self.scope.spend(4)?;
        self.scope.spend_bytes(envelope.extras.encoded.len())?;
        for link in self.wiring.links[at].iter().filter(|link| link.route == route) {
            let is_needed = match envelope.role {
                Role::Tombstone => self.plan.operators[link.operator].properties.needs_tombstones,
                Role::Repeat(_) => self.plan.operators[link.operator].properties.needs_repeats,
                _ => true,
            };
            if !is_needed {
                continue;
            }
            if link.pipes.is_empty() {
                self.feed(link.operator, link.input, record, envelope);
                continue;
            }
            match self
                .packed(record, RECORD_BYTES_MAX.saturating_sub(envelope.extras.encoded.len()))
            {
                Ok(packed) => {
                    record.packed = Some(packed);
                    let share = self.share(link, record, envelope);
                    self.output.send(link.pipes.start + share, envelope, packed);
                }
                Err(fault) => self.reject(at, record.into(), envelope, &fault),
            }
        }
        Ok(())
    }

    /// Which of a link's pipes a record takes. Where its key has a fault, the receiver comes to the same
    /// and reports it.
    #[inline]
    fn share(&mut self, link: &Link, record: Record<'a>, envelope: &Envelope<'a>) -> usize {
        let (logic, pipes) = (&self.plan.operators[link.operator].logic, link.pipes.len());
        match (logic, logic.key(link.input)) {
            _ if pipes == 1 => 0,
            (_, key @ Some(_)) => {
                self.key(key, record, envelope).map_or(0, |key| share_of(key.bytes, pipes))
            }
            (Logic::Sink(Sink::Table { key_field: Some(field), .. }), _) => {
                let key = self.json(record, ROW_BYTES_MAX).and_then(|row| primary_key(row, field));
                key.map_or(0, |key| share_of(key.as_bytes(), pipes))
            }
            _ => envelope.lane as usize % pipes,
        }
    }

    /// For the outputs that one record has, by their numbers.
    #[inline]
    pub(super) fn pass_all(
        &mut self,
        at: usize,
        count: usize,
        output: impl Fn(&Self, usize) -> Result<(Value<'a>, Envelope<'a>), Fault>,
    ) -> Result<(), Fault> {
        (0..count).try_for_each(|number| {
            let passed = output(self, number)
                .and_then(|(value, envelope)| self.pass(at, 0, Record::new(value), &envelope));
            passed.map_err(|fault| format!("{fault}, after {number} of its {count} outputs"))
        })
    }

    /// Passes a withdrawal or a settlement on. Nothing tells where the records went that it means, so it
    /// takes every route, and goes to every task of an operator with a key.
    pub fn notify_next(&mut self, at: usize, notice: &Envelope<'a>) {
        for link in &self.wiring.links[at] {
            let next = &self.plan.operators[link.operator];
            if !next.properties.needs_withdrawals {
                continue;
            }
            if link.pipes.is_empty() {
                self.notify(link.operator, link.input, notice);
            } else if next.logic.is_keyed() {
                link.pipes.clone().for_each(|pipe| self.output.send(pipe, notice, &[]));
            } else {
                let pipe = link.pipes.start + notice.lane as usize % link.pipes.len();
                self.output.send(pipe, notice, &[]);
            }
        }
    }
}
