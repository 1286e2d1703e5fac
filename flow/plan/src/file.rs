//! Reading a flow file.

use std::time::Duration;

use tailrace_flow_logic::{Expression, Guest};
use tailrace_wire::limits::{self, MIB};
use toml::de::DeTable;

use crate::graph::{self, Reference};
use crate::limits::{FLOW_FILE_BYTES_MAX, OPERATORS_MAX, PARALLELISM_MAX};
use crate::section::{Section, Setting, line_at};
use crate::*;

const STATE_BYTES: u64 = 1 << 30;
const FUEL: u64 = 10_000_000;
const GUEST_BYTES: u64 = 16 * MIB as u64;

/// What an operator has unless it says otherwise.
#[derive(Clone, Copy)]
struct Defaults {
    standby: Standby,
    checkpoint: Option<Duration>,
}

impl Defaults {
    fn overridden(self, section: &mut Section) -> Result<Self, Mistake> {
        let standby = section.optional("standby", |setting| setting.choice(&Standby::NAMES))?;
        let checkpoint = section.optional("checkpoint", |setting| setting.duration(1))?;
        Ok(Self {
            standby: standby.unwrap_or(self.standby),
            checkpoint: checkpoint.or(self.checkpoint),
        })
    }
}

impl Plan {
    /// Operators that `order` names come in that order, as far as their inputs allow.
    pub fn parse(
        file: &str,
        order: &[String],
        surroundings: &mut dyn Surroundings,
    ) -> Result<Self, Mistake> {
        let mistake = |line, cause: &str| Mistake { line, operator: None, cause: cause.into() };
        if file.len() > FLOW_FILE_BYTES_MAX {
            return Err(mistake(1, "the file is larger than the limit of 256 KiB"));
        }
        let table = DeTable::parse(file).map_err(|error| {
            let line = line_at(file, error.span().map_or(0, |span| span.start));
            mistake(line, &format!("it is not TOML: {}", error.message()))
        })?;
        let mut top = Section::new(file, table.get_ref(), None, 1);
        let name = top.require("name", "\"my-flow\"")?;
        let name = stream_name(&name, ".errors")?;
        let defaults =
            Defaults { standby: Standby::Passive, checkpoint: None }.overridden(&mut top)?;
        let recoveries = [("precise", true), ("rollback", false)];
        let is_precise =
            top.optional("recovery", |setting| setting.choice(&recoveries))?.unwrap_or(true);
        let state_bytes_max = top.optional("state_limit", |setting| setting.size(1 << 40))?;
        let listed = top.take("operators");
        top.finish()?;
        let listed = listed.ok_or(mistake(1, "there is no [operators.NAME] section"))?;
        let mut listed = listed.section("[operators.NAME]")?.settings;
        listed.sort_by_key(|setting| order.iter().position(|name| name == setting.name));
        if let Some(extra) = listed.get(OPERATORS_MAX) {
            return Err(extra.mistake(format!("a flow has {OPERATORS_MAX} operators at most")));
        }
        let read =
            |setting: Setting<'_>| operator(&setting.into_operator(), defaults, surroundings);
        let operators = graph::connect(listed.into_iter().map(read).collect::<Result<_, _>>()?)?;
        let state_bytes_max = state_bytes_max.unwrap_or(STATE_BYTES);
        let (has_typed_keys, stages) = Default::default();
        let mut plan = Self {
            name,
            is_precise,
            state_bytes_max,
            has_typed_keys,
            time_resets: Vec::new(),
            operators,
            stages,
        };
        plan.check_feedback()?;
        plan.derive_properties()?;
        plan.make_stages()?;
        Ok(plan)
    }
}

/// It has to leave room for the `suffix`.
fn stream_name(setting: &Setting, suffix: &str) -> Result<String, Mistake> {
    let name = setting.text()?;
    let fits = |suffix| limits::stream_name(format!("{name}{suffix}").as_bytes()).is_ok();
    match fits("") && fits(suffix) && !name.starts_with('_') {
        true => Ok(name.into()),
        false => Err(setting.mistake(format!(
            "it must be 1 to {} bytes without control characters, and not start with `_`",
            255 - suffix.len()
        ))),
    }
}

