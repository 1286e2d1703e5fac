//! Charts, as SVG.

use std::fs;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub struct Series {
    pub name: String,
    /// Each may have a label.
    pub points: Vec<(f64, f64, String)>,
}

pub struct Chart {
    pub x: &'static str,
    pub y: &'static str,
    /// Of the y axis.
    pub is_logarithmic: bool,
    pub series: Vec<Series>,
}

impl Chart {
    pub fn save(&self, path: &Path) -> Result<()> {
        let height = |y: f64| if self.is_logarithmic { y.max(0.1).log10() } else { y };
        let points = || self.series.iter().flat_map(|its| &its.points);
        let right = points().map(|its| its.0).fold(0.0, f64::max);
        let (bottom, top) = points()
            .map(|its| height(its.1))
            .fold((0f64, 1f64), |(low, high), y| (low.min(y), high.max(y)));
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let area = SVGBackend::new(path, (720, 400)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area);
        let chart = chart.margin(16).x_label_area_size(44).y_label_area_size(60);
        let mut chart =
            chart.build_cartesian_2d(0.0..1.1 * right, bottom.floor()..(1.1 * top).ceil())?;
        let label = |&y: &f64| match self.is_logarithmic {
            true if y.fract() == 0.0 => 10f64.powf(y).to_string(),
            true => String::new(),
            false => y.to_string(),
        };
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).x_label_formatter(&f64::to_string).y_label_formatter(&label);
        mesh.label_style(("sans-serif", 15)).x_desc(self.x).y_desc(self.y).draw()?;
        for (Series { name, points }, &colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let line = LineSeries::new(
                points.iter().map(|its| (its.0, height(its.1))),
                colour.stroke_width(2),
            );
            chart
                .draw_series(line)?
                .label(name)
                .legend(move |at| Circle::new(at, 4, colour.filled()));
            // Many points make a line by themselves.
            chart.draw_series(points.iter().filter(|_| points.len() < 20).map(
                |(x, y, label)| {
                    let dot = EmptyElement::at((*x, height(*y)))
                        + Circle::new((0, 0), 4, colour.filled());
                    dot + Text::new(label.clone(), (6, -14), ("sans-serif", 13))
                },
            ))?;
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .draw()?;
        eprintln!("drew {}", path.display());
        Ok(area.present()?)
    }
}
