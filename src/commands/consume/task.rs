//! The command that runs for one record. Nothing of the record goes into the command's text.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;
use tailrace_client::Job;
use tailrace_text::json_record::Printed;

/// Linux takes no variable of 128 KiB or more.
const VARIABLE_BYTES_MAX: usize = 127 << 10;

/// A name without its prefix, and the value if there is one.
type Variable = (&'static str, Option<Vec<u8>>);

pub struct Task(Child);

impl Task {
    /// It has a process group of its own, so that a signal reaches all that it has started, and only once.
    #[allow(unsafe_code)]
    pub fn start(text: &str, group: &str, job: &Job) -> Result<Self> {
        let mut input = File::from(memfd_create("value", MFdFlags::MFD_CLOEXEC)?);
        input.write_all(job.value())?;
        input.rewind()?;
        let mut command = Command::new("sh");
        command.args(["-c", text]).stdin(input).process_group(0);
        for (name, value) in variables(group, job)? {
            let name = format!("TAILRACE_{name}");
            match value.filter(|value| !value.contains(&0) && value.len() <= VARIABLE_BYTES_MAX) {
                Some(value) => command.env(name, OsStr::from_bytes(&value)),
                None => command.env_remove(name),
            };
        }
        // SAFETY: between fork and exec, the closure makes two system calls that take no lock and allocate nothing.
        unsafe {
            command.pre_exec(|| {
                set_pdeathsig(Signal::SIGKILL)?;
                Ok(SigSet::empty().thread_set_mask()?)
            });
        }
        command.spawn().map(Self).context("cannot start sh")
    }

    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Call it only while the command has not been waited for. One that has tried to read the terminal is stopped.
    pub fn signal(&self, signal: Signal) {
        let group = Pid::from_raw(self.0.id() as i32);
        _ = killpg(group, signal).and_then(|()| killpg(group, Signal::SIGCONT));
    }
}

fn variables(group: &str, job: &Job) -> Result<[Variable; 9]> {
    let text = |text: &dyn ToString| Some(text.to_string().into_bytes());
    let headers = job.headers().next().map(|_| Printed::from(job.as_record()).headers_as_json());
    Ok([
        ("STREAM", text(&job.stream().name())),
        ("GROUP", text(&group)),
        ("OFFSET", text(&job.offset())),
        ("POSITION", text(&job.position())),
        ("TIMESTAMP", text(&humantime::format_rfc3339_nanos(job.timestamp()))),
        ("ATTEMPT", text(&job.attempt())),
        ("KEY", job.key().map(<[u8]>::to_vec)),
        ("KEY_BASE64", job.key().map(|key| BASE64_STANDARD.encode(key).into())),
        ("HEADERS", headers.transpose()?),
    ])
}
