//! Utterance verification for windowed networks, which have no grammar. A sentence is a run of words without a
//! pause.

use std::ops::Range;
use std::time::Duration;

use crate::decode::{
    BLANK, DecodingConfig, Emissions, PeakScores, UNKNOWN, UtteranceVerifier, VerificationMode, WordEvidence,
};
use crate::types::{MAX_PAUSE, Word};

#[derive(Default)]
pub struct WindowVerifier {
    verifier: UtteranceVerifier<Word>,
    last_word_end: Duration,
}

impl WindowVerifier {
    /// Takes a window's committed `words`, each with its frames in `emissions`, and returns the accepted words. A
    /// model whose thresholds are 0 is not calibrated, and all its words are accepted.
    pub fn verify_words(
        &mut self,
        words: Vec<(Range<usize>, Word)>,
        emissions: &Emissions,
        config: &DecodingConfig,
        mode: VerificationMode,
        peaks: &mut PeakScores,
    ) -> Vec<Word> {
        let is_calibrated = config.prompt_evidence > 0.0 || config.patient_evidence > 0.0;
        let mode = if is_calibrated { mode } else { VerificationMode::Disabled };
        let mut accepted = Vec::new();
        for (frames, word) in words {
            self.advance_to(word.start);
            self.last_word_end = word.end;
            let evidence = WordEvidence {
                posterior: word.confidence * compute_vocabulary_posterior(emissions, frames),
                // Restarting at a negative score bounds the pending words of speech that has no pause.
                continues_sentence: self.verifier.get_score() >= 0.0,
                pattern_length: None,
            };
            accepted.extend(self.verifier.push(word, evidence, config, mode, peaks));
        }
        accepted
    }

    /// Ends the sentence if no word that starts at or after `time` could continue it.
    pub fn advance_to(&mut self, time: Duration) {
        if time > self.last_word_end + MAX_PAUSE {
            self.verifier.end_sentence();
        }
    }

    pub fn get_pending_start(&self) -> Option<Duration> {
        self.verifier.get_pending_words().first().map(|word| word.start)
    }
}

/// Returns the fraction of the non-blank probability in `frames` that is not the unknown token's. An attention
/// decoder is confident of any sentence that it has memorised, so its confidence alone rejects little.
fn compute_vocabulary_posterior(emissions: &Emissions, frames: Range<usize>) -> f32 {
    let sum_frames = |get_probability: fn(&[f32]) -> f32| -> f32 {
        emissions.iter_frames().take(frames.end).skip(frames.start).map(get_probability).sum()
    };
    (1.0 - sum_frames(|frame| frame[UNKNOWN].exp()) / sum_frames(|frame| 1.0 - frame[BLANK].exp()).max(1e-6)).max(0.0)
}
