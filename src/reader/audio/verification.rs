//! The hallucination filter. On music, crowd noise and unsupported languages the model outputs fluent stock
//! phrases, whose confidence is far below that of real speech.

use std::time::Duration;

use crate::tokenizer::text::{ends_sentence, normalise_word};
use crate::types::{Word, compute_mean_confidence};

/// A longer pause separates phrases.
const PHRASE_PAUSE: Duration = Duration::from_millis(500);
/// The minimum mean confidence of a phrase.
const MIN_PHRASE_CONFIDENCE: f32 = 0.66;
/// The minimum for a phrase of one or two words without surrounding speech, such as "Yeah." or "Mm-hmm."
const MIN_ISOLATED_CONFIDENCE: f32 = 0.85;
/// Inside a phrase, `SPAN_WORD_COUNT` consecutive words are dropped if their mean confidence is below
/// `MIN_SPAN_CONFIDENCE`.
const SPAN_WORD_COUNT: usize = 4;
const MIN_SPAN_CONFIDENCE: f32 = 0.45;

/// The model completes a truncated phrase. Words that end within `TRUNCATION_MARGIN` of the input's end are
/// dropped below this confidence.
const MIN_TRUNCATED_CONFIDENCE: f32 = 0.5;
const TRUNCATION_MARGIN: Duration = Duration::from_millis(240);
/// The model also continues a phrase into a pause. The last word of any phrase is dropped below this
/// confidence.
const MIN_FINAL_CONFIDENCE: f32 = 0.25;
/// Words that the model outputs with high confidence for a breath or a word fragment.
const FILLERS: [&str; 8] = ["yeah", "mm-hmm", "mm", "hmm", "um", "uh", "oh", "okay"];

pub fn is_filler(word: &Word) -> bool {
    FILLERS.contains(&normalise_word(&word.text).as_str())
}

fn is_same_phrase(a: &Word, b: &Word) -> bool {
    !ends_sentence(&a.text) && b.start < a.end + PHRASE_PAUSE
}

/// If the mean confidence of a window's `unverified_words` is low, a phrase may pass [`verify_words`] by
/// chance. Returns `words` with only the long, confident phrases in that case.
pub fn verify_window(words: Vec<Word>, unverified_words: &[Word]) -> Vec<Word> {
    if compute_mean_confidence(unverified_words) >= MIN_PHRASE_CONFIDENCE {
        return words;
    }
    let is_confident = |phrase: &&[Word]| {
        phrase.len() >= SPAN_WORD_COUNT && compute_mean_confidence(phrase) >= MIN_ISOLATED_CONFIDENCE
    };
    words.chunk_by(is_same_phrase).filter(is_confident).flatten().cloned().collect()
}

/// Returns the `words` of one hypothesis that pass the confidence thresholds. `duration` is the length of its
/// input.
pub fn verify_words(words: &[Word], duration: Duration) -> Vec<Word> {
    let is_context_confident = compute_mean_confidence(words) >= MIN_ISOLATED_CONFIDENCE;
    let mut verified = Vec::<Word>::new();
    for phrase in words.chunk_by(is_same_phrase) {
        // The mean of one or two confidences is noisy, so the whole hypothesis is considered too.
        let is_accepted = match phrase.len() {
            ..=2 => {
                is_context_confident && compute_mean_confidence(phrase) >= MIN_SPAN_CONFIDENCE
                    || compute_mean_confidence(phrase) >= MIN_ISOLATED_CONFIDENCE
            }
            _ => compute_mean_confidence(phrase) >= MIN_PHRASE_CONFIDENCE,
        };
        let mut is_kept = vec![is_accepted; phrase.len()];
        is_kept[phrase.len() - 1] &= phrase[phrase.len() - 1].confidence >= MIN_FINAL_CONFIDENCE;
        for (first, span) in phrase.windows(SPAN_WORD_COUNT).enumerate() {
            if compute_mean_confidence(span) < MIN_SPAN_CONFIDENCE {
                is_kept[first..first + SPAN_WORD_COUNT].fill(false);
            }
        }
        verified.extend(phrase.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept).map(|(word, _)| word.clone()));
    }
    while verified
        .pop_if(|last| last.end + TRUNCATION_MARGIN >= duration && last.confidence < MIN_TRUNCATED_CONFIDENCE)
        .is_some()
    {}
    verified
}
