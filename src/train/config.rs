//! The `[adaptation]`, `[training]`, `[augment]` and `[windows]` tables of a recipe. Field names are the TOML keys.

use serde::{Deserialize, Serialize};

/// Overrides for `[training]` and `[augment]`, applied when `--init` is given at most `minutes` of speech.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdaptationConfig {
    /// The maximum speech duration for which the overrides apply.
    pub minutes: f64,
    /// The total number of optimizer steps, which replaces `training.epochs`.
    pub steps: usize,
    pub batch: usize,
    pub learning_rate: f64,
    pub strength: f32,
    pub keep: f64,
    /// Replace the probabilities of `[augment]`'s negative examples, if set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reversed: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub babble: Option<f64>,
    /// Without `--negatives`: added to both verification thresholds, since adapting raises other speech's scores too.
    #[serde(skip_serializing_if = "is_zero")]
    pub evidence_margin: f64,
}

impl Default for AdaptationConfig {
    fn default() -> Self {
        Self {
            minutes: 10.0,
            steps: 200,
            batch: 4,
            learning_rate: 5e-4,
            strength: 1.0,
            keep: 0.4,
            reversed: None,
            babble: None,
            evidence_margin: 0.0,
        }
    }
}

/// Optimization hyperparameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrainingConfig {
    pub epochs: usize,
    pub seed: u64,
    /// Samples per batch.
    pub batch: usize,
    /// Frames per sample. A sample concatenates clips, like a stream with cuts.
    pub row_frames: usize,
    /// The maximum number of non-speech frames that a sample keeps before and after a sentence.
    pub pause_frames: usize,
    pub optimizer: OptimizerKind,
    pub schedule: LearningRateSchedule,
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub dropout: f64,
    pub label_smoothing: f64,
    /// A speaker's sampling probability is proportional to their clip count raised to this exponent.
    pub speaker_balance: f64,
    /// Gradient accumulation: batches per optimizer step.
    pub accumulate: usize,
    /// The names of the frozen layers.
    pub freeze: Vec<String>,
    /// For a conformer: the weight of the attention decoder's loss. The CTC loss has `1 - decoder_share`.
    pub decoder_share: f64,
    /// For Lip-Face-Surrounding: the weight of an auxiliary loss per branch. Without it, the branch that converges
    /// slowest initially adds only noise to the others, and all its ReLU units can die.
    pub branch_loss: f64,
    /// The weight of an auxiliary loss that predicts each frame's audio features.
    #[serde(skip_serializing_if = "is_zero")]
    pub audio_loss: f64,
    /// For CTC: whether the loss adjusts the logits by each speaker's token prior.
    pub speaker_habits: bool,
    /// With `--init`: the interpolation weight of the initial model in the saved weights.
    pub keep: f64,
}

impl Default for TrainingConfig {
    fn default() -> Self {
        Self {
            epochs: 40,
            seed: 1,
            batch: 4,
            row_frames: 128,
            pause_frames: 24,
            optimizer: OptimizerKind::Muon,
            schedule: LearningRateSchedule::Linear,
            learning_rate: 3e-3,
            weight_decay: 0.1,
            dropout: 0.1,
            label_smoothing: 0.03,
            speaker_balance: 0.7,
            accumulate: 1,
            freeze: Vec::new(),
            decoder_share: 0.5,
            branch_loss: 0.5,
            audio_loss: 0.0,
            speaker_habits: false,
            keep: 0.0,
        }
    }
}

/// Data augmentation parameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AugmentConfig {
    /// The scale of the geometric, photometric and speed augmentation; 0 disables them.
    pub strength: f32,
    /// The fraction by which `strength` decays, linearly over the second half of the run.
    pub easing: f32,
    /// The probability that a sentence is spliced with another clip at a word boundary.
    pub splice: f64,
    /// The probability that a segment is played in reverse, as a negative example.
    pub reversed: f64,
    /// The probability that a segment is played in alternating directions, as a negative example.
    pub babble: f64,
    /// The probability that a segment repeats one frame, as a negative example.
    pub still: f64,
    /// With `--negatives`: the probability that a sample is drawn from them.
    #[serde(skip_serializing_if = "is_default_negative_fraction")]
    pub negatives: f64,
    /// With `--negatives`: the probability that a greyscale sample takes the appearance of a face of the other class.
    #[serde(skip_serializing_if = "is_zero")]
    pub appearance_transfer: f64,
    /// The maximum vertical translation, as a fraction of half the crop size.
    pub lift: f32,
    /// The magnitude of the random tone curve.
    pub tone: f32,
    /// The probability that a sample is converted from colour to grey with a random tint.
    pub tint: f32,
    /// For the compact network: the maximum log gain of the input's motion features.
    pub amplitude: f32,
    /// For the compact network: the magnitude of the random per-channel scaling.
    pub channel_noise: f32,
}

/// A checkpoint's fingerprint covers the serialised recipe, so a default that released recipes lack is omitted.
fn is_default_negative_fraction(fraction: &f64) -> bool {
    *fraction == AugmentConfig::default().negatives
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

impl Default for AugmentConfig {
    fn default() -> Self {
        Self {
            strength: 1.0,
            easing: 0.0,
            splice: 0.5,
            reversed: 0.07,
            babble: 0.05,
            still: 0.04,
            negatives: 0.2,
            appearance_transfer: 0.0,
            lift: 0.1,
            tone: 0.0,
            tint: 0.0,
            amplitude: 0.0,
            channel_noise: 0.0,
        }
    }
}

/// Window sampling and auxiliary losses for the word network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WindowsConfig {
    /// Windows per sample.
    pub per_row: usize,
    /// The probability that a window is centred on a pause or on unknown speech.
    pub no_word: f64,
    /// The fraction of a word's duration over which the window centre is sampled.
    pub jitter: f32,
    /// The probability that a window is randomly truncated on both sides of the word.
    pub variable_length: f64,
    /// The maximum number of frames of a sample that are replaced by its mean frame.
    pub time_mask: usize,
    /// Pairs of samples are mixed with a weight sampled from Beta(mixup, mixup); 0 disables mixup.
    pub mixup: f64,
    /// The weight of an auxiliary per-frame classification loss. Like `attention_loss`, it is not in the paper, and
    /// greatly speeds up convergence on small datasets.
    pub frame_loss: f64,
    /// The weight of an auxiliary loss that distributes attention uniformly over the word's frames.
    pub attention_loss: f64,
}

impl Default for WindowsConfig {
    fn default() -> Self {
        Self {
            per_row: 20,
            no_word: 0.2,
            jitter: 0.9,
            variable_length: 0.0,
            time_mask: 0,
            mixup: 0.0,
            frame_loss: 0.0,
            attention_loss: 0.0,
        }
    }
}

/// How the learning rate decays after warm-up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LearningRateSchedule {
    Linear,
    Cosine,
}

/// The optimization algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    /// Muon for the hidden weight matrices, and AdamW for all other parameters.
    Muon,
    AdamW,
}
