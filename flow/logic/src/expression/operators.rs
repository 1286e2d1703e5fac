//! The operators with two sides, and their signs.

use std::cmp::Ordering;

use cel::common::ast::operators as names;

use super::Absent;
use crate::{Fault, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    /// Whether it is `==`, and not `!=`.
    Equal(bool),
    /// The order, and whether the sides are to have it or not to.
    Order(Ordering, bool),
    In,
    Index(Absent),
}

use Operator::*;

const ALL: [(&str, Operator); 14] = [
    (names::ADD, Add),
    (names::SUBSTRACT, Subtract),
    (names::MULTIPLY, Multiply),
    (names::DIVIDE, Divide),
    (names::MODULO, Remainder),
    (names::EQUALS, Equal(true)),
    (names::NOT_EQUALS, Equal(false)),
    (names::LESS, Order(Ordering::Less, true)),
    (names::GREATER_EQUALS, Order(Ordering::Less, false)),
    (names::GREATER, Order(Ordering::Greater, true)),
    (names::LESS_EQUALS, Order(Ordering::Greater, false)),
    (names::IN, In),
    (names::INDEX, Index(Absent::Fault)),
    (names::INDEX, Index(Absent::Null)),
];

impl Operator {
    pub fn named(name: &str, absent: Absent) -> Option<Self> {
        let (_, operator) = ALL.iter().find(|(listed, _)| *listed == name)?;
        Some(if let Index(_) = operator { Index(absent) } else { *operator })
    }

    #[cold]
    pub fn misfit(self, left: Value, right: Value) -> Fault {
        let (name, _) = ALL.iter().find(|(_, listed)| *listed == self).expect("all are listed");
        let sign = name.replace(['_', '@'], "");
        format!("`{sign}` does not take {} and {}", left.kind(), right.kind())
    }
}
