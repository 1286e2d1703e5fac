//! The classic protocol, rule by rule.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::JoinGroupResponse;
use tailrace_kafka_store::{Generation, Member, Protocol};
use tailrace_wire::Monotonic;

use super::{Group, Identity, Join, Replies, Reply};
use crate::call::Call;
use crate::limits::MS;

const SESSION_MS: u64 = 10_000;
const REBALANCE_MS: u64 = 30_000;

/// A member's id is its name. Those in capitals are static, with the first letter as their instance.
struct Scene {
    group: Group,
    now: Monotonic,
    replies: Replies,
}

fn instance(name: &str) -> Option<&str> {
    Some(&name[..1]).filter(|first| first.chars().all(char::is_uppercase))
}

fn subscription(topic: u8, rest: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, 0, 1, 0, 1, topic], rest].concat()
}

impl Scene {
    fn new() -> Self {
        Self {
            group: Group::restore(Generation::default(), Monotonic(0)),
            now: Monotonic(0),
            replies: Vec::new(),
        }
    }

    /// In generation 1, which the first leads.
    fn stable(names: &[&str]) -> Self {
        let mut scene = Self::new();
        names.iter().for_each(|name| scene.join(name));
        scene.wait(250);
        scene.sync(names[0], 1, names);
        scene.group.poll_unsaved().unwrap();
        scene.replies.clear();
        scene
    }

    fn join_with(&mut self, name: &str, version: i16, is_new: bool, protocols: &[(&str, Vec<u8>)]) {
        let protocols = protocols
            .iter()
            .map(|(name, metadata)| Protocol { name: (*name).into(), metadata: metadata.clone() });
        let member = Member {
            id: if is_new { String::new() } else { name.into() },
            instance: instance(name).map(String::from),
            session_timeout_ms: SESSION_MS as u32,
            rebalance_timeout_ms: REBALANCE_MS as u32,
            protocols: protocols.collect(),
            ..Member::default()
        };
        let join = Join { member, protocol_type: "consumer".into(), new_id: name.into() };
        self.group.handle_join(
            Call { version, ..Call::default() },
            join,
            self.now,
            &mut self.replies,
        );
    }

    fn join(&mut self, name: &str) {
        let is_new = self.group.snapshot().members.iter().all(|member| member.id != name);
        self.join_with(name, 3, is_new, &[("range", subscription(b't', &[]))]);
    }

    /// Each member's share is its name.
    fn sync(&mut self, name: &str, generation: i32, shares: &[&str]) {
        let identity = Identity { id: name, instance: instance(name), generation };
        let shares = shares.iter().map(|&name| (name, name.as_bytes()));
        self.group.handle_sync((Call::default(), identity), shares, self.now, &mut self.replies);
    }

    fn heartbeat(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.group
            .handle_heartbeat(Identity { id: name, instance: instance(name), generation }, self.now)
    }

    fn commit(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.group
            .handle_commit(Identity { id: name, instance: instance(name), generation }, self.now)
    }

    fn wait(&mut self, ms: u64) {
        let end = self.now.plus(ms * MS);
        while self.group.due() <= end {
            self.now = self.group.due();
            self.group.handle_time(self.now, &mut self.replies);
        }
        self.now = end;
    }

    fn joins(&mut self) -> Vec<JoinGroupResponse> {
        let joins = self.replies.extract_if(.., |(_, reply)| matches!(reply, Reply::Join(_)));
        joins
            .filter_map(|(_, reply)| if let Reply::Join(join) = reply { Some(join) } else { None })
            .collect()
    }

    /// A share, or the name of an error.
    fn syncs(&mut self) -> Vec<String> {
        let syncs = self
            .replies
            .drain(..)
            .filter_map(|(_, reply)| if let Reply::Sync(sync) = reply { Some(sync) } else { None });
        let show =
            |sync: kafka_protocol::messages::SyncGroupResponse| match ResponseError::try_from_code(
                sync.error_code,
            ) {
                Some(error) => format!("{error:?}"),
                None => String::from_utf8(sync.assignment.into()).unwrap(),
            };
        syncs.map(show).collect()
    }

