//! The buckets of a percentile's sketch, which are DDSketch's (Masson et al., VLDB 2019).
//!
//! A sketch is a count for each bucket, and no two buckets are ever merged. So it does not depend on the order of its numbers, and a
//! number can be taken out again.

use std::sync::LazyLock;

use sketches_ddsketch::Config;

use crate::{Fault, Value};

/// Together they stay below 1%.
const BUCKET_ERROR: f64 = 0.004;
const ROUNDING_ERROR: f64 = 0.005;
/// No float's key is so far from zero.
const KEY_MAX: i32 = 100_000;
/// It gives all buckets the same number of digits.
const ZERO: i32 = 500_000;

static MAPPING: LazyLock<Config> =
    LazyLock::new(|| Config::new(BUCKET_ERROR, u32::MAX, f64::MIN_POSITIVE));

/// Buckets are in the order of their numbers, and so are their decimal spellings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bucket(pub i32);

impl Bucket {
    pub fn of(number: f64) -> Self {
        let distance = if number == 0.0 { 0 } else { KEY_MAX + MAPPING.key(number.abs()) };
        Self(if number < 0.0 { ZERO - distance } else { ZERO + distance })
    }

    /// The number with the fewest digits that may stand for all in it. So a small integer stands for itself.
    pub fn value(self) -> Result<Value<'static>, Fault> {
        let distance = self.0.saturating_sub(ZERO);
        let size = if distance == 0 {
            0.0
        } else {
            MAPPING.value(distance.saturating_abs() - KEY_MAX).min(f64::MAX)
        };
        let mut rounded =
            (0..3).filter_map(|decimals| format!("{size:.decimals$e}").parse::<f64>().ok());
        let size =
            rounded.find(|short| (short - size).abs() <= size * ROUNDING_ERROR).unwrap_or(size);
        match size.copysign(distance.into()) {
            whole if whole.fract() == 0.0 && size < 1e15 => Ok(Value::Integer(whole as i128)),
            number => Value::float(number),
        }
    }
}
