//! The values that recognition produces.

use std::time::Duration;

use serde::Serialize;

use super::Rect;

/// A longer pause between words ends a lip-read sentence, and its cue.
pub const MAX_PAUSE: Duration = Duration::from_millis(700);

/// The id of a tracked face.
pub type SpeakerId = u32;

/// The input from which a word was recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Modality {
    /// Speech recognition on the audio.
    Audio,
    /// Lip reading.
    #[default]
    Video,
}

/// A recognised word, with times on the clock of its input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word {
    /// With capitalisation and punctuation, if the model outputs them.
    pub text: String,
    /// The start time.
    pub start: Duration,
    /// The end time.
    pub end: Duration,
    /// The confidence, in 0..=1.
    pub confidence: f32,
    /// The id of the speaker's face, or `None` if no face is attributed.
    pub speaker: Option<SpeakerId>,
    /// The speaker's bounding box, in fractions of the upright frame.
    pub face: Option<Rect>,
    /// Whether this is the last word of a sentence.
    pub ends_sentence: bool,
    /// The input from which the word was recognised.
    pub modality: Modality,
}

/// The mean confidence of `words`, or 0 if there are none.
pub fn compute_mean_confidence(words: &[Word]) -> f32 {
    words.iter().map(|word| word.confidence).sum::<f32>() / words.len().max(1) as f32
}
