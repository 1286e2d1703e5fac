//! `tailrace node`

mod log;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use tailrace_node::{End, Node, Options};

use crate::signals;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster's config, the same on every node
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Which node of the config this is
    #[arg(long, value_name = "N")]
    id: u32,
    /// Write the log as one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // Once the file has been replaced, the kernel no longer tells its name.
    let program = env::current_exe()?;
    match serve(arguments, &program)? {
        End::Restart => Err(Command::new(&program).args(env::args_os().skip(1)).exec())
            .with_context(|| format!("cannot start {} again", program.display())),
        End::Stopped | End::Removed => Ok(()),
    }
}

fn serve(arguments: &Arguments, program: &Path) -> Result<End> {
    tailrace_node::share_heap_if_addresses_are_limited();
    // A write past `ulimit -f` then fails like any other.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (_, signals) = signals::catch(signals::STOP)?;
    let log = log::start(arguments.id, arguments.json);
    abort_on_panic();
    let dropped = log.dropped.clone();
    let options = Options {
        program: Some(program.into()),
        dropped_log_lines: Arc::new(move || dropped.dropped_lines()),
    };
    let node = Node::start(&arguments.config, arguments.id, options)?;
    let stopper = node.stopper();
    thread::Builder::new()
        .name("stopper".into())
        .spawn(move || signals.iter().for_each(|_| stopper.stop()))?;
    node.wait()
}

/// A node whose invariant is broken must neither go on nor stop as if it were sound.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
