//! A source's settings: what it reads, from where, and how it tells the time.

use std::time::Duration;

use tailrace_flow_logic::{Expression, TimeUnit};

use crate::Mistake;
use crate::section::{Section, Setting};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Stream(String),
    Table(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Beginning,
    End,
    Offset(u64),
}

pub struct Source {
    pub origin: Origin,
    pub start: Start,
    /// Whether it stands for a table's current rows, so that each record replaces the last of its key.
    pub gives_rows: bool,
    /// Whether each record is a line of text, and not JSON.
    pub is_text: bool,
    pub timing: Timing,
}

#[derive(Debug)]
pub struct Timing {
    /// Without it, a record's time is when the log ordered it.
    pub time: Option<Expression>,
    pub unit: Option<TimeUnit>,
    pub lateness_ms: i64,
    /// Whether a time that lies after its record's append moves the watermark.
    pub allows_future: bool,
    pub idle: Option<Duration>,
    /// Whether its time goes on at the log's pace while it is idle.
    pub advances_when_idle: bool,
}

impl Origin {
    pub fn name(&self) -> &str {
        let (Self::Stream(name) | Self::Table(name)) = self;
        name
    }

    /// Whether a source of this reads the other.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stream(own), Self::Stream(other))
                if let Some(prefix) = own.strip_suffix('*') =>
            {
                other.starts_with(prefix)
            }
            _ => self == other,
        }
    }
}

impl Source {
    pub(crate) fn read(origin: Origin, section: &mut Section) -> Result<Self, Mistake> {
        let is_stream = matches!(origin, Origin::Stream(_));
        let start = section.optional("from", |from| match from.number(0..=u64::MAX) {
            Ok(offset) if is_stream => Ok(Start::Offset(offset)),
            _ => from.choice(&[("beginning", Start::Beginning), ("end", Start::End)]),
        })?;
        let formats = &[("json", false), ("text", true)][..=usize::from(is_stream)];
        let is_text = section.optional("format", |format| format.choice(formats))?;
        let gives_rows = section.optional("as", |meaning| match is_stream {
            true => Err(meaning.mistake("only a table's source has this setting")),
            false => meaning.choice(&[("rows", true), ("changes", false)]),
        })?;
        Ok(Self {
            origin,
            start: start.unwrap_or(Start::Beginning),
            gives_rows: gives_rows.unwrap_or(!is_stream),
            is_text: is_text.unwrap_or(false),
            timing: Timing::read(section)?,
        })
    }
}

impl Timing {
    fn read(section: &mut Section) -> Result<Self, Mistake> {
        let time = section.optional("time", Setting::expression)?;
        let needs_time = |setting: &Setting| match time {
            Some(_) => Ok(()),
            None => Err(setting.mistake("it needs `time`. Without that, the log's clock is used")),
        };
        let unit = section.optional("time_unit", |unit| {
            needs_time(unit).and_then(|()| unit.choice(&TimeUnit::NAMES))
        })?;
        let allows_future =
            section.optional("allow_future", |flag| needs_time(flag).and_then(|()| flag.flag()))?;
        let lateness = section.optional("lateness", |lateness| lateness.duration(0))?;
        let idle = section
            .optional("idle", |idle| (!idle.is("never")).then(|| idle.duration(1)).transpose())?
            .flatten();
        let advances = section.optional("when_idle", |choice| {
            match choice.choice(&[("wait", false), ("advance", true)])? {
                true if idle.is_none() => Err(choice.mistake("it needs `idle`, such as \"10s\"")),
                advances => Ok(advances),
            }
        })?;
        Ok(Self {
            time,
            unit,
            lateness_ms: lateness.unwrap_or_default().as_millis() as i64,
            allows_future: allows_future.unwrap_or(false),
            idle,
            advances_when_idle: advances.unwrap_or(false),
        })
    }
}
