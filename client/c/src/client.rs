//! Connecting, naming streams, and the descriptor for a program's event loop.

use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use ::tailrace_client::{Builder, Client, Stream, Transport};

use crate::arguments::{TAILRACE_CREATE, array, check_flags, given, put, text};
use crate::status::tailrace_status::{self, TAILRACE_AGAIN, TAILRACE_OK, TAILRACE_OTHER};
use crate::status::{Failure, free, guard};

/// cbindgen:ignore
const OPTIONS_MAX: usize = 64;

/// A connection to a cluster.
pub struct tailrace_client {
    pub(crate) client: Client,
    bell: Arc<Bell>,
    seen_news: Mutex<u64>,
}

/// A stream, for any client of the same cluster.
pub struct tailrace_stream(pub(crate) Stream);

/// A setting: cluster, transport, timeout_ms, ca, token, token_file, or one of RDMA's.
#[repr(C)]
pub struct tailrace_option {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// A waker that makes a descriptor readable.
struct Bell {
    sender: UnixStream,
    receiver: UnixStream,
}

impl Bell {
    fn new() -> io::Result<Self> {
        let (sender, receiver) = UnixStream::pair()?;
        sender.set_nonblocking(true).and(receiver.set_nonblocking(true))?;
        Ok(Self { sender, receiver })
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        _ = (&self.sender).write(&[0]);
    }
}

/// Connects. What the options leave open comes from TAILRACE_CLUSTER, TAILRACE_CA and TAILRACE_TOKEN, as for the command.
/// With a `count` of 0, `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_connect(
    options: *const tailrace_option,
    count: usize,
    client: Option<&mut MaybeUninit<*mut tailrace_client>>,
) -> tailrace_status {
    guard(|| {
        let output = given(client, "client")?;
        // SAFETY: the caller's promise, for the array and for the text in it.
        let options = unsafe {
            let pair = |option: &tailrace_option| {
                Ok((
                    text(option.name, "an option's name")?,
                    text(option.value, "an option's value")?,
                ))
            };
            array(options, count, "options", OPTIONS_MAX)?
                .iter()
                .map(pair)
                .collect::<Result<Vec<_>, Failure>>()
        };
        let client = Builder::from_env(&options?)?.connect()?;
        let bell = Bell::new().map_err(|error| {
            Failure::new(TAILRACE_OTHER, format!("cannot make a descriptor: {error}"))
        })?;
        put(output, tailrace_client { client, bell: bell.into(), seen_news: 0.into() });
        Ok(TAILRACE_OK)
    })
}

/// The connection ends once the handles that were made with it have been freed too.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_client_free(client: Option<Box<tailrace_client>>) {
    free(client);
}

/// "ring", "rdma" or "tcp": the transport in use now. For a null client it is "".
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_transport(client: Option<&tailrace_client>) -> *const c_char {
    let mut name = c"";
    guard(|| {
        name = match given(client, "client")?.client.transport() {
            Transport::Ring => c"ring",
            Transport::Rdma => c"rdma",
            _ => c"tcp",
        };
        Ok(TAILRACE_OK)
    });
    name.as_ptr()
}

/// The descriptor to poll for reading, after tailrace_arm(). Do not read or close it. For a null client it is -1.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_descriptor(client: Option<&tailrace_client>) -> c_int {
    client.map_or(-1, |client| client.bell.receiver.as_raw_fd())
}

/// Call it before sleeping, once each call that you wait for has returned TAILRACE_AGAIN. It never blocks.
/// Only one thread may arm a client, and poll its descriptor.
///
/// After TAILRACE_OK the descriptor becomes readable when one of those calls may be able to go on.
/// TAILRACE_AGAIN says that this is so already: make them again instead of sleeping.
#[unsafe(no_mangle)]
pub extern "C" fn tailrace_arm(client: Option<&tailrace_client>) -> tailrace_status {
    guard(|| {
        let tailrace_client { client, bell, seen_news } = given(client, "client")?;
        while (&bell.receiver).read(&mut [0; 64]).is_ok_and(|bytes| bytes == 64) {}
        let (waker, mut seen) =
            (Waker::from(bell.clone()), seen_news.lock().expect("no holder panics"));
        let has_news = client.poll_news(&mut Context::from_waker(&waker), &mut seen).is_ready();
        Ok(if has_news { TAILRACE_AGAIN } else { TAILRACE_OK })
    })
}

/// Finds a stream. It takes the flag TAILRACE_CREATE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tailrace_stream_open(
    client: Option<&tailrace_client>,
    name: *const c_char,
    flags: u32,
    stream: Option<&mut MaybeUninit<*mut tailrace_stream>>,
) -> tailrace_status {
    guard(|| {
        let (client, output) = (&given(client, "client")?.client, given(stream, "stream")?);
        // SAFETY: the caller's promise.
        let name = unsafe { text(name, "name") }?;
        check_flags(flags, TAILRACE_CREATE)?;
        put(
            output,
            tailrace_stream(if flags == 0 {
                client.stream(name)
            } else {
                client.create_stream(name)
            }?),
        );
        Ok(TAILRACE_OK)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tailrace_stream_free(stream: Option<Box<tailrace_stream>>) {
    free(stream);
}
