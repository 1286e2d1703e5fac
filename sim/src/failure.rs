//! The ways in which a run can fail.

use std::fmt;

use tailrace_history::{Violation, groups, tables};
use tailrace_wire::Malformed;

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Promise(Violation),
    Table(tables::Violation),
    Group(groups::Violation),
    /// What Kafka's clients were told is wrong.
    Kafka(String),
    Transaction(String),
    /// A call on a table or a group has failed in a way that no fault explains.
    Call(tailrace_client_machines::Failure),
    /// A flow has not written what it should.
    Flow(String),
    /// Records were given up that the faults do not account for.
    Gap(String),
    /// This did not happen after the faults had stopped.
    Liveness(&'static str),
    Replicas(String),
    /// One machine took another's message for a bad one.
    Protocol(Malformed),
    Panic(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Promise(violation) => violation.fmt(formatter),
            Self::Table(violation) => violation.fmt(formatter),
            Self::Group(violation) => violation.fmt(formatter),
            Self::Kafka(text) | Self::Transaction(text) => text.fmt(formatter),
            Self::Call(failure) => write!(formatter, "a call has failed: {failure:?}"),
            Self::Flow(text) => write!(formatter, "a flow is wrong: {text}"),
            Self::Gap(gap) => write!(formatter, "a gap without cause: {gap}"),
            Self::Liveness(what) => write!(formatter, "the faults stopped, and yet not: {what}"),
            Self::Replicas(sums) => write!(formatter, "replicas are not whole and alike: {sums}"),
            Self::Protocol(malformed) => write!(formatter, "a message was refused: {malformed}"),
            Self::Panic(text) => write!(formatter, "a panic: {text}"),
        }
    }
}
