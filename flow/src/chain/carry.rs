//! What an update does to an operator's state.

use tailrace_flow_logic::Scope;
use tailrace_flow_plan::{Aggregate, Carry, Logic, Operator};

use super::cells::{GIVEN_BEFORE_RESET, GIVEN_BEFORE_UPDATE, Kept};
use super::expiry::set_expiry;
use super::firing::is_plain;
use super::given::Standing;
use super::join::split_key;
use super::keys::share_of;
use super::migration::Rewriting;
use super::sets::Sets;
use super::{Culprit, rejection};
use crate::contributions::Member;
use crate::parts::{Held, Part, Seen, key_of, member_of, time_in};
use crate::sorted::TIMER;
use crate::store::Store;

/// A pane, a key and a value.
type Copy = (i64, Vec<u8>, Vec<u8>);

/// Sorted, since a store's order depends on how it was loaded.
fn copy(store: &Store, is_wanted: impl Fn(&[u8], &[u8]) -> bool) -> Vec<Copy> {
    let all = store.all().filter(|(_, entry)| is_wanted(entry.key(), entry.value()));
    let mut all = Vec::from_iter(
        all.map(|(pane, entry)| (pane, entry.key().to_vec(), entry.value().to_vec())),
    );
    all.sort_unstable();
    all
}

fn is_part(entry_key: &[u8], wanted: Part) -> bool {
    Part::split(entry_key).is_some_and(|(_, part, _)| part == wanted)
}

/// Makes the state of `old` into that of `new`. Returns an error record for each key that a migration has failed on, which then starts afresh.
pub(crate) fn carry_over(
    store: &mut Store,
    [old, new]: [&Operator; 2],
    carry: Carry,
    (watermark, bytes_max): (i64, u64),
) -> Vec<Vec<u8>> {
    let names = |aggregate: &Aggregate| {
        Vec::from_iter(aggregate.values.iter().map(|(name, ..)| name.clone()))
    };
    let has_other_values = match (&old.logic, &new.logic) {
        (Logic::Aggregate(old), Logic::Aggregate(new)) => names(old) != names(new),
        _ => false,
    };
    if carry == Carry::Reset && !new.is_table_sink() {
        reset(store, old, new);
    }
    if old.ttl_ms != new.ttl_ms {
        change_ttl(store, new, watermark);
    }
    if carry == Carry::Migrate || has_other_values {
        rewrite(store, [old, new], carry, bytes_max)
    } else {
        Vec::new()
    }
}

/// A group's next result is still to replace what a drain has given.
fn reset(store: &mut Store, old: &Operator, new: &Operator) {
    let is_remembered = new.properties.feeds_withdrawals
        && old.closes_windows()
        && matches!(old.logic, Logic::Aggregate(_) | Logic::Top(_));
    let stubs =
        copy(store, |key, value| is_remembered && (is_given(old, key, value) || key[0] == TIMER));
    store.clear();
    for (pane, key, value) in stubs {
        match key[0] {
            TIMER => store.put(pane, &key, &[]),
            _ if is_plain(&key) => store.put(
                pane,
                &key,
                &Kept { given: Some(GIVEN_BEFORE_RESET), ..Kept::default() }.to_vec(),
            ),
            _ => store.put(pane, &key, &Standing::BeforeReset.put_into(&value)),
        }
    }
}

/// The keys that are there count as seen at the watermark, where it has not kept their times.
fn change_ttl(store: &mut Store, new: &Operator, watermark: i64) {
    let is_distinct = matches!(new.logic, Logic::Distinct(_));
    for (pane, entry_key, _) in
        copy(store, |key, _| Part::split(key).is_none() && Member::split(key).is_none())
    {
        let key = key_of(&entry_key).unwrap_or(&entry_key);
        if new.ttl_ms.is_some() {
            let seen = store
                .seen(key)
                .or((!is_distinct).then_some(Seen { time: watermark, is_forgotten: false }));
            store.set_seen(key, seen);
            seen.filter(|seen| seen.time != i64::MIN)
                .inspect(|seen| set_expiry(store, new, key, seen.time));
        } else if !is_plain(&entry_key)
            && !(is_distinct && (entry_key[0] != TIMER || new.closes_windows()))
        {
            store.remove(pane, &entry_key);
        }
    }
}

