//! Limits on the size and duration of cues.

use std::time::Duration;

/// The BBC's maximum line length, which also satisfies Netflix's.
pub const LINE_COLUMNS: usize = 37;
/// The maximum number of lines in a cue.
pub const MAX_LINES: usize = 2;
/// Netflix's minimum cue duration.
pub const MIN_CUE_DURATION: Duration = Duration::from_millis(834);
/// Netflix's maximum cue duration.
pub const MAX_CUE_DURATION: Duration = Duration::from_secs(7);
/// Two frames between cues, so that viewers notice the change.
pub const CUE_SEPARATION: Duration = Duration::from_millis(80);
/// Reading speeds: the BBC's 0.3 s a word, and Netflix's 20 characters a second.
pub(super) const TIME_PER_WORD: Duration = Duration::from_millis(300);
pub(super) const TIME_PER_CHARACTER: Duration = Duration::from_millis(50);
/// A longer pause ends a cue inside a sentence from audio, whose punctuation shows that it is incomplete.
pub(super) const MAX_SENTENCE_PAUSE: Duration = Duration::from_millis(1500);
