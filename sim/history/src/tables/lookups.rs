//! One checker for each promise of a lookup.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::ops::{Bound, RangeBounds};

use super::rows::{Fault, Read, Row};
use super::{Checked, History, Key, Lookup};

/// A secondary key and a primary key.
type Entry<'a> = (&'a Key, &'a [u8]);

pub(super) struct Answer<'a> {
    lookup: &'a Lookup,
    /// The secondary key of each row, unless no put gave it one.
    keys: Vec<Option<&'a Key>>,
}

impl<'a> Answer<'a> {
    fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        let rows = self.keys.iter().zip(&self.lookup.rows);
        rows.filter_map(|(&key, (primary, _))| Some((key?, &primary[..])))
    }

    fn sorted(&self) -> Vec<Entry<'a>> {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_unstable();
        entries
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lookup { field, from, to, began, ended, .. } = self.lookup;
        write!(formatter, "the lookup of field {field}, {from:?} to {to:?}, at {began}..{ended}")
    }
}

fn show((key, primary): Entry) -> String {
    format!("{} under {key:?}", primary.escape_ascii())
}

/// Finds the put of each returned row, and turns the rows into reads. Of one put's reads, the first
/// to end and the last to begin stand for the rest.
pub(super) fn resolve(history: &History) -> (Vec<Answer<'_>>, Vec<(&[u8], Read)>) {
    let operations = &history.operations;
    let puts: HashMap<_, _> =
        operations.iter().enumerate().filter_map(|(at, put)| Some((put.value()?, at))).collect();
    let mut extremes = vec![None; operations.len()];
    let (mut answers, mut reads) = (Vec::new(), Vec::new());
    for lookup in &history.lookups {
        let Lookup { field, began, ended, .. } = *lookup;
        let mut keys = Vec::with_capacity(lookup.rows.len());
        for (primary, found) in &lookup.rows {
            let at = puts.get(&found.value).copied().filter(|&at| operations[at].key == *primary);
            keys.push(at.and_then(|at| operations[at].secondary_key(field)));
            let Some(at) = at else { continue };
            let read = Read { began, ended, version: found.version, value: Some(found.value) };
            let [first, last] = extremes[at].get_or_insert([read; 2]);
            if read.version != first.version {
                reads.push((&primary[..], read));
                continue;
            }
            if ended < first.ended {
                *first = read;
            }
            if began > last.began {
                *last = read;
            }
        }
        answers.push(Answer { lookup, keys });
    }
    for (put, extremes) in operations.iter().zip(extremes) {
        reads.extend(extremes.into_iter().flatten().map(|read| (&put.key[..], read)));
    }
    (answers, reads)
}

/// A row that certainly held one key in the range for the whole of a lookup is returned.
pub(super) fn found(answers: &[Answer], rows: &[Row]) -> Checked {
    for field in answers.iter().map(|answer| answer.lookup.field).collect::<BTreeSet<_>>() {
        let mut holdings = Vec::new();
        for row in rows {
            let Ok(timeline) = &row.timeline else { continue };
            holdings.extend(timeline.holdings(field).into_iter().map(|holding| (row.key, holding)));
        }
        holdings.sort_by_key(|(_, holding)| holding.after);
        let mut holdings = holdings.into_iter().peekable();
        let mut answers: Vec<_> =
            answers.iter().filter(|answer| answer.lookup.field == field).collect();
        answers.sort_by_key(|answer| answer.lookup.began);
        let mut index = BTreeMap::new();
        for answer in answers {
            let began = answer.lookup.began;
            while let Some((primary, holding)) =
                holdings.next_if(|(_, holding)| holding.after < began)
            {
                if began < holding.before {
                    index.insert((holding.key, primary), holding.before);
                }
            }
            covers(answer, &mut index)?;
        }
    }
    Ok(())
}

/// Compares an answer with entries that were there before it began, each certain until some time.
/// Drops those that it finds to be over.
fn covers<'a>(answer: &Answer<'a>, index: &mut BTreeMap<Entry<'a>, u64>) -> Checked {
    let Lookup { from, to, began, ended, is_complete, .. } = answer.lookup;
    let start = match from {
        Bound::Included(key) | Bound::Excluded(key) => Bound::Included((key, &[][..])),
        Bound::Unbounded => Bound::Unbounded,
    };
    let last = answer.entries().last();
    let entries = index
        .range((start, Bound::Unbounded))
        .skip_while(|(entry, _)| !(from.as_ref(), Bound::Unbounded).contains(entry.0))
        .take_while(|(entry, _)| (Bound::Unbounded, to.as_ref()).contains(entry.0))
        .take_while(|(entry, _)| *is_complete || Some(**entry) <= last);
    let (mut returned, mut over) = (answer.sorted().into_iter(), Vec::new());
    for (&entry, before) in entries {
        if ended < before {
            require!(returned.any(|pair| pair == entry), "{answer} missed {}", show(entry));
        } else if before <= began {
            over.push(entry);
        }
    }
    for entry in over {
        index.remove(&entry);
    }
    Ok(())
}

/// A returned row is in the range, and may have been the row's state during the lookup.
pub(super) fn held(answers: &[Answer], rows: &[Row]) -> Checked {
    for answer in answers {
        let range = (answer.lookup.from.as_ref(), answer.lookup.to.as_ref());
        for (key, (primary, found)) in answer.keys.iter().zip(&answer.lookup.rows) {
            require!(
                key.is_some_and(|key| range.contains(key)),
                "{answer} returned {found:?} for {}, whose key is {key:?}",
                primary.escape_ascii()
            );
        }
    }
    for row in rows {
        if let Err(Fault::Lookups(text)) = &row.timeline {
            return Err(format!("{}, as lookups returned it: {text}", row.key.escape_ascii()));
        }
    }
    Ok(())
}

/// Rows ascend by secondary key, then by primary key.
pub(super) fn ordered(answers: &[Answer]) -> Checked {
    for answer in answers {
        for (one, next) in answer.entries().zip(answer.entries().skip(1)) {
            require!(one <= next, "{answer} returned {} before {}", show(one), show(next));
        }
    }
    Ok(())
}

/// No row comes twice under one secondary key.
pub(super) fn once(answers: &[Answer]) -> Checked {
    for answer in answers {
        for pair in answer.sorted().windows(2) {
            require!(pair[0] != pair[1], "{answer} returned {} twice", show(pair[0]));
        }
    }
    Ok(())
}
