//! Classifies the word at the centre of a window of frames: a multi-scale temporal convolutional
//! network (MS-TCN), a temporal consensus (pooling over the frames), and a linear layer.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::back_end::{BackEnd, InputWindow, WindowClassifier};
use super::feature_extractor::FeatureKind;
use super::forward_context::{ForwardContext, Frames};
use super::front_end::FrontEnd;
use super::layer::Layer;
use super::network_config::{NetworkConfig, StreamingMode};
use super::output::NetworkOutput;
use super::parameters::Parameters;
use super::resnet::{ResNet, ResNetConfig};
use crate::decode::DecodingConfig;
use crate::runtime::to_floats;
use crate::tokenizer::TokenType;
use crate::types::{CropSpec, validate_range};

const KERNEL_SIZES: [i64; 3] = [3, 5, 7];
const DILATIONS: [i64; 4] = [1, 2, 4, 8];
/// A frame is inside the learned word boundaries if its attention weight, averaged over heads, exceeds this.
pub const BOUNDARY_ATTENTION_THRESHOLD: f32 = 0.01;

/// The hyperparameters of the word classifier.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WordsConfig {
    pub front_end: ResNetConfig,
    /// The window length, in frames.
    pub window: usize,
    /// Channels in the MS-TCN: a third for each kernel size.
    pub width: i64,
    pub consensus: Consensus,
    /// Whether the consensus needs the word boundaries as input. They are not available for a stream.
    #[serde(default)]
    pub known_boundaries: bool,
}

/// How a window's frames are pooled into one feature vector.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Consensus {
    Average {},
    Attention { heads: i64, head_width: i64 },
}

impl WordsConfig {
    fn describe_window(&self) -> InputWindow {
        InputWindow {
            frame_count: self.window,
            needs_word_boundaries: self.known_boundaries,
            has_attention_weights: matches!(self.consensus, Consensus::Attention { .. }),
        }
    }
}

impl NetworkConfig for WordsConfig {
    fn validate(&self, _crops: &[CropSpec]) -> Result<()> {
        let Self { window, width, .. } = *self;
        validate_range("architecture.window", window, 5..=99)?;
        ensure!(window % 2 == 1, "architecture.window must be odd, got {window}");
        validate_range("architecture.width", width, 3..=1536)?;
        ensure!(width % 3 == 0, "architecture.width must be a multiple of 3, got {width}");
        if let Consensus::Attention { heads, head_width } = self.consensus {
            validate_range("architecture.consensus.heads", heads, 1..=32)?;
            validate_range("architecture.consensus.head_width", head_width, 1..=256)?;
        }
        self.front_end.validate()
    }

    fn validate_decoding(&self, token_type: TokenType, _decoding: &DecodingConfig) -> Result<()> {
        ensure!(
            token_type == TokenType::Words,
            "units must be \"words\" when architecture.kind is \"words\", got \"{token_type}\""
        );
        Ok(())
    }

    fn get_feature_kind(&self) -> FeatureKind {
        FeatureKind::NormalisedGrey
    }

    fn get_streaming_mode(&self) -> StreamingMode {
        StreamingMode::Incremental { look_ahead_frames: ResNetConfig::LOOK_AHEAD_FRAMES + self.window / 2 }
    }

    fn get_input_window(&self) -> Option<InputWindow> {
        Some(self.describe_window())
    }

    fn load_front_end(&self, _crop: &CropSpec, parameters: &mut Parameters) -> Result<Box<dyn FrontEnd>> {
        Ok(Box::new(ResNet::load(&self.front_end, parameters)?))
    }

