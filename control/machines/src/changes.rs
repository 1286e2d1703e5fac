//! What a node's log says when the node's own standing changes.

use tailrace_wire::control::ControlStatus;
use tailrace_wire::time::describe_skew;

use crate::Output;

pub(crate) fn tell(earlier: &ControlStatus, later: &ControlStatus) -> Vec<Output> {
    let mut lines = Vec::new();
    match (earlier.disk_full, later.disk_full) {
        (false, true) => lines.push(Output::Warn(
            "this node's disk is full. Trim a stream, delete other data, or free 100 MiB there"
                .into(),
        )),
        (true, false) => lines.push(Output::Note("this node's disk has room again".into())),
        _ => {}
    }
    let skew =
        |control_status: &ControlStatus| control_status.clock_skew_ms.and_then(describe_skew);
    if let (None, Some(skew)) = (skew(earlier), skew(later)) {
        lines.push(Output::Warn(format!("this node: {skew}")));
    }
    let is_known = |work| earlier.memory.unfit.iter().any(|&(known, _)| known == work);
    if later.memory.unfit.iter().any(|&(work, _)| !is_known(work)) {
        lines.push(Output::Warn(
            "some work does not fit this node's memory. `tailrace status` names it, and the remedy"
                .into(),
        ));
    }
    lines
}
