//! What an argument is to the folds that do not keep it as it is: text, so that it fits a cell and sorts by its bytes.
//!
//! ```text
//! first, last, collect   │ @ │ time: 16 │ position: 16 │ packed value … │    in hexadecimal
//! count_distinct         the value as a key, or if that is long │ # │ digest: 32 │
//! percentile             its bucket, in decimal
//! ```

use std::io::Write;

use tailrace_flow_logic::{Bucket, Fault, Value};
use tailrace_flow_plan::{Contents, Fold};
use tailrace_wire::Position;
use tailrace_wire::limits::KIB;
use zerocopy::IntoBytes;

use super::Chain;
use super::cells::ORDER_BYTES;
use super::folds::summand;
use crate::batch::RECORD_BYTES_MAX;
use crate::envelope::{Envelope, Id};

/// An element is in an entry's key.
const COLLECTED_BYTES_MAX: usize = 16 * KIB;

impl<'a> Chain<'a> {
    /// What orders two records of one time. It is 0 where positions depend on more than the input.
    #[inline]
    pub(super) fn firm_position(&self, at: usize, envelope: &Envelope) -> Position {
        let properties = &self.plan.operators[at].properties;
        match properties.takes {
            Contents::Rows => Position(0),
            Contents::Events if properties.is_ordered => envelope.position,
            _ => envelope.descent.map_or(Position(0), |_| envelope.position),
        }
    }

    /// Null stays null, and so does the argument of any other fold.
    #[inline]
    pub(super) fn element(
        &mut self,
        at: usize,
        fold: Fold,
        argument: Value<'a>,
        envelope: &Envelope,
    ) -> Result<Value<'a>, Fault> {
        match fold {
            Fold::Count | Fold::Sum | Fold::Min | Fold::Max | Fold::Mean => Ok(argument),
            _ if matches!(argument, Value::Null) => Ok(argument),
            _ => self.spell_element(at, fold, argument, envelope),
        }
    }

    fn spell_element(
        &mut self,
        at: usize,
        fold: Fold,
        argument: Value<'a>,
        envelope: &Envelope,
    ) -> Result<Value<'a>, Fault> {
        let position = self.firm_position(at, envelope);
        let (text, scope) = (&mut *self.scratch, self.scope);
        text.clear();
        match fold {
            Fold::Percentile { .. } => {
                let number = summand(argument)
                    .map_err(|why| why.replace("be added up", "have a percentile"))?;
                text.extend(
                    itoa::Buffer::new()
                        .format(Bucket::of(number.as_float().unwrap_or_default()).0)
                        .bytes(),
                );
            }
            Fold::CountDistinct if let Value::Integer(number @ 0..=0xffff_ffff_ffff) = argument => {
                return scope.text(itoa::Buffer::new().format(number as u64)).map(Value::Text);
            }
            Fold::CountDistinct => {
                let value = argument.canonical(scope)?;
                value.identity(scope)?.unwrap_or(value).encode(text, RECORD_BYTES_MAX)?;
                if text.len() > ORDER_BYTES {
                    let digest = Id::of(&[text]);
                    text.clear();
                    text.push(b'#');
                    text.extend(digest.as_bytes().iter().flat_map(|byte| {
                        [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)])
                    }));
                }
            }
            _ => {
                _ = write!(text, "@{:016x}{:016x}", envelope.time ^ i64::MIN, position.0);
                argument.pack_as_text(
                    text,
                    if fold == Fold::Collect { COLLECTED_BYTES_MAX } else { RECORD_BYTES_MAX },
                )?;
            }
        }
        scope.text(str::from_utf8(text).expect("JSON is text")).map(Value::Text)
    }
}
