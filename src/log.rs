//! Which lines are logged: by `-v`, or else by `RUST_LOG`.

use std::env;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const VARIABLE: &str = "RUST_LOG";
/// It is a prefix of all our crates' names.
const OWN: &str = "tailrace";

static FILTER: OnceLock<Targets> = OnceLock::new();

/// Call it once, before anything is logged.
pub fn choose(verbosity: u8) -> Result<()> {
    let own = |level| Targets::new().with_target(OWN, level);
    let filter = match (verbosity, env::var(VARIABLE).unwrap_or_default()) {
        (0, text) if text.is_empty() => own(Level::INFO),
        (0, text) => {
            let given: Targets = text.parse().map_err(|_| {
                anyhow!("{VARIABLE} is not like `debug` or `info,tailrace_flow=trace`")
            })?;
            // It may be set for another program, or be misspelt.
            let covers_own =
                given.default_level().is_some() || given.iter().any(|(target, _)| target == OWN);
            if covers_own { given } else { given.with_target(OWN, Level::INFO) }
        }
        (1, _) => own(Level::DEBUG),
        _ => own(Level::TRACE),
    };
    FILTER.get_or_init(|| filter);
    Ok(())
}

pub fn is_verbose() -> bool {
    filter()
        .iter()
        .map(|(_, level)| level)
        .chain(filter().default_level())
        .any(|level| level >= Level::DEBUG)
}

pub fn filter() -> Targets {
    FILTER.get().cloned().unwrap_or_default()
}

/// For a process that this one starts, so that it logs the same.
pub fn variable() -> (&'static str, String) {
    (VARIABLE, filter().to_string())
}

/// A client command's lines go straight to standard error.
pub fn start_for_client() {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time();
    let lines =
        lines.with_level(false).with_target(false).with_ansi(false).log_internal_errors(false);
    let _ = tracing_subscriber::registry().with(lines).with(filter()).try_init();
}
