//! A synthetic clip of the presenter saying one sentence.

use anyhow::Result;
use glam::Vec2;
use lipread::compute::Compute;
use lipread::face::{FaceNetworks, FrameFaces, Tracker, TrackerSettings};
use lipread::reader::Engine;
use lipread::roi::{Orientation, Packing, Picture, PicturePlanes, Plane};
use presenter::{FRAME_SIZE, SAMPLE_SENTENCES, SyntheticClip};

pub const SENTENCE: &str = SAMPLE_SENTENCES[0];

pub fn render_frames() -> impl Iterator<Item = Vec<u8>> {
    SyntheticClip::new(&[SENTENCE], 0).render_frames().collect::<Vec<_>>().into_iter()
}

pub fn wrap_image(rgba: &[u8]) -> Picture<'_> {
    let [width, height] = FRAME_SIZE.map(|side| side as usize);
    let plane = |first: usize| Plane {
        data: &rgba[first..],
        width,
        height,
        row_stride: 4 * width,
        packing: Packing::Bytes { step: 4 },
    };
    Picture::new(
        PicturePlanes::Rgb([0, 1, 2].map(plane)),
        Vec2::new(width as f32, height as f32),
        Orientation::default(),
    )
}

/// Returns each frame's faces, with the crops that `engine` requires.
pub fn track_faces(engine: &Engine, compute: Compute) -> Result<Vec<FrameFaces>> {
    let mut tracker = Tracker::new(FaceNetworks::shared(compute)?);
    let settings = TrackerSettings { crops: engine.crops.as_slice().into(), ..Default::default() };
    let track = |(frame, index): (Vec<u8>, u32)| {
        tracker.track(&wrap_image(&frame), engine.metadata.get_frame_duration() * index, &settings)
    };
    Ok(render_frames().zip(0..).map(track).collect::<Result<_, _>>()?)
}

/// Returns each frame's concatenated crops.
pub fn collect_crops(engine: &Engine, frames: &[FrameFaces]) -> Vec<Vec<u8>> {
    frames.iter().filter_map(|frame| frame.concat_crops(frame.faces.first()?, &engine.crops)).collect()
}
