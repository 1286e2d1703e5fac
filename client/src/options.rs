//! A client's settings as text, for the environment and for other languages.

use std::time::Duration;
use std::{env, fs};

use crate::{Builder, Client, Error, ErrorKind, Transport};

const DEFAULT_CLUSTER: &str = "127.0.0.1:7460";
/// Each is in the variable `TAILRACE_` and its name in capitals, as for the command.
const OF_THE_ENVIRONMENT: [&str; 9] = [
    "cluster",
    "ca",
    "token",
    "rdma_device",
    "rdma_port",
    "rdma_gid_index",
    "rdma_mtu",
    "rdma_traffic_class",
    "rdma_plaintext",
];

impl Builder {
    /// The settings that the command takes from the environment: `TAILRACE_CLUSTER`, `TAILRACE_CA`, `TAILRACE_TOKEN`
    /// and those of RDMA. `options` come before those, and are as for [`option`](Self::option).
    pub fn from_env(options: &[(&str, &str)]) -> Result<Self, Error> {
        let mut builder = Client::builder(DEFAULT_CLUSTER);
        for name in
            OF_THE_ENVIRONMENT.into_iter().filter(|name| options.iter().all(|(own, _)| own != name))
        {
            let variable = format!("TAILRACE_{}", name.to_uppercase());
            if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
                let set = builder.option(name, &value.to_string_lossy());
                builder =
                    set.map_err(|error| Error::new(error.kind(), format!("{variable}: {error}")))?;
            }
        }
        options.iter().try_fold(builder, |builder, (name, value)| builder.option(name, value))
    }

    /// Sets one of `cluster`, `transport`, `timeout_ms`, `ca` (a file's path), `token`, `token_file`, `rdma_device`,
    /// `rdma_port`, `rdma_gid_index`, `rdma_mtu`, `rdma_traffic_class` and `rdma_plaintext`.
    pub fn option(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let invalid = |text: String| Error::new(ErrorKind::Invalid, text);
        let unfit = || invalid(format!("{value:?} is no value for {name}"));
        // A token that is taken for a path stays out of the message.
        let file = || {
            fs::read(value)
                .map_err(|error| invalid(format!("cannot read the file of {name}: {error}")))
        };
        Ok(match (name, value) {
            ("cluster", _) => {
                self.cluster = value.into();
                self
            }
            ("transport", "auto") => self.transport(Transport::Auto),
            ("transport", "ring") => self.transport(Transport::Ring),
            ("transport", "tcp") => self.transport(Transport::Tcp),
            ("transport", "rdma") => self.transport(Transport::Rdma),
            ("transport", _) => {
                return Err(invalid(format!(
                    "{value:?} is no transport: choose auto, ring, tcp or rdma"
                )));
            }
            ("timeout_ms", _) => {
                self.timeout(Duration::from_millis(value.parse().map_err(|_| unfit())?))
            }
            ("ca", _) => self.ca(&file()?),
            ("token", _) => self.token(value),
            ("token_file", _) => self.token(&String::from_utf8_lossy(&file()?)),
            ("rdma_device", _) => self.rdma_device(value),
            ("rdma_port", _) => self.rdma_port(value.parse().map_err(|_| unfit())?),
            ("rdma_gid_index", _) => self.rdma_gid_index(value.parse().map_err(|_| unfit())?),
            ("rdma_mtu", _) => self.rdma_mtu(value.parse().map_err(|_| unfit())?),
            ("rdma_traffic_class", _) => {
                self.rdma_traffic_class(value.parse().map_err(|_| unfit())?)
            }
            ("rdma_plaintext", _) => match value.to_lowercase().as_str() {
                "1" | "true" | "yes" | "on" => self.rdma_plaintext(true),
                "0" | "false" | "no" | "off" => self.rdma_plaintext(false),
                _ => return Err(unfit()),
            },
            _ => return Err(invalid(format!("there is no option named {name:?}"))),
        })
    }
}
