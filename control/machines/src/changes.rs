//! What a node's log says when the node's own standing changes.

use tailrace_wire::control::Standing;
use tailrace_wire::time::describe_skew;

use crate::Output;

pub(crate) fn tell(earlier: &Standing, later: &Standing) -> Vec<Output> {
    let mut lines = Vec::new();
    match (earlier.disk_full, later.disk_full) {
        (false, true) => lines.push(Output::Warn(
            "this node's disk is full. Trim a stream, drop a table, or free 100 MiB there".into(),
        )),
        (true, false) => lines.push(Output::Note("this node's disk has room again".into())),
        _ => {}
    }
    let skew = |standing: &Standing| standing.clock_skew_ms.and_then(describe_skew);
    if let (None, Some(skew)) = (skew(earlier), skew(later)) {
        lines.push(Output::Warn(format!("this node: {skew}")));
    }
    let is_new = |work: &&_| !earlier.memory.unfit.iter().any(|(known, _)| known == *work);
    for work in later.memory.unfit.iter().map(|(work, _)| work).filter(is_new) {
        lines.push(Output::Warn(format!(
            "{work} does not fit this node's memory. Raise `memory`, add a node, or drop a table"
        )));
    }
    lines
}
