//! A 3D convolution, then ResNet-18 on each frame. The second convolution of every block is
//! standard, pyramidal (PyConv) or hierarchical pyramidal (HPConv).

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::forward_context::{ForwardContext, Frames};
use super::front_end::FrontEnd;
use super::layer::{BatchNorm, Layer};
use super::parameters::Parameters;
use crate::runtime::kernels::max_pool;
use crate::types::validate_range;

const STEM_FRAMES: i64 = 5;
const STAGE_COUNT: u32 = 4;
const PYRAMID_KERNEL_SIZES: [i64; 4] = [3, 5, 7, 9];

/// The hyperparameters of the ResNet front end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResNetConfig {
    /// The channel count of the first stage, doubled in each later stage. ResNet-18 has 64.
    pub channels: i64,
    pub convolution: Convolution,
    #[serde(default)]
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    #[default]
    Relu,
    Silu,
}

/// The type of the second convolution in each residual block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Convolution {
    Standard,
    /// Each of four kernel sizes convolves all input channels, and produces a quarter of the output channels.
    Pyramidal,
    /// Each kernel size convolves a quarter of the input channels and the previous kernel size's output.
    Hierarchical,
}

impl ResNetConfig {
    pub(super) const LOOK_AHEAD_FRAMES: usize = STEM_FRAMES as usize / 2;

    pub(super) fn validate(&self) -> Result<()> {
        validate_range("architecture.front_end.channels", self.channels, 4..=128)?;
        ensure!(
            self.channels % 4 == 0,
            "architecture.front_end.channels must be a multiple of 4, got {}",
            self.channels
        );
        Ok(())
    }

    pub(super) fn get_feature_count(&self) -> i64 {
        self.channels << (STAGE_COUNT - 1)
    }
}

enum SecondConvolution {
    Standard(Layer),
    Pyramid { levels: Vec<Layer>, is_hierarchical: bool, norm: BatchNorm },
}

impl SecondConvolution {
    fn load(name: &str, convolution: Convolution, channels: i64, parameters: &mut Parameters) -> Result<Self> {
        let (level_channels, is_hierarchical) = (channels / 4, convolution == Convolution::Hierarchical);
        if convolution == Convolution::Standard {
            return Ok(Self::Standard(parameters.load_layer_with_batch_norm(name, &[channels, channels, 3, 3])?));
        }
        let mut levels = Vec::new();
        for (level, kernel_size) in PYRAMID_KERNEL_SIZES.into_iter().enumerate() {
            let input_channels = if is_hierarchical { level_channels * (1 + level.min(1) as i64) } else { channels };
            levels.push(parameters.load_layer_without_bias(
                &format!("{name}.{level}"),
                &[level_channels, input_channels, kernel_size, kernel_size],
            )?);
        }
        Ok(Self::Pyramid { levels, is_hierarchical, norm: parameters.load_batch_norm(name, channels)? })
    }

    /// `x` and the result are `[N, C, H, W]`.
    fn forward(&self, x: &Tensor) -> Tensor {
        let (levels, is_hierarchical, norm) = match self {
            Self::Standard(layer) => return layer.convolve_2d(x, 1),
            Self::Pyramid { levels, is_hierarchical, norm } => (levels, *is_hierarchical, norm),
        };
        let mut outputs: Vec<Tensor> = Vec::new();
        for (level, part) in levels.iter().zip(x.chunk(4, 1)) {
            let input = match outputs.last() {
                _ if !is_hierarchical => x.shallow_clone(),
                Some(previous_output) => Tensor::cat(&[&part, previous_output], 1),
                None => part,
            };
            outputs.push(level.convolve_2d(&input, 1));
        }
        norm.forward(&Tensor::cat(&outputs, 1))
    }
}

struct ResidualBlock {
    first: Layer,
    second: SecondConvolution,
    /// The projection shortcut of a block that downsamples by 2.
    shortcut: Option<Layer>,
}

pub(super) struct ResNet {
    stem: Layer,
    blocks: Vec<ResidualBlock>,
    activation: Activation,
}

impl ResNet {
    pub fn load(config: &ResNetConfig, parameters: &mut Parameters) -> Result<Self> {
        let stem = parameters.load_layer_with_batch_norm("stem", &[config.channels, 1, STEM_FRAMES, 7, 7])?;
        let (mut input_channels, mut blocks) = (config.channels, Vec::new());
        for index in 0..2 * STAGE_COUNT {
            let (name, channels) = (format!("resnet.{index}"), config.channels << (index / 2));
            blocks.push(ResidualBlock {
                first: parameters
                    .load_layer_with_batch_norm(&format!("{name}.first"), &[channels, input_channels, 3, 3])?,
                second: SecondConvolution::load(&format!("{name}.second"), config.convolution, channels, parameters)?,
                shortcut: (channels != input_channels)
                    .then(|| {
                        parameters
                            .load_layer_with_batch_norm(&format!("{name}.shortcut"), &[channels, input_channels, 1, 1])
                    })
                    .transpose()?,
            });
            input_channels = channels;
        }
        Ok(Self { stem, blocks, activation: config.activation })
    }
}

impl FrontEnd for ResNet {
    fn forward(&self, x: Frames, context: &mut ForwardContext) -> Frames {
        let frames = context.add_temporal_context(x, STEM_FRAMES / 2, STEM_FRAMES / 2)?;
        let activate = |mut x: Tensor| if self.activation == Activation::Relu { x.relu_() } else { x.silu() };
        let pool = |x: Tensor| max_pool(&x, 3, 2, 1);
        let x = self.stem.convolve_3d(&frames, 2, 3); // [streams * frames, C, H, W]
        // ReLU commutes with max pooling, and is cheaper after it.
        let mut x = if self.activation == Activation::Relu { activate(pool(x)) } else { pool(activate(x)) };
        for ResidualBlock { first, second, shortcut } in &self.blocks {
            let residual = second.forward(&activate(first.convolve_2d(&x, if shortcut.is_some() { 2 } else { 1 })));
            x = activate(residual + shortcut.as_ref().map_or(x.shallow_clone(), |layer| layer.convolve_2d(&x, 2)));
        }
        Some(x.mean_dim([2, 3].as_slice(), false, None).unflatten(0, [frames.size()[0], -1]))
    }
}
