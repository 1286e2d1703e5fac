//! Which operators have to switch together: the minimal covering sub-graph of Fries (Wang et al., VLDB
//! 2023), and its components.

use serde::{Deserialize, Serialize};

/// A set of operators, a bit for each.
type Set = u64;

/// Operators are numbered so that each comes after its inputs.
#[derive(Clone, Debug)]
pub struct Graph {
    /// From an operator's output, to an operator.
    pub edges: Vec<(crate::Output, usize)>,
    /// For each operator, whether it may put several records on one edge for one that it takes.
    pub multiplies: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub members: Vec<usize>,
    /// Those with no input from inside it.
    pub heads: Vec<usize>,
}

const _: () = assert!(crate::limits::OPERATORS_MAX <= Set::BITS as usize);

impl Graph {
    fn operators(&self) -> std::ops::Range<usize> {
        0..self.multiplies.len()
    }

    /// For each operator, itself and all that it leads to.
    pub(crate) fn reach(&self) -> Vec<Set> {
        let mut reach = Vec::from_iter(self.operators().map(|at| 1 << at));
        for at in self.operators().rev() {
            let own = self.edges.iter().filter(|(from, _)| from.operator == at);
            reach[at] = own.fold(reach[at], |all, &(_, to)| all | reach[to]);
        }
        reach
    }

    pub fn components(&self, changed: &[usize]) -> Vec<Component> {
        let (reach, changed) = (self.reach(), changed.iter().fold(0, |all, at| all | 1 << at));
        let leading = || {
            self.edges.iter().filter(|&&(_, to)| reach[to] & changed != 0).map(|&(from, _)| from)
        };
        // To copy a record to several edges matters only if several of them lead to a change.
        let spreads = |from: &crate::Output| {
            self.multiplies[from.operator] || leading().filter(|other| other == from).count() > 1
        };
        let ends = leading().filter(spreads).fold(changed, |all, from| all | 1 << from.operator);
        let below =
            self.operators().filter(|at| ends >> at & 1 != 0).fold(0, |all, at| all | reach[at]);
        let is_member = |at: usize| below >> at & 1 != 0 && reach[at] & ends != 0;

        let mut labels = Vec::from_iter(self.operators());
        let inside =
            || self.edges.iter().filter(|(from, to)| is_member(from.operator) && is_member(*to));
        for &(from, to) in inside() {
            let both = [labels[from.operator], labels[to]];
            labels
                .iter_mut()
                .filter(|label| both.contains(label))
                .for_each(|label| *label = both[0].min(both[1]));
        }
        let component = |first: usize| {
            let members = Vec::from_iter(self.operators().filter(|&at| labels[at] == first));
            let heads =
                members.iter().copied().filter(|&at| inside().all(|&(_, to)| to != at)).collect();
            Component { members, heads }
        };
        self.operators().filter(|&at| is_member(at) && labels[at] == at).map(component).collect()
    }
}
