//! Recipes: a model's architecture and its training configuration.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::config::{AdaptationConfig, AugmentConfig, TrainingConfig, WindowsConfig};
use crate::decode::{DecodingConfig, list_grammar_words};
use crate::files;
use crate::model::{BundledModel, Description, FORMAT_VERSION, TrainingSummary};
use crate::nets::Architecture;
use crate::tokenizer::TokenType;
use crate::tokenizer::text::fold_case;
use crate::types::{CropSpec, Region, validate_range};

/// The recipe that describes and fine-tunes imported models. Their weights are not bundled.
pub const AUTO_AVSR: &str = "auto-avsr";
const MAX_BATCH_PIXELS: usize = 1 << 28;

/// A recipe file. Field names are the TOML keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub name: String,
    /// Attribution of the training data; copied into the model file.
    #[serde(default)]
    pub credit: String,
    pub frame_rate: u32,
    #[serde(alias = "crop", deserialize_with = "CropSpec::deserialize_one_or_many")]
    pub crops: Vec<CropSpec>,
    pub architecture: Architecture,
    #[serde(default)]
    pub units: TokenType,
    /// Space-separated tokens. If empty, the vocabulary is derived from the grammar or the transcripts.
    #[serde(default)]
    pub vocabulary: String,
    #[serde(default)]
    pub decoding: DecodingConfig,
    #[serde(default)]
    pub training: TrainingConfig,
    #[serde(default)]
    pub augment: AugmentConfig,
    /// Valid only for the word network.
    #[serde(default)]
    pub windows: WindowsConfig,
    pub adaptation: Option<AdaptationConfig>,
    /// Whether the recipe is selected by name, not by path.
    #[serde(skip)]
    pub is_bundled: bool,
}

impl Recipe {
    /// Opens a bundled model's recipe by its name, or a TOML file.
    pub fn open(name_or_path: &str) -> Result<Self> {
        let text = match BundledModel::from_name(name_or_path) {
            Some(bundled) => bundled.recipe.to_owned(),
            None if name_or_path == AUTO_AVSR => include_str!("../../models/auto-avsr.toml").to_owned(),
            None => {
                let path = Path::new(name_or_path);
                ensure!(
                    path.exists(),
                    "the recipe \"{name_or_path}\" is neither a file nor a bundled recipe ({}, {AUTO_AVSR})",
                    BundledModel::format_names()
                );
                files::read_text(path)?
            }
        };
        let parse = || {
            let mut recipe: Self = toml::from_str(&text)?;
            // Transcripts are case-folded too.
            recipe.decoding.grammar.iter_mut().for_each(|pattern| *pattern = fold_case(pattern));
            recipe.vocabulary = fold_case(&recipe.vocabulary);
            recipe.is_bundled = BundledModel::from_name(name_or_path).is_some() || name_or_path == AUTO_AVSR;
            recipe.validate()?;
            anyhow::Ok(recipe)
        };
        parse().with_context(|| format!("invalid recipe {name_or_path}"))
    }

    /// Copies the frame rate, crops, architecture, token type and decoding configuration of `model` into a bundled
    /// recipe of the same architecture kind, because `model` may be from another release or of another size.
    pub fn inherit_from_model(&mut self, model: &Description) {
        if self.is_bundled && self.architecture.to_string() == model.architecture.to_string() {
            let Description { frame_rate, crops, architecture, units, decoding, .. } = model.clone();
            *self = Self { frame_rate, crops, architecture, units, decoding, ..self.clone() };
        }
    }

    /// Returns a copy with `augment.strength` annealed for the zero-based `epoch`.
    pub fn with_annealed_augmentation(&self, epoch: usize) -> Self {
        let mut recipe = self.clone();
        let progress = (epoch + 1) as f32 / self.training.epochs as f32;
        recipe.augment.strength *= 1.0 - self.augment.easing * (2.0 * progress - 1.0).max(0.0);
        recipe
    }

    /// Whether samples are tinted. Only `Region::Mouth` has the colour variant that tinting requires.
    pub fn has_tint_augmentation(&self) -> bool {
        self.augment.tint > 0.0 && self.crops[0].region == Region::Mouth
    }

    /// Checks each key's range, and that the recipe describes a valid model.
    pub fn validate(&self) -> Result<()> {
        self.describe_model(["word"]).validate()?;
        let (training, augment) = (&self.training, &self.augment);
        validate_range("training.epochs", training.epochs, 1..=100_000)?;
        validate_range("training.accumulate", training.accumulate, 1..=1024)?;
        let input_window = self.architecture.as_config().get_input_window();
        validate_range(
            "training.row_frames",
            training.row_frames,
            input_window.map_or(32, |window| window.frame_count)..=4096,
        )?;
        match input_window {
            Some(_) => self.validate_windows()?,
            None => ensure!(
                self.windows == WindowsConfig::default(),
                "[windows] requires architecture.kind = \"words\", got {}",
                self.architecture
            ),
        }
        validate_range("training.pause_frames", training.pause_frames, 3..=1000)?;
        self.validate_batch_size("training.batch", training.batch)?;
        validate_range("augment.strength", augment.strength, 0.0..=2.0)?;
        validate_range("augment.negatives", augment.negatives, 0.0..=0.9)?;
        self.adaptation.iter().try_for_each(|adaptation| self.validate_adaptation(adaptation))?;
        for (key, value) in [
            ("training.keep", training.keep),
            ("training.learning_rate", training.learning_rate),
            ("training.weight_decay", training.weight_decay),
            ("training.dropout", training.dropout),
            ("training.label_smoothing", training.label_smoothing),
            ("training.speaker_balance", training.speaker_balance),
            ("training.decoder_share", training.decoder_share),
            ("training.branch_loss", training.branch_loss),
            ("training.audio_loss", training.audio_loss),
            ("augment.splice", augment.splice),
            ("augment.reversed", augment.reversed),
            ("augment.babble", augment.babble),
            ("augment.appearance_transfer", augment.appearance_transfer),
            ("augment.still", augment.still),
        ] {
            validate_range(key, value, 0.0..=1.0)?;
        }
        for (key, value) in [
            ("augment.easing", augment.easing),
            ("augment.lift", augment.lift),
            ("augment.tone", augment.tone),
            ("augment.tint", augment.tint),
            ("augment.amplitude", augment.amplitude),
            ("augment.channel_noise", augment.channel_noise),
        ] {
            validate_range(key, value, 0.0..=1.0)?;
        }
        Ok(())
    }

