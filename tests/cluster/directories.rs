//! Directories that are not as their node left them.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

#[test]
fn a_node_with_an_old_copy_of_its_directory_is_found_out_and_nothing_is_lost() {
    for (durability, rank, signal) in
        [("disk", 0, SIGKILL), ("disk", 1, SIGTERM), ("disk", 0, SIGTERM), ("memory", 1, SIGTERM)]
    {
        let mut fleet = fleet(3, &format!("durability = '{durability}'"));
        fed(&fleet, "append s", numbers(0..1000));
        fleet.done("verify").unwrap();
        let old = fleet.status().unwrap().sequencers[rank];
        let (dir, copy) = (fleet.node_dir(old), fleet.dir.path().join("copy"));
        let copying =
            Command::new("cp").args(["-a", "--sparse=always"]).args([&dir, &copy]).status();
        assert!(copying.unwrap().success());
        fed(&fleet, "append s", numbers(1000..2000));
        fleet.end(&fleet.ids(), signal).unwrap();

        fs::remove_dir_all(&dir).and_then(|()| fs::rename(&copy, &dir)).unwrap();
        let serving = format!("node {old} serves");
        fleet.start_nodes(&[old]).unwrap();
        let has_started = || (fleet.log().matches(&serving).count() == 2).then_some(());
        tailrace_harness::await_value("its start", has_started).unwrap();
        fleet.start_nodes(&Vec::from_iter((1..=3).filter(|&id| id != old))).unwrap();
        assert!(fleet.await_whole().unwrap().gaps.is_empty());
        fed(&fleet, "append s", numbers(2000..2010));
        assert!(fleet.done("read s").unwrap() == numbers(0..2010), "{durability}, node {old}");
        fleet.done("verify --timeout 60s").unwrap();
    }
}

#[test]
fn a_node_whose_files_have_a_later_format_names_it_and_changes_nothing() {
    const VERSION_AT: u64 = 12;
    let mut fleet = fleet(3, "durability = 'memory'");
    fed(&fleet, "append s", numbers(0..1000));
    fleet.end(&fleet.ids(), SIGTERM).unwrap();
    let dir = fleet.node_dir(1);
    let set_version = |version: u16| {
        for name in ["sequencer/0.checkpoint", "sequencer/1.checkpoint"] {
            let file = File::options().write(true).open(dir.join(name)).unwrap();
            file.write_all_at(&version.to_le_bytes(), VERSION_AT).unwrap();
        }
    };
    set_version(7);
    let (before, mut bounded) = (fingerprint(&dir), Command::new("timeout"));
    let refused = bounded.args(["20", BINARY]).args(node(&fleet.config(), 1).get_args()).output();
    assert_fails(&refused.unwrap(), 1, "has format 7");
    assert_eq!(fingerprint(&dir), before);

    set_version(1);
    fleet.start_nodes(&fleet.ids()).and_then(|()| fleet.await_whole()).unwrap();
    assert!(fleet.done("read s").unwrap() == numbers(0..1000));
}
