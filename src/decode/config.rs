//! The choice of search, and the `decoding` table of recipes and model metadata.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::types::validate_range;

/// The search algorithm for a lip model.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SearchMethod {
    /// `joint` if the model has an attention decoder and the video is not live; otherwise `beam`.
    #[default]
    Auto,
    /// Viterbi beam search constrained by the model's grammar or word list; for a conformer, CTC prefix beam search.
    Beam,
    /// Joint CTC/attention beam search, for a conformer: the most accurate, and the slowest.
    Joint,
    /// The most probable token of each frame.
    Greedy,
}

/// A lip model's search parameters. Penalties are in nats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DecodingConfig {
    /// Sentence patterns such as `"yes|no please"`. If empty, any word order is allowed.
    pub grammar: Vec<String>,
    /// The maximum number of hypotheses kept at each step.
    pub beam_width: usize,
    /// The word insertion penalty.
    pub word_penalty: f32,
    /// The penalty for entering a sentence after its first slot, or leaving it before its last.
    pub fragment_penalty: f32,
    /// The penalty for each frame decoded as out-of-vocabulary speech. An unseen speaker produces
    /// occasional such frames, so rejection is better left to utterance verification.
    pub unknown_penalty: f32,
    /// The delay between a word's last frame and its commit, in frames.
    pub decision_frames: usize,
    /// Subtracted from each word's slot posterior by utterance verification.
    pub neutral_fit: f32,
    /// The minimum verification score of a sentence in low-latency mode.
    pub prompt_evidence: f32,
    /// The minimum verification score of a sentence outside low-latency mode.
    pub patient_evidence: f32,
    /// The minimum word count of an incomplete sentence outside low-latency mode.
    pub patient_words: usize,
    /// The maximum length of a conformer's input window, in frames.
    pub segment_frames: usize,
    /// The weight of the CTC score in the joint search. The attention decoder has `1 - ctc_weight`.
    pub ctc_weight: f32,
}

impl Default for DecodingConfig {
    fn default() -> Self {
        Self {
            grammar: Vec::new(),
            beam_width: 24,
            word_penalty: 4.0,
            fragment_penalty: 12.0,
            unknown_penalty: 6.0,
            decision_frames: 6,
            neutral_fit: 0.1,
            prompt_evidence: 0.0,
            patient_evidence: 0.0,
            patient_words: 1,
            segment_frames: 250,
            ctc_weight: 0.1,
        }
    }
}

impl DecodingConfig {
    /// Fails with the key, its range and its value if a value is out of range.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn validate(&self) -> Result<()> {
        validate_range("decoding.beam_width", self.beam_width, 1..=1000)?;
        validate_range("decoding.decision_frames", self.decision_frames, 0..=250)?;
        ensure!(
            self.patient_words == 1 || !self.grammar.is_empty(),
            "decoding.patient_words must be 1 without decoding.grammar, got {}",
            self.patient_words
        );
        validate_range("decoding.segment_frames", self.segment_frames, 40..=1000)?;
        validate_range("decoding.ctc_weight", self.ctc_weight, 0.01..=1.0)?;
        for (key, value) in [
            ("decoding.word_penalty", self.word_penalty),
            ("decoding.fragment_penalty", self.fragment_penalty),
            ("decoding.unknown_penalty", self.unknown_penalty),
            ("decoding.neutral_fit", self.neutral_fit),
            ("decoding.prompt_evidence", self.prompt_evidence),
            ("decoding.patient_evidence", self.patient_evidence),
        ] {
            validate_range(key, value, 0.0..=1000.0)?;
        }
        Ok(())
    }
}
