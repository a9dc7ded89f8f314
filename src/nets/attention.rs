//! The modules shared by the Conformer and the Transformer decoder.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::forward_context::ForwardContext;
use super::layer::Layer;
use super::parameters::Parameters;
use crate::runtime::kernels::Isa;

pub(super) const LAYER_NORM_EPSILON: f64 = 1e-12;

pub(super) struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    epsilon: f64,
}

impl LayerNorm {
    pub fn load(name: &str, width: i64, parameters: &mut Parameters) -> Result<Self> {
        let mut load_part = |suffix, value| parameters.load_fp32_tensor(&format!("{name}.{suffix}"), &[width], value);
        Ok(Self { weight: load_part("weight", 1.0)?, bias: load_part("bias", 0.0)?, epsilon: LAYER_NORM_EPSILON })
    }

    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Normalises the last axis of `[..., width]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(self.weight.size(), Some(&self.weight), Some(&self.bias), self.epsilon, true)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Relu,
    Silu,
}

pub(super) struct FeedForward {
    layers: [Layer; 2],
    activation: Activation,
}

impl FeedForward {
    pub fn load(name: &str, width: i64, hidden_width: i64, parameters: &mut Parameters) -> Result<Self> {
        let expansion = parameters.load_layer(&format!("{name}.w_1"), &[hidden_width, width])?;
        let layers = [expansion, parameters.load_layer(&format!("{name}.w_2"), &[width, hidden_width])?];
        Ok(Self { layers, activation: Activation::Relu })
    }

    pub fn with_activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// `x` and the result are `[..., width]`.
    pub fn forward(&self, x: &Tensor, context: &ForwardContext) -> Tensor {
        let mut hidden = self.layers[0].apply_linear(x);
        let hidden = match self.activation {
            Activation::Relu => hidden.relu_(),
            Activation::Silu => hidden.silu_(),
        };
        context.apply_dropout(self.layers[1].apply_linear(&hidden))
    }
}

/// Keys and values, each `[sequences, heads, positions, head width]`.
pub(super) type KeysAndValues = [Tensor; 2];

pub(super) struct MultiHeadAttention {
    head_count: i64,
    query: Layer,
    key: Layer,
    value: Layer,
    output: Layer,
}

impl MultiHeadAttention {
    pub fn load(name: &str, width: i64, head_count: i64, parameters: &mut Parameters) -> Result<Self> {
        let mut load_projection = |part| parameters.load_layer(&format!("{name}.linear_{part}"), &[width, width]);
        Ok(Self {
            head_count,
            query: load_projection("q")?,
            key: load_projection("k")?,
            value: load_projection("v")?,
            output: load_projection("out")?,
        })
    }

    /// `[sequences, positions, width]` to `[sequences, heads, positions, head width]`.
    pub fn split_heads(&self, x: &Tensor) -> Tensor {
        x.unflatten(2, [self.head_count, -1]).transpose(1, 2)
    }

    pub fn project_queries(&self, x: &Tensor) -> Tensor {
        self.split_heads(&self.query.apply_linear(x))
    }

    pub fn project_keys_and_values(&self, x: &Tensor) -> KeysAndValues {
        [&self.key, &self.value].map(|layer| self.split_heads(&layer.apply_linear(x)))
    }

    /// The instruction set of the int8 kernels, or `None` if the layers are not quantised.
    pub fn get_isa(&self) -> Option<Isa> {
        if let Layer::Int8 { dense, .. } = &self.output { Some(dense.isa) } else { None }
    }

    /// `heads` is `[sequences, positions, width]`.
    pub fn project_output(&self, heads: &Tensor) -> Tensor {
        self.output.apply_linear(heads)
    }

    /// Maps `[sequences, heads, queries, head width]` to `[sequences, queries, width]`.
    /// `bias` is `[sequences, heads, queries, keys]`, and is added to the scaled scores.
    pub fn attend(
        &self,
        queries: &Tensor,
        [keys, values]: &KeysAndValues,
        bias: Option<Tensor>,
        is_causal: bool,
    ) -> Tensor {
        let heads = Tensor::scaled_dot_product_attention(queries, keys, values, bias, 0.0, is_causal, None, false);
        self.project_output(&heads.transpose(1, 2).flatten(2, 3))
    }
}

/// The `[1, positions, width]` sinusoidal encoding of `positions`, with sines and cosines interleaved.
/// The width, dtype and device are those of the `[_, _, width]` tensor `template`.
pub(super) fn create_positional_encoding(positions: impl Iterator<Item = i64>, template: &Tensor) -> Tensor {
    let width = template.size()[2];
    let positions = Tensor::from_slice(&positions.collect::<Vec<_>>()).to_kind(Kind::Float);
    let frequencies =
        (Tensor::arange_start_step(0, width, 2, tch::kind::FLOAT_CPU) * (-(10_000f64.ln()) / width as f64)).exp();
    let angles = positions.outer(&frequencies);
    Tensor::stack(&[angles.sin(), angles.cos()], 2)
        .view([1, -1, width])
        .to_kind(template.kind())
        .to_device(template.device())
}
