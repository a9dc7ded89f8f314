//! The features of a video's audio, which training predicts from the lips as an auxiliary task.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;
use indicatif::ParallelProgressIterator;
use rayon::prelude::*;

use super::examples::Example;
use crate::audio::LogMel;
use crate::progress_bar;
use crate::runtime::to_floats;
use crate::types::{HOP_SAMPLES, SAMPLE_RATE, duration_to_samples};

const BIN_COUNT: usize = 40;
/// The log-mel bins of one time, and their differences over time.
pub const AUDIO_FEATURE_COUNT: usize = 2 * BIN_COUNT;
/// Pairs of log-mel frames are averaged, which gives a row every 20 ms.
const ROW_SAMPLES: usize = 2 * HOP_SAMPLES;
/// Each bin is standardised over this many samples, which removes the recording's and the voice's mean spectrum.
const CHUNK_SAMPLES: usize = 10 * SAMPLE_RATE as usize;
/// Features are stored as bytes, in units of this fraction of a standard deviation: 7 MB an hour.
const QUANTISATION_STEP: f32 = 1.0 / 32.0;
/// A timestamp that is this far from the position by sample count is a gap or an overlap.
const MAX_JITTER_SAMPLES: usize = SAMPLE_RATE as usize / 25;
/// A longer gap is not filled, and the audio after it is unused.
const MAX_GAP_SAMPLES: usize = 600 * SAMPLE_RATE as usize;

#[derive(Default)]
pub struct Soundtrack {
    /// The stream time of the first sample.
    start: std::time::Duration,
    rows: Vec<[i8; BIN_COUNT]>,
}

impl Soundtrack {
    /// Returns an empty soundtrack if `video` has no audio.
    #[cfg(feature = "video")]
    fn from_video(video: &Path) -> Result<Self> {
        let (log_mel, mut rows) = (LogMel::new(BIN_COUNT), Vec::new());
        let (mut start, mut pending) = (None, Vec::new());
        let append_rows = |rows: &mut Vec<_>, samples: &[f32]| {
            let features = log_mel.compute_features(samples).unfold(0, 2, 2).mean_dim(2, false, None);
            let quantise = |row: &[f32; BIN_COUNT]| row.map(|value| (value / QUANTISATION_STEP).round() as i8);
            rows.extend(to_floats(&features).as_chunks().0.iter().map(quantise));
        };
        crate::media::read_audio(video, |samples, time| {
            let position = duration_to_samples(time.saturating_sub(*start.get_or_insert(time)));
            let expected_position = rows.len() * ROW_SAMPLES + pending.len();
            if position + MAX_JITTER_SAMPLES < expected_position || position > expected_position + MAX_GAP_SAMPLES {
                return Ok(());
            }
            if position > expected_position + MAX_JITTER_SAMPLES {
                pending.resize(pending.len() + position - expected_position, 0.0);
            }
            pending.extend_from_slice(samples);
            while pending.len() >= 2 * CHUNK_SAMPLES {
                append_rows(&mut rows, pending.drain(..CHUNK_SAMPLES).as_slice());
            }
            Ok(())
        })?;
        if pending.len() >= ROW_SAMPLES {
            append_rows(&mut rows, &pending);
        }
        Ok(Self { start: start.unwrap_or_default(), rows })
    }

    #[cfg(not(feature = "video"))]
    fn from_video(_: &Path) -> Result<Self> {
        anyhow::bail!("this build cannot decode audio")
    }

    /// Returns the features at the stream time `seconds`, or `None` outside the audio.
    pub fn get_features(&self, seconds: f32) -> Option<impl Iterator<Item = f32>> {
        let position = (seconds - self.start.as_secs_f32()) * SAMPLE_RATE as f32 / ROW_SAMPLES as f32;
        let [first, second, third, fourth] = self.rows.get((position as usize).checked_sub(1)?..)?.first_chunk()?;
        let combine_rows = move |weights: [f32; 4]| {
            (0..BIN_COUNT).map(move |bin| {
                let values = [first, second, third, fourth].map(|row| f32::from(row[bin]) * QUANTISATION_STEP);
                values.iter().zip(weights).map(|(value, weight)| value * weight).sum()
            })
        };
        Some(combine_rows([0.0, 0.5, 0.5, 0.0]).chain(combine_rows([-0.75, -0.75, 0.75, 0.75])))
    }
}

/// Sets the soundtrack of each of `examples`. Audio that cannot be decoded is logged and left out.
pub fn attach_soundtracks(examples: &mut [Example]) {
    let videos: Vec<_> =
        examples.iter().map(|example| example.video.clone()).collect::<IndexSet<_>>().into_iter().collect();
    let load_soundtrack = |video: Arc<Path>| {
        let soundtrack =
            Soundtrack::from_video(&video).inspect_err(|error| tracing::warn!("ignoring the audio: {error:#}"));
        (video, Arc::new(soundtrack.unwrap_or_default()))
    };
    let bar = progress_bar("Decoding audio", videos.len());
    let soundtracks: HashMap<_, _> = videos.into_par_iter().progress_with(bar.clone()).map(load_soundtrack).collect();
    bar.finish_and_clear();
    examples.iter_mut().for_each(|example| example.soundtrack = soundtracks.get(&example.video).cloned());
}
