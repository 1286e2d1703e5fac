//! An aggregate's cells over records that can be withdrawn.
//!
//! Each total depends only on the records that are in it, and never on those that have come and gone. So
//! sums are kept without rounding, and a least or greatest has all its candidates.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use fsum::FSum;
use tailrace_flow_logic::Value::{Float, Integer, Null};
use tailrace_flow_logic::{Fault, Value};

use super::cells::{Kept, put_cell, take_cell};
use super::folds::Merge;

/// No number of such summands that fits in memory can overflow.
const INTEGER_BITS_MAX: u32 = 90;
const FLOAT_MAX: f64 = 1e290;

/// With the name of its value.
pub(super) type Cell<'a> = (&'a str, Merge, Value<'a>);

pub(crate) struct Totals {
    spellings: BTreeMap<Box<[u8]>, u32>,
    cells: Vec<Total>,
}

enum Total {
    Sum { integers: (u32, i128), floats: (u32, FSum) },
    Extreme(Ordering, BTreeMap<Candidate, u32>),
    Set(BTreeMap<Box<str>, u32>),
}

/// A cell, in the order of its value.
#[derive(PartialEq, Eq)]
struct Candidate(Box<[u8]>);

impl Candidate {
    fn value(&self) -> Value<'_> {
        take_cell(&mut &*self.0).unwrap_or(Null)
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.value().order(other.value()).unwrap_or(Ordering::Equal);
        order.then_with(|| self.0.cmp(&other.0))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u32>, key: K, change: i32) {
    match counts.entry(key) {
        Entry::Occupied(last) if change < 0 && *last.get() == 1 => drop(last.remove()),
        entry => {
            let count = entry.or_default();
            *count = count.wrapping_add_signed(change);
        }
    }
}

/// Refuses a cell that a sum could not hold exactly.
pub(super) fn check_size(merge: Merge, cell: Value) -> Result<(), Fault> {
    let is_too_large = match cell {
        Integer(number) => number.unsigned_abs() >> INTEGER_BITS_MAX != 0,
        Float(number) => number.abs() > FLOAT_MAX,
        _ => false,
    };
    match merge == Merge::Add && is_too_large {
        true => Err("a number is too large to be added and taken back exactly".into()),
        false => Ok(()),
    }
}

impl Totals {
    pub fn new(merges: &[Merge]) -> Self {
        let total = |merge: &Merge| match *merge {
            Merge::Add => Total::Sum { integers: (0, 0), floats: (0, FSum::new()) },
            Merge::Extreme(wanted) => Total::Extreme(wanted, BTreeMap::new()),
            Merge::Set => Total::Set(BTreeMap::new()),
        };
        Self { spellings: BTreeMap::new(), cells: merges.iter().map(total).collect() }
    }

    pub fn add(&mut self, kept: &[u8]) {
        self.change(kept, 1);
    }

    pub fn subtract(&mut self, kept: &[u8]) {
        self.change(kept, -1);
    }

    /// What cannot be read counts as null, both ways.
    fn change(&mut self, kept: &[u8], sign: i32) {
        let Kept { spelling, mut body, .. } = Kept::take(kept).unwrap_or_default();
        count(&mut self.spellings, spelling.into(), sign);
        for total in &mut self.cells {
            match (total, take_cell(&mut body).unwrap_or(Null)) {
                (_, Null) => {}
                (Total::Sum { integers: (count, sum), .. }, Integer(number)) => {
                    *count = count.wrapping_add_signed(sign);
                    *sum = sum.wrapping_add(number.wrapping_mul(sign.into()));
                }
                (Total::Sum { floats: (count, sum), .. }, number) => {
                    *count = count.wrapping_add_signed(sign);
                    sum.add(f64::from(sign) * number.as_float().unwrap_or_default());
                }
                (Total::Set(elements), Value::Text(element)) => {
                    count(elements, element.into(), sign)
                }
                (Total::Set(_), _) => {}
                (Total::Extreme(_, candidates), value) => {
                    let mut cell = Vec::new();
                    put_cell(&mut cell, value);
                    count(candidates, Candidate(cell.into()), sign);
                }
            }
        }
    }

    pub(super) fn spelling(&self) -> &[u8] {
        let all = self.spellings.keys().map(|spelling| &**spelling);
        all.reduce(super::cells::shown).unwrap_or_default()
    }

    pub(super) fn sets(&self) -> impl Iterator<Item = &BTreeMap<Box<str>, u32>> {
        self.cells.iter().filter_map(|total| {
            if let Total::Set(elements) = total { Some(elements) } else { None }
        })
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = Result<Value<'_>, Fault>> {
        self.cells.iter().map(|total| match total {
            Total::Set(_) | Total::Sum { integers: (0, _), floats: (0, _) } => Ok(Null),
            Total::Sum { integers: (_, sum), floats: (0, _) } => Ok(Integer(*sum)),
            // Adding zero turns a negative zero, which depends on the history, into zero.
            Total::Sum { integers: (_, sum), floats: (_, floats) } => {
                Value::float(floats.clone().add(*sum as f64).value() + 0.0)
            }
            Total::Extreme(wanted, candidates) => {
                let mut all = candidates.keys();
                let best = if *wanted == Ordering::Less { all.next() } else { all.next_back() };
                Ok(best.map_or(Null, Candidate::value))
            }
        })
    }
}
