//! Flat start: initial word timings for a transcript that has none, estimated from mouth activity.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::label::Label;
use crate::reader::ACTIVITY_THRESHOLD;

/// The fractions of a clip's cumulative mouth activity that precede and follow its speech.
const LEADING_ACTIVITY_FRACTION: f32 = 0.04;
const TRAILING_ACTIVITY_FRACTION: f32 = 0.08;
/// A word's duration is proportional to its character count plus this offset.
const WORD_LENGTH_OFFSET: f32 = 1.5;
const MIN_WORD_FRAMES: f32 = 2.0;
/// The tolerance of an estimated word boundary.
const ESTIMATED_TOLERANCE_FRAMES: f32 = 3.0;

/// Returns the cumulative sum of `activity` above the noise level. Fails if it is too little for `word_count` words.
pub fn accumulate_activity(activity: &[f32], word_count: usize) -> Result<Vec<f32>> {
    let mut total = 0.0;
    let accumulate = |activity: &f32| {
        total += (activity - ACTIVITY_THRESHOLD / 2.0).clamp(0.0, 1.5 * ACTIVITY_THRESHOLD);
        total
    };
    let cumulative = activity.iter().map(accumulate).collect();
    ensure!(
        total > ACTIVITY_THRESHOLD / 4.0 * word_count as f32,
        "no mouth activity was detected: the speaker is off screen"
    );
    Ok(cumulative)
}

/// Distributes `words` over the frames of `cue` that have mouth activity. `tokens` yields each word's token ids.
pub fn estimate_labels(
    words: &[String],
    tokens: impl Iterator<Item = Vec<usize>>,
    activity: &[f32],
    cue: Range<f32>,
) -> Result<Vec<Label>> {
    ensure!(
        cue.end - cue.start >= MIN_WORD_FRAMES * words.len() as f32,
        "the transcript has too many words for the duration: each needs at least {MIN_WORD_FRAMES} frames"
    );
    let search_range = (cue.start - 5.0) as usize..(cue.end as usize + 8).min(activity.len());
    let cumulative = accumulate_activity(&activity[search_range.clone()], words.len())?;
    let total = cumulative.last().copied().unwrap_or_default();
    // Activity is measured over the last three frames, so it lags by half of that window.
    let find_quantile_frame = |fraction: f32| {
        (search_range.start + cumulative.partition_point(|&cumulative| cumulative < fraction * total)) as f32 - 1.0
    };
    let speech = find_quantile_frame(LEADING_ACTIVITY_FRACTION).max(cue.start)
        ..find_quantile_frame(1.0 - TRAILING_ACTIVITY_FRACTION).min(cue.end);
    let speech = if speech.end - speech.start < MIN_WORD_FRAMES * words.len() as f32 { cue } else { speech };

    let get_word_weight = |word: &String| word.chars().count() as f32 + WORD_LENGTH_OFFSET;
    let (frames_per_weight, mut end) =
        ((speech.end - speech.start) / words.iter().map(get_word_weight).sum::<f32>(), speech.start);
    let create_label = |(word, tokens)| {
        let start = end;
        end += get_word_weight(word) * frames_per_weight;
        Label { tolerance: ESTIMATED_TOLERANCE_FRAMES, ..Label::new(tokens, start..end) }
    };
    Ok(words.iter().zip(tokens).map(create_label).collect())
}
