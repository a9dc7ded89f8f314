//! The FastConformer encoder: convolutional subsampling by eight, then Conformer blocks.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::attention::{Activation, create_positional_encoding};
use super::conformer_block::{ConformerBlock, ConformerBlockConfig, FrameMask};
use super::forward_context::ForwardContext;
use super::layer::Layer;
use super::parameters::Parameters;
use crate::runtime::{Compute, to_channels_last};

pub const SUBSAMPLING_FACTOR: usize = 8;
/// The maximum input length, in output frames (24 s).
pub const MAX_ENCODER_FRAMES: i64 = 300;
const SUBSAMPLING_CHUNK_FRAMES: i64 = 12;
const NORM_EPSILON: f64 = 1e-5;

/// The hyperparameters of a [`FastConformer`].
#[derive(Clone, Debug)]
pub struct FastConformerConfig {
    pub mel_bins: i64,
    pub subsampling_channels: i64,
    pub width: i64,
    pub head_count: i64,
    pub feed_forward_width: i64,
    pub kernel_size: i64,
    pub layer_count: usize,
    /// Whether the input of the first block is multiplied by `sqrt(width)`.
    pub scales_input: bool,
}

/// Halves the frame and bin counts: a 3x3 depthwise convolution with stride 2, a pointwise
/// convolution (except in the first stage), and a ReLU.
struct SubsamplingStage {
    weight: Tensor,
    bias: Tensor,
    pointwise: Option<Layer>,
}

impl SubsamplingStage {
    fn load(index: usize, channels: i64, parameters: &mut Parameters) -> Result<Self> {
        let weight = parameters.load_fp32_tensor(&format!("subsampling.{index}.weight"), &[channels, 1, 3, 3], 0.0)?;
        let bias = parameters.load_fp32_tensor(&format!("subsampling.{index}.bias"), &[channels], 0.0)?;
        let pointwise =
            (index > 0).then(|| parameters.load_layer(&format!("subsampling.{}", index + 1), &[channels; 2]));
        let [weight, bias] = [to_channels_last(&weight), bias].map(|tensor| parameters.compute.to_device(&tensor));
        Ok(Self { weight, bias, pointwise: pointwise.transpose()? })
    }

    /// `[batch, frames, bins, channels]` to `[batch, frames / 2, bins / 2, channels]`.
    fn forward(&self, x: &Tensor) -> Tensor {
        let maps = x.movedim(3, 1).conv2d(&self.weight, Some(&self.bias), [2; 2], [1; 2], [1; 2], x.size()[3]);
        let x = maps.movedim(1, 3);
        self.pointwise.iter().fold(x, |x, layer| layer.apply_linear(&x)).relu_()
    }
}

pub struct FastConformer {
    subsampling: Vec<SubsamplingStage>,
    projection: Layer,
    input_scale: f64,
    /// Each block, with its projected positions: `[1, heads, 2 * MAX_ENCODER_FRAMES, head width]`.
    blocks: Vec<(ConformerBlock, Tensor)>,
    compute: Compute,
}

/// `[batch, frames]`: true for the frames past each of `lengths`, or `None` if there are none.
fn create_padding_mask(lengths: &[i64], frame_count: i64, compute: Compute) -> Option<Tensor> {
    lengths.iter().any(|&length| length < frame_count).then(|| {
        let indices = Tensor::arange(frame_count, tch::kind::INT64_CPU);
        indices.ge_tensor(&Tensor::from_slice(lengths).unsqueeze(1)).to_device(compute.device)
    })
}

