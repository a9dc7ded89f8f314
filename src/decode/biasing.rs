//! Contextual biasing: hotwords, and shallow fusion with an n-gram language model.
//!
//! Both score whole words. A partial word gets a look-ahead score, so that the beam does not prune it
//! before it is complete. At the word boundary, the word's own score replaces the look-ahead score.

use std::collections::HashMap;
use std::sync::Arc;

use super::arpa::{LanguageModel, NgramState};
use super::config::SearchMethod;
use crate::tokenizer::{TokenText, text};

/// The default of [`BiasingConfig::hotword_bonus`].
pub const DEFAULT_HOTWORD_BONUS: f32 = 3.0;
/// The default of [`BiasingConfig::language_weight`].
pub const DEFAULT_LANGUAGE_WEIGHT: f32 = 0.5;

/// Hotwords and a language model, independent of any vocabulary. The default has neither.
#[derive(Clone)]
pub struct BiasingConfig {
    /// Maps each lower-case hotword, with and without diacritics, to the user's spelling.
    hotwords: HashMap<String, String>,
    /// Maps each hotword prefix to the largest fraction of a hotword's bytes that it covers.
    hotword_prefixes: HashMap<String, f32>,
    /// The score added for each hotword, in nats.
    pub hotword_bonus: f32,
    /// The n-gram model for shallow fusion.
    pub language_model: Option<Arc<LanguageModel>>,
    /// The factor on the language model's log-probabilities.
    pub language_weight: f32,
}

impl Default for BiasingConfig {
    fn default() -> Self {
        Self {
            hotwords: HashMap::new(),
            hotword_prefixes: HashMap::new(),
            hotword_bonus: DEFAULT_HOTWORD_BONUS,
            language_model: None,
            language_weight: DEFAULT_LANGUAGE_WEIGHT,
        }
    }
}

/// A hypothesis's n-gram history, and the text of its incomplete last word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BiasingState {
    history: NgramState,
    partial_word: String,
}

fn list_spelling_variants(hotword: &str) -> [String; 2] {
    let transliterated = if text::is_unspaced(hotword) { hotword.to_owned() } else { deunicode::deunicode(hotword) };
    [hotword.to_lowercase(), transliterated.to_lowercase()]
}

impl BiasingConfig {
    /// Returns the biasing that `search` applies: none for `Greedy`, and otherwise `self`.
    pub(crate) fn select_for_search(self: &Arc<Self>, search: SearchMethod) -> Arc<Self> {
        if search == SearchMethod::Greedy { Arc::default() } else { self.clone() }
    }

    /// Replaces the hotwords with those in `list`. Each word of a multi-word name is a separate hotword.
    pub fn set_hotwords(&mut self, list: &str) {
        (self.hotwords, self.hotword_prefixes) = Default::default();
        for spelling in text::split_word_list(list).flat_map(text::split_unspaced) {
            for word in list_spelling_variants(spelling) {
                for (offset, character) in word.char_indices() {
                    let end = offset + character.len_utf8();
                    let fraction = self.hotword_prefixes.entry(word[..end].to_owned()).or_default();
                    *fraction = fraction.max(end as f32 / word.len() as f32);
                }
                self.hotwords.insert(word, spelling.to_owned());
            }
        }
    }

    /// Returns the user's spelling of `word`, if it is a hotword.
    pub(crate) fn get_hotword_spelling(&self, word: &str) -> Option<&str> {
        self.hotwords.get(word).map(String::as_str)
    }

    /// Returns the hotwords for which `can_encode` is false both with and without diacritics, sorted.
    pub(crate) fn find_unencodable_hotwords(&self, can_encode: impl Fn(&str) -> bool) -> Vec<&str> {
        let unencodable = self
            .hotwords
            .values()
            .filter(|spelling| !list_spelling_variants(spelling).iter().any(|word| can_encode(word)));
        unencodable.map(String::as_str).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// `hotword_fraction` scales `hotword_bonus`. Adding the entropy centres the language model score on
    /// zero, so that it does not favour deletions. For a hotword, that score is never negative.
    fn compute_score(&self, hotword_fraction: Option<f32>, get_log_prob: impl FnOnce(&LanguageModel) -> f32) -> f32 {
        let language_score = self
            .language_model
            .as_ref()
            .map_or(0.0, |model| (get_log_prob(model) + model.entropy) * self.language_weight);
        hotword_fraction.map_or(language_score, |fraction| language_score.max(0.0) + fraction * self.hotword_bonus)
    }

    fn compute_lookahead_score(&self, prefix: &str) -> f32 {
        if prefix.is_empty() {
            0.0
        } else {
            self.compute_score(self.hotword_prefixes.get(prefix).copied(), |model| model.get_lookahead_log_prob(prefix))
        }
    }

    fn finish_word(&self, state: &mut BiasingState) -> f32 {
        let word = std::mem::take(&mut state.partial_word);
        if word.is_empty() {
            return 0.0;
        }
        let hotword_fraction = self.hotwords.contains_key(&word).then_some(1.0);
        self.compute_score(hotword_fraction, |model| model.score_word(&mut state.history, &word))
            - self.compute_lookahead_score(&word)
    }
}

/// Scores one model's tokens with a [`BiasingConfig`].
#[derive(Clone, Default)]
pub struct BiasingScorer {
    /// The hotwords and the language model.
    pub config: Arc<BiasingConfig>,
    /// Indexed by token id.
    pub token_texts: Arc<[TokenText]>,
}

impl BiasingScorer {
    /// Whether there are neither hotwords nor a language model, so that every score is zero.
    pub fn is_disabled(&self) -> bool {
        self.config.hotwords.is_empty() && self.config.language_model.is_none()
    }

    /// Returns the state after `token`, and the score increment.
    pub fn score_token(&self, state: &BiasingState, token: usize) -> (BiasingState, f32) {
        if self.is_disabled() {
            return Default::default();
        }
        let (config, token_text, mut state) = (&self.config, &self.token_texts[token], state.clone());
        let mut score = if token_text.starts_word {
            config.finish_word(&mut state)
        } else {
            -config.compute_lookahead_score(&state.partial_word)
        };
        state.partial_word += &token_text.text;
        score += config.compute_lookahead_score(&state.partial_word);
        score += if token_text.is_whole_word { config.finish_word(&mut state) } else { 0.0 };
        (state, score)
    }

    /// Returns the score increment for ending the sequence in `state`.
    pub fn score_end(&self, state: &BiasingState) -> f32 {
        self.config.finish_word(&mut state.clone())
    }
}
