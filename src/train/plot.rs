//! An RGB canvas and line charts, rendered with an embedded font.

use std::path::Path;

use anyhow::{Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::files;

/// The family name under which the embedded font is registered.
pub const FONT: &str = "sans-serif";
const MAX_LEGEND_CHARS: usize = 32;
/// A rectangular region of a [`Canvas`].
pub type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

/// An in-memory image.
pub struct Canvas {
    pub size: (u32, u32),
    /// Row-major RGB.
    pub pixels: Vec<u8>,
}

impl Canvas {
    /// Runs `draw` on a white canvas of `size` pixels.
    pub fn draw(size: (u32, u32), draw: impl FnOnce(&Area) -> Result<()>) -> Result<Self> {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .map_err(|_| anyhow!("cannot parse the embedded font DejaVu Sans"))?;
        let mut pixels = vec![255; size.0 as usize * size.1 as usize * 3];
        draw(&BitMapBackend::with_buffer(&mut pixels, size).into_drawing_area())?;
        Ok(Self { size, pixels })
    }

    /// Writes the canvas to `path` atomically.
    pub fn save_png(&self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.size.0, self.size.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&self.pixels)?;
        Ok(files::write_atomically(path, &bytes)?)
    }
}

/// Draws one line of black text, `height` pixels high.
pub fn draw_text(area: &Area, text: &str, top_left: (i32, i32), height: u32) -> Result<()> {
    Ok(area.draw_text(text, &(FONT, height).into_text_style(area), top_left)?)
}

/// One line of a chart. A chart has a legend if any `name` is non-empty.
pub struct Series<'a> {
    pub name: &'a str,
    pub points: Vec<(f64, f64)>,
}

/// Draws vertically stacked line charts with integer x values. Each chart is its x and y axis labels and its
/// series.
pub fn draw_line_charts(charts: &[([&str; 2], &[Series])]) -> Result<Canvas> {
    Canvas::draw((1100, 120 + 400 * charts.len() as u32), |area| {
        let areas = area.split_evenly((charts.len(), 1));
        areas
            .iter()
            .zip(charts)
            .try_for_each(|(area, (axis_labels, all_series))| draw_line_chart(area, *axis_labels, all_series))
    })
}

fn draw_line_chart(area: &Area, axis_labels: [&str; 2], all_series: &[Series]) -> Result<()> {
    let compute_range = |get_coordinate: fn(&(f64, f64)) -> f64| {
        let values = || all_series.iter().flat_map(|series| &series.points).map(get_coordinate);
        let (low, high) = (values().reduce(f64::min).unwrap_or(0.0), values().reduce(f64::max).unwrap_or(0.0));
        let margin = if high > low { (high - low) * 0.05 } else { 0.5 };
        low - margin..high + margin
    };
    let has_legend = all_series.iter().any(|series| !series.name.is_empty());
    let (plot, legend) = area.split_horizontally(if has_legend { 800 } else { 1099 });
    let mut chart = ChartBuilder::on(&plot)
        .margin(14)
        .x_label_area_size(48)
        .y_label_area_size(64)
        .build_cartesian_2d(compute_range(|point| point.0), compute_range(|point| point.1))?;
    let format_integer =
        |x: &f64| if (x - x.round()).abs() < 1e-6 { format!("{:.0}", x.round() + 0.0) } else { String::new() };
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .label_style((FONT, 17))
        .x_label_formatter(&format_integer)
        .x_desc(axis_labels[0])
        .y_desc(axis_labels[1])
        .draw()?;
    for (index, series) in all_series.iter().enumerate() {
        let (colour, top) = (Palette99::pick(index), 20 + 24 * index as i32);
        chart.draw_series(
            LineSeries::new(series.points.iter().copied(), colour.filled().stroke_width(2)).point_size(3),
        )?;
        if has_legend {
            legend.draw(&Rectangle::new([(0, top + 5), (18, top + 11)], colour.filled()))?;
            // Keep the suffix, which is where model paths differ.
            let name: String =
                series.name.chars().skip(series.name.chars().count().saturating_sub(MAX_LEGEND_CHARS)).collect();
            draw_text(&legend, &name, (24, top), 17)?;
        }
    }
    Ok(())
}
