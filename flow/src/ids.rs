//! The ids of flows.

tailrace_wire::ids! {
    /// A flow. From 1, and never reused.
    FlowId(u64);
    /// One definition of a flow: one more than its offset. Higher for each later one; 0 is "none".
    Revision(u64);
    /// A task of a flow, through all its epochs. Never reused.
    TaskId(u64);
}
