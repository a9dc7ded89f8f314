//! Wraps a mapped GStreamer frame as a [`Picture`], without copying or converting it.

use glam::Vec2;
use gst_video::prelude::*;
use gst_video::{VideoColorRange, VideoFormat, VideoFrameRef, VideoInfo, VideoInterlaceMode};

use crate::error::{Error, Result};
use crate::roi::{Orientation, Packing, Picture, PicturePlanes, Plane};

/// The maximum width and height of a frame, which allows 8K.
pub const MAX_SIDE: i32 = 8192;
const MIN_SIDE: i32 = 16;

#[rustfmt::skip]
const FORMATS: [VideoFormat; 37] = {
    use VideoFormat::*;
    [
        I420, Yv12, Nv12, Nv21, Y42b, Nv16, Y444, Y41b, Yuy2, Uyvy, Yvyu, Ayuv, A420,
        V210, I42010le, I42210le, Y44410le, P01010le, I42012le, I42212le, Y44412le,
        Bgrx, Rgbx, Xrgb, Xbgr, Bgra, Rgba, Argb, Abgr, Rgb, Bgr, Gbr, Gbr10le,
        Nv24, Vuya, Gray8, Gray16Le,
    ]
};

/// The caps of the frames that [`wrap_frame`] supports.
pub fn build_video_caps() -> gst::Caps {
    gst_video::VideoCapsBuilder::new()
        .format_list(FORMATS)
        .width_range(MIN_SIDE..=MAX_SIDE)
        .height_range(MIN_SIDE..=MAX_SIDE)
        .build()
}

/// Parses the `image-orientation` tag, if `tags` has a valid one.
pub fn parse_orientation(tags: &gst::TagListRef) -> Option<Orientation> {
    let tag = tags.get::<gst::tags::ImageOrientation>()?;
    let (flip, degrees) = tag.get().split_once("rotate-")?;
    let (is_mirrored, quarter_turns) = (!flip.is_empty(), (degrees.parse::<u32>().ok()? / 90 % 4) as u8);
    // videoflip and the sinks rotate before they flip, which inverts the rotation.
    Some(Orientation { is_mirrored, quarter_turns: if is_mirrored { (4 - quarter_turns) % 4 } else { quarter_turns } })
}

/// The size of the upright frame, in square pixels.
pub fn compute_display_size(info: &VideoInfo, orientation: Orientation) -> Vec2 {
    let pixel_aspect_ratio = info.par().numer().max(1) as f32 / info.par().denom() as f32;
    orientation
        .compute_display_size(Vec2::new(info.width() as f32, info.height() as f32), pixel_aspect_ratio.clamp(0.1, 10.0))
}

/// Borrows the planes of `frame`, which must match [`build_video_caps`]. Of an interlaced frame, only the
/// top field is sampled.
pub fn wrap_frame<'a>(frame: &'a VideoFrameRef<&gst::BufferRef>, orientation: Orientation) -> Result<Picture<'a>> {
    let info = frame.info();
    let plane = |component| wrap_component(frame, component);
    let planes = if info.is_gray() {
        PicturePlanes::Grey(plane(0)?)
    } else if info.is_rgb() {
        PicturePlanes::Rgb([plane(0)?, plane(1)?, plane(2)?])
    } else {
        let (kr, kb) = info.colorimetry().matrix().kr_kb().unwrap_or((0.299, 0.114));
        let is_full_range = info.colorimetry().range() == VideoColorRange::Range0_255;
        PicturePlanes::Yuv { planes: [plane(0)?, plane(1)?, plane(2)?], kr: kr as f32, kb: kb as f32, is_full_range }
    };
    Ok(Picture::new(planes, compute_display_size(info, orientation), orientation))
}

fn wrap_component<'a>(frame: &'a VideoFrameRef<&gst::BufferRef>, component: usize) -> Result<Plane<'a>> {
    let format = frame.format_info();
    let step = format.pixel_stride()[component] as usize;
    let (packing, offset) = match format.depth()[component] {
        _ if frame.format() == VideoFormat::V210 => (Packing::V210 { component }, 0),
        8 => (Packing::Bytes { step }, format.poffset()[component]),
        depth => (Packing::Words { step, bits: depth + format.shift()[component] }, format.poffset()[component]),
    };
    let index = format.plane()[component];
    let plane = Plane {
        data: &frame.plane_data(index).map_err(Error::from_media_cause)?[offset as usize..],
        width: frame.comp_width(component as u32) as usize,
        height: frame.comp_height(component as u32) as usize,
        row_stride: frame.plane_stride()[index as usize] as usize,
        packing,
    };
    let is_interlaced = match frame.info().interlace_mode() {
        VideoInterlaceMode::Interleaved => true,
        VideoInterlaceMode::Mixed => frame.is_interlaced(),
        _ => false,
    };
    Ok(if is_interlaced { plane.to_top_field() } else { plane })
}