    fn members(&self) -> Vec<String> {
        self.group.snapshot().members.into_iter().map(|member| member.id).collect()
    }
}

#[test]
fn members_that_start_together_share_one_rebalance_and_only_the_leader_hears_of_all() {
    let mut scene = Scene::new();
    for name in ["a", "b", "c"] {
        scene.join(name);
        scene.wait(200);
    }
    assert_eq!(scene.joins(), []);
    scene.wait(50);
    let joins = scene.joins();
    let seen = joins.iter().map(|own| (own.generation_id, own.leader.as_str(), own.members.len()));
    assert_eq!(Vec::from_iter(seen), [(1, "a", 3), (1, "a", 0), (1, "a", 0)]);
}

#[test]
fn a_new_member_asks_for_an_id_first_which_lapses_if_it_is_not_used() {
    let (mut scene, protocols) = (Scene::new(), [("range", Vec::new())]);
    scene.join_with("a", 4, true, &protocols);
    scene.join_with("b", 4, true, &protocols);
    assert!(
        scene.joins().iter().all(|own| own.error_code == MemberIdRequired.code())
            && scene.group.is_empty()
    );
    scene.join_with("a", 4, false, &protocols);
    scene.wait(SESSION_MS);
    scene.join_with("b", 4, false, &protocols);
    assert_eq!(
        Vec::from_iter(scene.joins().iter().map(|own| own.error_code)),
        [0, UnknownMemberId.code()]
    );
}

#[test]
fn no_member_gets_its_share_before_the_generation_is_to_be_stored() {
    let mut scene = Scene::new();
    ["a", "b"].into_iter().for_each(|name| scene.join(name));
    scene.wait(250);
    scene.sync("b", 1, &["b"]);
    assert_eq!((scene.syncs().len(), scene.group.poll_unsaved()), (0, None));
    assert_eq!(scene.commit("b", 1), Err(RebalanceInProgress));
    scene.sync("a", 1, &["a", "b"]);
    assert_eq!(scene.syncs(), ["a", "b"]);
    assert_eq!(scene.group.poll_unsaved().unwrap().number, 1);
}

#[test]
fn a_member_may_commit_until_the_next_generation_begins_and_never_after() {
    let mut scene = Scene::stable(&["a"]);
    scene.join("b");
    assert_eq!((scene.heartbeat("a", 1), scene.commit("a", 1)), (Err(RebalanceInProgress), Ok(())));
    scene.join("a");
    scene.sync("a", 2, &["a", "b"]);
    assert_eq!((scene.commit("a", 1), scene.commit("a", 2)), (Err(IllegalGeneration), Ok(())));
}

#[test]
fn only_an_empty_group_takes_a_commit_from_outside() {
    assert_eq!(Scene::new().commit("x", -1), Ok(()));
    assert_eq!(Scene::new().commit("x", 0), Err(UnknownMemberId));
    assert_eq!(Scene::stable(&["a"]).commit("x", -1), Err(UnknownMemberId));
}

#[test]
fn a_silent_member_is_removed_and_one_that_waits_for_an_answer_is_not() {
    let mut scene = Scene::stable(&["a", "b"]);
    scene.join("a");
    scene.wait(SESSION_MS);
    assert_eq!((scene.members(), scene.joins()[0].generation_id), (vec!["a".into()], 2));
    assert_eq!(scene.commit("b", 1), Err(UnknownMemberId));
}

#[test]
fn a_member_that_only_sends_heartbeats_holds_a_rebalance_up_until_its_deadline() {
    for syncs in [false, true] {
        let mut scene = Scene::stable(&["a", "b"]);
        scene.join("c");
        scene.join("b");
        if syncs {
            scene.join("a");
            ["b", "c"].into_iter().for_each(|name| scene.sync(name, 2, &[]));
        }
        for _ in 0..REBALANCE_MS / 5000 {
            assert_eq!(scene.members().len(), 3);
            _ = scene.heartbeat("a", 1 + i32::from(syncs));
            scene.wait(5000);
        }
        assert_eq!(scene.members(), ["b", "c"]);
    }
}

