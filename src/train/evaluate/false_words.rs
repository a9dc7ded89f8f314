//! Counts the words that a model outputs for speech that it must reject.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::bootstrap::RateEstimate;
use super::transcription::transcribe_clip;
use crate::reader::{Engine, ReaderSettings};
use crate::train::data::CachedClip;
use crate::types::Word;

/// The output for one negative clip.
pub struct FalseWords {
    /// The words of all faces, sorted by start time.
    pub words: Vec<Word>,
    /// The duration of the frames with a visible mouth.
    pub minutes: f64,
}

/// Recognises every face of each of `clips`. Fails if none has a face, because a rate would then mean nothing.
pub fn find_false_words(
    engine: &Arc<Engine>,
    settings: &ReaderSettings,
    clips: &[CachedClip],
) -> Result<Vec<FalseWords>> {
    let recognise_faces = |cached: &CachedClip| {
        let mut words = Vec::new();
        for track in cached.crops.split_by_track()? {
            words.extend(transcribe_clip(engine, settings, &track.open()?)?);
        }
        words.sort_by_key(|word| word.start);
        let frame_count = cached.crops.open()?.timeline.face_ids.iter().flatten().count();
        Ok(FalseWords { words, minutes: frame_count as f64 / f64::from(60 * engine.metadata.frame_rate) })
    };
    let results: Vec<_> = clips.par_iter().map(recognise_faces).collect::<Result<_>>()?;
    ensure!(results.iter().any(|clip| clip.minutes > 0.0), "no video of --negatives has a visible mouth");
    Ok(results)
}

/// Estimates the false words a minute. Resampling cannot bound a count of 0, so the upper bound is at least that of a
/// Poisson process with no events.
pub fn estimate_false_word_rate(clips: &[FalseWords]) -> RateEstimate {
    const POISSON_UPPER_BOUND: f64 = 3.69;
    let counts: Vec<_> = clips.iter().map(|clip| (clip.words.len() as f64, clip.minutes)).collect();
    let RateEstimate { value, interval: [low, high] } = RateEstimate::from_counts(&counts);
    let minutes: f64 = clips.iter().map(|clip| clip.minutes).sum();
    RateEstimate { value, interval: [low, high.max(value + POISSON_UPPER_BOUND / minutes)] }
}
