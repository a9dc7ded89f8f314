//! A captioner's settings, and the latency policy that derives the recognisers' settings from them.

use std::sync::Arc;
use std::time::Duration;

use super::blocklist::Blocklist;
use super::track::TextMode;
use crate::decode::{BiasingConfig, SearchMethod};
use crate::reader::audio::{AudioSettings, Language};
use crate::reader::{DEFAULT_CHUNK_FRAMES, DEFAULT_MIN_CONFIDENCE, ReaderSettings};

/// The default latency for words from the lips.
pub const DEFAULT_LIP_LATENCY: Duration = Duration::from_secs(1);
/// The default latency for words from audio.
pub const DEFAULT_AUDIO_LATENCY: Duration = Duration::from_secs(3);
/// Frames per inference call under a deadline, and in word mode.
const LOW_LATENCY_CHUNK_FRAMES: usize = 3;

/// What the user chooses. The defaults are those of the `lipread` element, and each field may change at any time.
#[derive(Clone)]
pub struct CaptionSettings {
    /// The decoding algorithm.
    pub search: SearchMethod,
    /// Words with a lower confidence are dropped. Zero also disables utterance verification.
    pub min_confidence: f32,
    /// Hotwords and the language model.
    pub biasing: Arc<BiasingConfig>,
    /// Restricts words from audio to this language's script.
    pub language: Option<Language>,
    /// What one item of a [`TrackFormat::Text`](super::TrackFormat::Text) track holds.
    pub text_mode: TextMode,
    /// How long video may wait for its words. `None` selects the modality's default.
    pub latency: Option<Duration>,
    /// How much later than the video the text plays.
    pub lateness: Duration,
    /// Drops every word that is spoken or output while it is set.
    pub mute: bool,
    /// Words that are removed from every output.
    pub blocklist: Blocklist,
}

impl Default for CaptionSettings {
    fn default() -> Self {
        Self {
            search: SearchMethod::Auto,
            min_confidence: DEFAULT_MIN_CONFIDENCE,
            biasing: Arc::default(),
            language: None,
            text_mode: TextMode::Cue,
            latency: None,
            lateness: Duration::ZERO,
            mute: false,
            blocklist: Blocklist::default(),
        }
    }
}

/// What the stream's source and consumers impose. The default is lip reading of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StreamConditions {
    /// Whether the words come from audio, and the faces serve only speaker attribution.
    pub has_audio: bool,
    /// Whether the input arrives in real time.
    pub is_live: bool,
    /// Whether video or another stream waits for the words, so that they must meet the latency.
    pub has_deadline: bool,
}

impl CaptionSettings {
    /// Returns `latency`, or the default for the modality.
    pub fn get_latency(&self, has_audio: bool) -> Duration {
        self.latency.unwrap_or(if has_audio { DEFAULT_AUDIO_LATENCY } else { DEFAULT_LIP_LATENCY })
    }

    /// How long after its end a word can still be output at its own time.
    pub(super) fn get_max_word_delay(&self, conditions: StreamConditions) -> Duration {
        self.get_latency(conditions.has_audio) + self.lateness
    }

    pub(super) fn to_reader_settings(&self, conditions: StreamConditions) -> ReaderSettings {
        let is_word_mode = self.text_mode == TextMode::Word;
        let has_deadline = conditions.is_live || conditions.has_deadline;
        ReaderSettings {
            search: self.search,
            min_confidence: self.min_confidence,
            low_latency: is_word_mode,
            chunk_frames: if has_deadline || is_word_mode { LOW_LATENCY_CHUNK_FRAMES } else { DEFAULT_CHUNK_FRAMES },
            is_live: conditions.is_live,
            max_latency: has_deadline.then(|| self.get_max_word_delay(conditions)),
            biasing: self.biasing.clone(),
        }
    }

    pub(super) fn to_audio_settings(&self, conditions: StreamConditions) -> AudioSettings {
        let has_deadline = conditions.is_live || conditions.has_deadline || self.text_mode == TextMode::Word;
        AudioSettings {
            min_confidence: self.min_confidence,
            max_latency: has_deadline.then(|| self.get_max_word_delay(conditions)),
            is_live: conditions.is_live,
            language: self.language.clone(),
            biasing: self.biasing.select_for_search(self.search),
        }
    }
}
