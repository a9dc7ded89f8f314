//! Error rates, word accuracy, false words and confidence intervals.

mod bootstrap;
mod error_rate;
mod false_words;
mod transcription;
mod visemes;
mod word_accuracy;

pub use bootstrap::RateEstimate;
pub use error_rate::{ErrorCounts, score_clips};
pub use false_words::{FalseWords, estimate_false_word_rate, find_false_words};
pub use transcription::transcribe_clip;
pub(super) use transcription::{Playback, transcribe_playback};
pub use visemes::Lexicon;
pub use word_accuracy::{WindowResult, classify_words, compute_accuracy, score_windows};
