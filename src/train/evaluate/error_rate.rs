//! Word and character error rates on cached clips, using the same `Reader` as the element.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::transcription::transcribe_clip;
use crate::reader::{Engine, ReaderSettings};
use crate::tokenizer::text;
use crate::train::data::CachedClip;

/// Edit distances, and the lengths of the references.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrorCounts {
    pub clip_count: usize,
    pub word_count: usize,
    pub word_errors: usize,
    pub character_count: usize,
    pub character_errors: usize,
}

impl ErrorCounts {
    /// Counts the errors of one clip's `hypothesis` against its `reference`.
    pub fn from_transcripts(reference: &[String], hypothesis: &[String]) -> Self {
        // In a script without spaces, each character counts as a word.
        let [reference, hypothesis] = [reference, hypothesis]
            .map(|words| words.iter().flat_map(|word| text::split_unspaced(word)).collect::<Vec<_>>());
        let [reference_text, hypothesis_text] =
            [&reference, &hypothesis].map(|words| text::join_words(words.iter().copied()));
        Self {
            clip_count: 1,
            word_count: reference.len(),
            word_errors: strsim::generic_levenshtein(&reference, &hypothesis),
            character_count: reference_text.chars().count(),
            character_errors: strsim::levenshtein(&reference_text, &hypothesis_text),
        }
    }

    /// Returns the word error rate as a fraction.
    pub fn compute_wer(&self) -> f64 {
        self.word_errors as f64 / self.word_count.max(1) as f64
    }
}

impl std::iter::Sum for ErrorCounts {
    fn sum<I: Iterator<Item = Self>>(errors: I) -> Self {
        errors.fold(Self::default(), |a, b| Self {
            clip_count: a.clip_count + b.clip_count,
            word_count: a.word_count + b.word_count,
            word_errors: a.word_errors + b.word_errors,
            character_count: a.character_count + b.character_count,
            character_errors: a.character_errors + b.character_errors,
        })
    }
}

/// Returns each clip's hypothesis and error counts.
pub fn score_clips(
    engine: &Arc<Engine>,
    settings: &ReaderSettings,
    clips: &[CachedClip],
) -> Result<Vec<(Vec<String>, ErrorCounts)>> {
    let score_clip = |cached: &CachedClip| {
        let words = transcribe_clip(engine, settings, &cached.crops.open()?)?;
        let hypothesis: Vec<_> = words.into_iter().map(|word| word.text.to_lowercase()).collect();
        let errors = ErrorCounts::from_transcripts(&cached.clip.words, &hypothesis);
        Ok((hypothesis, errors))
    };
    clips.par_iter().map(score_clip).collect()
}
