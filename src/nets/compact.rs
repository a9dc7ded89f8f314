//! The compact streaming network: 2D convolutions on each frame, then temporal convolutions.

use std::any::Any;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::back_end::BackEnd;
use super::ctc_head::{CtcHead, TemporalConfig};
use super::feature_extractor::{CompactInput, FeatureExtractor, FeatureKind};
use super::forward_context::{ForwardContext, Frames};
use super::front_end::FrontEnd;
use super::layer::Layer;
use super::network_config::{NetworkConfig, StreamingMode};
use super::parameters::Parameters;
use crate::types::{CropSpec, validate_range};

/// The number of leading spatial layers to which training applies channel noise.
const CHANNEL_NOISE_LAYER_COUNT: usize = 4;
const MAX_FEATURE_COUNT: i64 = 65536;

/// The hyperparameters of the compact network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CompactConfig {
    #[serde(default)]
    pub input: CompactInput,
    pub spatial: Vec<SpatialConfig>,
    /// The channel count of the temporal layers.
    pub width: i64,
    pub temporal: Vec<TemporalConfig>,
}

/// A 3x3 convolution with BatchNorm and ReLU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpatialConfig {
    pub channels: i64,
    pub stride: i64,
}

impl NetworkConfig for CompactConfig {
    fn validate(&self, crops: &[CropSpec]) -> Result<()> {
        let crop = &crops[0];
        ensure!(crop.size.is_multiple_of(2), "crops[0].size must be even, got {}", crop.size);
        validate_range("architecture.width", self.width, 1..=2048)?;
        validate_range("architecture.spatial length", self.spatial.len(), 1..=32)?;
        validate_range("architecture.temporal length", self.temporal.len(), 0..=32)?;
        for (index, layer) in self.spatial.iter().enumerate() {
            validate_range(&format!("architecture.spatial[{index}].channels"), layer.channels, 1..=1024)?;
            validate_range(&format!("architecture.spatial[{index}].stride"), layer.stride, 1..=2)?;
        }
        for (index, layer) in self.temporal.iter().enumerate() {
            validate_range(&format!("architecture.temporal[{index}].dilation"), layer.dilation, 1..=64)?;
            validate_range(&format!("architecture.temporal[{index}].ahead"), layer.ahead, 0..=2 * layer.dilation)?;
        }
        let feature_count = self.get_feature_count(crop);
        ensure!(
            feature_count <= MAX_FEATURE_COUNT,
            "architecture.spatial outputs {feature_count} features, over {MAX_FEATURE_COUNT}: increase a stride"
        );
        Ok(())
    }

    fn get_feature_kind(&self) -> FeatureKind {
        FeatureKind::TemporalDifferences(self.input)
    }

    fn get_streaming_mode(&self) -> StreamingMode {
        StreamingMode::Incremental { look_ahead_frames: self.temporal.iter().map(|layer| layer.ahead as usize).sum() }
    }

    /// Holds if `self` only adds optical flow input to `source`.
    fn is_extension_of(&self, source: &dyn NetworkConfig) -> bool {
        let source = (source as &dyn Any).downcast_ref::<Self>();
        source.is_some_and(|source| *self == Self { input: CompactInput::Flow, ..source.clone() })
    }

    fn load_front_end(&self, crop: &CropSpec, parameters: &mut Parameters) -> Result<Box<dyn FrontEnd>> {
        Ok(Box::new(SpatialFrontEnd::load(self, crop, parameters)?))
    }

    fn load_back_end(
        &self,
        _crop_count: usize,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Box<dyn BackEnd>> {
        Ok(Box::new(CtcHead::load(&self.temporal, self.width, token_count, parameters)?))
    }
}

impl CompactConfig {
    /// The number of values per frame in the output of the last spatial layer.
    fn get_feature_count(&self, crop: &CropSpec) -> i64 {
        let side = self.spatial.iter().fold(crop.size as i64 / 2, |side, layer| (side - 1) / layer.stride + 1);
        side * side * self.spatial.last().map_or(0, |layer| layer.channels)
    }
}

struct SpatialFrontEnd {
    /// Each convolution, with its stride.
    layers: Vec<(Layer, i64)>,
    projection: Layer,
}

impl SpatialFrontEnd {
    fn load(config: &CompactConfig, crop: &CropSpec, parameters: &mut Parameters) -> Result<Self> {
        let mut input_channels = FeatureExtractor::DIFFERENCE_CHANNELS as i64;
        let mut layers = Vec::new();
        for (index, &SpatialConfig { channels, stride }) in config.spatial.iter().enumerate() {
            layers.push((
                parameters
                    .load_layer_with_batch_norm(&format!("spatial.{index}"), &[channels, input_channels, 3, 3])?,
                stride,
            ));
            input_channels = channels;
        }
        Ok(Self {
            layers,
            projection: parameters
                .load_layer_with_batch_norm("projection", &[config.width, config.get_feature_count(crop)])?,
        })
    }
}

impl FrontEnd for SpatialFrontEnd {
    fn forward(&self, frames: Frames, context: &mut ForwardContext) -> Frames {
        let frames = frames?;
        let mut x = frames.flatten(0, 1).permute([0, 3, 1, 2]); // [streams * frames, C, H, W]
        for (index, (layer, stride)) in self.layers.iter().enumerate() {
            x = layer.convolve_2d(&x, *stride).relu_();
            if index < CHANNEL_NOISE_LAYER_COUNT {
                x = context.apply_channel_noise(x, frames.size()[0]);
            }
        }
        let features = self.projection.apply_linear(&x.permute([0, 2, 3, 1]).flatten(1, -1)).relu_();
        Some(features.unflatten(0, &frames.size()[..2]))
    }
}
