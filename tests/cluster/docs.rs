//! The examples in the README and the docs.

use std::fs;
use std::process::Command;

use tailrace_harness::is_in_own_namespaces;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_example_runs_as_it_is_written() {
    if !is_in_own_namespaces().unwrap() {
        return;
    }
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    // The guide to deploying has a test of its own, on four hosts. That to teams needs credentials, and tests/web has it.
    let is_due = |page: &String| {
        page.ends_with(".md") && !["docs/deploying.md", "docs/teams.md"].contains(&&**page)
    };
    for page in docs.chain(["README.md".into()]).filter(is_due) {
        let dir = tempfile::tempdir_in(SCRATCH).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", &format!("{ROOT}/tests/guide/examples")]);
        let output = command.arg(dir.path()).arg(&page).env("TAILRACE", BINARY).output().unwrap();
        assert!(output.status.success(), "{}\nAn example of {page} fails", text(&output.stderr));
    }
}
