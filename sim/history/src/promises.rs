//! One checker for each promise.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Append, History, Item, Name, Promise, Seen, Violation};

type Checked = Result<(), String>;
/// The position of each entry's first record in the final log.
type Places = BTreeMap<Name, u64>;

macro_rules! require {
    ($condition:expr, $($evidence:tt)*) => {
        if !$condition {
            return Err(format!($($evidence)*));
        }
    };
}

pub(crate) fn check(history: &History) -> Vec<Violation> {
    let place = |seen: &Seen| (seen.name, seen.position.wrapping_sub(seen.part));
    let places = history.log.records().map(place).collect();
    let results = [
        (Promise::ExactlyOnce, exactly_once(history, &places)),
        (Promise::Order, order(history, &places)),
        (Promise::OnePositionOneRecord, one_position_one_record(history)),
        (Promise::TailCovers, tail_covers(history, &places)),
        (Promise::HonestFailure, honest_failure(history, &places)),
        (Promise::NoSilentSkip, no_silent_skip(history)),
        (Promise::TimeFollowsMajority, time_follows_majority(history)),
        (Promise::ConditionHolds, condition_holds(history)),
        (Promise::FencedWriterStops, fenced_writer_stops(history)),
        (Promise::TrimmedOnlyAsAsked, trimmed_only_as_asked(history)),
    ];
    let broken =
        |(promise, result): (_, Checked)| Some(Violation { promise, evidence: result.err()? });
    results.into_iter().filter_map(broken).collect()
}

/// Tells whether an append's record in a stream may have been trimmed. It cannot have been if it
/// began after a record that is left was acknowledged.
fn may_be_trimmed(history: &History) -> impl Fn(&Append, u64) -> bool {
    let mut earliest = BTreeMap::new();
    for seen in history.log.records().filter(|seen| history.is_live(seen)) {
        let acknowledged = history.appends.get(&seen.name).and_then(|append| append.acknowledged);
        let time = earliest.entry(seen.stream).or_insert(u64::MAX);
        *time = acknowledged.unwrap_or(u64::MAX).min(*time);
    }
    move |append, stream| {
        history.first_offset(stream) > 0
            && earliest.get(&stream).is_none_or(|&time| append.began <= time)
    }
}

/// An acknowledged entry is in the log once, and whole. A gap may take only the log's end.
fn exactly_once(history: &History, places: &Places) -> Checked {
    let mut parts = BTreeSet::new();
    for seen in history.log.records() {
        let stream = history
            .appends
            .get(&seen.name)
            .and_then(|append| append.streams.get(seen.part as usize));
        require!(stream == Some(&seen.stream), "nobody appended {seen:?}");
        require!(parts.insert((seen.name, seen.part)), "{seen:?} is there twice");
        let place = places.get(&seen.name).map(|first| first + seen.part);
        require!(place == Some(seen.position), "{seen:?} is apart from its entry");
    }
    let last_began_below = |position| {
        let kept = places.iter().filter(|(_, place)| **place < position);
        kept.map(|(name, _)| history.appends[name].began).max().unwrap_or(0)
    };
    let excuses: Vec<_> = history
        .gaps
        .iter()
        .map(|gap| (gap.recorded, last_began_below(gap.positions.start)))
        .collect();
    let may_be_trimmed = may_be_trimmed(history);
    for (&name, append) in &history.appends {
        let is_missing = |&(part, &stream): &(u64, &u64)| {
            !parts.contains(&(name, part)) && !may_be_trimmed(append, stream)
        };
        let Some((part, _)) = (0..).zip(&append.streams).find(is_missing) else { continue };
        require!(!places.contains_key(&name), "record {part} of {name:?} is not there");
        if let Some(acknowledged) = append.acknowledged {
            let is_excuse =
                |&(recorded, last_began)| append.began <= recorded && last_began <= acknowledged;
            require!(excuses.iter().any(is_excuse), "{name:?} is lost: {append:?}");
        }
    }
    Ok(())
}