fn rewrite(
    store: &mut Store,
    [old, new]: [&Operator; 2],
    carry: Carry,
    bytes_max: u64,
) -> Vec<Vec<u8>> {
    let migration = new.migration.as_ref().filter(|_| carry == Carry::Migrate);
    // Each value takes the elements back that it is to go on from.
    let elements = copy(store, |key, _| is_part(key, Part::Element));
    elements.iter().for_each(|(pane, key, _)| _ = store.remove(*pane, key));
    let (mut scope, mut errors) = (Scope::default(), Vec::new());
    for (pane, key, was) in copy(store, |_, _| true) {
        scope.reset();
        let mut rewriting = Rewriting::new(migration, &scope);
        let result = rewriting.entry([old, new], &key, &was);
        let Rewriting { state, new: mut value, head_bytes, sets, .. } = rewriting;
        let is_too_much =
            migration.is_some() && store.bytes >= bytes_max && value.len() > was.len();
        let limit = || is_too_much.then(|| "it would grow past the flow's `state_limit`".into());
        if let Some(fault) = result.err().or_else(limit) {
            let culprit = state.map_or(Culprit::Bytes(&was), Culprit::Value);
            errors.push(rejection(
                &new.name,
                &format!("`migrate` drops this state: {fault}"),
                None,
                culprit,
            ));
            value.truncate(head_bytes);
        } else {
            let (key, piece) =
                Part::split(&key).map_or((&key[..], 0), |(key, _, name)| (key, time_in(name)));
            sets.into_iter()
                .for_each(|names| move_set(store, &elements, Sets { pane, key, piece }, names));
        }
        store.put(pane, &key, &value);
    }
    if matches!(new.logic, Logic::Top(_)) {
        drop_empty_ranks(store);
    }
    errors
}

/// A record that a migration has failed on makes room for others.
fn drop_empty_ranks(store: &mut Store) {
    for (pane, entry_key, _) in
        copy(store, |key, value| is_part(key, Part::Record) && Held::take(value).kept.is_empty())
    {
        store.remove(pane, &entry_key);
        let key = key_of(&entry_key).unwrap_or_default();
        store.put(
            pane,
            key,
            &Held::take(store.get(pane, key).unwrap_or_default())
                .number
                .saturating_sub(1)
                .to_ne_bytes(),
        );
    }
}

fn move_set(store: &mut Store, elements: &[Copy], sets: Sets, names: [&str; 2]) {
    let [from, to] = names.map(|name| sets.prefix_of(name));
    let first = elements.partition_point(|(pane, key, _)| (*pane, key) < (sets.pane, &from));
    for (pane, key, count) in elements[first..]
        .iter()
        .take_while(|(pane, key, _)| *pane == sets.pane && key.starts_with(&from))
    {
        store.put(*pane, &[&to, &key[from.len()..]].concat(), count);
    }
}

fn is_given(operator: &Operator, entry_key: &[u8], value: &[u8]) -> bool {
    let is_group = matches!(operator.logic, Logic::Aggregate(_)) && is_plain(entry_key);
    is_part(entry_key, Part::Given)
        || is_group && Kept::take(value).is_ok_and(|kept| kept.given.is_some())
}

/// Has an operator give again what a drain has given, since the operators after it have changed.
pub(crate) fn give_again(store: &mut Store, operator: &Operator) {
    for (pane, key, value) in copy(store, |key, value| is_given(operator, key, value)) {
        if !is_plain(&key) {
            store.put(pane, &key, &Standing::Outdated.put_into(&value));
        } else if let Some(kept) =
            Kept::take(&value).ok().filter(|kept| kept.given != Some(GIVEN_BEFORE_RESET))
        {
            store.put(pane, &key, &Kept { given: Some(GIVEN_BEFORE_UPDATE), ..kept }.to_vec());
        }
    }
}

/// Whether an entry is a part that has to go when the tables are read again. `is_row` tells that of a contribution.
pub(crate) fn comes_of_rows(entry_key: &[u8], is_row: impl Fn(Member) -> bool) -> bool {
    match Part::split(entry_key) {
        None | Some((_, Part::Element, _)) => false,
        Some((_, Part::Given, _)) => true,
        Some(_) => member_of(entry_key).is_some_and(is_row),
    }
}

/// Which of an operator's tasks has this key of its store.
pub(crate) fn owner_of(operator: &Operator, key: &[u8]) -> usize {
    let key = match (Member::split(key).map(|(_, key)| key).or(key_of(key)), &operator.logic) {
        (Some(key), _) => key,
        (None, Logic::Join(..)) => split_key(key).1,
        (None, _) => key,
    };
    share_of(key, operator.parallelism)
}
