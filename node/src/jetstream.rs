//! A node's way to NATS JetStream, if it was built with one.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use tailrace_control::BlackBoxes;
use tailrace_dataplane::Adapter;
use tailrace_wire::BlackBox;
use tailrace_wire::black_box::Login;

pub const IS_BUILT_IN: bool = cfg!(feature = "jetstream");

cfg_select! {
    feature = "jetstream" => {
        use tailrace_jetstream::{create, delete, serve};
    }
    _ => {
        const ABSENT: &str = "the node was built without JetStream. Build all with `--features jetstream`";

        fn create(_: &BlackBox, _: &[Login], _: Duration) -> Result<usize, &'static str> {
            Err(ABSENT)
        }

        fn delete(_: &BlackBox, _: &[Login], _: Duration) -> Result<(), &'static str> {
            Err(ABSENT)
        }

        fn serve(_: &BlackBox, _: &[Login], _: UnixStream) {}
    }
}

#[derive(Debug)]
pub struct JetStream(pub Vec<Login>);

impl Adapter for JetStream {
    fn serve(&self, black_box: &BlackBox, link: UnixStream) {
        serve(black_box, &self.0, link);
    }
}

impl BlackBoxes for JetStream {
    fn create(&self, black_box: &BlackBox, timeout: Duration) -> Result<usize, String> {
        create(black_box, &self.0, timeout).map_err(|error| error.to_string())
    }

    fn delete(&self, black_box: &BlackBox, timeout: Duration) -> Result<(), String> {
        delete(black_box, &self.0, timeout).map_err(|error| error.to_string())
    }
}
