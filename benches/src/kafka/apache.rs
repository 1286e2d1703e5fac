//! Three brokers of Apache Kafka on loopback, with two copies of each record and no sync.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use tailrace_harness::{Ports, Process, await_value};
use tempfile::TempDir;

use crate::product::output_of;

const CLUSTER_ID: &str = "dGFpbHJhY2UtYmVuY2hlcw";

pub(super) struct Apache {
    pub bootstrap: String,
    /// These are dropped in this order.
    _running: (Vec<Process>, TempDir, Ports),
}

impl Apache {
    pub fn start(home: &Path, parent: &Path) -> Result<Self> {
        let (dir, ports) = (tempfile::tempdir_in(parent)?, Ports::claim()?);
        let voters = [0, 1, 2].map(|id| format!("{id}@{}", ports.address(3 + id))).join(",");
        let start = |id: u16| {
            let (config, data) =
                (dir.path().join(format!("{id}.properties")), dir.path().join(id.to_string()));
            let settings = format!(
                "node.id={id}\nprocess.roles=broker,controller\ncontroller.quorum.voters={voters}\n\
                 listeners=PLAINTEXT://{},CONTROLLER://{}\ncontroller.listener.names=CONTROLLER\nlog.dirs={}\n\
                 default.replication.factor=2\nmin.insync.replicas=2\n",
                ports.address(id),
                ports.address(3 + id),
                data.display()
            );
            fs::write(&config, settings)?;
            let tool = |name: &str| {
                let mut command = Command::new(home.join("bin").join(name));
                command.env("LOG_DIR", dir.path().join(format!("{id}.logs")));
                command
            };
            output_of(
                tool("kafka-storage.sh")
                    .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
                    .arg(&config),
            )?;
            Process::spawn(tool("kafka-server-start.sh").arg(&config).stdout(Stdio::null()))
        };
        let (brokers, bootstrap) = ((0..3).map(start).collect::<Result<_>>()?, ports.address(0));
        let listing = || output_of(Command::new("kcat").args(["-L", "-b", &bootstrap])).ok();
        await_value("Kafka's brokers", || listing().filter(|text| text.contains(" 3 brokers:")))?;
        Ok(Self { bootstrap, _running: (brokers, dir, ports) })
    }
}
