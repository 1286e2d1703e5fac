//! Two teams on one cluster. All that the team `them/` has is named or filled with the word "secret".
//! Kafka's requests are in `kafka/teams.rs`, and HTTP's in `tests/web/`.

mod commands;
mod flows;
mod frames;
mod quotas;

use std::process::Output;

use tailrace_client::{Client, Transport};
use tailrace_harness::Fleet;

use crate::support::*;

const SECRET: &str = "secret";

struct Teams {
    fleet: Fleet,
    /// The admins' tokens.
    us: String,
    them: String,
}

fn copying(name: &str, source: &str, sink: &str) -> String {
    format!(
        "name = '{name}'\n[operators]\nin = {{ kind = 'source', {source} }}\nout = {{ kind = 'sink', input = 'in', {sink} }}"
    )
}

fn team_token(fleet: &Fleet, name: &str, flags: &str) -> String {
    fleet.done(&format!("token create {name} {flags}")).unwrap()
}

#[track_caller]
fn done_with(fleet: &Fleet, token: &str, line: &str) -> String {
    let output = run_with(fleet, token, line);
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    text(&output.stdout)
}

fn file_with(fleet: &Fleet, contents: &str) -> String {
    fleet.flow_file(contents).unwrap()
}

fn client_with(fleet: &Fleet, token: &str, transport: Transport) -> Client {
    fleet.builder().unwrap().token(token).transport(transport).connect().unwrap()
}

fn said(output: &Output) -> String {
    format!("{}\n{}{}", output.status, text(&output.stdout), text(&output.stderr))
}

impl Teams {
    /// Each team's admin has defined its own.
    fn start() -> Self {
        let fleet = fleet(3, &format!("{GUARDED}\nshards = 2"));
        let us = team_token(&fleet, "us", "--rights admin --prefix us/");
        let them = team_token(&fleet, "secret-admin", "--rights admin --prefix them/");
        for (token, team, word) in [(&them, "them", SECRET), (&us, "us", "own")] {
            let name = format!("{team}/{word}");
            let records = file_with(&fleet, &format!("\"{word} 1\"\n\"{word} 2\"\n"));
            let flow = file_with(
                &fleet,
                &copying(&name, &format!("stream = '{name}'"), &format!("stream = '{name}-copy'")),
            );
            for line in [
                format!("append {name} {records}"),
                format!("read {name} --cursor {word} --count 1"),
                format!("consume {name} --group {word} --exec true"),
                format!("table create {name} --key k --tablets 2"),
                format!("index create {name} {word} --field v --type string"),
                format!("table put {name} {{\"k\":\"a\",\"v\":\"{word}\"}}"),
                format!("flow start {flow}"),
                format!("flow drain {name} --timeout 60s"),
            ] {
                done_with(&fleet, token, &line);
            }
        }
        Self { fleet, us, them }
    }

    /// All that the other team can see of its own.
    fn theirs(&self) -> String {
        let lines = [
            "read them/secret --json",
            "read them/secret-copy --json",
            "stream list",
            "table scan them/secret --json",
            "table lookup them/secret secret",
            "flow history them/secret",
            "flow list",
        ];
        let lists = ["cursor list --json", "group list --json"]
            .map(|line| json_lines(done_with(&self.fleet, &self.them, line).as_bytes()));
        let own = lists.iter().flatten().filter(|listed| listed["name"] == SECRET);
        let places = own.map(|listed| format!("{} {}\n", listed["stream"], listed["lag"]));
        lines.iter().map(|line| done_with(&self.fleet, &self.them, line)).chain(places).collect()
    }
}
