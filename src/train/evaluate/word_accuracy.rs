//! Evaluates a word model with the paper's protocol: one window per word, centred on the word.

use std::ops::Range;

use anyhow::{Context, Result};
use rayon::prelude::*;
use tch::Tensor;

use crate::nets::{ForwardContext, NetworkOutput, compute_boundary_mask};
use crate::reader::Engine;
use crate::runtime::{default_to_one_thread, to_floats};
use crate::train::data::{CachedClip, ClipCrops, compute_word_boundaries, create_frame_mask};

const WINDOW_BATCH_SIZE: usize = 64;

/// The classification of one window.
pub struct WindowResult {
    pub reference: String,
    pub hypothesis: String,
    /// The centre frame's stream time, in seconds.
    pub time: f32,
    /// The word's frame range within the window.
    pub reference_frames: Range<usize>,
    /// Whether each frame lies within the learned boundaries.
    pub learned_mask: Vec<bool>,
    /// Attention weights, indexed by head and frame. Empty for average consensus.
    pub head_weights: Vec<Vec<f32>>,
}

impl WindowResult {
    /// Whether the hypothesis equals the reference.
    pub fn is_correct(&self) -> bool {
        self.reference == self.hypothesis
    }

    /// Returns the Hamming distance between the learned and the reference boundaries, in frames.
    pub fn compute_hamming_distance(&self) -> usize {
        self.learned_mask
            .iter()
            .enumerate()
            .filter(|&(frame, &is_learned)| is_learned != self.reference_frames.contains(&frame))
            .count()
    }
}

/// Returns the fraction of correctly classified windows.
pub fn compute_accuracy<'a>(results: impl IntoIterator<Item = &'a WindowResult>) -> f64 {
    let (correct_count, total_count) = results.into_iter().fold((0, 0), |(correct_count, total_count), result| {
        (correct_count + u32::from(result.is_correct()), total_count + 1)
    });
    f64::from(correct_count) / f64::from(total_count.max(1))
}

/// Returns one result per word for each of `clips`.
pub fn score_windows(engine: &Engine, clips: &[CachedClip]) -> Result<Vec<Vec<WindowResult>>> {
    let score_clip = |CachedClip { clip, crops }: &CachedClip| {
        let spans = clip.spans.as_deref().or(clip.words.is_empty().then_some(&[]));
        let spans = spans
            .with_context(|| format!("{} has no word timings, which window scoring requires", clip.video.display()))?;
        classify_words(engine, &crops.open()?, &clip.words, spans)
    };
    clips.par_iter().map(score_clip).collect()
}

/// Classifies the window centred on each of `words`, whose time ranges in seconds are `spans`.
pub fn classify_words(
    engine: &Engine,
    clip: &ClipCrops,
    words: &[String],
    spans: &[Range<f32>],
) -> Result<Vec<WindowResult>> {
    let (metadata, head) = (
        &engine.metadata,
        engine
            .network
            .back_end
            .get_window_classifier()
            .with_context(|| format!("{} is not a word model", engine.metadata.name))?,
    );
    let input_window = head.get_input_window();
    let (window_length, frame_duration, start) =
        (input_window.frame_count, metadata.get_frame_duration().as_secs_f32(), clip.timeline.start.as_secs_f32());
    default_to_one_thread();
    let features = clip.compute_features(engine, 0).context("the clip has no frames")?;
    let windows = head
        .unfold_windows(Some(features), &mut ForwardContext::for_full_sequence(0.0))
        .context("the clip has no frames")?
        .squeeze_dim(0);
    let locate_word = |span: &Range<f32>| {
        let frames = (span.start - start) / frame_duration..(span.end - start) / frame_duration;
        let centre = (frames.start.midpoint(frames.end) as usize).min(clip.frame_count() - 1);
        (centre, compute_word_boundaries(&frames, centre, window_length))
    };

    let mut results = Vec::new();
    for (words, spans) in words.chunks(WINDOW_BATCH_SIZE).zip(spans.chunks(WINDOW_BATCH_SIZE)) {
        let (centres, reference_ranges): (Vec<_>, Vec<_>) = spans.iter().map(locate_word).unzip();
        let batch: Vec<_> = centres.iter().map(|&centre| windows.get(centre as i64)).collect();
        let mask = input_window.needs_word_boundaries.then(|| create_frame_mask(&reference_ranges, window_length));
        let NetworkOutput { log_probs, attention } = head.classify(
            &head.encode_windows(&Tensor::stack(&batch, 0), &ForwardContext::for_full_sequence(0.0)),
            mask.as_ref(),
        );
        for (index, ((reference, centre), reference_frames)) in
            (0..).zip(words.iter().zip(centres).zip(reference_ranges))
        {
            let weights = attention.as_ref().map(|weights| weights.get(index));
            // Average consensus weights all unmasked frames equally.
            let create_uniform_mask =
                || (0..window_length).map(|frame| mask.is_none() || reference_frames.contains(&frame)).collect();
            results.push(WindowResult {
                reference: reference.clone(),
                hypothesis: metadata.get_token_label(log_probs.get(index).argmax(0, false).int64_value(&[]) as usize),
                time: start + centre as f32 * frame_duration,
                learned_mask: weights.as_ref().map_or_else(create_uniform_mask, compute_boundary_mask),
                head_weights: weights
                    .iter()
                    .flat_map(|weights| weights.unbind(0))
                    .map(|head| to_floats(&head))
                    .collect(),
                reference_frames,
            });
        }
    }
    Ok(results)
}
