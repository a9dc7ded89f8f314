//! The streaming CTC back end: optional temporal convolutions, then a linear output layer.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use super::back_end::BackEnd;
use super::forward_context::{ForwardContext, Frames};
use super::layer::Layer;
use super::output::NetworkOutput;
use super::parameters::Parameters;

/// A residual temporal convolution with three taps, `dilation` frames apart.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TemporalConfig {
    pub dilation: i64,
    /// The look-ahead of the last tap, in frames: at most `2 * dilation`.
    pub ahead: i64,
}

pub(super) struct CtcHead {
    temporal: Vec<(Layer, TemporalConfig)>,
    output: Layer,
}

impl CtcHead {
    pub fn load(
        layers: &[TemporalConfig],
        width: i64,
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Self> {
        let mut temporal = Vec::new();
        for (index, &config) in layers.iter().enumerate() {
            temporal.push((
                parameters.load_layer_with_batch_norm(&format!("temporal.{index}"), &[width, 3 * width])?,
                config,
            ));
        }
        Ok(Self { temporal, output: parameters.load_layer("output", &[token_count as i64, width])? })
    }
}

impl BackEnd for CtcHead {
    fn encode(&self, features: Frames, context: &mut ForwardContext) -> Frames {
        let mut x = features.map(|x| context.apply_dropout(x));
        for &(ref layer, TemporalConfig { dilation, ahead }) in &self.temporal {
            let span = 2 * dilation;
            x = context.add_temporal_context(x, span - ahead, ahead).map(|frames| {
                let slice_tap = |offset| frames.narrow(1, offset, frames.size()[1] - span);
                let residual = layer.apply_linear(&Tensor::cat(&[0, dilation, span].map(slice_tap), 2)).relu_();
                slice_tap(span - ahead) + context.apply_dropout(residual)
            });
        }
        x
    }

    fn compute_output(&self, encoded: &Tensor) -> NetworkOutput {
        NetworkOutput { log_probs: self.output.apply_linear(encoded).log_softmax(2, Kind::Float), attention: None }
    }
}
