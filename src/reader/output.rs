//! The words and statistics that the transcribers of one stream accumulate.

use std::time::Duration;

use crate::decode::PeakScores;
use crate::types::Word;

/// The unrecognised speech after which [`RecognitionStats::has_unrecognised_speech`] holds: from
/// one face without a pause, and from all faces across cuts and pauses.
const UNRECOGNISED_RUN_LIMIT: Duration = Duration::from_secs(3);
const UNRECOGNISED_TOTAL_LIMIT: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct RecognitionStats {
    longest_unrecognised_run: Duration,
    /// The speech of all faces since the last emitted word.
    unrecognised_total: Duration,
    /// The total duration of speech frames, and the total duration of emitted words.
    speech_duration: Duration,
    recognised_duration: Duration,
    pub inference_frame_count: u64,
    pub peak_scores: PeakScores,
}

impl RecognitionStats {
    /// Counts one non-blank frame. `unrecognised_run` is its face's speech since that face's last word.
    pub fn count_speech_frame(&mut self, unrecognised_run: &mut Duration, frame_duration: Duration) {
        *unrecognised_run += frame_duration;
        self.unrecognised_total += frame_duration;
        self.speech_duration += frame_duration;
        self.longest_unrecognised_run = self.longest_unrecognised_run.max(*unrecognised_run);
    }

    pub fn has_unrecognised_speech(&self) -> bool {
        self.longest_unrecognised_run >= UNRECOGNISED_RUN_LIMIT || self.unrecognised_total >= UNRECOGNISED_TOTAL_LIMIT
    }

    pub fn get_unrecognised_duration(&self) -> Duration {
        self.speech_duration.saturating_sub(self.recognised_duration)
    }
}

#[derive(Default)]
pub struct RecognitionOutput {
    /// The emitted words that the caller has not taken yet.
    pub words: Vec<Word>,
    pub stats: RecognitionStats,
}

impl RecognitionOutput {
    /// Appends `word`, and resets the `unrecognised_run` of its face.
    pub fn emit_word(&mut self, word: Word, unrecognised_run: &mut Duration) {
        (*unrecognised_run, self.stats.unrecognised_total) = (Duration::ZERO, Duration::ZERO);
        self.stats.recognised_duration += word.end.saturating_sub(word.start);
        self.words.push(word);
    }
}
