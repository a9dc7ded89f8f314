//! The subword vocabulary of an audio model, from Hugging Face's `tokenizer.json`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use unicode_script::{Script, UnicodeScript};

use super::text::{fold_case, is_word_character};
use super::tokens::{TokenText, WORD_START};

/// An audio model's tokens. Ids are the published ids plus one, so that the blank, which is published
/// last, is [`BLANK`](crate::decode::BLANK) as in every other model.
pub struct SubwordVocabulary {
    /// Empty for the blank, the unknown token and control tokens.
    tokens: Vec<String>,
    /// The result of `detect_script` for each token.
    scripts: Vec<Option<Script>>,
    /// Each token in lower case, for hotwords and language models. Punctuation ends a word.
    pub token_texts: Arc<[TokenText]>,
}

#[derive(Deserialize)]
struct TokenizerFile {
    model: BytePairModel,
}

#[derive(Deserialize)]
struct BytePairModel {
    vocab: HashMap<String, usize>,
}

/// The script of the first letter in `text`.
pub fn detect_script(text: &str) -> Option<Script> {
    text.chars().find(|character| character.is_alphabetic()).map(|letter| letter.script())
}

impl SubwordVocabulary {
    /// Parses the contents of `tokenizer.json`. `token_count` includes the blank.
    pub fn parse(json: &str, token_count: usize) -> Result<Self> {
        let vocabulary = serde_json::from_str::<TokenizerFile>(json)?.model.vocab;
        let text_count = token_count - 1;
        ensure!(
            vocabulary.len() == text_count && vocabulary.values().all(|&id| id < text_count),
            "the vocabulary has {} tokens, but vocab_size in config.json implies {text_count}",
            vocabulary.len()
        );
        let mut tokens = vec![String::new(); token_count];
        for (token, id) in vocabulary {
            let is_control = (token.starts_with('<') && token.ends_with('>')) || token.contains(char::is_control);
            if !is_control {
                tokens[id + 1] = token;
            }
        }
        let create_token_text = |token: &String| match fold_case(token.trim_start_matches(WORD_START)) {
            text if token.is_empty() || !text.chars().all(is_word_character) => TokenText::WORD_BOUNDARY,
            text => TokenText { text, starts_word: token.starts_with(WORD_START), is_whole_word: false },
        };
        let scripts = tokens.iter().map(|token| detect_script(token)).collect();
        Ok(Self { scripts, token_texts: tokens.iter().map(create_token_text).collect(), tokens })
    }

    /// The text of a token, with [`WORD_START`] if it begins a word.
    pub fn get_text(&self, token: usize) -> &str {
        &self.tokens[token]
    }

    /// Returns the number of tokens, including the blank.
    pub fn get_token_count(&self) -> usize {
        self.tokens.len()
    }

    /// Whether every character of `word`, which is in lower case, is in the vocabulary.
    pub fn can_encode(&self, word: &str) -> bool {
        word.chars().all(|character| self.token_texts.iter().any(|token| token.text.chars().eq([character])))
    }

    /// Whether any token is written in `script`.
    pub fn supports_script(&self, script: Script) -> bool {
        self.scripts.contains(&Some(script))
    }

    /// Returns the ids of the tokens that are written in a script other than `script`.
    pub fn find_foreign_tokens(&self, script: Script) -> Vec<usize> {
        let is_foreign = |token: &usize| self.scripts[*token].is_some_and(|other| other != script);
        (0..self.tokens.len()).filter(is_foreign).collect()
    }
}
