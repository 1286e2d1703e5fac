//! A flow's operators, and what feeds each.

use serde::Serialize;
use tailrace_flow_plan::{Logic, Operator, Origin, Plan, Sink, Source};

/// What [`Flow::layout`](super::Flow::layout) gives.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FlowLayout {
    /// All of them.
    pub operators: Vec<OperatorInfo>,
    /// The name of the stream for the records that the flow fails on.
    pub errors_stream: String,
}

/// One operator of a flow.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// As the file gives it.
    pub name: String,
    /// Such as `source` or `aggregate`.
    pub kind: &'static str,
    /// The names of the operators that feed it.
    pub inputs: Vec<String>,
    /// The stream that a source reads or a sink writes.
    pub stream: Option<String>,
    /// Or the table.
    pub table: Option<String>,
}

impl FlowLayout {
    pub(super) fn of(plan: &Plan) -> Self {
        let describe = |Operator { name, logic, inputs, .. }: &Operator| {
            let (stream, table) = match logic {
                Logic::Source(Source { origin: Origin::Stream(name), .. })
                | Logic::Sink(Sink::Stream(name, _)) => (Some(name.clone()), None),
                Logic::Source(Source { origin: Origin::Table(name), .. })
                | Logic::Sink(Sink::Table { name, .. }) => (None, Some(name.clone())),
                _ => (None, None),
            };
            let inputs =
                inputs.iter().map(|input| plan.operators[input.operator].name.clone()).collect();
            OperatorInfo { name: name.clone(), kind: logic.kind(), inputs, stream, table }
        };
        Self {
            operators: plan.operators.iter().map(describe).collect(),
            errors_stream: plan.errors_stream(),
        }
    }
}
