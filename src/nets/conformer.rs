//! Auto-AVSR's back end: a Conformer encoder, with a CTC head and a Transformer decoder.
//! Its attention spans the whole input, so a stream is recognised in segments.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::attention::{Activation, LAYER_NORM_EPSILON, LayerNorm, create_positional_encoding};
use super::back_end::BackEnd;
use super::conformer_block::{ConformerBlock, ConformerBlockConfig};
use super::feature_extractor::FeatureKind;
use super::forward_context::{ForwardContext, Frames};
use super::front_end::FrontEnd;
use super::layer::Layer;
use super::network_config::{NetworkConfig, StreamingMode};
use super::output::NetworkOutput;
use super::parameters::Parameters;
use super::resnet::{ResNet, ResNetConfig};
use super::transformer::{TransformerDecoder, TransformerDecoderConfig};
use crate::decode::DecodingConfig;
use crate::runtime::Compute;
use crate::tokenizer::TokenType;
use crate::types::{CropSpec, validate_range};

/// The hyperparameters of the Conformer encoder and its decoder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConformerConfig {
    pub front_end: ResNetConfig,
    pub width: i64,
    pub heads: i64,
    /// The hidden width of the feed-forward layers.
    pub feed_forward: i64,
    /// The kernel size of the convolution module, in frames.
    pub kernel: i64,
    pub encoder_layers: usize,
    pub decoder_layers: usize,
}

impl NetworkConfig for ConformerConfig {
    fn validate(&self, _crops: &[CropSpec]) -> Result<()> {
        let Self { width, heads, kernel, .. } = *self;
        validate_range("architecture.heads", heads, 1..=64)?;
        validate_range("architecture.width", width, 2..=2048)?;
        ensure!(width % (2 * heads) == 0, "architecture.width must be a multiple of 2 * heads ({heads}), got {width}");
        validate_range("architecture.feed_forward", self.feed_forward, 1..=8192)?;
        validate_range("architecture.kernel", kernel, 1..=127)?;
        ensure!(kernel % 2 == 1, "architecture.kernel must be odd, got {kernel}");
        validate_range("architecture.encoder_layers", self.encoder_layers, 1..=32)?;
        validate_range("architecture.decoder_layers", self.decoder_layers, 1..=32)?;
        self.front_end.validate()
    }

    fn validate_decoding(&self, _token_type: TokenType, decoding: &DecodingConfig) -> Result<()> {
        ensure!(
            decoding.grammar.is_empty(),
            "decoding.grammar must be empty when architecture.kind is \"conformer\": use a language model"
        );
        Ok(())
    }

    fn get_feature_kind(&self) -> FeatureKind {
        FeatureKind::NormalisedGrey
    }

    fn get_streaming_mode(&self) -> StreamingMode {
        StreamingMode::Segmented
    }

    /// The decoder's start and end token.
    fn get_trailing_token_count(&self) -> usize {
        1
    }

    /// A Conformer needs the dynamic range of bf16, and its accuracy with the int8 kernels is not measured.
    fn select_precision(&self, compute: Compute) -> Compute {
        Compute { uses_kernels: false, ..compute }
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
        Ok(Box::new(Conformer::load(self, token_count, parameters)?))
    }
}

/// The hybrid CTC/attention back end.
struct Conformer {
    projection: Layer,
    blocks: Vec<ConformerBlock>,
    norm: LayerNorm,
    output: Layer,
    decoder: TransformerDecoder,
}

impl Conformer {
    fn load(config: &ConformerConfig, token_count: usize, parameters: &mut Parameters) -> Result<Self> {
        let projection = parameters.load_layer("projection", &[config.width, config.front_end.get_feature_count()])?;
        let ConformerConfig { width, heads: head_count, feed_forward: feed_forward_width, .. } = *config;
        let decoder_config =
            TransformerDecoderConfig { width, head_count, feed_forward_width, layer_count: config.decoder_layers };
        let block_config = ConformerBlockConfig {
            width,
            head_count,
            feed_forward_width,
            kernel_size: config.kernel,
            activation: Activation::Relu,
            norm_epsilon: LAYER_NORM_EPSILON,
        };
        let load_block = |index| ConformerBlock::load(&format!("encoder.{index}"), &block_config, parameters);
        Ok(Self {
            projection,
            blocks: (0..config.encoder_layers).map(load_block).collect::<Result<_>>()?,
            norm: LayerNorm::load("encoder.after_norm", config.width, parameters)?,
            output: parameters.load_layer("output", &[token_count as i64, config.width])?,
            decoder: TransformerDecoder::load(&decoder_config, token_count, parameters)?,
        })
    }
}

impl BackEnd for Conformer {
    /// Encodes each row of `features` as one segment.
    #[tracing::instrument(name = "encode", level = "debug", skip_all)]
    fn encode(&self, features: Frames, context: &mut ForwardContext) -> Frames {
        let x = self.projection.apply_linear(&features?);
        let (frame_count, width) = (x.size()[1], x.size()[2]);
        let positional_encoding = create_positional_encoding((-frame_count..frame_count).rev(), &x);
        let x = self.blocks.iter().fold(x * (width as f64).sqrt(), |x, block| {
            block.forward(x, &block.project_positions(&positional_encoding), None, context)
        });
        Some(self.norm.forward(&x))
    }

    fn compute_output(&self, encoded: &Tensor) -> NetworkOutput {
        NetworkOutput { log_probs: self.output.apply_linear(encoded).log_softmax(2, Kind::Float), attention: None }
    }

    fn get_attention_decoder(&self) -> Option<&TransformerDecoder> {
        Some(&self.decoder)
    }
}
