//! The settings of lip recognition.

use std::sync::Arc;
use std::time::Duration;

use crate::decode::{BiasingConfig, SearchMethod, VerificationMode};

/// The default of `min_confidence`, for lips and for audio.
pub const DEFAULT_MIN_CONFIDENCE: f32 = 0.01;
/// The default of [`ReaderSettings::chunk_frames`].
pub const DEFAULT_CHUNK_FRAMES: usize = 12;

/// The settings of one [`Reader`](crate::reader::Reader).
#[derive(Clone)]
pub struct ReaderSettings {
    /// The decoding algorithm.
    pub search: SearchMethod,
    /// Words with a lower confidence are dropped. 0 also disables utterance verification.
    pub min_confidence: f32,
    /// Whether to emit each word as early as possible. Otherwise verification may delay a word until
    /// more of its sentence is decoded.
    pub low_latency: bool,
    /// Frames per forward pass. A larger value raises both throughput and latency.
    pub chunk_frames: usize,
    /// Whether the input arrives in real time. [`SearchMethod::Auto`] then omits the attention decoder.
    pub is_live: bool,
    /// The maximum delay from the end of a word to its emission, or `None` for no limit. It
    /// determines the hop and right context of a Conformer's windows.
    pub max_latency: Option<Duration>,
    /// The hotwords and the language model.
    pub biasing: Arc<BiasingConfig>,
}

impl ReaderSettings {
    pub(super) fn get_verification_mode(&self) -> VerificationMode {
        match self.low_latency {
            _ if self.min_confidence == 0.0 => VerificationMode::Disabled,
            true => VerificationMode::LowLatency,
            false => VerificationMode::Sentence,
        }
    }
}

impl Default for ReaderSettings {
    fn default() -> Self {
        Self {
            search: SearchMethod::Auto,
            min_confidence: DEFAULT_MIN_CONFIDENCE,
            low_latency: false,
            chunk_frames: DEFAULT_CHUNK_FRAMES,
            is_live: false,
            max_latency: None,
            biasing: Arc::default(),
        }
    }
}
