//! The active speaker's crops in a frame range of a cached video.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tch::Tensor;

use super::entry::{Entry, FaceObservation};
use crate::nets::{ForwardContext, Frames, StreamingState};
use crate::reader::{ACTIVITY_THRESHOLD, Engine, blend_crops};
use crate::types::CropSpec;

const CHUNK_FRAMES: usize = 100;

/// A frame range in a video's cache entries. It holds no open file, so corpus size is not limited by file handles.
#[derive(Clone)]
pub struct CachedRange {
    /// One per crop that the model requires.
    pub(in crate::train) entry_paths: Arc<[PathBuf]>,
    pub(in crate::train) frames: Range<usize>,
    pub(in crate::train) frame_duration: Duration,
    /// Restricts the range to one track. `None` selects the active speaker in each frame.
    pub(super) face_id: Option<u32>,
}

impl CachedRange {
    pub(in crate::train) fn slice(&self, frames: Range<usize>) -> Self {
        Self { frames: self.frames.start + frames.start..self.frames.start + frames.end, ..self.clone() }
    }

    fn select_observations<'a>(&self, entry: &'a Entry) -> impl Iterator<Item = &'a FaceObservation> + Clone + use<'a> {
        let face_id = self.face_id;
        entry
            .get_observations(self.frames.clone())
            .iter()
            .filter(move |face| face_id.is_none_or(|id| id == { face.face_id }))
    }

    /// Returns one range for each face track, from its first frame to its last.
    pub(in crate::train) fn split_by_track(&self) -> Result<Vec<Self>> {
        let mut tracks = BTreeMap::<u32, Range<usize>>::new();
        for observation in self.select_observations(&Entry::open(&self.entry_paths[0])?) {
            let frame = observation.frame_index as usize;
            tracks.entry(observation.face_id).or_insert(frame..frame).end = frame + 1;
        }
        Ok(tracks.into_iter().map(|(id, frames)| Self { frames, face_id: Some(id), ..self.clone() }).collect())
    }

    /// Memory-maps the entries and selects the active speaker in each frame.
    pub fn open(&self) -> Result<ClipCrops> {
        let mut clip = ClipCrops { timeline: SpeakerTimeline::default(), sequences: Vec::new() };
        for path in &*self.entry_paths {
            let entry = Entry::open(path)?;
            let speakers = select_active_speakers(self.select_observations(&entry), &self.frames);
            let mut last_crop_index = speakers.iter().flatten().next().map_or(0, |first| first.crop_index);
            let get_crop_index = |observation: &Option<FaceObservation>| {
                last_crop_index = observation.map_or(last_crop_index, |observation| observation.crop_index);
                last_crop_index
            };
            clip.timeline = SpeakerTimeline {
                start: entry.trailer.start + self.frame_duration * self.frames.start as u32,
                face_ids: speakers
                    .iter()
                    .map(|observation| observation.map(|observation| observation.face_id))
                    .collect(),
                activity: speakers
                    .iter()
                    .map(|observation| observation.map_or(0.0, |observation| observation.activity))
                    .collect(),
            };
            clip.sequences.push(CropSequence {
                spec: entry.trailer.spec,
                crop_indices: speakers.iter().map(get_crop_index).collect(),
                entry,
            });
        }
        Ok(clip)
    }
}

/// Selects, in each of `frames`, the face with the highest total mouth activity over `frames`. Activity is weighted
/// by the square root of the face width, because a small face is noisier and less often the speaker.
fn select_active_speakers<'a>(
    observations: impl Iterator<Item = &'a FaceObservation> + Clone,
    frames: &Range<usize>,
) -> Vec<Option<FaceObservation>> {
    let mut activity_by_face = HashMap::<u32, f32>::new();
    for observation in observations.clone() {
        *activity_by_face.entry(observation.face_id).or_default() +=
            (observation.activity / ACTIVITY_THRESHOLD).min(2.0).powi(2) * observation.width.sqrt();
    }
    let mut speakers: Vec<Option<FaceObservation>> = vec![None; frames.len()];
    for observation in observations {
        let best = &mut speakers[observation.frame_index as usize - frames.start];
        if best.is_none_or(|best| activity_by_face[&{ observation.face_id }] > activity_by_face[&{ best.face_id }]) {
            *best = Some(*observation);
        }
    }
    speakers
}

