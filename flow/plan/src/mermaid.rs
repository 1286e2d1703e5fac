//! A flow's graph, as Mermaid.

use std::fmt::Write;

use crate::{Logic, Origin, Plan, Sink, Source, Update};

/// A user's text stays text, whatever it has.
fn label(text: &str) -> String {
    let spell = |letter: char| match letter.is_alphanumeric() || " -_.,".contains(letter) {
        true => letter.to_string(),
        false => format!("#{};", u32::from(letter)),
    };
    text.chars().map(spell).collect()
}

fn describe(logic: &Logic) -> String {
    let detail = match logic {
        Logic::Source(Source { origin: Origin::Stream(name), .. })
        | Logic::Sink(Sink::Stream(name, _)) => format!(", stream {name}"),
        Logic::Source(Source { origin: Origin::Table(name), .. })
        | Logic::Sink(Sink::Table { name, .. }) => format!(", table {name}"),
        _ => String::new(),
    };
    label(&format!("{}{detail}", logic.kind()))
}

fn part(update: &Update, at: usize) -> Option<String> {
    let (number, component) =
        (1..).zip(&update.components).find(|(_, component)| component.members.contains(&at))?;
    let changed = if update.changed.contains(&at) { "changed, " } else { "" };
    let role = if component.heads.contains(&at) { "head of" } else { "in" };
    Some(format!("<br><i>{changed}{role} component {number}</i>"))
}

impl Plan {
    /// A box holds the operators of one stage. Those of the last update's components say so.
    pub fn mermaid(&self, update: Option<&Update>) -> String {
        let mut text = String::from("flowchart LR\n");
        for (number, stage) in self.stages.iter().enumerate() {
            let (tasks, standby) = (stage.tasks.len(), self.head(stage).standby.name());
            let plural = if tasks == 1 { "" } else { "s" };
            _ = writeln!(text, "  subgraph s{number} [\"{tasks} task{plural}, {standby}\"]");
            for &at in &stage.operators {
                let operator = &self.operators[at];
                let (name, part) =
                    (label(&operator.name), update.and_then(|update| part(update, at)));
                _ = writeln!(
                    text,
                    "    o{at}[\"{name}<br>{}{}\"]",
                    describe(&operator.logic),
                    part.unwrap_or_default()
                );
            }
            text.push_str("  end\n");
        }
        for (at, operator) in self.operators.iter().enumerate() {
            for (number, input) in operator.inputs.iter().enumerate() {
                let route = match &self.operators[input.operator].logic {
                    Logic::Route(routes) => Some(label(&routes[input.route].0)),
                    _ => None,
                };
                let key =
                    operator.logic.key(number).map(|key| format!("by {}", label(key.source())));
                let note = Vec::from_iter(route.into_iter().chain(key)).join(", ");
                let note = if note.is_empty() { note } else { format!("|\"{note}\"|") };
                _ = writeln!(text, "  o{} -->{note} o{at}", input.operator);
            }
        }
        text
    }
}
