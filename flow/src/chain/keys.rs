//! The keys that group and pair records, and which task has each.

use tailrace_flow_logic::{Expression, Fault, Scope, Value};
use tailrace_tables_session::hash;
use tailrace_wire::limits::KEY_BYTES_MAX;

use super::{Chain, Record};
use crate::envelope::Envelope;

#[derive(Clone, Copy)]
pub(super) struct GroupKey<'a> {
    /// As this record has it.
    pub value: Value<'a>,
    /// Keys that are equal have the same, so a number and the text that spells it do.
    pub bytes: &'a [u8],
    /// The packed value, or nothing if `bytes` is that.
    pub spelling: &'a [u8],
}

impl<'a> GroupKey<'a> {
    #[inline]
    pub fn shown_with(self, spelling: &'a [u8], scope: &'a Scope) -> Result<Value<'a>, Fault> {
        if spelling == self.spelling {
            Ok(self.value)
        } else {
            spelled(self.bytes, spelling, scope)
        }
    }
}

pub(super) fn spelled<'a>(
    key: &'a [u8],
    spelling: &'a [u8],
    scope: &'a Scope,
) -> Result<Value<'a>, Fault> {
    Value::unpack(if spelling.is_empty() { key } else { spelling }, scope)
}

/// Which of an operator's tasks has this key of a record.
#[inline]
pub(super) fn share_of(key: &[u8], tasks: usize) -> usize {
    (hash(key) & 0xffff_ffff) as usize % tasks
}

impl<'a> Chain<'a> {
    #[inline]
    pub(super) fn key_bytes(&mut self, key: Value) -> Result<&'a [u8], Fault> {
        self.write(key, KEY_BYTES_MAX, Value::encode).map_err(|why| format!("its key: {why}"))
    }

    /// Without an expression, all records have the key null.
    #[inline]
    pub(super) fn key(
        &mut self,
        key: Option<&'a Expression>,
        record: Record<'a>,
        envelope: &Envelope<'a>,
    ) -> Result<GroupKey<'a>, Fault> {
        let Some(key) = key else {
            return Ok(GroupKey { value: Value::Null, bytes: b"null", spelling: &[] });
        };
        let value = self.evaluate(key, record, envelope)?;
        let value = value.canonical(self.scope)?;
        match value.identity(self.scope)?.filter(|_| !self.plan.has_typed_keys) {
            None => Ok(GroupKey { value, bytes: self.key_bytes(value)?, spelling: &[] }),
            Some(identity) => {
                let spelling = self.write(value, 2 * KEY_BYTES_MAX, Value::pack);
                let spelling = spelling.map_err(|why| format!("its key: {why}"))?;
                Ok(GroupKey { value, bytes: self.key_bytes(identity)?, spelling })
            }
        }
    }
}
