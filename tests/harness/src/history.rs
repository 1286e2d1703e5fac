//! Checks a log against what its writers saw.

use std::collections::BTreeMap;

/// A record, named by its writer and its place among that writer's.
pub type Name = (u64, u64);

/// An acknowledged append. Times are on any one clock.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub name: Name,
    pub stream: u64,
    pub began: u64,
    pub acknowledged: u64,
}

/// A record as a reader saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub name: Name,
    pub stream: u64,
    pub position: u64,
    pub offset: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    Lost(Name),
    /// It is there twice, on the wrong stream, or was never appended.
    Extra(Name),
    /// Its position or its offset is not the next one.
    Misnumbered(Name),
    OutOfWriterOrder(Name),
    /// It was acknowledged before a record with a lower position was begun.
    OutOfRealTimeOrder(Name),
}

/// Checks a whole log in which every append was acknowledged.
pub fn check(appended: &[Appended], log: &[Seen]) -> Result<(), Violation> {
    let mut unseen: BTreeMap<Name, &Appended> =
        appended.iter().map(|each| (each.name, each)).collect();
    let (mut offsets, mut last_of_writer, mut latest_began) = (BTreeMap::new(), BTreeMap::new(), 0);
    for (position, &Seen { name, stream, .. }) in log.iter().enumerate() {
        let append = unseen
            .remove(&name)
            .filter(|append| append.stream == stream)
            .ok_or(Violation::Extra(name))?;
        let offset = offsets.entry(stream).or_insert(0);
        if (log[position].position, log[position].offset) != (position as u64, *offset) {
            return Err(Violation::Misnumbered(name));
        }
        *offset += 1;
        if last_of_writer.insert(name.0, name.1).is_some_and(|last| last > name.1) {
            return Err(Violation::OutOfWriterOrder(name));
        }
        if append.acknowledged < latest_began {
            return Err(Violation::OutOfRealTimeOrder(name));
        }
        latest_began = latest_began.max(append.began);
    }
    unseen.into_keys().next().map_or(Ok(()), |name| Err(Violation::Lost(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_broken_promise_is_caught() {
        let append = |name, began, acknowledged| Appended { name, stream: 0, began, acknowledged };
        let (a, b, c, d) = ((1, 1), (1, 2), (2, 1), (3, 1));
        let appended = [append(a, 0, 5), append(b, 1, 5), append(c, 2, 3), append(d, 6, 7)];
        let log = |names: &[Name]| -> Vec<Seen> {
            (0..)
                .zip(names)
                .map(|(at, &name)| Seen { name, stream: 0, position: at, offset: at })
                .collect()
        };
        assert_eq!(check(&appended, &log(&[a, b, c, d])), Ok(()));
        assert_eq!(check(&appended, &log(&[c, a, b, d])), Ok(()));
        assert_eq!(check(&appended, &log(&[a, b, d])), Err(Violation::Lost(c)));
        assert_eq!(check(&appended, &log(&[a, b, c, c, d])), Err(Violation::Extra(c)));
        assert_eq!(check(&appended, &log(&[b, a, c, d])), Err(Violation::OutOfWriterOrder(a)));
        assert_eq!(check(&appended, &log(&[a, b, d, c])), Err(Violation::OutOfRealTimeOrder(c)));
        assert_eq!(check(&appended, &log(&[a, b, c, d])[1..]), Err(Violation::Misnumbered(b)));
    }
}
