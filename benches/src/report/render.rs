//! The report as a page, and as Markdown.

use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_text;

use super::sheet::{Goal, Samples};
use super::{Report, Sheet, Target};

const HEAD: &str = "<!doctype html>
<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>
<title>Tailrace benchmarks</title>
<style>
body { font: 15px/1.4 sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 }
th, td { border-bottom: 1px solid #ddd; padding: .25em .7em; text-align: right; vertical-align: top }
th:first-child, td:first-child, .facts td { text-align: left }
small { display: block; color: #666 }
svg { max-width: 100%; height: auto }
.bad { color: #b00020 }
</style>
<h1>Tailrace benchmarks</h1>
<p>A figure is the median of its rounds, with their range below it. A ratio is taken within each round.
";
const GOAL_HEADS: [&str; 5] = ["Measure", "Median", "Range", "Target", "Verdict"];

/// With three significant digits or more, and commas between the thousands.
fn shown(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&step| value.abs() < step).count();
    let mut text = format!("{value:.*}", if value.fract() == 0.0 { 0 } else { decimals });
    if decimals == 0 {
        let first = 1 + usize::from(value < 0.0);
        (first..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}

/// Empty if all are the same.
fn range(samples: &Samples) -> String {
    let [least, _, greatest] = samples.spread().map(shown);
    if least == greatest { String::new() } else { format!("{least} to {greatest}") }
}

fn goal_cells(goal: &Goal) -> Vec<String> {
    let target = match goal.target {
        Target::AtMost(bound) => format!("≤ {bound}"),
        Target::AtLeast(bound) => format!("≥ {bound}"),
    };
    let median = shown(goal.samples.median());
    vec![goal.name.clone(), median, range(&goal.samples), target, goal.verdict()]
}

/// The heads, and then each row. Names go through `name`, and figures through `figure`.
fn grid(
    sheet: &Sheet,
    name: fn(&str) -> String,
    figure: fn(&Samples) -> String,
) -> Vec<Vec<String>> {
    let columns = sheet.columns();
    let heads = std::iter::once(&*sheet.corner).chain(columns.clone()).map(name).collect();
    let rows = sheet.rows().into_iter().map(|row| {
        let cell = |column: &&str| sheet.samples(row, column).map(figure).unwrap_or_default();
        std::iter::once(name(row)).chain(columns.iter().map(cell)).collect()
    });
    std::iter::once(heads).chain(rows).collect()
}

fn markdown_table(grid: &[Vec<String>]) -> String {
    let mut lines = Vec::from_iter(grid.iter().map(|cells| format!("| {} |\n", cells.join(" | "))));
    lines.insert(1, format!("|---|{}\n", "--:|".repeat(grid[0].len() - 1)));
    lines.concat()
}

/// The cells are HTML.
fn html_table(grid: &[Vec<String>]) -> String {
    let rows = grid.iter().enumerate().map(|(at, cells)| {
        let tag = if at == 0 { "<th>" } else { "<td>" };
        let is_missed = cells.last().is_some_and(|cell| cell.starts_with("missed"));
        format!("<tr{}>{tag}{}\n", if is_missed { " class=bad" } else { "" }, cells.join(tag))
    });
    format!("<table>\n{}</table>\n", String::from_iter(rows))
}

impl Report {
    fn goals(&self) -> Option<Vec<Vec<String>>> {
        let goals = self.sheets.iter().flat_map(|sheet| &sheet.goals).map(goal_cells);
        let grid =
            Vec::from_iter(std::iter::once(GOAL_HEADS.map(String::from).into()).chain(goals));
        (grid.len() > 1).then_some(grid)
    }

    pub fn markdown(&self) -> String {
        let goals = self.goals().map(|grid| format!("## Targets\n\n{}", markdown_table(&grid)));
        let sheets = self.sheets.iter().filter(|sheet| !sheet.cells.is_empty()).map(|sheet| {
            let table =
                markdown_table(&grid(sheet, str::to_owned, |samples| shown(samples.median())));
            format!("## {}\n\n{table}", sheet.title)
        });
        Vec::from_iter(goals.into_iter().chain(sheets)).join("\n")
    }

    pub fn html(&self) -> Result<String> {
        let (mut page, text) = (HEAD.to_owned(), |text: &str| encode_text(text).into_owned());
        for failure in &self.failures {
            writeln!(page, "<p class=bad>Failed: {}", text(failure))?;
        }
        page += "<h2>Hardware and settings</h2>\n<table class=facts>\n";
        for (name, value) in &self.facts {
            writeln!(page, "<tr><th>{}<td>{}", text(name), text(value))?;
        }
        page += "</table>\n";
        if let Some(mut grid) = self.goals() {
            grid.iter_mut().flatten().for_each(|cell| *cell = text(cell));
            write!(page, "<h2>Targets</h2>\n{}", html_table(&grid))?;
        }
        for sheet in &self.sheets {
            writeln!(page, "<h2>{}</h2>\n<p>{}</p>", text(&sheet.title), text(&sheet.note))?;
            for chart in &sheet.charts {
                page += &chart.svg()?;
            }
            if !sheet.cells.is_empty() {
                let figure = |samples: &Samples| {
                    format!("{}<small>{}</small>", shown(samples.median()), range(samples))
                };
                page += &html_table(&grid(sheet, text, figure));
            }
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Scale;

    #[test]
    fn a_figure_has_three_digits_or_more() {
        let figures =
            [0.0123, 1.0, 1.234, 12.34, 123.4, 1234.0, -123_456.7, 1_234_567.0].map(shown);
        assert_eq!(
            figures,
            ["0.012", "1", "1.23", "12.3", "123", "1,234", "-123,457", "1,234,567"]
        );
    }

    #[test]
    fn names_stay_text_on_the_page() {
        let markup = "<script>";
        let mut sheet = Sheet::new(markup, markup).noting(markup);
        sheet.put(markup, markup, 1.0);
        sheet.put(1, markup, 1.0);
        sheet.hold(markup, Target::AtMost(1.0), 2.0);
        sheet.plot("plot", markup, [Scale::Linear; 2], |_| true);
        let (facts, failures) = (vec![(markup.into(), markup.into())], vec![markup.into()]);
        let page =
            Report { facts, failures, sheets: vec![sheet], ..Report::default() }.html().unwrap();
        assert!(!page.contains(markup) && page.contains("&lt;script&gt;"), "{page}");
    }
}
