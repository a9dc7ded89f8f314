//! Utterance verification: buffers a sentence until its confidence score reaches a threshold.
//!
//! A search finds words in any mouth movement. Speech that the model can recognise differs by having several
//! consecutive words with high posteriors.

use super::{DecodedToken, DecodingConfig};

/// A phrase with a mean posterior of 0.8 scores 2.4, like three such words of a longer sentence.
const PHRASE_SCORE_SCALE: f32 = 1.5;
/// Label smoothing keeps a posterior about this far below 1.
const MIN_ERROR_PROBABILITY: f32 = 0.03;

/// Selects the thresholds of [`DecodingConfig`] that a sentence must reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VerificationMode {
    /// Every word is accepted.
    Disabled,
    /// The score must not be negative. For a search that has no sentences.
    PerWord,
    /// `prompt_evidence` at any word, or the conditions of `Sentence`.
    LowLatency,
    /// `patient_evidence`, after `patient_words` words or at the end of the sentence.
    Sentence,
}

/// The properties of a word that verification uses.
#[derive(Clone, Copy, Debug, Default)]
pub struct WordEvidence {
    /// The probability that the word's frames hold a word that the model can recognise at this position.
    pub posterior: f32,
    /// Whether the word directly follows the previous word in the same sentence.
    pub continues_sentence: bool,
    /// If the word fills the last slot of a sentence pattern: that pattern's slot count.
    pub pattern_length: Option<usize>,
}

impl From<&DecodedToken> for WordEvidence {
    fn from(token: &DecodedToken) -> Self {
        Self {
            posterior: token.slot_posterior,
            continues_sentence: token.continues_sentence,
            pattern_length: token.pattern_length,
        }
    }
}

/// The highest scores that were compared with each threshold. Calibration sets the thresholds above them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PeakScores {
    /// For `prompt_evidence`.
    pub low_latency: f32,
    /// For `patient_evidence`.
    pub sentence: f32,
}

/// The verification state of one speaker's current sentence, whose words have type `T`.
pub struct UtteranceVerifier<T> {
    score: f32,
    word_count: usize,
    is_accepted: bool,
    pending_words: Vec<T>,
}

impl<T> Default for UtteranceVerifier<T> {
    fn default() -> Self {
        Self { score: 0.0, word_count: 0, is_accepted: false, pending_words: Vec::new() }
    }
}

impl<T> UtteranceVerifier<T> {
    /// Adds `word`, and raises `peaks` to its scores. Returns the pending words if their sentence is accepted.
    pub fn push(
        &mut self,
        word: T,
        evidence: WordEvidence,
        config: &DecodingConfig,
        mode: VerificationMode,
        peaks: &mut PeakScores,
    ) -> Vec<T> {
        if !evidence.continues_sentence {
            self.end_sentence();
        }
        self.score += evidence.posterior - config.neutral_fit;
        self.word_count += 1;
        let sentence_score = match evidence.pattern_length {
            Some(length) if length == self.word_count && config.patient_words > 1 => {
                self.score.max(self.score_phrase(config))
            }
            None if self.word_count < config.patient_words => f32::NEG_INFINITY,
            _ => self.score,
        };
        (peaks.low_latency, peaks.sentence) = (peaks.low_latency.max(self.score), peaks.sentence.max(sentence_score));
        self.is_accepted |= match mode {
            VerificationMode::Disabled => true,
            VerificationMode::PerWord => self.score >= 0.0,
            VerificationMode::LowLatency if self.score >= config.prompt_evidence => true,
            VerificationMode::LowLatency | VerificationMode::Sentence => sentence_score >= config.patient_evidence,
        };
        self.pending_words.push(word);
        if self.is_accepted { std::mem::take(&mut self.pending_words) } else { Vec::new() }
    }

    /// Scores a whole pattern by its mean posterior. A short phrase could never reach a threshold by its sum.
    fn score_phrase(&self, config: &DecodingConfig) -> f32 {
        let mean_posterior = self.score / self.word_count as f32 + config.neutral_fit;
        -PHRASE_SCORE_SCALE * (1.0 - mean_posterior).max(MIN_ERROR_PROBABILITY).ln()
    }

    /// Discards the pending words, whose score can no longer increase.
    pub fn end_sentence(&mut self) {
        *self = Self::default();
    }

    /// The sum of `posterior - neutral_fit` over the sentence's words.
    pub fn get_score(&self) -> f32 {
        self.score
    }

    /// The words that are neither accepted nor discarded yet.
    pub fn get_pending_words(&self) -> &[T] {
        &self.pending_words
    }
}
