//! Renders saliency heatmaps over the crops, as a contact sheet or a video.

use std::path::Path;

use anyhow::{Result, bail};
use glam::Vec3;
use plotters::prelude::*;

use super::occlusion::{FrameSaliency, Saliency};
use crate::train::plot::{Area, Canvas, draw_text};

const SHEET_COLUMNS: u32 = 15;
const SHEET_TILE_SIZE: u32 = 120;
#[cfg(feature = "video")]
const VIDEO_TILE_SIZE: u32 = 360;
const LABEL_HEIGHT: u32 = 26;
/// Each frame is normalised by its maximum probability drop, but by no less than this, to avoid amplifying noise.
const MIN_FULL_SCALE: f32 = 0.05;

/// The file format of a visualisation.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    ContactSheet,
    Video,
}

impl OutputFormat {
    /// Selects the format by the extension of `path`.
    pub fn from_path(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("png") => Ok(Self::ContactSheet),
            Some("mp4") if cfg!(feature = "video") => Ok(Self::Video),
            _ => bail!("cannot write {}: the extension must be .png or .mp4", path.display()),
        }
    }
}

/// Writes `saliency` in the [`OutputFormat`] of `path`.
pub fn save_saliency(saliency: &Saliency, path: &Path) -> Result<()> {
    let crop_count = saliency.crops.len() as u32;
    #[cfg(feature = "video")]
    if OutputFormat::from_path(path)? == OutputFormat::Video {
        let size = (VIDEO_TILE_SIZE * crop_count, VIDEO_TILE_SIZE + LABEL_HEIGHT);
        let render_frame = |frame: &FrameSaliency| {
            let canvas = Canvas::draw(size, |area| draw_frame(area, saliency, frame, VIDEO_TILE_SIZE, (1, 0)))?;
            Ok((frame.time - saliency.frames[0].time, canvas.pixels))
        };
        return crate::media::write_video(path, size, saliency.frames.iter().map(render_frame));
    }
    let cell = (SHEET_TILE_SIZE + 2, SHEET_TILE_SIZE * crop_count + LABEL_HEIGHT);
    let row_count = (saliency.frames.len() as u32).div_ceil(SHEET_COLUMNS);
    let sheet = Canvas::draw((cell.0 * SHEET_COLUMNS, cell.1 * row_count), |area| {
        let cells = area.split_evenly((row_count as usize, SHEET_COLUMNS as usize));
        cells
            .iter()
            .zip(&saliency.frames)
            .try_for_each(|(cell, frame)| draw_frame(cell, saliency, frame, SHEET_TILE_SIZE, (0, 1)))
    })?;
    sheet.save_png(path)
}

/// Draws a label and, below it, one tile per crop, laid out along `direction`.
fn draw_frame(
    area: &Area,
    saliency: &Saliency,
    frame: &FrameSaliency,
    tile_size: u32,
    direction: (u32, u32),
) -> Result<()> {
    let max_drop = frame.maps.iter().flat_map(|(_, drops)| drops).fold(0.0, |max, &drop| drop.max(max));
    draw_text(area, &format!("{:.2} {} {:.0}%", frame.time.as_secs_f32(), frame.token, max_drop * 100.0), (2, 9), 15)?;
    for ((index, spec), (pixels, drops)) in (0..).zip(&saliency.crops).zip(&frame.maps) {
        let to_source_coordinate = |position: u32| position as usize * spec.size / tile_size as usize;
        for (x, y) in (0..tile_size * tile_size).map(|pixel_index| (pixel_index % tile_size, pixel_index / tile_size)) {
            let pixel_index = to_source_coordinate(y) * spec.size + to_source_coordinate(x);
            let get_level = |channel| {
                f32::from(pixels[pixel_index * spec.get_channel_count() + channel % spec.get_channel_count()])
            };
            let intensity = (drops[pixel_index] / max_drop.max(MIN_FULL_SCALE)).max(0.0);
            // Desaturate and dim the crop, so that red lips are not mistaken for the heatmap.
            let colour = Vec3::new(get_level(0), get_level(1), get_level(2));
            let background = colour.lerp(Vec3::splat(colour.element_sum() / 3.0), 0.7) * 0.75;
            let overlay = Vec3::new(255.0, 510.0 * (intensity - 0.5).max(0.0), 0.0);
            let [red, green, blue] = background.lerp(overlay, (1.4 * intensity).min(0.8)).as_u8vec3().into();
            let position = (x + index * direction.0 * tile_size, LABEL_HEIGHT + y + index * direction.1 * tile_size);
            area.draw_pixel((position.0 as i32, position.1 as i32), &RGBColor(red, green, blue))?;
        }
    }
    Ok(())
}