    fn validate_batch_size(&self, key: &str, batch_size: usize) -> Result<()> {
        validate_range(key, batch_size, 1..=1024)?;
        let pixel_count =
            batch_size * self.training.row_frames * self.crops.iter().map(CropSpec::get_byte_count).sum::<usize>();
        ensure!(
            pixel_count <= MAX_BATCH_PIXELS,
            "a batch must have at most {MAX_BATCH_PIXELS} pixels, got {pixel_count}: \
             lower {key} or training.row_frames"
        );
        Ok(())
    }

    fn validate_adaptation(&self, adaptation: &AdaptationConfig) -> Result<()> {
        validate_range("adaptation.minutes", adaptation.minutes, 0.0..=f64::INFINITY)?;
        validate_range("adaptation.steps", adaptation.steps, 1..=1_000_000)?;
        self.validate_batch_size("adaptation.batch", adaptation.batch)?;
        validate_range("adaptation.learning_rate", adaptation.learning_rate, 0.0..=1.0)?;
        validate_range("adaptation.strength", adaptation.strength, 0.0..=2.0)?;
        validate_range("adaptation.reversed", adaptation.reversed.unwrap_or_default(), 0.0..=1.0)?;
        validate_range("adaptation.babble", adaptation.babble.unwrap_or_default(), 0.0..=1.0)?;
        validate_range("adaptation.evidence_margin", adaptation.evidence_margin, 0.0..=100.0)?;
        validate_range("adaptation.keep", adaptation.keep, 0.0..=1.0)
    }

    fn validate_windows(&self) -> Result<()> {
        let (windows, row_frames) = (&self.windows, self.training.row_frames);
        ensure!(self.training.audio_loss == 0.0, "training.audio_loss must be 0 when architecture.kind is \"words\"");
        validate_range("windows.per_row", windows.per_row, 1..=row_frames)?;
        validate_range("windows.time_mask", windows.time_mask, 0..=row_frames - 1)?;
        validate_range("windows.no_word", windows.no_word, 0.0..=1.0)?;
        validate_range("windows.jitter", windows.jitter, 0.0..=1.0)?;
        validate_range("windows.variable_length", windows.variable_length, 0.0..=1.0)?;
        validate_range("windows.mixup", windows.mixup, 0.0..=1.0)?;
        validate_range("windows.frame_loss", windows.frame_loss, 0.0..=10.0)?;
        validate_range("windows.attention_loss", windows.attention_loss, 0.0..=10.0)
    }

    /// Returns the untrained model's metadata. Its vocabulary comes from `vocabulary`, else from the grammar, else
    /// from `transcript_words`.
    pub fn describe_model<'a>(&'a self, transcript_words: impl IntoIterator<Item = &'a str>) -> Description {
        let grammar = &self.decoding.grammar;
        let tokens: std::collections::BTreeSet<_> = if !self.vocabulary.is_empty() {
            self.vocabulary.split_whitespace().map(str::to_owned).collect()
        } else if grammar.is_empty() {
            transcript_words.into_iter().flat_map(|word| self.units.split_word(word)).collect()
        } else {
            list_grammar_words(grammar).map(str::to_owned).collect()
        };
        Description {
            format: FORMAT_VERSION,
            name: self.name.clone(),
            frame_rate: self.frame_rate,
            crops: self.crops.clone(),
            units: self.units,
            architecture: self.architecture.clone(),
            vocabulary: tokens.into_iter().collect(),
            decoding: self.decoding.clone(),
            training: TrainingSummary {
                credit: self.credit.clone(),
                seed: self.training.seed,
                epochs: self.training.epochs,
                ..Default::default()
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_adaptation_key_is_reported_under_its_own_name() {
        let mut recipe = Recipe::open("grid").unwrap();
        for line in ["minutes = nan", "steps = 0", "batch = 0", "learning_rate = 2", "strength = 3", "keep = -1"] {
            recipe.adaptation = Some(toml::from_str(line).unwrap());
            let (error, key) = (recipe.validate().unwrap_err().to_string(), line.split_once(' ').unwrap().0);
            assert!(error.starts_with(&format!("adaptation.{key} must be in")), "{error}");
        }
    }
}
