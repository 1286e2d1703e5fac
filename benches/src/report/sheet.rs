//! One table of figures, with a sample from each round in each cell.

use std::fmt::Display;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Chart, Scale, Series};
use crate::measure::Timing;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// Never empty.
#[derive(Serialize, Deserialize)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// The least, the median and the greatest.
    pub fn spread(&self) -> [f64; 3] {
        let (mut sorted, count) = (self.0.clone(), self.0.len());
        sorted.sort_by(f64::total_cmp);
        [sorted[0], sorted[(count - 1) / 2].midpoint(sorted[count / 2]), sorted[count - 1]]
    }

    pub fn median(&self) -> f64 {
        self.spread()[1]
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub row: String,
    pub column: String,
    pub samples: Samples,
}

/// A figure that has a target. Most are ratios within one round.
#[derive(Serialize, Deserialize)]
pub struct Goal {
    pub name: String,
    pub target: Target,
    pub samples: Samples,
}

impl Goal {
    pub fn verdict(&self) -> String {
        let shortfall = match (self.target, self.samples.median()) {
            (Target::AtMost(bound), value) if value <= bound => return "met".into(),
            (Target::AtLeast(bound), value) if value >= bound => return "met".into(),
            (Target::AtMost(bound), value) => value / bound,
            (Target::AtLeast(bound), value) => bound / value,
        };
        format!("missed by {shortfall:.2}×")
    }
}

/// Rows and columns are in the order in which they were first named.
#[derive(Default, Serialize, Deserialize)]
pub struct Sheet {
    pub title: String,
    /// The head of the column of the rows' names.
    pub corner: String,
    pub note: String,
    pub cells: Vec<Cell>,
    pub goals: Vec<Goal>,
    pub charts: Vec<Chart>,
    /// The lines of an HdrHistogram log.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub histograms: String,
}

impl Sheet {
    pub fn new(title: impl Display, corner: &str) -> Self {
        Self { title: title.to_string(), corner: corner.into(), ..Self::default() }
    }

    pub fn noting(self, note: impl Display) -> Self {
        Self { note: note.to_string(), ..self }
    }

    pub fn put(&mut self, row: impl Display, column: impl Display, value: f64) {
        let (row, column) = (row.to_string(), column.to_string());
        match self.cells.iter_mut().find(|cell| cell.row == row && cell.column == column) {
            Some(cell) => cell.samples.0.push(value),
            None => self.cells.push(Cell { row, column, samples: Samples(vec![value]) }),
        }
    }

    pub fn put_row<'a>(
        &mut self,
        row: impl Display,
        cells: impl IntoIterator<Item = (&'a str, f64)>,
    ) {
        cells.into_iter().for_each(|(column, value)| self.put(&row, column, value));
    }

    pub fn hold(&mut self, name: impl Display, target: Target, value: f64) {
        let name = name.to_string();
        match self.goals.iter_mut().find(|goal| goal.name == name) {
            Some(goal) => goal.samples.0.push(value),
            None => self.goals.push(Goal { name, target, samples: Samples(vec![value]) }),
        }
    }

    /// Keeps all of its latencies, under a tag that is made from `name`.
    pub fn log(&mut self, name: impl Display, timing: &Timing) -> Result<()> {
        self.histograms += &timing.measured.log_line(Some(&slug(&name.to_string())))?;
        Ok(())
    }

    /// Makes a row of a timing, and returns its p50.
    pub fn time(&mut self, row: impl Display, timing: &Timing) -> Result<f64> {
        self.put_row(&row, [("p50 µs", timing.p50_us), ("p99 µs", timing.p99_us)]);
        self.log(row, timing).map(|()| timing.p50_us)
    }

    /// Drops the cells that have samples of no more than half of all rounds.
    pub fn keep_majorities(&mut self, rounds: u32) {
        self.cells.retain(|cell| 2 * cell.samples.0.len() > rounds as usize);
    }

    pub fn samples(&self, row: &str, column: &str) -> Option<&Samples> {
        let cell = self.cells.iter().find(|cell| cell.row == row && cell.column == column);
        cell.map(|cell| &cell.samples)
    }

    pub fn rows(&self) -> Vec<&str> {
        distinct(self.cells.iter().map(|cell| &*cell.row))
    }

    pub fn columns(&self) -> Vec<&str> {
        distinct(self.cells.iter().map(|cell| &*cell.column))
    }

    /// Draws the medians of some columns against the rows' names, which are numbers.
    pub fn plot(&mut self, name: &str, y: &str, scales: [Scale; 2], is_drawn: fn(&str) -> bool) {
        let series = self.columns().into_iter().filter(|text| is_drawn(text)).map(|column| {
            let point = |row: &str| {
                Some((row.parse().ok()?, self.samples(row, column)?.median(), String::new()))
            };
            Series {
                name: column.into(),
                points: self.rows().into_iter().filter_map(point).collect(),
            }
        });
        let chart = Chart::new(name, [&self.corner, y], scales, series.collect());
        self.charts.push(chart);
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|&name| seen.insert(name)).collect()
}

fn slug(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_goes_by_its_median_and_a_miss_is_called_one() {
        let mut sheet = Sheet::default();
        for value in [9.0, 1.0, 2.0, 4.0] {
            sheet.hold("low", Target::AtMost(3.0), value);
            sheet.hold("high", Target::AtLeast(6.0), value);
        }
        sheet.hold("no number", Target::AtMost(1.0), f64::NAN);
        assert_eq!(sheet.goals[0].samples.spread(), [1.0, 3.0, 9.0]);
        let verdicts = Vec::from_iter(sheet.goals.iter().map(Goal::verdict));
        assert_eq!(verdicts, ["met", "missed by 2.00×", "missed by NaN×"]);
    }
}
