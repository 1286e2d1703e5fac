//! A node's log. Lines go through a bounded queue, and are dropped if nobody drains standard error.

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

const LINES_MAX: usize = 1024;

/// To drop it writes what is left, if that can be done in a moment.
pub struct Log {
    pub dropped: ErrorCounter,
    _guard: WorkerGuard,
}

/// The time and the node. Under `tailrace dev` the lines of all nodes are mixed.
struct TimeAndNode(u32);

impl FormatTime for TimeAndNode {
    fn format_time(&self, line: &mut Writer) -> std::fmt::Result {
        SystemTime.format_time(line).and_then(|()| write!(line, " node {}", self.0))
    }
}

pub fn start(node: u32, json: bool) -> Log {
    let (writer, _guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LINES_MAX).finish(std::io::stderr());
    let dropped = writer.error_counter();
    // Its own complaints would go straight to standard error, from any thread.
    let lines = fmt::layer().with_writer(writer).with_ansi(false).log_internal_errors(false);
    let lines = match json {
        true => lines.json().flatten_event(true).with_thread_names(true).boxed(),
        false if crate::log::is_verbose() => {
            lines.with_target(false).with_timer(TimeAndNode(node)).boxed()
        }
        false => lines.with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(crate::log::filter()).init();
    Log { dropped, _guard }
}
