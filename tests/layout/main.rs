//! The rules of who may use whom. docs/architecture.md gives the reasons.

mod imports;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::imports::{circles, sources};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each crate's folder, and those that it may depend on beside `wire`. `a/*` is `a` and all below it.
const MAY_USE: &[(&str, &str)] = &[
    ("wire", ""),
    ("uring", ""),
    ("nic", "uring"),
    ("ssd", "uring"),
    ("jetstream", ""),
    ("client/machines", ""),
    ("dataplane/machines", "uring ssd client/machines"),
    ("control/machines", ""),
    ("control", "nic control/machines"),
    ("tables/session", "client/machines"),
    ("tables", "client/machines control/machines tables/session"),
    ("groups", "client/machines"),
    ("kafka/store", "client/machines control/machines"),
    ("kafka", "client/machines tables/session kafka/store"),
    ("flow/logic", ""),
    ("flow/plan", "flow/logic"),
    ("flow", "client/machines control/machines tables/session flow/*"),
    ("dataplane", "uring nic ssd dataplane/machines tables/*"),
    ("client", "nic client/machines groups kafka/store tables/session flow/*"),
    ("client/c", "client"),
    ("client/python", "client"),
    ("client/text", "client kafka/store tables/session flow"),
    ("http", "nic dataplane client client/text"),
    ("node", "uring nic ssd jetstream http client control/* dataplane/* kafka/* tables/* flow/*"),
    ("", "uring nic client client/text node benches/load kafka/store tables/session flow/*"),
    ("sim/history", ""),
    (
        "sim",
        "ssd client/machines control/machines dataplane/* groups kafka/* tables/* flow/* sim/history",
    ),
    ("tests/harness", "client sim/history"),
    ("benches/load", ""),
    ("benches", "uring nic client tests/harness benches/load"),
];

/// The log's own crates.
const LOG: [&str; 5] =
    ["wire", "control", "control/machines", "dataplane/machines", "client/machines"];

/// The folders that each crate depends on, apart from its tests.
fn dependencies() -> BTreeMap<String, Vec<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .current_dir(ROOT)
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let folder = |path: &Path| path.strip_prefix(ROOT).unwrap().display().to_string();
    let of_package = |package: &Value| {
        let all = package["dependencies"].as_array().unwrap().iter();
        let own = all
            .filter(|dependency| dependency["kind"] != "dev")
            .filter_map(|dependency| dependency["path"].as_str());
        let manifest = PathBuf::from(package["manifest_path"].as_str().unwrap());
        (folder(manifest.parent().unwrap()), own.map(|path| folder(path.as_ref())).collect())
    };
    metadata["packages"].as_array().unwrap().iter().map(of_package).collect()
}

fn may_use(user: &str, used: &str) -> bool {
    let (_, rules) = MAY_USE
        .iter()
        .find(|(folder, _)| *folder == user)
        .unwrap_or_else(|| panic!("{user} has no rule"));
    let allows = |rule: &str| {
        rule.strip_suffix("/*").map_or(rule == used, |top| Path::new(used).starts_with(top))
    };
    used == "wire" || rules.split_whitespace().any(allows)
}

fn service_named_in(text: &str) -> Option<String> {
    let mut spaced = String::new();
    for letter in text.chars() {
        spaced.extend(letter.is_uppercase().then_some(' ').into_iter().chain([letter]));
    }
    let both = format!("{text} {spaced}").to_lowercase();
    let is_service =
        |word: &&str| ["table", "tablet", "indexlet", "flow"].contains(&word.trim_end_matches('s'));
    both.split(|letter: char| !letter.is_alphabetic()).find(is_service).map(String::from)
}

#[test]
fn each_crate_depends_only_on_what_it_may() {
    for (user, all) in dependencies() {
        let forbidden = Vec::from_iter(all.iter().filter(|used| !may_use(&user, used)));
        assert!(forbidden.is_empty(), "{user:?} may not use {forbidden:?}");
    }
}

#[test]
fn the_log_names_no_table_and_no_flow() {
    for file in LOG.iter().flat_map(|folder| sources(&Path::new(ROOT).join(folder).join("src"))) {
        assert_eq!(
            service_named_in(&fs::read_to_string(&file).unwrap()),
            None,
            "{}",
            file.display()
        );
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for folder in dependencies().keys() {
        assert_eq!(circles(&Path::new(ROOT).join(folder).join("src")), [""; 0], "in {folder:?}");
    }
}

#[test]
fn each_rule_can_fail() {
    assert!(
        !may_use("control", "tables")
            && !may_use("dataplane", "flow/plan")
            && !may_use("client", "tables")
    );
    for text in ["struct NewTablet;", "let flows_max = 1;", "const OF_TABLES: u8 = 1;"] {
        assert!(service_named_in(text).is_some(), "{text}");
    }
    assert_eq!(service_named_in("a stable overflow"), None);

    let dir = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(dir.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; pub use a::{A as Renamed}; pub struct Top;");
    write("a.rs", "use crate::{Top, b::B}; pub struct A;");
    write("b.rs", "pub struct B(super::c::C);");
    write("c.rs", "pub struct C;");
    assert_eq!(circles(dir.path()), [""; 0]);
    write("c.rs", "pub struct C(Box<crate::Renamed>);");
    assert_eq!(circles(dir.path()), ["a", "b", "c"]);
}
