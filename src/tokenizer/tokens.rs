//! Encodes words as a lip model's tokens.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use super::text::{is_unspaced, split_unspaced};

/// The prefix of a token that starts a word, as in SentencePiece.
pub const WORD_START: char = '▁';
/// The maximum length of a vocabulary entry in UTF-8.
pub const MAX_TOKEN_BYTES: usize = 200;

/// The granularity of a lip model's vocabulary: the `units` key of recipes and model metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum TokenType {
    /// Whole words.
    #[default]
    Words,
    /// Grapheme clusters: a letter with its diacritics is one token.
    Characters,
    /// Subwords from a given list.
    Pieces,
}

/// A token's contribution to the transcript.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenText {
    /// Without [`WORD_START`].
    pub text: String,
    pub starts_word: bool,
    pub is_whole_word: bool,
}

impl TokenText {
    /// A token without text that ends the previous word.
    pub const WORD_BOUNDARY: Self = Self { text: String::new(), starts_word: true, is_whole_word: true };
}

impl TokenType {
    /// Splits `word` into the tokens that a vocabulary built from transcripts needs for it.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn split_word(self, word: &str) -> Vec<String> {
        if self == Self::Words {
            return vec![word.to_owned()];
        }
        let mut tokens = Vec::new();
        for part in split_unspaced(word) {
            let first_index = tokens.len();
            tokens.extend(part.graphemes(true).map(str::to_owned));
            if !is_unspaced(part) {
                tokens[first_index].insert(0, WORD_START);
            }
        }
        tokens
    }

    /// Separates a vocabulary entry into its text and its word boundaries.
    pub(crate) fn parse_token(self, token: &str) -> TokenText {
        let is_whole_word = self == Self::Words || is_unspaced(token);
        let text = if is_whole_word { token } else { token.trim_start_matches(WORD_START) };
        TokenText { text: text.to_owned(), starts_word: is_whole_word || token.starts_with(WORD_START), is_whole_word }
    }
}

/// Encodes each word as the shortest sequence of tokens in a vocabulary.
pub struct Tokenizer<'a> {
    token_type: TokenType,
    token_ids: HashMap<&'a str, usize>,
}

impl<'a> Tokenizer<'a> {
    /// `entries` yields each token with its id.
    pub fn new(token_type: TokenType, entries: impl Iterator<Item = (&'a str, usize)>) -> Self {
        Self { token_type, token_ids: entries.collect() }
    }

    /// Returns the token ids, or `None` if the vocabulary cannot encode `word`.
    pub fn encode(&self, word: &str) -> Option<Vec<usize>> {
        if self.token_type == TokenType::Words {
            return Some(vec![*self.token_ids.get(word)?]);
        }
        let marked_word = TokenType::Characters.split_word(word).concat();
        // Maps a byte offset in `marked_word` to the shortest encoding of the text before it.
        let mut encodings = BTreeMap::from([(0, Vec::new())]);
        for end in marked_word.char_indices().map(|(offset, character)| offset + character.len_utf8()) {
            let prefixes = encodings.range(end.saturating_sub(MAX_TOKEN_BYTES)..);
            let candidates = prefixes
                .filter_map(|(&start, prefix_ids)| Some((prefix_ids, *self.token_ids.get(&marked_word[start..end])?)));
            if let Some((prefix_ids, last_id)) = candidates.min_by_key(|(prefix_ids, _)| prefix_ids.len()) {
                encodings.insert(end, [prefix_ids.as_slice(), &[last_id]].concat());
            }
        }
        encodings.remove(&marked_word.len())
    }
}
