//! Joining operators into a graph, and what must hold for that as a whole.

use crate::{Logic, Mistake, Operator, Origin, Output, Plan, Sink, Source};

/// An input, as the file names it.
pub(crate) struct Reference {
    pub name: String,
    pub line: usize,
}

impl Operator {
    pub fn mistake(&self, cause: impl Into<String>) -> Mistake {
        Mistake { line: self.line, operator: Some(self.name.clone()), cause: cause.into() }
    }
}

fn resolve<'a>(
    name: &str,
    mut all: impl Iterator<Item = &'a Operator> + Clone,
) -> Result<(&'a str, usize), String> {
    let outputs = |operator: &'a Operator| match &operator.logic {
        Logic::Sink(_) => Vec::new(),
        Logic::Route(routes) => {
            routes.iter().map(|(route, _)| format!("{}.{route}", operator.name)).collect()
        }
        _ => vec![operator.name.clone()],
    };
    let find = |operator: &'a Operator| {
        Some((&*operator.name, outputs(operator).iter().position(|output| output == name)?))
    };
    all.clone().find_map(find).ok_or_else(|| {
        let known = Vec::from_iter(all.clone().flat_map(outputs).map(|name| format!("{name:?}")));
        let cause = match all.find(|operator| operator.name == name).map(|operator| &operator.logic)
        {
            Some(Logic::Sink(_)) => "is a sink, which has no output",
            Some(_) => "is a route, and needs one of its routes behind a dot",
            None => "is no operator's name",
        };
        format!("the input {name:?} {cause}. The outputs are {}", known.join(", "))
    })
}

/// Puts each behind its inputs, and otherwise in the file's order.
pub(crate) fn connect(listed: Vec<(Operator, Vec<Reference>)>) -> Result<Vec<Operator>, Mistake> {
    let mut inputs = Vec::new();
    for (operator, references) in &listed {
        let own = references.iter().map(|Reference { name, line }| {
            let found = resolve(name, listed.iter().map(|(operator, _)| operator));
            let found = found.map(|(name, route)| (name.to_owned(), route));
            found.map_err(|cause| Mistake { line: *line, ..operator.mistake(cause) })
        });
        inputs.push(own.collect::<Result<Vec<_>, _>>()?);
    }
    let mut left = Vec::from_iter(listed.into_iter().map(|(operator, _)| operator).zip(inputs));
    let mut sorted: Vec<Operator> = Vec::new();
    while !left.is_empty() {
        let place = |(name, route): &(String, usize)| {
            Some(Output {
                operator: sorted.iter().position(|operator| operator.name == *name)?,
                route: *route,
            })
        };
        let mut ready = left.iter().enumerate().filter_map(|(at, (_, inputs))| {
            Some((at, inputs.iter().map(place).collect::<Option<Vec<_>>>()?))
        });
        let Some((at, inputs)) = ready.next() else {
            return Err(left[0]
                .0
                .mistake("its input comes from a cycle, which a flow cannot have"));
        };
        sorted.push(Operator { inputs, ..left.remove(at).0 });
    }
    let is_used =
        |at| sorted.iter().flat_map(|operator| &operator.inputs).any(|input| input.operator == at);
    let is_loose = |&(at, operator): &(usize, &Operator)| {
        !matches!(operator.logic, Logic::Sink(_)) && !is_used(at)
    };
    match sorted.iter().enumerate().find(is_loose) {
        Some((_, loose)) => {
            Err(loose.mistake("its output goes nowhere. Make it the input of a sink"))
        }
        None => Ok(sorted),
    }
}

impl Plan {
    /// Each operator that takes an output of this one, with the number of that input.
    pub fn consumers(&self, operator: usize) -> impl Iterator<Item = (usize, usize)> {
        self.operators.iter().enumerate().flat_map(move |(at, other)| {
            let inputs = other.inputs.iter().enumerate();
            inputs
                .filter(move |(_, output)| output.operator == operator)
                .map(move |(input, _)| (at, input))
        })
    }

    pub(crate) fn check_feedback(&self) -> Result<(), Mistake> {
        let sinks = self.operators.iter().filter_map(|operator| match &operator.logic {
            Logic::Sink(Sink::Stream(name, _)) => Some(Origin::Stream(name.clone())),
            Logic::Sink(Sink::Table { name, .. }) => Some(Origin::Table(name.clone())),
            _ => None,
        });
        let written = Vec::from_iter(sinks.chain([Origin::Stream(self.errors_stream())]));
        let reads = |source: &Origin, sink: &Origin| match (source, sink) {
            (Origin::Stream(source), Origin::Stream(sink))
                if let Some(prefix) = source.strip_suffix('*') =>
            {
                format!("{sink}/").starts_with(prefix)
            }
            _ => source == sink,
        };
        let is_fed_back = |operator: &&Operator| matches!(&operator.logic, Logic::Source(Source { origin, .. }) if written.iter().any(|sink| reads(origin, sink)));
        let cause = "it reads what this flow writes, so records would go round for ever";
        self.operators
            .iter()
            .find(is_fed_back)
            .map_or(Ok(()), |operator| Err(operator.mistake(cause)))
    }
}
