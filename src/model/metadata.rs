//! The JSON metadata of a model file.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::decode::{BLANK, DecodingConfig, FIRST_TEXT_TOKEN, Grammar, UNKNOWN, list_grammar_words};
use crate::nets::{Architecture, Network, Parameters};
use crate::tokenizer::{MAX_TOKEN_BYTES, TokenText, TokenType, Tokenizer};
use crate::types::{ACTIVITY_CROP, CropSpec, validate_range};

const MAX_VOCABULARY_SIZE: usize = 100_000;

/// Everything except the weights that inference with a lip model needs. Field names are JSON keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The format version of the file.
    pub format: u64,
    /// The name in messages and provenance records.
    pub name: String,
    /// The network's input rate, in frames per second.
    pub frame_rate: u32,
    /// One for each front end. Format 1 has a single `crop`.
    #[serde(alias = "crop", deserialize_with = "CropSpec::deserialize_one_or_many")]
    pub crops: Vec<CropSpec>,
    #[doc(hidden)]
    pub architecture: Architecture,
    /// The type of the entries of `vocabulary`.
    #[serde(default)]
    pub units: TokenType,
    /// Entry `n` has the token id `FIRST_TEXT_TOKEN + n`.
    pub vocabulary: Vec<String>,
    /// The search parameters.
    pub decoding: DecodingConfig,
    /// The training run that produced the weights.
    pub training: TrainingSummary,
}

/// The training run that produced the weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingSummary {
    /// The attribution of the training data.
    pub credit: String,
    /// The number of training clips.
    pub clips: usize,
    /// The number of training speakers.
    pub speakers: usize,
    /// The recipe's random seed.
    pub seed: u64,
    /// The epoch that the weights are from.
    pub epoch: usize,
    /// The recipe's epoch count.
    pub epochs: usize,
    /// The word error rate on the validation clips, as a fraction.
    pub validation_wer: Option<f64>,
    /// Replaces `validation_wer` for the `words` architecture.
    #[serde(default)]
    pub validation_accuracy: Option<f64>,
    /// The model that provided the initial weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentModel>,
    /// The audio model that wrote some or all of the training labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labelled_by: Option<String>,
}

/// Identifies the model that another was fine-tuned from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParentModel {
    /// The name in its metadata.
    pub name: String,
    /// The 128-bit XXH3 hash of its file, in hexadecimal.
    pub hash: String,
}

impl TrainingSummary {
    /// Returns `1 - validation_accuracy`, or else `validation_wer`.
    pub(crate) fn get_validation_error_rate(&self) -> Option<f64> {
        self.validation_accuracy.map(|accuracy| 1.0 - accuracy).or(self.validation_wer)
    }

    /// Formats the validation score like `", validation WER 3.8%"`. Empty if there is no score.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn format_validation_suffix(&self) -> String {
        let score = self
            .validation_accuracy
            .map(|fraction| ("accuracy", fraction))
            .or(self.validation_wer.map(|fraction| ("WER", fraction)));
        score.map_or(String::new(), |(name, fraction)| format!(", validation {name} {:.1}%", fraction * 100.0))
    }
}

impl Description {
    /// Fails with the key and its value if a value is out of range or conflicts with another.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn validate(&self) -> Result<()> {
        validate_range("frame_rate", self.frame_rate, 5..=120)?;
        self.architecture.validate(&self.crops)?;
        self.architecture.as_config().validate_decoding(self.units, &self.decoding)?;
        self.decoding.validate()?;
        validate_range("the length of vocabulary", self.vocabulary.len(), 1..=MAX_VOCABULARY_SIZE)?;
        let mut seen = HashSet::new();
        for token in &self.vocabulary {
            let is_printable = !token.chars().any(|character| character.is_whitespace() || character.is_control());
            ensure!(
                is_printable && (1..=MAX_TOKEN_BYTES).contains(&token.len()),
                "a vocabulary entry must have 1..={MAX_TOKEN_BYTES} bytes and no white space or control characters, \
                 got {token:?}"
            );
            ensure!(seen.insert(token), "vocabulary has the duplicate entry {token:?}");
        }
        let is_one_token = |word| self.units.parse_token(word).is_whole_word && self.units.split_word(word) == [word];
        if let Some(word) = list_grammar_words(&self.decoding.grammar).find(|word| !is_one_token(word)) {
            bail!(
                "when units is \"{}\", decoding.grammar may contain only single characters of scripts without spaces, \
                 got {word:?}",
                self.units
            );
        }
        self.build_grammar().map(drop)
    }

    /// Compiles `decoding.grammar` against `vocabulary`.
    pub(crate) fn build_grammar(&self) -> Result<Grammar> {
        Grammar::new(&self.decoding.grammar, &self.vocabulary)
    }

    /// Returns the number of token ids. An attention decoder adds a last one: the start and end token.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn output_count(&self) -> usize {
        FIRST_TEXT_TOKEN + self.vocabulary.len() + self.architecture.as_config().get_trailing_token_count()
    }

    /// Returns the text of `token`. Ids outside `vocabulary` are word boundaries.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn get_token_text(&self, token: usize) -> TokenText {
        self.vocabulary
            .get(token.wrapping_sub(FIRST_TEXT_TOKEN))
            .map_or(TokenText::WORD_BOUNDARY, |entry| self.units.parse_token(entry))
    }

    /// Creates a tokenizer from words to the token ids of this model.
    pub(crate) fn create_tokenizer(&self) -> Tokenizer<'_> {
        Tokenizer::new(self.units, self.vocabulary.iter().map(String::as_str).zip(FIRST_TEXT_TOKEN..))
    }

    /// Returns a display label for `token`: its text, `-` for [`BLANK`], or `?` for [`UNKNOWN`].
    pub(crate) fn get_token_label(&self, token: usize) -> String {
        match token {
            BLANK => "-".into(),
            UNKNOWN => "?".into(),
            _ => self.get_token_text(token).text,
        }
    }

    /// Returns the reciprocal of `frame_rate`.
    pub fn get_frame_duration(&self) -> Duration {
        Duration::from_secs(1) / self.frame_rate
    }

    /// Builds the network from `parameters`. Fails if a tensor is missing or has the wrong shape.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn build_network(&self, parameters: &mut Parameters) -> Result<Network> {
        self.architecture.build_network(&self.crops, self.output_count(), parameters)
    }

    /// Returns the crops needed for each face: `crops`, then the crop for mouth activity detection.
    pub fn get_required_crops(&self) -> Vec<CropSpec> {
        let activity_crop = (self.crops.last() != Some(&ACTIVITY_CROP)).then_some(ACTIVITY_CROP);
        self.crops.iter().copied().chain(activity_crop).collect()
    }
}
