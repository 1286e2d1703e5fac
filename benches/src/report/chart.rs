//! Charts, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::prelude::*;
use serde::{Deserialize, Serialize};

/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const FONT: (&str, u32) = ("sans-serif", 15);
/// More points make a line by themselves.
const DOTS_MAX: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    Linear,
    Logarithmic,
}

impl Scale {
    fn place(self, value: f64) -> f64 {
        if self == Self::Logarithmic { value.max(0.1).log10() } else { value }
    }

    fn range(self, values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
        let places = values.map(|value| self.place(value));
        let low = places.clone().reduce(f64::min).unwrap_or(0.0);
        let high = places.reduce(f64::max).unwrap_or(1.0);
        match self {
            Self::Linear => low.min(0.0)..(1.08 * high).max(1.0),
            Self::Logarithmic => low.floor()..(high + 0.3).max(low.floor() + 1.0),
        }
    }

    fn label(self, place: f64) -> String {
        let place = (place * 1e6).round() / 1e6;
        let value = match self {
            Self::Linear => place,
            Self::Logarithmic if place.fract() == 0.0 => 10f64.powi(place as i32),
            Self::Logarithmic => return String::new(),
        };
        match value {
            1e6.. => format!("{}M", value / 1e6),
            1e4.. => format!("{}k", value / 1e3),
            _ => value.to_string(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    /// Each may have a label.
    pub points: Vec<(f64, f64, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Chart {
    /// Of its file.
    pub name: String,
    /// These have x first.
    axes: [String; 2],
    scales: [Scale; 2],
    series: Vec<Series>,
}

impl Chart {
    pub fn new(name: &str, axes: [&str; 2], scales: [Scale; 2], series: Vec<Series>) -> Self {
        Self { name: name.into(), axes: axes.map(String::from), scales, series }
    }

    pub fn svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, (860, 400)).into_drawing_area())?;
        Ok(svg)
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Result<()> {
        let ([across, up], all) =
            (self.scales, self.series.iter().flat_map(|series| &series.points));
        area.fill(&WHITE)?;
        let (plot, legend) = area.split_horizontally(670);
        let mut chart = ChartBuilder::on(&plot);
        let mut chart = (chart.margin(16).x_label_area_size(44).y_label_area_size(60))
            .build_cartesian_2d(
                across.range(all.clone().map(|entry| entry.0)),
                up.range(all.map(|entry| entry.1)),
            )?;
        (chart.configure_mesh().max_light_lines(0).label_style(FONT))
            .x_label_formatter(&|&x| across.label(x))
            .y_label_formatter(&|&y| up.label(y))
            .x_desc(&self.axes[0])
            .y_desc(&self.axes[1])
            .draw()?;
        let coloured = self.series.iter().zip(COLOURS.iter().cycle());
        for (line, (Series { name, points }, colour)) in (1..).zip(coloured) {
            let places = points.iter().map(|(x, y, _)| (across.place(*x), up.place(*y)));
            chart.draw_series(LineSeries::new(places.clone(), colour.stroke_width(2)))?;
            let dots = places.zip(points).filter(|_| points.len() <= DOTS_MAX);
            chart.draw_series(dots.map(|(place, (.., label))| {
                let dot = EmptyElement::at(place) + Circle::new((0, 0), 4, colour.filled());
                dot + Text::new(label.clone(), (6, -14), FONT)
            }))?;
            legend.draw(&Circle::new((4, 24 * line), 4, colour.filled()))?;
            legend.draw(&Text::new(name.clone(), (14, 24 * line - 6), FONT))?;
        }
        Ok(area.present()?)
    }
}