impl FastConformer {
    pub fn load(config: &FastConformerConfig, parameters: &mut Parameters) -> Result<Self> {
        let FastConformerConfig {
            width,
            head_count,
            feed_forward_width,
            kernel_size,
            subsampling_channels: channels,
            ..
        } = *config;
        let load_stage = |index| SubsamplingStage::load(index, channels, parameters);
        let subsampling = [0, 2, 5].into_iter().map(load_stage).collect::<Result<_>>()?;
        let projection =
            parameters.load_layer("projection", &[width, channels * config.mel_bins / SUBSAMPLING_FACTOR as i64])?;
        let compute = parameters.compute;
        let template = Tensor::empty([1, 1, width], (compute.kind, compute.device));
        let positions = create_positional_encoding((-MAX_ENCODER_FRAMES..MAX_ENCODER_FRAMES).rev(), &template);
        let block_config = ConformerBlockConfig {
            width,
            head_count,
            feed_forward_width,
            kernel_size,
            activation: Activation::Silu,
            norm_epsilon: NORM_EPSILON,
        };
        let load_block = |index| {
            let block = ConformerBlock::load(&format!("encoder.{index}"), &block_config, parameters)?;
            // The offset axis is stored innermost, which is the attention kernel's layout.
            let projected = block.project_positions(&positions).transpose(2, 3).contiguous().transpose(2, 3);
            Ok((block, projected))
        };
        Ok(Self {
            subsampling,
            projection,
            input_scale: if config.scales_input { (width as f64).sqrt() } else { 1.0 },
            blocks: (0..config.layer_count).map(load_block).collect::<Result<_>>()?,
            compute,
        })
    }

    /// Maps `[batch, frames, mel_bins]` to `[batch, frames / 8, channels * mel_bins / 8]` and its padding mask.
    fn subsample(&self, features: &Tensor, lengths: &[i64]) -> (Tensor, Option<Tensor>) {
        let (mut x, mut lengths) = (self.compute.to_device(features).unsqueeze(3), lengths.to_vec());
        let mut padding = None;
        for stage in &self.subsampling {
            x = stage.forward(&x);
            lengths.iter_mut().for_each(|length| *length = (*length + 1) / 2);
            padding = create_padding_mask(&lengths, x.size()[1], self.compute);
            if let Some(padding) = &padding {
                x = x.masked_fill_(&padding.unsqueeze(2).unsqueeze(3), 0.0);
            }
        }
        (x.transpose(2, 3).flatten(2, 3), padding)
    }

    /// Like [`subsample`](Self::subsample) without padding, in chunks whose maps stay in the CPU's cache.
    fn subsample_in_chunks(&self, features: &Tensor) -> Tensor {
        let factor = SUBSAMPLING_FACTOR as i64;
        let subsample_chunk = |start: i64| {
            // An output frame also depends on the input of the frame before it.
            let context = i64::from(start > 0);
            let chunk = features.slice(1, start - context * factor, start + SUBSAMPLING_CHUNK_FRAMES * factor, 1);
            self.subsample(&chunk, &[chunk.size()[1]]).0.slice(1, context, None, 1)
        };
        let starts = (0..features.size()[1]).step_by((SUBSAMPLING_CHUNK_FRAMES * factor) as usize);
        Tensor::cat(&starts.map(subsample_chunk).collect::<Vec<_>>(), 1)
    }

    /// From `[batch, frames, mel_bins]`, zero-padded past `lengths`, to `[batch, frames / 8, width]`.
    /// The output is independent of the padding. Attention spans `attention_radius` output frames in each direction.
    #[tracing::instrument(name = "encode", level = "debug", skip_all)]
    pub fn encode(&self, features: &Tensor, lengths: &[i64], attention_radius: i64) -> Tensor {
        let (x, padding) = match !self.compute.device.is_cuda() && lengths == [features.size()[1]] {
            true => (self.subsample_in_chunks(features), None),
            false => self.subsample(features, lengths),
        };
        let x = self.projection.apply_linear(&x) * self.input_scale;
        let (frame_count, context) = (x.size()[1], ForwardContext::for_full_sequence(0.0));
        let mask = FrameMask::new(&x, padding, attention_radius);
        let forward_block = |x, (block, positions): &(ConformerBlock, Tensor)| {
            let positions = positions.narrow(2, MAX_ENCODER_FRAMES - frame_count, 2 * frame_count);
            block.forward(x, &positions, Some(&mask), &context)
        };
        self.blocks.iter().fold(x, forward_block).to_kind(Kind::Float)
    }
}
