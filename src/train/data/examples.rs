//! Training examples: the usable clips, with each word's frame range.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::cache::{CachedClip, CachedRange};
use super::flat_start::{accumulate_activity, estimate_labels};
use super::label::Label;
use super::skipped::SkippedClips;
use super::soundtrack::Soundtrack;
use crate::decode::UNKNOWN;
use crate::model::Description;
use crate::tokenizer::Tokenizer;

/// The minimum fraction of a clip's speech frames in which a mouth must be visible.
const MIN_VISIBLE_FRACTION: f32 = 0.8;
/// A longer clip with timings is split at word boundaries, so that all its segments are sampled equally often.
const MAX_EXAMPLE_FRAMES: f32 = 300.0;
const MAX_PAUSE_FRAMES: f32 = 25.0;
/// The maximum duration of a clip without timings, beyond which the flat start is unreliable.
const MAX_UNTIMED_SECONDS: f32 = 30.0;
/// The tolerance of a word boundary from a speech recogniser, whose frames last 80 ms.
const AUDIO_TOLERANCE_FRAMES: f32 = 2.0;

pub struct Example {
    pub speaker: String,
    pub crops: CachedRange,
    pub frame_count: f32,
    pub labels: Vec<Label>,
    /// Whether the labels' frame ranges are estimates that forced alignment must refine.
    pub needs_alignment: bool,
    pub video: Arc<Path>,
    /// Set if the recipe has an audio loss.
    pub soundtrack: Option<Arc<Soundtrack>>,
}

impl Example {
    pub fn get_speech_range(&self) -> Range<f32> {
        match (self.labels.first(), self.labels.last()) {
            (Some(first), Some(last)) => first.frames.start..last.frames.end,
            _ => 0.0..self.frame_count,
        }
    }

    fn into_segments(self) -> Vec<Self> {
        if self.needs_alignment || self.frame_count <= MAX_EXAMPLE_FRAMES {
            return vec![self];
        }
        let create_segment = |frames: Range<f32>, labels: &[Label]| {
            let (start, end) = (frames.start as usize, frames.end.min(self.frame_count).ceil() as usize);
            Self {
                speaker: self.speaker.clone(),
                crops: self.crops.slice(start..end),
                frame_count: (end - start) as f32,
                labels: labels.iter().map(|label| label.map_frames(|frame| frame - start as f32)).collect(),
                needs_alignment: false,
                video: self.video.clone(),
                soundtrack: None,
            }
        };
        if self.labels.is_empty() {
            let starts = (0..self.frame_count as usize).step_by(MAX_EXAMPLE_FRAMES as usize);
            return starts.map(|start| create_segment(start as f32..start as f32 + MAX_EXAMPLE_FRAMES, &[])).collect();
        }
        let (mut segments, mut remaining, mut previous_end) = (Vec::new(), &self.labels[..], 0f32);
        while let Some(first) = remaining.first() {
            let start = previous_end.max(first.frames.start - MAX_PAUSE_FRAMES).min(self.frame_count - 1.0);
            let label_count = remaining.partition_point(|label| label.frames.start < start + MAX_EXAMPLE_FRAMES).max(1);
            let (labels, following) = remaining.split_at(label_count);
            (remaining, previous_end) = (following, labels[label_count - 1].frames.end);
            let end = following
                .first()
                .map_or(self.frame_count, |next| next.frames.start)
                .min(previous_end + MAX_PAUSE_FRAMES);
            segments.push(create_segment(start..end.max(start + 1.0), labels));
        }
        segments
    }
}

/// Returns the examples and the usable clips. Unusable clips are added to `skipped`.
pub fn create_examples(
    clips: &[CachedClip],
    metadata: &Description,
    skipped: &mut SkippedClips,
) -> (Vec<Example>, Vec<CachedClip>) {
    let tokenizer = metadata.create_tokenizer();
    let results: Vec<_> = clips.par_iter().map(|cached| create_example(cached, metadata, &tokenizer)).collect();
    let (examples, usable_clips): (Vec<_>, _) = clips
        .iter()
        .zip(results)
        .filter_map(|(cached, example)| {
            example
                .map_err(|reason| skipped.add_clip(cached.clip.format_location(), reason))
                .ok()
                .map(|example| (example, cached.clone()))
        })
        .collect();
    (examples.into_iter().flat_map(Example::into_segments).collect(), usable_clips)
}

fn create_example(
    CachedClip { clip, crops }: &CachedClip,
    metadata: &Description,
    tokenizer: &Tokenizer,
) -> Result<Example> {
    let (timeline, frame_rate) = (crops.open()?.timeline, metadata.frame_rate as f32);
    let frame_count = timeline.face_ids.len() as f32;
    let to_frame_range = |seconds: &Range<f32>| {
        let to_frame = |seconds: f32| (seconds - timeline.start.as_secs_f32()) * frame_rate;
        to_frame(seconds.start)..to_frame(seconds.end)
    };
    let validate_visibility = |speech: Range<f32>| {
        ensure!(
            speech.end <= frame_count + 3.0 && speech.start < frame_count,
            "the word timings extend beyond the end of the video"
        );
        let face_ids =
            &timeline.face_ids[speech.start as usize..(speech.end.ceil() as usize).min(timeline.face_ids.len())];
        let visible_fraction = face_ids.iter().flatten().count() as f32 / face_ids.len().max(1) as f32;
        ensure!(
            visible_fraction >= MIN_VISIBLE_FRACTION,
            "a mouth is visible in less than {:.0}% of the speech frames",
            MIN_VISIBLE_FRACTION * 100.0
        );
        Ok(())
    };
    let tokens = clip.words.iter().map(|word| tokenizer.encode(word).unwrap_or(vec![UNKNOWN]));
    let needs_alignment = clip.spans.is_none() && !clip.words.is_empty();
    let mut labels: Vec<_> = if needs_alignment {
        ensure!(
            frame_count <= MAX_UNTIMED_SECONDS * frame_rate,
            "the clip is longer than {MAX_UNTIMED_SECONDS} seconds and has no word timings: add subtitles"
        );
        let cue = clip.cue.as_ref().map_or(0.0..frame_count, to_frame_range);
        let cue = cue.start.clamp(0.0, frame_count - 1.0)..cue.end.clamp(0.0, frame_count);
        validate_visibility(cue.clone())?;
        estimate_labels(&clip.words, tokens, &timeline.activity, cue)?
    } else {
        tokens.zip(clip.spans.iter().flatten()).map(|(tokens, span)| Label::new(tokens, to_frame_range(span))).collect()
    };
    if clip.has_audio_timings {
        accumulate_activity(&timeline.activity, labels.len())?;
        labels.iter_mut().for_each(|label| label.tolerance = AUDIO_TOLERANCE_FRAMES);
    }
    let example = Example {
        speaker: clip.speaker.clone(),
        crops: crops.clone(),
        frame_count,
        labels,
        needs_alignment,
        video: clip.video.as_path().into(),
        soundtrack: None,
    };
    validate_visibility(example.get_speech_range()).and(Ok(example))
}
