//! Why a request about a flow was refused.

tailrace_wire::service_refusals! {
    NO_SUCH_FLOW = 40, "the flow has been deleted";
    TOO_MANY_TASKS = 41, "that would pass the limit of 256 flows or 1,024 tasks in a cluster";
}
