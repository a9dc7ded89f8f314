//! The source frames and labels of a training sample, before rendering.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use glam::Vec2;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use crate::decode::UNKNOWN;
use crate::train::data::{AUDIO_FEATURE_COUNT, ClipCrops, Example, Label, Soundtrack};

#[derive(Default)]
pub struct SamplePlan {
    /// For each output frame: the source clip, the fractional frame position in it, and a translation in pixels.
    pub frames: Vec<(Rc<ClipCrops>, f32, Vec2)>,
    pub labels: Vec<Label>,
    /// The source clips that are played forwards, with their audio.
    soundtracks: Vec<(Rc<ClipCrops>, Arc<Soundtrack>)>,
}

impl SamplePlan {
    /// Appends `range` of a clip, resampled by `speed`, with its `labels` mapped to sample frames.
    pub fn append_range(
        &mut self,
        crops: &Rc<ClipCrops>,
        range: Range<f32>,
        speed: f32,
        offset: Vec2,
        labels: &[Label],
    ) {
        let start = self.frames.len() as f32;
        let frame_count = ((range.end - range.start) / speed).round().max(0.0) as usize;
        let get_position = |index: usize| range.start + (index as f32 + 0.5) * speed - 0.5;
        self.frames.extend((0..frame_count).map(|index| (crops.clone(), get_position(index), offset)));
        let to_sample_frame = |frame: f32| start + (frame - range.start) / speed;
        self.labels.extend(labels.iter().map(|label| label.map_frames(to_sample_frame)));
    }

    /// Like [`append_range`](Self::append_range), for a `range` that may begin or end inside one of `labels`.
    pub fn append_excerpt(
        &mut self,
        crops: &Rc<ClipCrops>,
        range: Range<f32>,
        speed: f32,
        offset: Vec2,
        labels: &[Label],
    ) {
        let clipped = labels.iter().map(|label| label.map_frames(|frame| frame.clamp(range.start, range.end)));
        let labels: Vec<_> = clipped.filter(|label| label.frames.end - label.frames.start >= speed).collect();
        self.append_range(crops, range, speed, offset, &labels);
    }

    /// Gives the frames that are taken from `crops` the audio of `example`.
    pub fn add_soundtrack(&mut self, crops: &Rc<ClipCrops>, example: &Example) {
        self.soundtracks.extend(example.soundtrack.clone().map(|soundtrack| (crops.clone(), soundtrack)));
    }

    /// Returns `[frames, AUDIO_FEATURE_COUNT]`, with zeros for a frame that has no audio.
    pub fn collect_audio_features(&self, frame_rate: f32) -> Vec<f32> {
        let mut features = vec![0.0; self.frames.len() * AUDIO_FEATURE_COUNT];
        for ((crops, position, _), row) in self.frames.iter().zip(features.as_chunks_mut::<AUDIO_FEATURE_COUNT>().0) {
            let source = self.soundtracks.iter().find(|(source, _)| Rc::ptr_eq(source, crops));
            let seconds = crops.timeline.start.as_secs_f32() + position / frame_rate;
            let values = source.and_then(|(_, soundtrack)| soundtrack.get_features(seconds));
            row.iter_mut().zip(values.into_iter().flatten()).for_each(|(feature, value)| *feature = value);
        }
        features
    }

    pub fn trim_to_random_word(&mut self, rng: &mut Pcg64) {
        let Some(word) = self.labels.choose(rng) else { return };
        let (start, trimmed_count) = (word.frames.start, (word.frames.start as usize).min(self.frames.len()));
        self.frames.drain(..trimmed_count);
        self.labels.retain(|label| label.frames.start >= start);
        for Label { frames, .. } in &mut self.labels {
            *frames = frames.start - trimmed_count as f32..frames.end - trimmed_count as f32;
        }
    }

    pub fn push_unknown_label(&mut self, frames: Range<f32>) {
        self.labels.push(Label::new(vec![UNKNOWN], frames));
    }
}