fn operator(
    setting: &Setting,
    defaults: Defaults,
    surroundings: &mut dyn Surroundings,
) -> Result<(Operator, Vec<Reference>), Mistake> {
    let section = &mut setting.section("[operators.NAME] with a `kind` below it")?;
    let kinds = [
        "source",
        "filter",
        "map",
        "flat-map",
        "route",
        "union",
        "aggregate",
        "join",
        "top",
        "distinct",
        "wasm",
        "sink",
    ];
    let kind = section.require("kind", "\"filter\"")?.choice(&kinds.map(|kind| (kind, kind)))?;
    let references = references(kind, section)?;
    let most = PARALLELISM_MAX as u64;
    let mut parallelism =
        section.optional("parallelism", |setting| setting.number(1..=most))?.unwrap_or(0);
    let logic = match kind {
        "source" => {
            let (origin, tasks) = origin(section, surroundings)?;
            if let Origin::Table(_) = origin {
                if parallelism != 0 && parallelism != tasks as u64 {
                    return Err(section.mistake(
                        "it has one task for each tablet. Set `parallelism` on the next operator",
                    ));
                }
                parallelism = tasks as u64;
            }
            Logic::Source(Source::read(origin, section)?)
        }
        "filter" => {
            Logic::Filter(section.require("where", "\"record.status >= 400\"")?.expression()?)
        }
        "map" => Logic::Map(section.require("to", "\"{'id': record.id}\"")?.expression()?),
        "flat-map" => Logic::FlatMap(section.require("to", "\"record.items\"")?.expression()?),
        "route" => {
            let example = "{ large = \"record.size > 100\", rest = \"true\" }";
            let routes = section.require("routes", example)?.section(example)?.settings;
            let route = |setting: &Setting| Ok((setting.name.into(), setting.expression()?));
            Logic::Route(routes.iter().map(route).collect::<Result<_, _>>()?)
        }
        "union" => Logic::Union,
        "aggregate" => Logic::Aggregate(stateful::aggregate(section)?),
        "join" => Logic::Join(stateful::join(section)?),
        "top" => Logic::Top(stateful::top(section)?),
        "distinct" => Logic::Distinct(section.require("key", "\"record.id\"")?.expression()?),
        "wasm" => wasm(section, surroundings)?,
        _ => Logic::Sink(sink(section, surroundings)?),
    };
    let Defaults { standby, checkpoint } = defaults.overridden(section)?;
    let usual_ms = match standby {
        Standby::Amnesia | Standby::Upstream => 500,
        Standby::Passive => 200,
        Standby::Active => 5000,
    };
    let (carry, migration) = if logic.has_state() { carry(section)? } else { (None, None) };
    let operator = Operator {
        ttl_ms: stateful::ttl(&logic, section)?,
        name: setting.name.into(),
        line: setting.line,
        logic,
        inputs: Vec::new(),
        standby,
        checkpoint: checkpoint.unwrap_or(Duration::from_millis(usual_ms)),
        parallelism: parallelism as usize,
        may_chain: section.optional("chain", Setting::flag)?.unwrap_or(true),
        stage: 0,
        properties: Properties::default(),
        carry,
        migration,
    };
    section.finish().map(|()| (operator, references))
}

fn carry(section: &mut Section) -> Result<(Option<Carry>, Option<Expression>), Mistake> {
    let carry = section.optional("state", |setting| setting.choice(&Carry::NAMES))?;
    let compile = |setting: &Setting| {
        Expression::compile(setting.text()?, "state").map_err(|why| setting.mistake(why))
    };
    match (carry, section.optional("migrate", compile)?) {
        (None | Some(Carry::Migrate), Some(migration)) => {
            Ok((Some(Carry::Migrate), Some(migration)))
        }
        (Some(Carry::Migrate), None) => Err(section.mistake(
            "`migrate` is missing. Add a line such as migrate = \"{'hits': state.hits}\"",
        )),
        (Some(_), Some(_)) => {
            Err(section.mistake("it has `migrate`, so its `state` cannot be kept or reset"))
        }
        (carry, None) => Ok((carry, None)),
    }
}

fn references(kind: &str, section: &mut Section) -> Result<Vec<Reference>, Mistake> {
    let (settings, wanted, usage) = match kind {
        "source" => return Ok(Vec::new()),
        "join" if section.has("left") || !(section.has("input") || section.has("inputs")) => {
            let left = section.require("left", "\"orders\"")?;
            (vec![left, section.require("right", "\"payments\"")?], 2..=2, "a join has two inputs")
        }
        "join" | "union" => {
            let name = if section.has("input") { "input" } else { "inputs" };
            let most = if kind == "join" { 2 } else { 16 };
            let usage = "it must list two operators, or for a union up to 16";
            (vec![section.require(name, "[\"one\", \"other\"]")?], 2..=most, usage)
        }
        _ => {
            let usage = "it must name one operator. A union merges several";
            (vec![section.require("input", "\"the operator before it\"")?], 1..=1, usage)
        }
    };
    let mut all = Vec::new();
    for setting in &settings {
        let reference = |name: &str| Reference { name: name.into(), line: setting.line };
        all.extend(setting.texts()?.into_iter().map(reference));
    }
    if wanted.contains(&all.len()) { Ok(all) } else { Err(settings[0].mistake(usage)) }
}

/// With the tasks that read it.
fn origin(
    section: &mut Section,
    surroundings: &mut dyn Surroundings,
) -> Result<(Origin, usize), Mistake> {
    match (section.take("stream"), section.take("table")) {
        (Some(stream), None) => Ok((Origin::Stream(stream_name(&stream, "")?), 1)),
        (None, Some(table)) => {
            let tablets = surroundings.tablets(table.text()?).map_err(|why| table.mistake(why))?;
            Ok((Origin::Table(table.text()?.into()), tablets))
        }
        _ => Err(section.mistake("it needs either `stream` or `table`, as in stream = \"orders\"")),
    }
}

fn sink(section: &mut Section, surroundings: &mut dyn Surroundings) -> Result<Sink, Mistake> {
    Ok(match origin(section, surroundings)?.0 {
        Origin::Stream(name) => Sink::Stream(name, section.optional("key", Setting::expression)?),
        Origin::Table(name) => Sink::Table { key_field: surroundings.key_field(&name), name },
    })
}

fn wasm(section: &mut Section, surroundings: &mut dyn Surroundings) -> Result<Logic, Mistake> {
    let module = section.require("module", "\"guest.wasm\"")?;
    let fuel = section.optional("fuel", |setting| setting.number(1..=10 * FUEL))?.unwrap_or(FUEL);
    let memory = section
        .optional("memory", |setting| setting.size(16 * GUEST_BYTES))?
        .unwrap_or(GUEST_BYTES);
    let key = section.optional("key", Setting::expression)?;
    let guest = surroundings.module(module.text()?);
    let guest = guest.and_then(|bytes| Guest::compile(&bytes, fuel, memory as usize));
    match guest.map_err(|cause| module.mistake(cause))? {
        guest if guest.keeps_state() == key.is_some() => Ok(Logic::Wasm(guest.into(), key)),
        _ => {
            Err(module
                .mistake("a guest needs a `key` if it imports `load` or `store`, and only then"))
        }
    }
}
