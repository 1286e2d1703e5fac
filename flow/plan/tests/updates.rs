//! Which operators an update switches together.

use std::collections::BTreeSet;

use proptest::prelude::*;
use tailrace_flow_plan::{
    Component, Graph, Instruction, Method, Output, Plan, Rewind, Surroundings,
};

struct Nothing;

impl Surroundings for Nothing {
    fn module(&mut self, _: &str) -> Result<Vec<u8>, String> {
        Err("none".into())
    }

    fn tablets(&mut self, _: &str) -> Result<usize, String> {
        Ok(2)
    }

    fn key_field(&mut self, _: &str) -> Option<String> {
        Some("key".into())
    }
}

/// Each word is an operator, as `name<input,input`. One with `*` is a flat-map, and one with `?` a route.
/// One with two inputs is a join. `in` is a source.
fn plan(graph: &str, changed: &[&str]) -> Plan {
    let mut text = "name = 'f'\n[operators]\n".to_owned();
    for word in graph.split(' ') {
        let (head, inputs) = word.split_once('<').unwrap();
        let name = head.trim_end_matches(['*', '?']);
        let value = if changed.contains(&name) { "2" } else { "1" };
        let inputs = inputs.replace("in", &format!("in-{name}"));
        let logic = match (&head[name.len()..], inputs.split_once(',')) {
            (_, Some((left, right))) => format!(
                "kind = 'join', left = '{left}', right = '{right}', key = '1', migrate = '{value}'"
            ),
            ("*", _) => format!("kind = 'flat-map', input = '{inputs}', to = '[{value}]'"),
            ("?", _) => format!(
                "kind = 'route', input = '{inputs}', routes = {{ p = 'record > 0', q = true }}"
            ),
            _ => format!("kind = 'map', input = '{inputs}', to = '{value}'"),
        };
        text += &format!("{name} = {{ {logic} }}\n");
        if word.ends_with("<in") {
            text += &format!("in-{name} = {{ kind = 'source', stream = '{name}' }}\n");
        }
        if !graph.contains(&format!("<{name}")) && !graph.contains(&format!(",{name}")) {
            text +=
                &format!("out-{name} = {{ kind = 'sink', input = '{name}', stream = 'out' }}\n");
        }
    }
    Plan::parse(&text, &[], &mut Nothing).unwrap()
}

#[test]
fn each_kind_of_graph_gives_its_components_and_heads() {
    for (graph, changed, expected) in [
        ("a<in b<a c<b d<c", "b c", "{b,c} from b"),
        ("a<in b<a c<b d<c e<d", "b d", "{b,c,d} from b"),
        ("a*<in b<a c<b", "c", "{a,b,c} from a"),
        ("a<in m*<a c<m", "m", "{m} from m"),
        ("s*<in a<s b<s t<a,b", "t", "{a,b,s,t} from s"),
        ("s1*<in s2*<in t<s1,s2", "t", "{s1,s2,t} from s1,s2"),
        ("x?<in c<x.p d<x.q", "c d", "{c} from c; {d} from d"),
        ("x<in c<x d<x", "c d", "{c,d,x} from x"),
        // Only one of its edges leads to a change, so `x` is pruned.
        ("x<in c<x d<x", "c", "{c} from c"),
    ] {
        let new = plan(graph, &Vec::from_iter(changed.split(' ')));
        let update = new
            .update_from(&plan(graph, &[]), Method::Fries, Instruction::File(None))
            .unwrap()
            .unwrap();
        let names = |all: &[usize]| {
            Vec::from_iter(BTreeSet::from_iter(all.iter().map(|&at| &*new.operators[at].name)))
                .join(",")
        };
        let text = |component: &Component| {
            format!("{{{}}} from {}", names(&component.members), names(&component.heads))
        };
        assert_eq!(
            Vec::from_iter(update.components.iter().map(text)).join("; "),
            expected,
            "{graph}"
        );
    }
}

/// A view of the table `t`, after one replacement in its file.
fn view(old: &str, new: &str) -> Plan {
    let text = "name = 'f'\n[operators]
        in = { kind = 'source', table = 't' }
        some = { kind = 'filter', input = 'in', where = 'true' }
        n = { kind = 'aggregate', input = 'some', values = { n = 'count()' }, state = 'keep' }
        out = { kind = 'sink', input = 'n', table = 'view' }";
    assert!(text.contains(old), "{old}");
    Plan::parse(&text.replace(old, new), &[], &mut Nothing).unwrap()
}

