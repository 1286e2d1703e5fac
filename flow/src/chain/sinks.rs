//! Sinks. A table's remembers which record wrote each row last, and its time, if that can be withdrawn.

use tailrace_flow_logic::{Expression, Fault, Value};
use tailrace_tables_session::field::primary_key;
use tailrace_tables_session::limits::ROW_BYTES_MAX;
use tailrace_wire::limits::{KEY_BYTES_MAX, VALUE_BYTES_MAX};
use tailrace_wire::record::{Draft, Extras};
use zerocopy::{FromBytes, IntoBytes};

use super::{Chain, Record};
use crate::contributions::{Contribution, Member};
use crate::envelope::{Envelope, Role};
use crate::output::RowChange;
use crate::state::Touched;
use crate::store::FOR_EVER;

impl<'a> Chain<'a> {
    #[inline]
    pub(super) fn write_record(
        &mut self,
        at: usize,
        key: Option<&'a Expression>,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let key = match key.map(|key| self.evaluate(key, record, envelope)).transpose()? {
            None => envelope.key,
            Some(Value::Null) => None,
            Some(Value::Text(text)) if text.len() <= KEY_BYTES_MAX => Some(text.as_bytes()),
            Some(time @ (Value::Time(_) | Value::Span(_))) => {
                let quoted = self.key_bytes(time)?;
                Some(&quoted[1..quoted.len() - 1])
            }
            Some(other) => Some(self.key_bytes(other)?),
        };
        // A null value stays one, unless an operator has made something else of it.
        let is_null = envelope.extras.is_null && matches!(record.value, Value::Null);
        let extras = Extras { is_null, ..envelope.extras };
        let value =
            if is_null { &[] } else { self.json(record, VALUE_BYTES_MAX - extras.encoded.len())? };
        self.output.record(Draft { stream: self.wiring.sinks[at], key, value, extras });
        Ok(())
    }

    pub(super) fn write_row(
        &mut self,
        at: usize,
        key_field: Option<&str>,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<(), Fault> {
        let row = self.json(record, ROW_BYTES_MAX)?;
        if let Some(key_field) = key_field.filter(|_| self.plan.operators[at].remembers()) {
            let key = primary_key(row, key_field)?;
            let last = self.state.contributions.members(FOR_EVER, key.as_bytes(), 0).next();
            // It has the row still, or a later window has.
            if let (Role::Repeat(_), Some(last)) = (envelope.role, last)
                && let Some(time) = self.state.store.get(FOR_EVER, &last.entry_key(key.as_bytes()))
                && i64::read_from_bytes(time).is_ok_and(|time| time >= envelope.time)
            {
                return Ok(());
            }
            // The table refuses a longer one.
            if key.len() <= KEY_BYTES_MAX {
                self.note_writer(key.as_bytes(), last, envelope)?;
            }
        }
        self.output.row(RowChange::Put(row.into()));
        Ok(())
    }

    fn note_writer(
        &mut self,
        key: &[u8],
        last: Option<Member>,
        envelope: &Envelope,
    ) -> Result<(), Fault> {
        let writer = envelope.role.id();
        let is_known =
            last.is_some() || self.state.touched.remove(&(FOR_EVER, key.into())).is_some();
        self.pay_for(key.len(), is_known || writer.is_none() || self.has_room())?;
        let state = &mut *self.state;
        if let Some(member) = last {
            let contribution = Contribution { member, pane: FOR_EVER, key: key.into() };
            state.contributions.remove(&mut state.store, &contribution);
        }
        if let Some(id) = writer {
            state.contributions.insert(
                &mut state.store,
                (0, id),
                (FOR_EVER, key),
                envelope.time.as_bytes(),
            );
        }
        Ok(())
    }

    /// Takes a withdrawal or a settlement. A row that is withdrawn is deleted, unless the same change
    /// writes it again.
    pub fn notify_table(&mut self, role: Role) {
        for contribution in
            role.id().map(|id| self.state.contributions.of(0, id)).unwrap_or_default()
        {
            self.state.contributions.remove(&mut self.state.store, &contribution);
            if let Role::Withdrawal(_) = role {
                let row = (FOR_EVER, Box::from(&*contribution.key));
                self.state.touched.insert(row, Touched { before: None, time: 0 });
            }
        }
    }
}
