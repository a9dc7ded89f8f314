//! Lays out and renders a caption: light text on dark boxes, scaled to the frame.

use anyhow::Result;
use glam::Vec2;
use gst_video::VideoOverlayComposition;
use lipread::caption::LINE_COLUMNS;
use lipread::types::Rect;
use pango::prelude::*;

use super::lines::Mode;
use crate::blend::YuvOverlay;
use crate::overlay::{Canvas, add_rectangle};

/// The title-safe margin at each edge, as a fraction of the frame.
const SAFE_MARGIN: f32 = 0.05;
/// The font size as a fraction of the frame height, which gives the BBC's line height of 8%.
const FONT_SIZE_FRACTION: f32 = 0.066;
/// The frame height to which a size in `font-desc` refers.
const NOMINAL_HEIGHT: f32 = 480.0;
/// As a multiple of the font size.
const AVERAGE_GLYPH_WIDTH: f32 = 0.54;
const BACKGROUND_OPACITY: f64 = 0.8;

#[derive(Clone, Copy, Default, PartialEq, glib::Enum)]
#[enum_type(name = "GstSubtitleBurnPosition")]
pub enum Position {
    #[default]
    #[enum_value(name = "At the bottom, unless that would occlude a mouth", nick = "auto")]
    Auto,
    #[enum_value(name = "At the bottom", nick = "bottom")]
    Bottom,
    #[enum_value(name = "At the top", nick = "top")]
    Top,
}

/// All inputs of rendering except the vertical position.
#[derive(Clone, PartialEq)]
pub struct RenderParams {
    pub markup: String,
    pub font: String,
    pub mode: Mode,
    pub canvas: Canvas,
}

pub struct RenderedCaption {
    pub params: RenderParams,
    pub is_at_top: bool,
    /// The caption's bounds at the bottom and at the top, in fractions of the frame.
    candidate_bounds: [Rect; 2],
    pub composition: VideoOverlayComposition,
    yuv_overlay: Option<YuvOverlay>,
}

impl RenderedCaption {
    pub fn new(params: RenderParams, is_at_top: bool) -> Result<Self> {
        let size = params.canvas.get_display_size();
        let safe_area = Rect::from_centre_size(size / 2.0, size * (1.0 - 2.0 * SAFE_MARGIN));
        let (layout, padding) = create_layout(&params, safe_area);
        let boxes = compute_line_boxes(&layout, padding);
        let extent = Rect::bounding_box(boxes.iter().flat_map(|line| [line.min, line.max]));
        let left = (size.x - to_pixels(layout.width())) / 2.0;
        let origins = [safe_area.max.y - extent.max.y, safe_area.min.y].map(|top| Vec2::new(left, top).round());
        let areas =
            origins.map(|origin| Rect { min: origin + extent.min, max: origin + extent.max }.intersection(safe_area));

        let origin = origins[usize::from(is_at_top)];
        let rectangle = params.canvas.render_overlay(areas[usize::from(is_at_top)], |context| {
            context.translate(origin.x.into(), origin.y.into());
            context.set_source_rgba(0.0, 0.0, 0.0, BACKGROUND_OPACITY);
            boxes.iter().for_each(|&line| add_rectangle(context, line));
            context.fill()?;
            context.set_source_rgb(1.0, 1.0, 1.0);
            pangocairo::functions::show_layout(context, &layout);
            Ok(())
        })?;
        let composition = VideoOverlayComposition::new([&rectangle])?;
        let yuv_overlay = YuvOverlay::new(&params.canvas.info, &rectangle);
        Ok(Self {
            params,
            is_at_top,
            candidate_bounds: areas.map(|area| area.scale_by(size.recip())),
            composition,
            yuv_overlay,
        })
    }

    pub fn blend_into(&self, buffer: &mut gst::BufferRef) -> Result<()> {
        match &self.yuv_overlay {
            Some(yuv_overlay) => yuv_overlay.blend_into(&self.params.canvas.info, buffer),
            None => self.params.canvas.blend_composition(&self.composition, buffer),
        }
    }

    /// Whether to place the caption at the top. With `Position::Auto`, it moves only if that more than
    /// halves the occluded area of `mouths`, so that it does not oscillate.
    pub fn should_be_at_top(&self, position: Position, mouths: &[Rect]) -> bool {
        let compute_occluded_area = |is_at_top: bool| {
            mouths
                .iter()
                .map(|mouth| mouth.intersection(self.candidate_bounds[usize::from(is_at_top)]).get_area())
                .sum::<f32>()
        };
        match position {
            Position::Auto => {
                self.is_at_top != (compute_occluded_area(self.is_at_top) > 2.0 * compute_occluded_area(!self.is_at_top))
            }
            position => position == Position::Top,
        }
    }
}

fn to_pixels(pango_units: i32) -> f32 {
    pango_units as f32 / pango::SCALE as f32
}

/// Returns the layout and the horizontal padding of each line.
fn create_layout(params: &RenderParams, safe_area: Rect) -> (pango::Layout, f32) {
    let height = params.canvas.get_display_size().y;
    let mut font = pango::FontDescription::from_string(&params.font);
    let font_size = match to_pixels(font.size()) {
        0.0 => (height * FONT_SIZE_FRACTION)
            .min(safe_area.get_size().x / (LINE_COLUMNS as f32 * AVERAGE_GLYPH_WIDTH + 1.0)),
        size if font.is_size_absolute() => size * height / NOMINAL_HEIGHT,
        points => points * 96.0 / 72.0 * height / NOMINAL_HEIGHT,
    };
    let font_size = font_size.clamp(1.0, (safe_area.get_size().min_element() / 4.0).max(1.0));
    font.set_absolute_size(f64::from(font_size) * f64::from(pango::SCALE));
    let padding = (font_size * 0.3).round();

    let layout = pango::Layout::new(&pangocairo::FontMap::default().create_context());
    layout.set_font_description(Some(&font));
    layout.set_wrap(pango::WrapMode::WordChar);
    layout.set_markup(&params.markup);
    let mut width = safe_area.get_size().x - 2.0 * padding;
    match params.mode {
        Mode::PopOn => layout.set_alignment(pango::Alignment::Center),
        // Lines are left-aligned at a fixed x, so that words do not move when more are appended.
        Mode::RollUp => {
            width =
                width.min((LINE_COLUMNS as f32 * AVERAGE_GLYPH_WIDTH * font_size).max(to_pixels(layout.size().0) + 1.0))
        }
    }
    layout.set_width((width * pango::SCALE as f32) as i32);
    (layout, padding)
}

fn compute_line_boxes(layout: &pango::Layout, padding: f32) -> Vec<Rect> {
    let (mut lines, mut boxes) = (layout.iter(), Vec::new());
    loop {
        let (_, line) = lines.line_extents();
        let min = Vec2::new(to_pixels(line.x()) - padding, to_pixels(line.y()));
        let max = Vec2::new(to_pixels(line.x() + line.width()) + padding, to_pixels(line.y() + line.height()));
        boxes.push(Rect { min: min.round(), max: max.round() });
        if !lines.next_line() {
            return boxes;
        }
    }
}
