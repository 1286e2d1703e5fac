//! Signals as messages, so that a stop is an ordinary step of the main thread.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::Result;
use nix::libc;
use nix::sys::signal::{SigSet, Signal};

pub const STOP: [Signal; 2] = [Signal::SIGINT, Signal::SIGTERM];

/// Takes over `signals`. Call it before any other thread starts, so that all inherit the mask.
/// The sender lets the process signal itself.
pub fn catch(
    signals: impl IntoIterator<Item = Signal>,
) -> Result<(Sender<Signal>, Receiver<Signal>)> {
    let set = SigSet::from_iter(signals);
    set.thread_block()?;
    let (sender, receiver) = mpsc::channel();
    let forward = sender.clone();
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || while set.wait().is_ok_and(|signal| forward.send(signal).is_ok()) {})?;
    Ok((sender, receiver))
}

/// Whether whoever has started this process wants it to take no notice of the signal, as `nohup` does.
#[allow(unsafe_code)]
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with a null action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
