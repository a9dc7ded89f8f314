//! Corrects a transducer's word times by the signal level. In fast speech each token takes at least a frame, so the
//! times fall behind, by up to a quarter of a second at the end of a phrase.

use std::time::Duration;

use super::transcriber::RecognisedWord;
use crate::types::SAMPLE_RATE;

const FRAMES_PER_SECOND: f32 = 100.0;
/// A frame is speech if its peak is at least this fraction of its phrase's peak: -23 dB.
const MIN_RELATIVE_LEVEL: f32 = 0.07;
const MAX_CORRECTION_SECONDS: f32 = 0.4;
/// A longer gap between two words ends a phrase.
pub const MIN_PAUSE_SECONDS: f32 = 0.25;
/// Later audio has no levels, which bounds the memory that a corrupt timestamp can claim.
const MAX_FRAME_COUNT: usize = 48 * 3600 * FRAMES_PER_SECOND as usize;

/// The peak level of each frame of a stream, from stream time 0.
#[derive(Default)]
pub struct LevelEnvelope(Vec<f32>);

impl LevelEnvelope {
    pub fn accept(&mut self, time: Duration, samples: &[f32]) {
        let first_frame = (time.as_secs_f64() * f64::from(FRAMES_PER_SECOND)).round() as usize;
        let frames = samples.chunks(SAMPLE_RATE as usize / FRAMES_PER_SECOND as usize);
        for (index, frame) in (first_frame..MAX_FRAME_COUNT).zip(frames) {
            self.0.resize(self.0.len().max(index + 1), 0.0);
            self.0[index] = frame.iter().fold(self.0[index], |peak, sample| peak.max(sample.abs()));
        }
    }

    /// Compresses each phrase of `words` so that it ends where its speech does. In noise, nothing changes.
    pub fn correct_times(&self, words: &mut [RecognisedWord]) {
        for phrase in words.chunk_by_mut(|first, second| second.seconds.start < first.seconds.end + MIN_PAUSE_SECONDS) {
            let (start, end) = (phrase[0].seconds.start, phrase[phrase.len() - 1].seconds.end);
            let [first_frame, end_frame] =
                [start, end].map(|seconds| ((seconds * FRAMES_PER_SECOND) as usize).min(self.0.len()));
            let levels = self.0.get(first_frame..end_frame).unwrap_or_default();
            let threshold = MIN_RELATIVE_LEVEL * levels.iter().copied().fold(0.0, f32::max);
            let Some(last_frame) = levels.iter().rposition(|&level| level > threshold) else { continue };
            let duration = ((last_frame + 1) as f32 / FRAMES_PER_SECOND).max(end - start - MAX_CORRECTION_SECONDS);
            for time in phrase.iter_mut().flat_map(|word| [&mut word.seconds.start, &mut word.seconds.end]) {
                *time = start + (*time - start) * duration / (end - start);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_compressed_to_its_speech_unless_noise_hides_the_end() {
        for (noise_level, expected) in [(0.001, [1.0, 1.4, 1.4, 1.8]), (0.1, [1.0, 1.5, 1.5, 2.0])] {
            let mut envelope = LevelEnvelope::default();
            envelope.accept(Duration::ZERO, &[noise_level; 48_000]);
            envelope.accept(Duration::from_secs(1), &[0.5; 12_800]);
            let mut words =
                [1.0..1.5, 1.5..2.0].map(|seconds| RecognisedWord { text: "a".into(), seconds, confidence: 1.0 });
            envelope.correct_times(&mut words);
            let times = words.iter().flat_map(|word| [word.seconds.start, word.seconds.end]);
            assert!(times.zip(expected).all(|(time, expected)| (time - expected).abs() < 0.011), "{noise_level}");
        }
    }
}