/// The active speaker in each frame of a clip, at the model's frame rate.
#[derive(Default)]
pub struct SpeakerTimeline {
    /// The first frame's stream time.
    pub start: Duration,
    /// `None` in frames without a visible mouth.
    pub face_ids: Vec<Option<u32>>,
    /// Mouth activity; 0 in frames without a visible mouth.
    pub activity: Vec<f32>,
}

/// A clip's crops for one `spec`. A frame without a face repeats the previous crop or, at the start, the first one.
pub struct CropSequence {
    pub spec: CropSpec,
    entry: Entry,
    crop_indices: Vec<u32>,
}

impl CropSequence {
    fn get_frame(&self, index: usize) -> &[u8] {
        self.entry.get_crop(self.crop_indices[index])
    }

    /// Linearly interpolates the crop at the fractional frame `position`.
    pub fn interpolate_frame(&self, position: f32) -> Vec<u8> {
        let last = self.crop_indices.len() - 1;
        let position = position.clamp(0.0, last as f32);
        let before = position as usize;
        blend_crops(self.get_frame(before), self.get_frame((before + 1).min(last)), position.fract())
    }

    /// Returns the central `size` × `size` pixels of frame `index`, which is the crop that `lipcrop` outputs.
    pub fn get_centre_crop(&self, index: usize, size: usize) -> Vec<u8> {
        self.extract_centre(self.get_frame(index), size)
    }

    /// Like [`get_centre_crop`](Self::get_centre_crop), at the fractional frame `position`.
    pub fn interpolate_centre_crop(&self, position: f32, size: usize) -> Vec<u8> {
        self.extract_centre(&self.interpolate_frame(position), size)
    }

    fn extract_centre(&self, crop: &[u8], size: usize) -> Vec<u8> {
        let (margin, channel_count) = ((self.spec.size - size) / 2, self.spec.get_channel_count());
        let rows = crop.chunks_exact(self.spec.size * channel_count).skip(margin).take(size);
        rows.map(|row| &row[margin * channel_count..][..size * channel_count]).collect::<Vec<_>>().concat()
    }
}

/// An opened [`CachedRange`].
pub struct ClipCrops {
    pub timeline: SpeakerTimeline,
    /// One per crop that the model requires.
    pub sequences: Vec<CropSequence>,
}

impl ClipCrops {
    /// Runs the front end for `crop_index` on the whole clip. Returns `[1, frames, features]`.
    pub fn compute_features(&self, engine: &Engine, crop_index: usize) -> Frames {
        let spec = engine.crops[crop_index];
        let (mut extractor, mut state, mut chunks) =
            (engine.metadata.architecture.create_feature_extractor(spec), StreamingState::default(), vec![]);
        for start in (0..self.frame_count()).step_by(CHUNK_FRAMES) {
            let end = self.frame_count().min(start + CHUNK_FRAMES);
            (start..end)
                .for_each(|frame| extractor.push_bytes(&self.sequences[crop_index].get_centre_crop(frame, spec.size)));
            let mut context = ForwardContext::from_state(state, end == self.frame_count());
            chunks.extend(engine.network.forward_front_end(
                crop_index,
                extractor.take_features(engine.compute),
                &mut context,
            ));
            state = context.into_state();
        }
        (!chunks.is_empty()).then(|| Tensor::cat(&chunks, 1))
    }

    pub fn frame_count(&self) -> usize {
        self.timeline.face_ids.len()
    }
}
