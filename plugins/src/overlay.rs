//! Draws on video in upright, square pixels, regardless of the frames' rotation and pixel aspect ratio.

use anyhow::Result;
use glam::{Affine2, Vec2};
use gst::prelude::*;
use gst_video::{
    VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta, VideoOverlayComposition, VideoOverlayFormatFlags,
    VideoOverlayRectangle,
};
use lipread::roi::Orientation;
use lipread::types::Rect;

/// The storage format and display orientation of a stream's frames.
#[derive(Clone, PartialEq)]
pub struct Canvas {
    pub info: VideoInfo,
    pub orientation: Orientation,
}

impl Canvas {
    pub fn get_display_size(&self) -> Vec2 {
        lipread::video::compute_display_size(&self.info, self.orientation)
    }

    /// The transform from upright pixels to stored pixels.
    fn to_stored(&self) -> Affine2 {
        let stored = Vec2::new(self.info.width() as f32, self.info.height() as f32);
        Affine2::from_scale(stored)
            * self.orientation.to_stored()
            * Affine2::from_scale(self.get_display_size().recip())
    }

    /// Converts `area` from upright pixels to x, y, width and height in stored pixels, clipped to the frame.
    pub fn to_stored_rect(&self, area: Rect) -> [u32; 4] {
        let stored = area.intersection(Rect::UNIT.scale_by(self.get_display_size())).transform_bounds(self.to_stored());
        Rect { min: stored.min.round(), max: stored.max.round() }.to_array().map(|length| length as u32)
    }

    /// Returns an overlay of what `paint` draws inside `area`.
    pub fn render_overlay(
        &self,
        area: Rect,
        paint: impl FnOnce(&cairo::Context) -> Result<()>,
    ) -> Result<VideoOverlayRectangle> {
        let [x, y, width, height] = self.to_stored_rect(area);
        let (width, height) = (width.max(1), height.max(1));
        let surface = cairo::ImageSurface::create(cairo::Format::ARgb32, width as i32, height as i32)?;
        let context = cairo::Context::new(&surface)?;
        let [xx, yx, xy, yy, x0, y0] = self.to_stored().to_cols_array().map(f64::from);
        context.set_matrix(cairo::Matrix::new(xx, yx, xy, yy, x0 - f64::from(x), y0 - f64::from(y)));
        paint(&context)?;
        drop(context);
        let mut pixels = gst::Buffer::from_mut_slice(surface.take_data()?.to_vec());
        // Cairo's ARGB32 and the overlay format are both in native byte order.
        let format = if cfg!(target_endian = "little") { VideoFormat::Bgra } else { VideoFormat::Argb };
        VideoMeta::add(pixels.make_mut(), VideoFrameFlags::empty(), format, width, height)?;
        Ok(VideoOverlayRectangle::new_raw(
            &pixels,
            x as i32,
            y as i32,
            width,
            height,
            VideoOverlayFormatFlags::PREMULTIPLIED_ALPHA,
        ))
    }

    pub fn blend_composition(&self, composition: &VideoOverlayComposition, buffer: &mut gst::BufferRef) -> Result<()> {
        Ok(composition.blend(&mut gst_video::VideoFrameRef::from_buffer_ref_writable(buffer, &self.info)?)?)
    }
}

/// Derives the [`Canvas`] from stream-start, caps and tag events.
#[derive(Default)]
pub struct CanvasState {
    info: Option<VideoInfo>,
    orientation: Orientation,
}

impl CanvasState {
    pub fn handle_event(&mut self, sinkpad: &gst::Pad, event: &gst::Event) {
        match event.view() {
            gst::EventView::StreamStart(_) => self.orientation = Orientation::default(),
            gst::EventView::Caps(caps) => self.info = VideoInfo::from_caps(caps.caps()).ok(),
            gst::EventView::Tag(tags) => {
                let tagged = lipread::video::parse_orientation(tags.tag()).filter(|_| !is_rotated_upstream(sinkpad));
                self.orientation = tagged.unwrap_or(self.orientation);
            }
            _ => {}
        }
    }

    pub fn get_canvas(&self) -> Result<Canvas, gst::FlowError> {
        Ok(Canvas { info: self.info.clone().ok_or(gst::FlowError::NotNegotiated)?, orientation: self.orientation })
    }
}

/// Before GStreamer 1.24, an element that applies the orientation tag forwards the tag unchanged.
fn is_rotated_upstream(sinkpad: &gst::Pad) -> bool {
    let mut upstream =
        crate::topology::collect_reachable_pads(sinkpad).into_iter().filter_map(|pad| pad.parent_element());
    upstream.any(|element| {
        element.has_property_with_type("video-direction", gst_video::VideoOrientationMethod::static_type())
            && element.property::<gst_video::VideoOrientationMethod>("video-direction")
                != gst_video::VideoOrientationMethod::Identity
    })
}

pub fn add_rectangle(context: &cairo::Context, rect: Rect) {
    let [x, y, width, height] = rect.to_array().map(f64::from);
    context.rectangle(x, y, width, height);
}
