//! A node's way to NATS JetStream, if it was built with one.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use tailrace_control::ExternalStores;
use tailrace_dataplane::Adapter;
use tailrace_wire::ExternalStore;
use tailrace_wire::external_store::Login;

pub const IS_BUILT_IN: bool = cfg!(feature = "jetstream");

cfg_select! {
    feature = "jetstream" => {
        use tailrace_jetstream::{create, delete, serve};
    }
    _ => {
        const ABSENT: &str = "the node was built without JetStream. Build all with `--features jetstream`";

        fn create(_: &ExternalStore, _: &[Login], _: Duration) -> Result<usize, &'static str> {
            Err(ABSENT)
        }

        fn delete(_: &ExternalStore, _: &[Login], _: Duration) -> Result<(), &'static str> {
            Err(ABSENT)
        }

        fn serve(_: &ExternalStore, _: &[Login], _: UnixStream) {}
    }
}

#[derive(Debug)]
pub struct JetStream(pub Vec<Login>);

impl Adapter for JetStream {
    fn serve(&self, external_store: &ExternalStore, link: UnixStream) {
        serve(external_store, &self.0, link);
    }
}

impl ExternalStores for JetStream {
    fn create(&self, external_store: &ExternalStore, timeout: Duration) -> Result<usize, String> {
        create(external_store, &self.0, timeout).map_err(|error| error.to_string())
    }

    fn delete(&self, external_store: &ExternalStore, timeout: Duration) -> Result<(), String> {
        delete(external_store, &self.0, timeout).map_err(|error| error.to_string())
    }
}
