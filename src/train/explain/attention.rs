//! Draws each attention head's weights over a window, as in the paper's Figure 8.

use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;

use crate::nets::BOUNDARY_ATTENTION_THRESHOLD;
use crate::train::evaluate::WindowResult;
use crate::train::plot::{Area, Canvas, FONT};

const COLUMN_COUNT: usize = 3;
const CHART_SIZE: (u32, u32) = (560, 280);

/// Saves one chart per window as a PNG. `has_timings` is whether the reference word boundaries are known.
pub fn save_attention(windows: &[WindowResult], has_timings: bool, path: &Path) -> Result<()> {
    ensure!(!windows.is_empty(), "no word was recognised in the video, and there is no .align file with word timings");
    let (column_count, row_count) = (windows.len().min(COLUMN_COUNT), windows.len().div_ceil(COLUMN_COUNT));
    let sheet = Canvas::draw((CHART_SIZE.0 * column_count as u32, CHART_SIZE.1 * row_count as u32), |area| {
        area.split_evenly((row_count, column_count))
            .iter()
            .zip(windows)
            .try_for_each(|(area, window)| draw_chart(area, window, has_timings))
    })?;
    sheet.save_png(path)
}

fn draw_chart(area: &Area, window: &WindowResult, has_timings: bool) -> Result<()> {
    let frame_count = window.learned_mask.len() as f32;
    let y_max = window.head_weights.iter().flatten().fold(0.0, |y_max, &weight| weight.max(y_max)) * 1.3;
    let reference = if has_timings { format!("reference \"{}\", ", window.reference) } else { String::new() };
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{:.2} s: {reference}hypothesis \"{}\"", window.time, window.hypothesis), (FONT, 18))
        .margin(8)
        .x_label_area_size(36)
        .y_label_area_size(52)
        .build_cartesian_2d(-0.5..frame_count - 0.5, 0.0..y_max)?;
    let mut axes = chart.configure_mesh();
    axes.disable_mesh().label_style((FONT, 14)).x_desc("frame").y_desc("attention weight per head");
    axes.x_label_formatter(&|frame| format!("{frame:.0}")).y_labels(5).draw()?;

    let create_swatch =
        |style: ShapeStyle| move |(x, y): (i32, i32)| Rectangle::new([(x, y - 4), (x + 14, y + 4)], style);
    let create_band = |frame: usize, bottom: f32, style| {
        Rectangle::new([(frame as f32 - 0.5, bottom), (frame as f32 + 0.5, y_max)], style)
    };
    let (reference_style, learned_style) = (RGBColor(255, 225, 220).filled(), RGBColor(60, 60, 60).filled());
    if has_timings {
        let bands = window.reference_frames.clone().map(|frame| create_band(frame, 0.0, reference_style));
        chart.draw_series(bands)?.label("reference word").legend(create_swatch(reference_style));
    }
    let attended = (0..window.learned_mask.len()).filter(|&frame| window.learned_mask[frame]);
    let bands = attended.map(|frame| create_band(frame, 0.97 * y_max, learned_style));
    chart
        .draw_series(bands)?
        .label(format!("mean above {BOUNDARY_ATTENTION_THRESHOLD}"))
        .legend(create_swatch(learned_style));
    for (head, weights) in window.head_weights.iter().enumerate() {
        let (colour, x_offset) =
            (Palette99::pick(head), 0.8 * ((head as f32 + 0.5) / window.head_weights.len() as f32 - 0.5));
        let iter_points = || weights.iter().enumerate().map(|(frame, &weight)| (frame as f32 + x_offset, weight));
        chart.draw_series(iter_points().map(|point| PathElement::new([(point.0, 0.0), point], &colour)))?;
        chart.draw_series(iter_points().map(|point| Circle::new(point, 2, colour.filled())))?;
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::Coordinate(4, 10)).label_font((FONT, 14)).draw()?)
}