#[test]
fn tables_are_read_again_exactly_when_some_state_would_lack_their_rows() {
    let copy = "copy = { kind = 'sink', input = 'in', table = 'copy' }\nout =";
    for (old, new, method, expected) in [
        ("'true'", "'false'", Method::Fries, (Method::Fries, Rewind::None)),
        ("'keep'", "'reset'", Method::Fries, (Method::Restart, Rewind::Tables)),
        ("'true'", "'true', parallelism = 5", Method::Restart, (Method::Restart, Rewind::None)),
        ("table = 't'", "table = 'u'", Method::Restart, (Method::Restart, Rewind::Tables)),
        ("'view'", "'other'", Method::Restart, (Method::Restart, Rewind::Tables)),
        ("out =", copy, Method::Restart, (Method::Restart, Rewind::Tables)),
        (
            "out =",
            &copy.replace("table", "stream"),
            Method::Restart,
            (Method::Restart, Rewind::None),
        ),
    ] {
        let update = view(old, new).update_from(&view("", ""), method, Instruction::File(None));
        let update = update.unwrap().unwrap();
        assert_eq!((update.method, update.rewind), expected, "{new}");
    }
}

#[test]
fn every_input_of_a_member_before_a_merge_gets_markers() {
    let plan = |value, window| {
        let text = format!(
            "name = 'f'\n[operators]
             a = {{ kind = 'source', stream = 'a', time = '{value}' }}
             b = {{ kind = 'source', stream = 'b' }}
             both = {{ kind = 'union', inputs = ['a', 'b'], parallelism = 2 }}
             n = {{ kind = 'aggregate', input = 'both', values = {{ n = 'sum({value})' }}, state = 'keep'{window} }}
             out = {{ kind = 'sink', input = 'n', stream = 'out' }}"
        );
        Plan::parse(&text, &[], &mut Nothing).unwrap()
    };
    for (window, heads) in [("", &[0, 1][..]), (", window = '1s'", &[0])] {
        let update =
            plan(2, window).update_from(&plan(1, window), Method::Fries, Instruction::File(None));
        assert_eq!(update.unwrap().unwrap().components[0].heads, heads, "{window}");
    }
}

/// By listing every path.
fn brute_force(graph: &Graph, changed: &[usize]) -> Vec<Component> {
    let count = graph.multiplies.len();
    let (mut paths, mut next) = (Vec::from_iter((0..count).map(|at| vec![at])), 0);
    while let Some(path) = paths.get(next).cloned() {
        let onward = graph.edges.iter().filter(|edge| Some(&edge.0.operator) == path.last());
        paths.extend(onward.map(|edge| [&path[..], &[edge.1]].concat()));
        next += 1;
    }
    let leads =
        |at| paths.iter().any(|path| path[0] == at && changed.contains(path.last().unwrap()));
    let is_end = |at: &usize| {
        let ways = |route| {
            graph
                .edges
                .iter()
                .filter(|edge| edge.0 == Output { operator: *at, route } && leads(edge.1))
                .count()
        };
        changed.contains(at)
            || (0..2).any(|route| ways(route) > usize::from(!graph.multiplies[*at]))
    };
    let between = paths.iter().filter(|path| is_end(&path[0]) && is_end(path.last().unwrap()));
    let mut groups: Vec<BTreeSet<usize>> = Vec::new();
    for path in between.clone() {
        let touching =
            Vec::from_iter(groups.extract_if(.., |group| path.iter().any(|at| group.contains(at))));
        groups.push(touching.iter().flatten().chain(path).copied().collect());
    }
    groups.sort();
    let is_head = |at: &usize| between.clone().all(|path| !path[1..].contains(at));
    let component = |group: &BTreeSet<usize>| Component {
        members: group.iter().copied().collect(),
        heads: group.iter().copied().filter(is_head).collect(),
    };
    groups.iter().map(component).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn the_planner_agrees_with_brute_force(
        pairs in prop::collection::btree_set((0..10usize, 0..10usize, 0..2usize), 0..18),
        multiplies in prop::collection::vec(prop::bool::weighted(0.2), 10),
        changed in prop::collection::vec(0..10usize, 1..5),
    ) {
        let edges = pairs.iter().filter(|(a, b, _)| a != b).map(|&(a, b, route)| (Output { operator: a.min(b), route }, a.max(b)));
        let graph = Graph { edges: edges.collect(), multiplies };
        prop_assert_eq!(graph.components(&changed), brute_force(&graph, &changed));
    }
}
