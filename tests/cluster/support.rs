use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Output, Stdio};

use serde_json::Value;
use tailrace_client::{Client, Read, Transport};
pub use tailrace_harness::text;
use tailrace_harness::{Cluster, Fleet, Process};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tailrace");
pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
pub const TRANSPORTS: [Transport; 2] = [Transport::Ring, Transport::Tcp];

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn start(flags: &str) -> Cluster {
    Cluster::start(Path::new(BINARY), Path::new(SCRATCH), &words(flags)).unwrap()
}

pub fn in_memory() -> Cluster {
    start("--durability memory")
}

/// A cluster that is stopped and emptied. It will evict no node in the time that a test takes.
pub fn unfounded() -> Cluster {
    let mut cluster = in_memory();
    cluster.stop().unwrap();
    let config = std::fs::read_to_string(config_of(&cluster)).unwrap();
    let patient = format!("failure_timeout = '60s'\nquick_suspicion = false\n{config}");
    std::fs::write(config_of(&cluster), patient).unwrap();
    (1..=3).for_each(|id| {
        std::fs::remove_dir_all(cluster.dir.path().join(format!("node-{id}"))).unwrap()
    });
    cluster
}

pub fn patient() -> Cluster {
    let mut cluster = unfounded();
    cluster.resume(&[]).unwrap();
    cluster
}

/// Beside other tests a node may stall long enough to be suspected. So the sequencers stay where a test expects them,
/// unless its settings ask for `quick_suspicion`.
pub fn fleet(nodes: u32, settings: &str) -> Fleet {
    let fixed = if settings.contains("quick_suspicion") { "" } else { "quick_suspicion = false\n" };
    Fleet::start(Path::new(BINARY), Path::new(SCRATCH), nodes, &format!("{fixed}{settings}"))
        .unwrap()
}

/// Runs a client command with `input`, however it ends.
pub fn attempt(cluster: &Cluster, line: &str, input: &[u8]) -> Output {
    let mut command = cluster.command(&words(line));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // A command that refuses its input need not read all of it.
        scope.spawn(move || _ = stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// The standard output of a client command that must succeed.
pub fn run(cluster: &Cluster, line: &str, input: &[u8]) -> Vec<u8> {
    let output = attempt(cluster, line, input);
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    output.stdout
}

/// Runs a command that takes a file as its last argument, however it ends.
pub fn feed(fleet: &Fleet, line: &str, input: impl AsRef<[u8]>) -> Output {
    let mut file = tempfile::NamedTempFile::new_in(fleet.dir.path()).unwrap();
    file.write_all(input.as_ref()).unwrap();
    fleet.command(line).arg(file.path()).output().unwrap()
}

#[track_caller]
pub fn fed(fleet: &Fleet, line: &str, input: impl AsRef<[u8]>) {
    let output = feed(fleet, line, input);
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
}

/// One on each line.
pub fn numbers(range: std::ops::Range<u64>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

pub fn token(fleet: &Fleet, rights: &str) -> String {
    fleet.done(&format!("token create {rights} --rights {rights}")).unwrap()
}

pub fn run_with(fleet: &Fleet, token: &str, line: &str) -> Output {
    fleet.command(line).env("TAILRACE_TOKEN", token).output().unwrap()
}

/// Each file's name, size and checksum.
pub fn fingerprint(dir: &Path) -> String {
    let script = "find . -type f -exec cksum {} + | sort";
    text(&Command::new("sh").args(["-c", script]).current_dir(dir).output().unwrap().stdout)
}

pub fn json_lines(bytes: &[u8]) -> Vec<Value> {
    text(bytes).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn assert_fails(output: &Output, status: i32, expected: &str) {
    let errors = text(&output.stderr);
    assert!(
        output.status.code() == Some(status) && errors.contains(expected),
        "{}: {errors}",
        output.status
    );
}

/// A client command that goes on running, and its output.
pub fn spawn(cluster: &Cluster, line: &str) -> (Process, BufReader<ChildStdout>) {
    let mut command = cluster.command(&words(line));
    let mut process =
        Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
            .unwrap();
    let output = BufReader::new(process.0.stdout.take().unwrap());
    (process, output)
}

pub fn next_line(output: &mut impl BufRead) -> String {
    output.lines().next().unwrap().unwrap()
}

pub fn config_of(cluster: &Cluster) -> PathBuf {
    cluster.dir.path().join("cluster.toml")
}

pub fn node(config: &Path, id: u32) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("node").arg("--config").arg(config).args(["--id", &id.to_string()]);
    command
}

pub fn values(client: &Client, read: Read) -> Vec<Vec<u8>> {
    let (mut reader, mut values) = (client.read(read).unwrap(), Vec::new());
    while let Some(record) = reader.receive().unwrap() {
        values.push(record.value().to_vec());
    }
    values
}

/// Lines of many lengths, with every byte that a line can hold.
pub fn sample(lines: usize) -> Vec<u8> {
    let line = |number: usize| {
        let bytes = (0..number * 31 % 400)
            .map(move |at| (at * 7 + number) as u8)
            .filter(|&byte| byte != b'\n');
        bytes.chain(format!("#{number}\n").into_bytes())
    };
    (0..lines).flat_map(line).collect()
}

/// Checks that records still go in and come out, by both transports.
pub fn assert_serves(cluster: &Cluster) {
    for transport in TRANSPORTS {
        let client = cluster.client(transport).unwrap();
        let stream = client.create_stream("still-serves").unwrap();
        let from = client.check_tail(Some(&stream)).unwrap();
        client.writer().unwrap().append(&stream, b"yes").unwrap();
        assert_eq!(values(&client, Read::stream(&stream).from(from)), [b"yes"]);
    }
}

pub const GUARDED: &str =
    "durability = \"memory\"\nquick_suspicion = false\ncredentials = \"certs\"";

/// The status code and the body, by plain HTTP.
pub fn http_get(address: &str, path: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    std::io::Read::read_to_string(&mut stream, &mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// The value of a series, which is named with its labels and without `tailrace_`.
pub fn sample_in(page: &str, series: &str) -> Option<f64> {
    page.lines().find_map(|line| {
        line.strip_prefix("tailrace_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()
    })
}

pub fn metric(address: &str, series: &str) -> Option<f64> {
    sample_in(&http_get(address, "/metrics").1, series)
}