/// The log keeps real time, and each writer's own order without leaving an entry out.
fn order(history: &History, places: &Places) -> Checked {
    let (mut last_entries, mut last_began) = (BTreeMap::new(), 0);
    let may_be_absent = |name| {
        history.appends.get(&name).is_some_and(|append| {
            let is_trimmed = append.streams.iter().all(|&stream| history.first_offset(stream) > 0);
            !places.contains_key(&name) && (is_trimmed || append.condition.is_some())
        })
    };
    let mut names = Vec::from_iter(history.log.records().map(|seen| seen.name));
    names.dedup();
    for name @ (writer, entry) in names {
        let before = last_entries.insert(writer, entry).unwrap_or(0);
        let is_next =
            before < entry && (before + 1..entry).all(|between| may_be_absent((writer, between)));
        require!(is_next, "{name:?} follows its writer's entry {before}");
        let Some(append) = history.appends.get(&name) else { continue };
        let is_in_time = append.acknowledged.is_none_or(|time| time >= last_began);
        require!(is_in_time, "{name:?} follows an entry that began after it was acknowledged");
        last_began = last_began.max(append.began);
    }
    Ok(())
}

/// All who saw a position saw the same record there, and it is still there unless a gap took it.
fn one_position_one_record(history: &History) -> Checked {
    let mut known = BTreeMap::new();
    history.log.records().for_each(|seen| _ = known.insert(seen.position, seen));
    let is_lost = |position| history.gaps.iter().any(|gap| gap.positions.contains(&position));
    for seen in history.readings.iter().flat_map(|reading| reading.records()) {
        require!(
            known.contains_key(&seen.position) || is_lost(seen.position) || !history.is_live(seen),
            "{seen:?} has gone"
        );
        let other = *known.entry(seen.position).or_insert(seen);
        require!(other == seen, "{seen:?} and {other:?}");
    }
    for (name, position) in
        history.appends.iter().filter_map(|(name, append)| Some((name, append.position?)))
    {
        let there = known.get(&position);
        let is_trimmed = history.first_offset(history.appends[name].streams[0]) > 0;
        let agrees = there
            .map_or(is_lost(position) || is_trimmed, |seen| (seen.name, seen.part) == (*name, 0));
        require!(agrees, "{name:?} was told position {position}, which has {there:?}");
    }
    let mut offsets = BTreeMap::new();
    for seen in known.values() {
        let before = offsets.insert(seen.stream, seen.offset);
        require!(before < Some(seen.offset), "{seen:?} has an offset that was used before");
    }
    Ok(())
}

/// Timestamps fall only at a reset, and are never ahead of what a majority's clocks have shown.
fn time_follows_majority(history: &History) -> Checked {
    let time = |seen: &Seen| {
        let later = history.time_resets.iter().filter(|(position, _)| seen.position < *position);
        later.map(|&(_, time)| time).fold(seen.timestamp, u64::min)
    };
    require!(history.log.records().map(time).is_sorted(), "a timestamp falls");
    let ahead = history
        .log
        .records()
        .find(|seen| history.timestamp_max.is_some_and(|max| seen.timestamp > max));
    require!(ahead.is_none(), "{ahead:?} is later than {:?}", history.timestamp_max);
    Ok(())
}

/// `check_tail` covers every earlier answer, and every append that was acknowledged before it.
fn tail_covers(history: &History, places: &Places) -> Checked {
    let acknowledged = places.iter().filter_map(|(name, first)| {
        let append = history.appends.get(name)?;
        Some((append.acknowledged?, first + append.streams.len() as u64))
    });
    let mut facts: Vec<_> =
        acknowledged.chain(history.tails.iter().map(|tail| (tail.ended, tail.position))).collect();
    facts.sort_unstable();
    let mut floor = 0;
    for (_, position) in &mut facts {
        floor = floor.max(*position);
        *position = floor;
    }
    for tail in &history.tails {
        let earlier = &facts[..facts.partition_point(|&(time, _)| time < tail.began)];
        let floor = earlier.last().map_or(0, |&(_, position)| position);
        require!(tail.position >= floor, "{tail:?} is short of position {floor}");
    }
    Ok(())
}

