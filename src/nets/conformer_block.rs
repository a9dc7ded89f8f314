//! The Conformer block shared by the visual and audio encoders.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::attention::{Activation, FeedForward, LayerNorm, MultiHeadAttention};
use super::forward_context::ForwardContext;
use super::layer::Layer;
use super::parameters::Parameters;
use crate::runtime::kernels::compute_relative_attention;

pub(super) struct ConformerBlockConfig {
    pub width: i64,
    pub head_count: i64,
    pub feed_forward_width: i64,
    pub kernel_size: i64,
    /// The activation of the feed-forward modules.
    pub activation: Activation,
    pub norm_epsilon: f64,
}

/// The padding mask and local attention mask of a batch.
pub(super) struct FrameMask {
    /// `[batch, frames]`: true for padding.
    padding: Option<Tensor>,
    /// The maximum distance between a query and a key, in frames.
    radius: i64,
    /// `[batch, 1, frames, frames]`: true for a key that a query does not attend to.
    attention_mask: Tensor,
}

impl FrameMask {
    /// `x` is `[batch, frames, width]`.
    pub fn new(x: &Tensor, padding: Option<Tensor>, radius: i64) -> Self {
        let indices = Tensor::arange(x.size()[1], (Kind::Int, x.device()));
        let distances = (indices.unsqueeze(1) - &indices).abs().unsqueeze(0).unsqueeze(0);
        // Padding attends to itself, since a row without any key would give NaN.
        let attention_mask = padding.iter().fold(distances.gt(radius), |attention_mask, padding| {
            attention_mask.logical_or(&padding.unsqueeze(1).unsqueeze(1).logical_and(&distances.gt(0)))
        });
        Self { padding, radius, attention_mask }
    }
}

/// Self-attention with relative positions, as in Transformer-XL.
struct RelativeAttention {
    attention: MultiHeadAttention,
    position_projection: Layer,
    content_bias: Tensor,
    position_bias: Tensor,
}

impl RelativeAttention {
    /// `x` and the result are `[batch, frames, width]`; `positions` is `[1, heads, 2 * frames, head width]`.
    fn forward(&self, x: &Tensor, positions: &Tensor, mask: Option<&FrameMask>) -> Tensor {
        let (frame_count, queries) = (x.size()[1], self.attention.project_queries(x));
        let add_bias = |bias: &Tensor| &queries + bias.unsqueeze(1).type_as(x);
        let keys_and_values = self.attention.project_keys_and_values(x);
        if let Some((isa, mask)) = self.attention.get_isa().zip(mask)
            && x.size()[0] == 1
            && mask.padding.is_none()
        {
            let [keys, values] = &keys_and_values;
            let inputs = [&add_bias(&self.content_bias), &add_bias(&self.position_bias), keys, values, positions];
            return self.attention.project_output(
                &compute_relative_attention(isa, inputs.map(|input| input.get(0)), mask.radius as usize).unsqueeze(0),
            );
        }
        let scores =
            (add_bias(&self.position_bias) / (queries.size()[3] as f64).sqrt()).matmul(&positions.transpose(2, 3));
        // Relative shift of `[batch, heads, frames, 2 * frames]`: row i needs the columns from
        // `frame_count - 1 - i` on, which a view with a row stride of one element less selects.
        let stride = 2 * frame_count - 1;
        let scores = scores
            .flatten(2, 3)
            .narrow(2, frame_count - 1, frame_count * stride)
            .unflatten(2, [frame_count, stride])
            .narrow(3, 0, frame_count);
        let scores = match mask {
            Some(mask) => scores.masked_fill(&mask.attention_mask, f64::NEG_INFINITY),
            None => scores,
        };
        self.attention.attend(&add_bias(&self.content_bias), &keys_and_values, Some(scores), false)
    }
}

pub(super) struct ConformerBlock {
    /// One LayerNorm before each of the four modules, and one after the last.
    norms: Vec<LayerNorm>,
    feed_forward: [FeedForward; 2],
    attention: RelativeAttention,
    glu_pointwise: Layer,
    depthwise: Layer,
    output_pointwise: Layer,
}

impl ConformerBlock {
    pub fn load(name: &str, config: &ConformerBlockConfig, parameters: &mut Parameters) -> Result<Self> {
        let ConformerBlockConfig { width, head_count, .. } = *config;
        let load_norm = |part| {
            Ok(LayerNorm::load(&format!("{name}.norm_{part}"), width, parameters)?.with_epsilon(config.norm_epsilon))
        };
        let norms = ["ff_macaron", "mha", "conv", "ff", "final"].into_iter().map(load_norm).collect::<Result<_>>()?;
        let mut load_feed_forward = |part| {
            let module = FeedForward::load(&format!("{name}.{part}"), width, config.feed_forward_width, parameters)?;
            anyhow::Ok(module.with_activation(config.activation))
        };
        let bias_shape = [head_count, width / head_count];
        Ok(Self {
            norms,
            feed_forward: [load_feed_forward("feed_forward_macaron")?, load_feed_forward("feed_forward")?],
            attention: RelativeAttention {
                attention: MultiHeadAttention::load(&format!("{name}.self_attn"), width, head_count, parameters)?,
                position_projection: parameters
                    .load_layer_without_bias(&format!("{name}.self_attn.linear_pos"), &[width, width])?,
                content_bias: parameters.load_fp32_tensor(&format!("{name}.self_attn.pos_bias_u"), &bias_shape, 0.0)?,
                position_bias: parameters.load_fp32_tensor(
                    &format!("{name}.self_attn.pos_bias_v"),
                    &bias_shape,
                    0.0,
                )?,
            },
            glu_pointwise: parameters.load_layer(&format!("{name}.gate"), &[2 * width, width])?,
            depthwise: parameters
                .load_layer_with_batch_norm(&format!("{name}.depthwise"), &[width, 1, 1, config.kernel_size])?,
            output_pointwise: parameters.load_layer(&format!("{name}.mix"), &[width, width])?,
        })
    }

    /// Projects the `[1, 2 * frames, width]` encoding of the offsets `frames - 1` down to `-frames`
    /// to `[1, heads, 2 * frames, head width]`.
    pub fn project_positions(&self, positional_encoding: &Tensor) -> Tensor {
        self.attention.attention.split_heads(&self.attention.position_projection.apply_linear(positional_encoding))
    }

    /// `x` and the result are `[batch, frames, width]`. `positions` comes from [`Self::project_positions`].
    pub fn forward(&self, x: Tensor, positions: &Tensor, mask: Option<&FrameMask>, context: &ForwardContext) -> Tensor {
        let x = self.feed_forward[0].forward(&self.norms[0].forward(&x), context) * 0.5 + x;
        let x = context.apply_dropout(self.attention.forward(&self.norms[1].forward(&x), positions, mask)) + x;
        let mut gated = self.glu_pointwise.apply_linear(&self.norms[2].forward(&x)).glu(2);
        if let Some(padding) = mask.and_then(|mask| mask.padding.as_ref()) {
            gated = gated.masked_fill(&padding.unsqueeze(2), 0.0);
        }
        let x = context
            .apply_dropout(self.output_pointwise.apply_linear(&self.depthwise.convolve_1d(&gated, 1).silu()))
            + x;
        self.norms[4].forward(&(self.feed_forward[1].forward(&self.norms[3].forward(&x), context) * 0.5 + x))
    }
}
