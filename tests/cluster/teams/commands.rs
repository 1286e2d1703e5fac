//! Every command with another team's token, by ring and by TCP.

use std::collections::BTreeSet;

use super::*;

enum Outcome {
    /// It fails just as it does for a name that nobody has.
    Refused,
    /// It succeeds, and shows nothing of the other team.
    Own,
}

use Outcome::*;

/// They reach no cluster, or not with a token.
const LOCAL: [&str; 9] =
    ["dev", "init", "certs", "doctor", "node", "salvage", "completions", "help", "flow test"];

/// `NAME` is the other team's stream, table and flow. A word in braces is a file of [`files`].
const ROWS: &[(&str, Outcome)] = &[
    ("status", Own),
    ("status --json", Own),
    ("top --count 1 --interval 10ms", Own),
    ("client list --json", Own),
    ("token list", Own),
    ("token create more --rights admin", Refused),
    ("token create more --rights read --prefix them/", Refused),
    ("token revoke WORD-admin", Refused),
    ("backup {nowhere}", Refused),
    ("restore {backup}", Refused),
    ("verify", Refused),
    ("cluster add-node 127.0.0.1:1", Refused),
    ("cluster drain 1", Refused),
    ("cluster undrain 1", Refused),
    ("cluster remove-node 3", Refused),
    ("cluster restart", Refused),
    ("cluster upgrade", Refused),
    ("cluster add-shard", Refused),
    ("cluster retire-shard 1", Refused),
    ("cluster accept-loss", Refused),
    ("cluster reset-time", Refused),
    ("append NAME {records}", Refused),
    ("append NAME {records} --take-over", Refused),
    ("append NAME {records} --if-offset 2", Refused),
    ("read NAME", Refused),
    ("read --json", Own),
    ("read --json --last 100", Own),
    ("read --json --since 1h", Own),
    ("read --cursor all", Refused),
    ("read them/* --json", Own),
    ("read us/* --json", Own),
    ("read _group-1-WORD", Refused),
    ("read _tablet-1-0", Refused),
    ("read _decisions", Refused),
    ("consume NAME --group WORD --exec true", Refused),
    ("consume us/own --group spill --exec false --max-attempts 1 --dead-letter NAME", Refused),
    ("group list", Own),
    ("group delete WORD --stream NAME", Refused),
    ("check-tail NAME", Refused),
    ("check-tail", Own),
    ("trim NAME --before 1", Refused),
    ("stream list --json", Own),
    ("stream create NAME", Refused),
    ("stream set NAME --max-age 1s", Refused),
    ("stream delete NAME", Refused),
    ("cursor list --json", Own),
    ("cursor delete WORD --stream NAME", Refused),
    ("table create NAME --key k --tablets 2", Refused),
    ("table list --json", Own),
    ("table load NAME {rows}", Refused),
    ("table put NAME {\"k\":\"a\"}", Refused),
    ("table get NAME a", Refused),
    ("table delete NAME a", Refused),
    ("table scan NAME", Refused),
    ("table lookup NAME WORD", Refused),
    ("table changes NAME --snapshot --count 1", Refused),
    ("table drop NAME", Refused),
    ("index create NAME other --field v --type string", Refused),
    ("index list --json", Own),
    ("index split NAME WORD --at m", Refused),
    ("index move NAME WORD --to 2", Refused),
    ("index drop NAME WORD", Refused),
    ("transact {put}", Refused),
    ("transact {check}", Refused),
    ("transact {append}", Refused),
    ("flow start {same-name}", Refused),
    ("flow start {from-stream}", Refused),
    ("flow start {from-prefix}", Refused),
    ("flow start {from-table}", Refused),
    ("flow start {to-stream}", Refused),
    ("flow start {to-table}", Refused),
    ("flow update {same-name}", Refused),
    ("flow update {own-to-stream}", Refused),
    ("flow rollback NAME", Refused),
    ("flow reset NAME", Refused),
    ("flow history NAME", Refused),
    ("flow list --json", Own),
    ("flow status NAME", Refused),
    ("flow graph NAME", Refused),
    ("flow drain NAME", Refused),
    ("flow stop NAME", Refused),
    ("flow resume NAME", Refused),
    ("flow delete NAME", Refused),
    ("bench append --duration 10ms", Refused),
    ("bench read --duration 10ms", Refused),
    ("bench tail --duration 10ms", Refused),
    ("bench get --duration 10ms", Refused),
    ("bench put --duration 10ms", Refused),
    ("bench lookup --duration 10ms", Refused),
];