/// What was said not to be written never shows up.
fn honest_failure(history: &History, places: &Places) -> Checked {
    let read = history.readings.iter().flat_map(|reading| reading.records());
    let read: BTreeSet<_> = read.map(|seen| seen.name).collect();
    for (name, append) in history.appends.iter().filter(|(_, append)| append.not_written) {
        let is_written =
            places.contains_key(name) || read.contains(name) || append.acknowledged.is_some();
        require!(!is_written, "{name:?} was said not to be written: {append:?}");
    }
    Ok(())
}

/// A reader is given every offset in turn, or told that a gap or a trim has taken it.
fn no_silent_skip(history: &History) -> Checked {
    for reading in history.readings.iter().chain([&history.log]) {
        let offset = |seen: &Seen| match reading.stream {
            None => Some(seen.position),
            Some(stream) => (stream == seen.stream).then_some(seen.offset),
        };
        let mut next = reading.from;
        for item in &reading.items {
            match item {
                Item::Record(seen) => {
                    require!(offset(seen) == Some(next), "{seen:?} came in place of offset {next}");
                    next += 1;
                }
                Item::Lost(lost) => {
                    let is_gap = history.gaps.iter().any(|gap| gap.positions.end == lost.end);
                    require!(is_gap && lost.start == next, "{lost:?} at offset {next} is no gap");
                    let kept = history
                        .log
                        .records()
                        .find(|seen| offset(seen).is_some_and(|at| lost.contains(&at)));
                    require!(kept.is_none(), "{kept:?} was said to be lost");
                    next = lost.end;
                }
                Item::Trimmed(trimmed) => {
                    let first =
                        reading.stream.map_or(u64::MAX, |stream| history.first_offset(stream));
                    require!(
                        trimmed.start == next && trimmed.end <= first,
                        "{trimmed:?} at offset {next} is not trimmed"
                    );
                    let mut live = history.log.records().filter(|seen| history.is_live(seen));
                    let kept =
                        live.find(|seen| offset(seen).is_some_and(|at| trimmed.contains(&at)));
                    require!(kept.is_none(), "{kept:?} was said to be trimmed");
                    next = trimmed.end;
                }
            }
        }
        let later =
            history.log.records().find(|seen| offset(seen) >= Some(next) && history.is_live(seen));
        require!(!reading.is_whole || later.is_none(), "a read ended before {later:?}");
    }
    Ok(())
}

/// Each record that anyone saw, with its append.
fn seen_appends(history: &History) -> impl Iterator<Item = (&Seen, &Append)> {
    let seen = history.readings.iter().chain([&history.log]).flat_map(|reading| reading.records());
    seen.filter_map(|seen| Some((seen, history.appends.get(&seen.name)?)))
}

/// An entry that was written has the offset that its condition named.
fn condition_holds(history: &History) -> Checked {
    for (seen, append) in seen_appends(history).filter(|(seen, _)| seen.part == 0) {
        require!(
            append.condition.is_none_or(|offset| offset == seen.offset),
            "{seen:?} breaks {append:?}"
        );
    }
    Ok(())
}

/// Once another exclusive writer has written to its stream, an exclusive writer never does again.
fn fenced_writer_stops(history: &History) -> Checked {
    let own = seen_appends(history).filter(|(seen, append)| append.exclusive == Some(seen.stream));
    let owners: BTreeMap<_, _> =
        own.map(|(seen, _)| ((seen.stream, seen.position), seen.name.0)).collect();
    let mut turns = Vec::from_iter(owners.into_values());
    turns.dedup();
    let mut had_turn = BTreeSet::new();
    for writer in turns {
        require!(had_turn.insert(writer), "writer {writer} went on after it was fenced");
    }
    Ok(())
}

fn trimmed_only_as_asked(history: &History) -> Checked {
    for (stream, trim) in &history.trims {
        require!(trim.first <= trim.asked, "stream {stream} has {trim:?}");
    }
    Ok(())
}
