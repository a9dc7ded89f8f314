//! Calibrates the verification thresholds on speech that a model must reject.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use crate::decode::{DecodingConfig, PeakScores};
use crate::reader::{Engine, ReaderSettings};
use crate::train::config::AdaptationConfig;
use crate::train::data::CachedClip;
use crate::train::evaluate::{Playback, transcribe_playback};

/// Each segment gives several trials. Slow speech is the most likely to be accepted, since scripted sentences are
/// slower than conversation.
const PLAYBACKS: [Playback; 4] = [
    Playback::ORIGINAL,
    Playback { speed: 1.0, is_mirrored: true },
    Playback { speed: 0.8, is_mirrored: false },
    Playback { speed: 0.8, is_mirrored: true },
];
/// Bounds the duration of calibration.
const MAX_SEGMENTS: usize = 200;
/// The ratio of `patient_evidence` to the highest score. Other people will exceed the maximum of a small sample.
const SENTENCE_MARGIN: f32 = 1.25;
/// The same for `prompt_evidence`. It is smaller, because each increase delays the first word of every sentence.
const LOW_LATENCY_MARGIN: f32 = 1.05;

/// Returns the decoding configuration of `engine`, with thresholds that reject `negatives`, or evenly spaced
/// segments of them if there are many. No threshold is lowered.
pub fn calibrate_thresholds(engine: &Arc<Engine>, negatives: &[CachedClip]) -> Result<DecodingConfig> {
    let config = &engine.metadata.decoding;
    // A model that takes word boundaries as input never decodes a stream.
    if engine.check_streaming_support(Default::default()).is_err() {
        return Ok(config.clone());
    }
    let score_trial = |(cached, playback): (&CachedClip, Playback)| {
        let (_, peaks) = transcribe_playback(engine, &ReaderSettings::default(), &cached.crops.open()?, playback)?;
        tracing::debug!(video = %cached.clip.video.display(), playback.speed, ?peaks, "scored a negative segment");
        Ok(peaks)
    };
    let trials = negatives
        .par_iter()
        .step_by(negatives.len().div_ceil(MAX_SEGMENTS))
        .flat_map_iter(|cached| PLAYBACKS.map(|playback| (cached, playback)));
    let peaks: Vec<PeakScores> = trials.map(score_trial).collect::<Result<_>>()?;
    let raise_threshold = |threshold: f32, margin: f32, get_score: fn(&PeakScores) -> f32| {
        peaks.iter().map(|peaks| (get_score(peaks) * margin * 100.0).ceil() / 100.0).fold(threshold, f32::max)
    };
    Ok(DecodingConfig {
        prompt_evidence: raise_threshold(config.prompt_evidence, LOW_LATENCY_MARGIN, |peaks| peaks.low_latency),
        patient_evidence: raise_threshold(config.patient_evidence, SENTENCE_MARGIN, |peaks| peaks.sentence),
        ..config.clone()
    })
}

/// Stands in for calibration in a run without negatives: an `adaptation` raises the thresholds of `config` by its
/// margin, and any other run logs a warning.
pub fn add_evidence_margin(config: &mut DecodingConfig, adaptation: Option<&AdaptationConfig>) {
    let Some(adaptation) = adaptation else {
        return tracing::warn!("without --negatives, the model may output its sentences for other speech");
    };
    for threshold in [&mut config.prompt_evidence, &mut config.patient_evidence] {
        *threshold += adaptation.evidence_margin as f32;
    }
}