#[test]
fn a_join_that_changes_nothing_begins_no_rebalance_unless_it_is_the_leaders() {
    let mut scene = Scene::stable(&["a", "b"]);
    scene.join("b");
    assert_eq!((scene.joins()[0].generation_id, scene.group.state()), (1, "Stable"));
    scene.join("a");
    assert_eq!(scene.group.state(), "PreparingRebalance");

    // A cooperative member has given a partition up.
    let mut scene = Scene::stable(&["a", "b"]);
    scene.join_with("b", 3, false, &[("range", subscription(b't', b"fewer"))]);
    assert_eq!(scene.group.state(), "PreparingRebalance");
}

#[test]
fn a_static_member_that_restarts_keeps_its_share_and_fences_its_former_self() {
    let mut scene = Scene::stable(&["A1", "b"]);
    scene.join_with("A2", 5, true, &[("range", subscription(b't', b"owns nothing"))]);
    let joined = scene.joins().remove(0);
    assert_eq!((joined.generation_id, &*joined.leader, joined.members.len()), (1, "A1", 0));
    assert_eq!(scene.group.poll_unsaved().unwrap().leader, "A2");
    scene.sync("A2", 1, &[]);
    assert_eq!((scene.syncs(), scene.commit("A1", 1)), (vec!["A1".into()], Err(FencedInstanceId)));

    scene.join_with("A3", 5, true, &[("range", subscription(b'u', &[]))]);
    assert_eq!(scene.group.state(), "PreparingRebalance");
}

#[test]
fn the_protocol_is_the_one_that_most_prefer_of_those_that_all_have() {
    let mut scene = Scene::new();
    for (name, protocols) in [
        ("a", ["x", "y", "z"]),
        ("b", ["w", "z", "y"]),
        ("c", ["x", "z", "y"]),
        ("d", ["v", "w", "x"]),
    ] {
        scene.join_with(name, 3, true, &protocols.map(|name| (name, Vec::new())));
    }
    assert_eq!(scene.joins()[0].error_code, InconsistentGroupProtocol.code());
    scene.wait(250);
    assert_eq!(scene.joins()[0].protocol_name.as_deref(), Some("z"));
}

#[test]
fn a_rebalance_ends_every_sync_that_waits() {
    let mut scene = Scene::stable(&["a", "b"]);
    ["a", "b"].into_iter().for_each(|name| scene.join(name));
    scene.sync("b", 2, &[]);
    scene.group.handle_leave(("a", None), scene.now, &mut scene.replies).unwrap();
    assert_eq!(scene.syncs(), ["RebalanceInProgress"]);
    scene.group.handle_leave(("b", None), scene.now, &mut scene.replies).unwrap();
    assert!(
        scene.group.is_vacant() && scene.group.poll_unsaved().is_some_and(|own| own.number == 3)
    );
}

#[test]
fn a_successor_goes_on_without_a_rebalance() {
    let mut scene = Scene::stable(&["a", "b"]);
    scene.wait(SESSION_MS - 1);
    scene.group = Group::restore(scene.group.snapshot(), scene.now);
    scene.wait(SESSION_MS - 1);
    assert_eq!((scene.heartbeat("a", 1), scene.commit("b", 1)), (Ok(()), Ok(())));
}

#[test]
fn a_group_that_could_not_be_stored_in_one_entry_is_refused() {
    let mut scene = Scene::new();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| scene.join_with(name, 3, true, &[("range", vec![0; 1_000_000])]));
    assert_eq!(
        (scene.joins()[0].error_code, scene.members().len()),
        (GroupMaxSizeReached.code(), 2)
    );
}
