//! Sentence patterns: slots separated by spaces, each with alternative words separated by `|`.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::FIRST_TEXT_TOKEN;

const MAX_SLOTS: usize = 10_000;

/// One word position in a sentence. Unless `is_last`, the next slot is its successor.
#[derive(Debug)]
pub(super) struct Slot {
    pub tokens: Vec<usize>,
    /// The number of slots before this one in its sentence.
    pub position: usize,
    pub is_last: bool,
}

/// The slots of all sentence patterns, concatenated.
#[derive(Debug)]
pub struct Grammar {
    pub(super) slots: Vec<Slot>,
}

impl Grammar {
    /// Compiles `patterns` to token ids. Without patterns, any sequence of `vocabulary` is allowed.
    pub fn new(patterns: &[String], vocabulary: &[String]) -> Result<Self> {
        if patterns.is_empty() {
            return Ok(Self::from_vocabulary_size(vocabulary.len()));
        }
        let token_ids: HashMap<_, _> = vocabulary.iter().map(String::as_str).zip(FIRST_TEXT_TOKEN..).collect();
        let mut slots = Vec::new();
        for (pattern_index, pattern) in patterns.iter().enumerate() {
            let key = format!("decoding.grammar[{pattern_index}]");
            let slot_texts: Vec<_> = pattern.split_whitespace().collect();
            ensure!(!slot_texts.is_empty(), "{key} is an empty sentence");
            for (index, slot_text) in slot_texts.iter().enumerate() {
                let get_token_id = |word: &str| {
                    ensure!(
                        !word.is_empty(),
                        "{key}: {slot_text:?} has an empty word: write alternatives as a|b, without spaces"
                    );
                    token_ids.get(word).copied().with_context(|| format!("{key}: {word:?} is not in the vocabulary"))
                };
                let mut tokens = slot_text.split('|').map(get_token_id).collect::<Result<Vec<_>>>()?;
                tokens.sort_unstable();
                tokens.dedup();
                slots.push(Slot { tokens, position: index, is_last: index + 1 == slot_texts.len() });
            }
            ensure!(
                slots.len() <= MAX_SLOTS,
                "decoding.grammar must have at most {MAX_SLOTS} slots, got {} up to {key}",
                slots.len()
            );
        }
        Ok(Self { slots })
    }

    /// Creates a word loop: any sequence of the first `word_count` vocabulary entries.
    pub fn from_vocabulary_size(word_count: usize) -> Self {
        let tokens = (FIRST_TEXT_TOKEN..FIRST_TEXT_TOKEN + word_count).collect();
        Self { slots: vec![Slot { tokens, position: 0, is_last: true }] }
    }
}

/// Whether `words` fill consecutive slots of one of `patterns`. Slots wrap around, because a clip may continue into
/// the next sentence.
pub fn matches_grammar(patterns: &[String], words: &[String]) -> bool {
    patterns.iter().any(|pattern| {
        let slots: Vec<_> = pattern.split_whitespace().collect();
        let fills_slot = |(word, slot): (&String, &&str)| slot.split('|').any(|alternative| alternative == word);
        (0..slots.len()).any(|first| words.iter().zip(slots.iter().cycle().skip(first)).all(fills_slot))
    })
}

/// Iterates over the words in `patterns`, duplicates included.
pub fn list_grammar_words(patterns: &[String]) -> impl Iterator<Item = &str> {
    patterns
        .iter()
        .flat_map(|pattern| pattern.split_whitespace())
        .flat_map(|slot_text| slot_text.split('|'))
        .filter(|word| !word.is_empty())
}