fn files() -> [(&'static str, String); 12] {
    let (own, other) = ("stream = 'us/own'", "stream = 'us/spill'");
    [
        ("records", "x\n".into()),
        ("rows", "k,v\na,x\n".into()),
        ("put", r#"{"put": "NAME", "row": {"k": "a"}}"#.into()),
        ("check", r#"{"check": "NAME", "key": "a", "if_version": 0}"#.into()),
        ("append", "{\"put\": \"us/own\", \"row\": {\"k\": \"b\"}}\n{\"append\": \"NAME\", \"value\": \"x\"}".into()),
        ("same-name", copying("NAME", own, other)),
        ("from-stream", copying("us/new", "stream = 'NAME'", other)),
        ("from-prefix", copying("us/new", "stream = 'them/*'", other)),
        ("from-table", copying("us/new", "table = 'NAME'", other)),
        ("to-stream", copying("us/new", own, "stream = 'NAME'")),
        ("to-table", copying("us/new", own, "table = 'NAME'")),
        ("own-to-stream", copying("us/own", own, "stream = 'NAME'")),
    ]
}

/// What the command says, with the word taken out again. Also whether it has succeeded.
fn attempt(fleet: &Fleet, token: &str, line: &str, word: &str) -> (String, bool) {
    let spelt = |text: &str| text.replace("NAME", "them/WORD").replace("WORD", word);
    let mut line = spelt(line);
    for (name, contents) in files()
        .into_iter()
        .map(|(name, contents)| (name, Some(contents)))
        .chain([("nowhere", None), ("backup", None)])
    {
        let path = fleet.dir.path().join(name);
        if line.contains(&format!("{{{name}}}")) {
            contents
                .into_iter()
                .for_each(|contents| std::fs::write(&path, spelt(&contents)).unwrap());
            line = line.replace(&format!("{{{name}}}"), path.to_str().unwrap());
        }
    }
    let output = run_with(fleet, token, &line);
    assert_ne!(output.status.code(), Some(2), "{line}: {}", said(&output));
    (said(&output), output.status.success())
}

fn subcommands(fleet: &Fleet, command: &str) -> Vec<String> {
    let help = fleet.done(format!("{command} --help").trim_start()).unwrap();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let names = Vec::from_iter(
        names
            .filter(|name| *name != "help")
            .map(|name| format!("{command} {name}").trim_start().to_owned()),
    );
    if names.is_empty() {
        vec![command.into()]
    } else {
        names.iter().flat_map(|name| subcommands(fleet, name)).collect()
    }
}

#[test]
fn no_command_shows_or_changes_what_is_another_teams() {
    let teams = Teams::start();
    let (fleet, before) = (&teams.fleet, teams.theirs());
    let has_row = |name: &String| {
        ROWS.iter().any(|(line, _)| format!("{line} ").starts_with(&format!("{name} ")))
            || LOCAL.contains(&&**name)
    };
    assert_eq!(
        BTreeSet::from_iter(subcommands(fleet, "").into_iter().filter(|name| !has_row(name))),
        [].into(),
        "these have no row"
    );
    fleet.done(&format!("backup {}", fleet.dir.path().join("backup").display())).unwrap();

    let mut faults = Vec::new();
    for transport in ["ring", "tcp"] {
        for (line, outcome) in ROWS {
            let line = format!("{line} --transport {transport}");
            let (said, has_succeeded) = attempt(fleet, &teams.us, &line, SECRET);
            let is_right = match outcome {
                Own => has_succeeded && !said.contains(SECRET),
                Refused if line.starts_with("bench") => !has_succeeded && said.contains("prefixes"),
                Refused => {
                    !has_succeeded
                        && said.replace(SECRET, "absent")
                            == attempt(fleet, &teams.us, &line, "absent").0
                        && !said.contains("timed out")
                }
            };
            faults.extend((!is_right).then(|| format!("{line}: {said}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(teams.theirs(), before);
    assert!(!done_with(fleet, &teams.us, "table scan us/own").contains("\"b\""));

    // A token without prefixes does see it.
    for line in [
        "read --json",
        "read them/* --json",
        "stream list --json",
        "cursor list --json",
        "group list",
        "table list --json",
        "flow list --json",
        "token list",
        "client list --json",
    ] {
        assert!(fleet.done(line).unwrap().contains(SECRET), "{line}");
    }
}

#[test]
fn a_team_works_as_on_a_cluster_of_its_own_also_after_all_nodes_have_restarted() {
    let mut teams = Teams::start();
    for round in 0..2 {
        let (fleet, done) = (&teams.fleet, |line: &str| done_with(&teams.fleet, &teams.us, line));
        let steps = format!(
            "{{\"put\": \"us/own\", \"row\": {{\"k\": \"{round}\", \"v\": \"x\"}}}}\n{{\"append\": \"us/own\", \"value\": \"{round}\"}}"
        );
        done(&format!("transact {}", file_with(fleet, &steps)));
        done(&format!(
            "append us/large {} --placement split",
            file_with(fleet, &"7".repeat(100_000))
        ));
        done(&format!("consume us/large --group g{round} --exec false --max-attempts 1"));
        assert_eq!(done(&format!("check-tail us/large.g{round}.dead")), format!("{}\n", round + 1));
        for line in [
            format!("stream create us/brief{round}"),
            format!("consume us/brief{round} --group g --exec true"),
            format!("group delete g --stream us/brief{round}"),
            format!("stream delete us/brief{round}"),
        ] {
            done(&line);
        }
        done("flow drain us/own --timeout 60s");
        assert_eq!(done("read us/own-copy"), done("read us/own"));
        assert_eq!(done("table lookup us/own own --eq x").lines().count(), round + 1);
        assert!(done("table changes us/own --snapshot --count 1").contains("version"));

        let flow = copying(
            &format!("us/rows{round}"),
            "table = 'us/own'",
            &format!("stream = 'us/rows{round}'"),
        );
        done(&format!("flow start {}", file_with(fleet, &flow)));
        done(&format!("flow drain us/rows{round} --timeout 60s"));
        assert_eq!(done(&format!("read us/rows{round}")).lines().count(), round + 2);
        done(&format!("flow delete us/rows{round}"));

        let whole = json_lines(fleet.done("read --json").unwrap().as_bytes());
        let own = Vec::from_iter(
            whole
                .into_iter()
                .filter(|record| record["stream"].as_str().unwrap().starts_with("us/")),
        );
        assert_eq!(json_lines(done("read --json").as_bytes()), own);

        let ids = teams.fleet.ids();
        teams
            .fleet
            .end(&ids, nix::sys::signal::Signal::SIGTERM)
            .and_then(|()| teams.fleet.start_nodes(&ids))
            .unwrap();
        teams.fleet.await_whole().unwrap();
    }
}
