//! Constrains a stream to one script. The multilingual model has no language input, and may transcribe a
//! short window of English in Cyrillic.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use icu_locale::{Locale, LocaleCanonicalizer, LocaleExpander};
use unicode_script::Script;

use crate::error::{Error, Result};
use crate::model::AudioModel;
use crate::tokenizer::detect_script;
use crate::types::{Word, compute_mean_confidence};

/// The minimum duration and mean confidence at which words in another script count as a language switch.
const MIN_SWITCH_DURATION: Duration = Duration::from_millis(2500);
const MIN_SWITCH_CONFIDENCE: f32 = 0.8;
/// A shorter hypothesis keeps its script if it has this mean confidence, and decoding in the stream's script
/// yields under half as many words.
const MIN_FOREIGN_CONFIDENCE: f32 = 0.9;
/// Equivalent to this many words. Most of the model's languages use the Latin script.
const INITIAL_LATIN_WEIGHT: f32 = 3.0;
/// Multiplies all weights at each new word.
const DECAY: f32 = 0.95;

/// A BCP 47 or ISO 639 language code.
#[derive(Clone, Debug, PartialEq)]
pub struct Language {
    /// The shortest ISO 639 code, as in GStreamer's `language-code` tag.
    pub code: String,
    pub(super) script: Script,
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut locale = Locale::try_from_str(&text.trim().replace('_', "-")).ok()?;
            LocaleCanonicalizer::new_common().canonicalize(&mut locale);
            LocaleExpander::new_common().maximize(&mut locale.id);
            let script = Script::from_short_name(locale.id.script?.as_str()).unwrap_or(Script::Han);
            (!locale.id.language.is_unknown()).then(|| Self { code: locale.id.language.to_string(), script })
        };
        let reason = "expected a language code such as en, deu or pt-BR".into();
        parse().ok_or(Error::InvalidSetting { name: "language-code", value: text.into(), reason })
    }
}

impl AudioModel {
    /// Fails if the model's vocabulary has no token in the script of `language`.
    pub fn check_language(&self, language: &Language) -> Result<()> {
        let reason =
            format!("the audio model's vocabulary has no tokens in the {} script", language.script.full_name());
        let error = Error::InvalidSetting { name: "language-code", value: language.code.clone(), reason };
        self.vocabulary.supports_script(language.script).then_some(()).ok_or(error)
    }
}

/// Exponentially decaying weights of the scripts of a stream's words.
pub struct ScriptTracker {
    weights: HashMap<Script, f32>,
}

impl Default for ScriptTracker {
    fn default() -> Self {
        Self { weights: [(Script::Latin, INITIAL_LATIN_WEIGHT)].into() }
    }
}

/// Selects a window's `unconstrained` hypothesis, which is in another script, or the one `constrained` to the
/// stream's script.
pub fn choose_hypothesis(unconstrained: Vec<Word>, constrained: Vec<Word>) -> Vec<Word> {
    let is_foreign_speech = compute_mean_confidence(&unconstrained) >= MIN_FOREIGN_CONFIDENCE
        && 2 * constrained.len() < unconstrained.len();
    if is_foreign_speech { unconstrained } else { constrained }
}

impl ScriptTracker {
    pub fn observe_word(&mut self, word: &Word) {
        self.weights.values_mut().for_each(|weight| *weight *= DECAY);
        if let Some(script) = detect_script(&word.text) {
            *self.weights.entry(script).or_default() += word.confidence;
        }
    }

    /// Returns the stream's dominant script if `words` deviate from it and do not count as a language switch.
    pub fn find_violated_script(&self, words: &[Word]) -> Option<Script> {
        let (&script, _) = self.weights.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let is_foreign = |word: &&Word| detect_script(&word.text).is_some_and(|word_script| word_script != script);
        let foreign: Vec<_> = words.iter().filter(is_foreign).cloned().collect();
        // Proper names in the Latin script are common in text of any script.
        let is_name = script != Script::Latin && 2 * foreign.len() < words.len();
        let duration = foreign.last()?.end - foreign[0].start;
        let is_switch = duration >= MIN_SWITCH_DURATION && compute_mean_confidence(&foreign) >= MIN_SWITCH_CONFIDENCE;
        (!is_name && !is_switch).then_some(script)
    }
}