    fn load_back_end(
        &self,
        _crop_count: usize,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Box<dyn BackEnd>> {
        Ok(Box::new(WordHead::load(self, token_count, parameters)?))
    }
}

/// Whether each frame is inside the learned word boundaries, for `[..., heads, frames]` attention weights.
pub fn compute_boundary_mask(attention: &Tensor) -> Vec<bool> {
    to_floats(&attention.mean_dim(-2, false, None))
        .into_iter()
        .map(|weight| weight > BOUNDARY_ATTENTION_THRESHOLD)
        .collect()
}

struct TemporalBlock {
    /// Two stages of parallel convolutions.
    stages: [Vec<Layer>; 2],
    shortcut: Layer,
    dilation: i64,
}

impl TemporalBlock {
    /// `[windows, frames, input channels]` to `[windows, frames, width]`.
    fn forward(&self, x: &Tensor, context: &ForwardContext) -> Tensor {
        let forward_stage = |x: &Tensor, layers: &[Layer]| {
            let outputs: Vec<_> = layers.iter().map(|layer| layer.convolve_1d(x, self.dilation)).collect();
            context.apply_dropout(Tensor::cat(&outputs, 2).relu_())
        };
        (forward_stage(&forward_stage(x, &self.stages[0]), &self.stages[1]) + self.shortcut.apply_linear(x)).relu_()
    }
}

/// Self-attention consensus: equations 2 to 4 of the paper.
struct AttentionConsensus {
    head_count: i64,
    query: Layer,
    key: Layer,
    value: Layer,
    output: Layer,
}

impl AttentionConsensus {
    /// Takes `x` as `[windows, frames, width]`, `mean` as `[windows, width]` and `frame_mask` as `[windows, frames]`.
    /// Returns the `[windows, width]` residual for `mean`, and the `[windows, heads, frames]` weights.
    fn forward(&self, x: &Tensor, mean: &Tensor, frame_mask: Option<&Tensor>) -> (Tensor, Tensor) {
        let split_heads = |x: Tensor| x.unflatten(2, [self.head_count, -1]).transpose(1, 2);
        // The projection is linear, so the mean of the queries equals the query of the mean.
        let query = split_heads(self.query.apply_linear(&mean.unsqueeze(1)));
        let scores =
            query.matmul(&split_heads(self.key.apply_linear(x)).transpose(2, 3)) / (query.size()[3] as f64).sqrt();
        let scores = frame_mask
            .map_or(scores.shallow_clone(), |frame_mask| &scores + frame_mask.log().unsqueeze(1).unsqueeze(1));
        let weights = scores.softmax(3, Kind::Float);
        let heads = weights.to_kind(x.kind()).matmul(&split_heads(self.value.apply_linear(x)));
        (self.output.apply_linear(&heads.flatten(1, -1)), weights.squeeze_dim(2))
    }
}

/// The back end of the word classifier.
struct WordHead {
    window: InputWindow,
    blocks: Vec<TemporalBlock>,
    attention: Option<AttentionConsensus>,
    output: Layer,
    frame_output: Option<Layer>,
}

impl WordHead {
    fn load(config: &WordsConfig, token_count: usize, parameters: &mut Parameters) -> Result<Self> {
        let (width, mut input_channels, mut blocks) = (config.width, config.front_end.get_feature_count(), Vec::new());
        for (index, dilation) in DILATIONS.into_iter().enumerate() {
            let mut load_stage = |stage, input_channels| -> Result<Vec<_>> {
                let load_layer = |kernel_size| {
                    parameters.load_layer_with_batch_norm(
                        &format!("tcn.{index}.{stage}.{kernel_size}"),
                        &[width / 3, input_channels, 1, kernel_size],
                    )
                };
                KERNEL_SIZES.into_iter().map(load_layer).collect()
            };
            let stages = [load_stage("first", input_channels)?, load_stage("second", width)?];
            let shortcut = parameters.load_layer(&format!("tcn.{index}.shortcut"), &[width, input_channels])?;
            blocks.push(TemporalBlock { stages, shortcut, dilation });
            input_channels = width;
        }
        let attention = match config.consensus {
            Consensus::Average {} => None,
            Consensus::Attention { heads, head_width } => Some(AttentionConsensus {
                head_count: heads,
                query: parameters.load_layer_without_bias("attention.query", &[heads * head_width, width])?,
                key: parameters.load_layer_without_bias("attention.key", &[heads * head_width, width])?,
                value: parameters.load_layer_without_bias("attention.value", &[heads * head_width, width])?,
                output: parameters.load_layer_without_bias("attention.mix", &[width, heads * head_width])?,
            }),
        };
        let output = parameters.load_layer("output", &[token_count as i64, width])?;
        let frame_output = parameters.load_training_layer("frames", &[token_count as i64, width])?;
        Ok(Self { window: config.describe_window(), blocks, attention, output, frame_output })
    }
}

impl WindowClassifier for WordHead {
    fn get_input_window(&self) -> InputWindow {
        self.window
    }

    /// Runs the MS-TCN.
    fn encode_windows(&self, windows: &Tensor, context: &ForwardContext) -> Tensor {
        self.blocks.iter().fold(windows.shallow_clone(), |x, block| block.forward(&x, context))
    }

    fn compute_frame_logits(&self, x: &Tensor) -> Option<Tensor> {
        Some(self.frame_output.as_ref()?.apply_linear(x).to_kind(Kind::Float))
    }

    fn classify(&self, x: &Tensor, frame_mask: Option<&Tensor>) -> NetworkOutput {
        let frame_mask = frame_mask.map(|frame_mask| frame_mask.to_kind(x.kind()).to_device(x.device()));
        let mean = match &frame_mask {
            Some(frame_mask) => {
                frame_mask.unsqueeze(1).matmul(x).squeeze_dim(1) / frame_mask.sum_dim_intlist(1, true, None)
            }
            None => x.mean_dim(1, false, None),
        };
        let (residual, attention) =
            self.attention.as_ref().map(|layer| layer.forward(x, &mean, frame_mask.as_ref())).unzip();
        let consensus = residual.map_or(mean.shallow_clone(), |residual| residual + mean);
        NetworkOutput { log_probs: self.output.apply_linear(&consensus).log_softmax(1, Kind::Float), attention }
    }
}

impl BackEnd for WordHead {
    /// Encodes a sliding window with a stride of one frame, as `[streams, frames, window, width]`.
    fn encode(&self, features: Frames, context: &mut ForwardContext) -> Frames {
        let windows = self.unfold_windows(features, context)?;
        Some(self.encode_windows(&windows.flatten(0, 1), context).unflatten(0, &windows.size()[..2]))
    }

    fn compute_output(&self, encoded: &Tensor) -> NetworkOutput {
        self.classify(&encoded.flatten(0, 1), None).map(|x| x.unflatten(0, &encoded.size()[..2]))
    }

    fn get_window_classifier(&self) -> Option<&dyn WindowClassifier> {
        Some(self)
    }
}
