//! Joins a lip model's tokens into words.

use std::time::Duration;

use crate::tokenizer::TokenText;
use crate::types::Word;

/// A longer gap between two tokens ends the word.
const MAX_TOKEN_GAP: Duration = Duration::from_millis(400);
/// A token that starts later than this after the start of the word begins a new one.
const MAX_WORD_DURATION: Duration = Duration::from_secs(3);

/// The pending word and its token count.
#[derive(Default)]
pub struct Detokenizer(Option<(Word, f32)>);

impl Detokenizer {
    /// Appends `token_text` with the timestamps and confidence of `token`, and returns the words that it
    /// completes.
    pub fn push(&mut self, mut token: Word, token_text: &TokenText) -> impl Iterator<Item = Word> + use<> {
        let TokenText { starts_word, is_whole_word, .. } = *token_text;
        token.text.clone_from(&token_text.text);
        let previous_word = if starts_word { self.finish() } else { self.take_expired_word(token.start) };
        match &mut self.0 {
            Some((word, token_count)) => {
                *token_count += 1.0;
                word.text += &token.text;
                word.end = token.end;
                word.confidence += (token.confidence - word.confidence) / *token_count;
            }
            None => self.0 = Some((token, 1.0)),
        }
        previous_word.into_iter().chain(is_whole_word.then(|| self.finish()).flatten())
    }

    /// Returns the pending word if no token that starts at or after `time` could extend it.
    pub fn take_expired_word(&mut self, time: Duration) -> Option<Word> {
        let is_expired = self
            .0
            .as_ref()
            .is_some_and(|(word, _)| time > (word.end + MAX_TOKEN_GAP).min(word.start + MAX_WORD_DURATION));
        is_expired.then(|| self.finish())?
    }

    pub fn finish(&mut self) -> Option<Word> {
        self.0.take().map(|(word, _)| word).filter(|word| !word.text.is_empty())
    }

    pub fn get_pending_start(&self) -> Option<Duration> {
        self.0.as_ref().map(|(word, _)| word.start)
    }
}
