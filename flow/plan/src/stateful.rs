//! Reading the settings of the operators that have state.

use tailrace_flow_logic::{Expression, Window};

use crate::section::{RECORD, Section, Setting};
use crate::{Aggregate, Fold, Join, Logic, Mistake, Top};

const VALUES_MAX: usize = 64;
const RANKS_MAX: u64 = 1000;
const FOLDS: &str = "it must be count(), percentile(a value, 0.95), or the count, count_distinct, sum, min, max, mean, first, last or collect of a value";

fn window(section: &mut Section) -> Result<Option<Window>, Mistake> {
    let [size, slide, timezone] = ["window", "slide", "timezone"].map(|name| section.take(name));
    let Some(size) = size else {
        let stray = slide.or(timezone);
        return stray.map_or(Ok(None), |stray| Err(stray.mistake("it needs a `window`")));
    };
    let zone = timezone.as_ref().map(Setting::text).transpose()?;
    let window =
        Window::new(size.text_or_empty(), slide.as_ref().map(Setting::text_or_empty), zone);
    window.map(Some).map_err(|(name, cause)| {
        let wrong = [slide, timezone].into_iter().flatten().find(|setting| setting.is_named(name));
        wrong.unwrap_or(size).mistake(cause)
    })
}

/// A length of time that stands in place of a window.
fn span(
    section: &mut Section,
    name: &'static str,
    least_ms: u64,
    has_window: bool,
) -> Result<Option<i64>, Mistake> {
    section.optional(name, |setting| match has_window {
        true => {
            Err(setting.mistake("an operator has only one of `window`, `gap`, `within` and `ttl`"))
        }
        false => Ok(setting.duration(least_ms)?.as_millis() as i64),
    })
}

pub(crate) fn ttl(logic: &Logic, section: &mut Section) -> Result<Option<i64>, Mistake> {
    match logic.has_state() && !matches!(logic, Logic::Join(_)) {
        true => span(section, "ttl", 1, logic.window().is_some() || logic.span_ms().is_some()),
        false => Ok(None),
    }
}

fn value(setting: &Setting) -> Result<(String, Fold, Option<Expression>), Mistake> {
    if matches!(setting.name, "key" | "window_start" | "window_end") {
        return Err(setting.mistake("the output has a field of this name already"));
    }
    let call = Expression::compile_call(&setting.text()?.replace("(*)", "()"), RECORD);
    let (name, arguments) = call.map_err(|cause| setting.mistake(cause))?;
    let fold = match (name.to_lowercase().as_str(), &arguments[..]) {
        ("count", [] | [_]) => Fold::Count,
        ("sum", [_]) => Fold::Sum,
        ("min", [_]) => Fold::Min,
        ("max", [_]) => Fold::Max,
        ("mean" | "avg", [_]) => Fold::Mean,
        ("first", [_]) => Fold::First,
        ("last", [_]) => Fold::Last,
        ("count_distinct", [_]) => Fold::CountDistinct,
        ("collect", [_]) => Fold::Collect,
        ("percentile", [_, share]) => match share.as_number() {
            Some(share @ 0.0..=1.0) => {
                Fold::Percentile { billionths: (share * 1e9).round() as u32 }
            }
            _ => {
                return Err(
                    setting.mistake("a percentile takes a number from 0 to 1, such as 0.95")
                );
            }
        },
        _ => return Err(setting.mistake(FOLDS)),
    };
    Ok((setting.name.into(), fold, arguments.into_iter().next()))
}

pub(crate) fn aggregate(section: &mut Section) -> Result<Aggregate, Mistake> {
    let (key, window) = (section.optional("key", Setting::expression)?, window(section)?);
    let gap_ms = span(section, "gap", 1, window.is_some())?;
    let example = "{ hits = \"count()\", sent = \"sum(record.bytes)\" }";
    let values = section.require("values", example)?.section(example)?.settings;
    if let Some(extra) = values.get(VALUES_MAX) {
        return Err(extra.mistake(format!("an aggregate has {VALUES_MAX} values at most")));
    }
    Ok(Aggregate {
        key,
        window,
        gap_ms,
        values: values.iter().map(value).collect::<Result<_, _>>()?,
    })
}

pub(crate) fn join(section: &mut Section) -> Result<Join, Mistake> {
    let keys = match (section.take("key"), section.take("left_key"), section.take("right_key")) {
        (Some(both), None, None) => [both.expression()?, both.expression()?],
        (None, Some(left), Some(right)) => [left.expression()?, right.expression()?],
        _ => {
            return Err(section
                .mistake("it needs one `key` for both inputs, or `left_key` and `right_key`"));
        }
    };
    let window = window(section)?;
    let within_ms = span(section, "within", 0, window.is_some())?;
    let within_ms = within_ms.or(span(section, "ttl", 1, window.is_some() || within_ms.is_some())?);
    let types = [
        ("inner", [false, false]),
        ("left", [true, false]),
        ("right", [false, true]),
        ("full", [true, true]),
    ];
    let is_outer = section.optional("type", |setting| setting.choice(&types))?.unwrap_or_default();
    Ok(Join { keys, window, within_ms, is_outer })
}

pub(crate) fn top(section: &mut Section) -> Result<Top, Mistake> {
    let by = section.require("by", "\"record.hits\"")?;
    let orders = [("descending", false), ("ascending", true), ("desc", false), ("asc", true)];
    Ok(Top {
        by: Expression::compile_argument(by.text()?, RECORD).map_err(|cause| by.mistake(cause))?,
        count: section.require("count", "10")?.number(1..=RANKS_MAX)? as usize,
        key: section.optional("key", Setting::expression)?,
        window: window(section)?,
        is_ascending: section
            .optional("order", |setting| setting.choice(&orders))?
            .unwrap_or(false),
    })
}
