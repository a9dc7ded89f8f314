//! The output heads of a FastConformer: CTC, and a token-and-duration transducer (TDT). Both run on
//! the CPU, like the searches.

use anyhow::Result;
use tch::{Kind, Tensor};

use super::layer::Layer;
use super::parameters::Parameters;
use crate::decode::{Emissions, Transducer};
use crate::runtime::to_floats;

/// The hyperparameters of a [`TransducerHead`].
#[derive(Clone, Debug)]
pub struct TransducerConfig {
    pub width: i64,
    pub lstm_layer_count: usize,
    /// The duration, in frames, of each duration logit. These follow the token logits.
    pub durations: Vec<usize>,
}

/// The linear CTC output layer.
pub struct AudioCtcHead(Layer);

impl AudioCtcHead {
    pub fn load(encoder_width: i64, token_count: i64, parameters: &mut Parameters) -> Result<Self> {
        Ok(Self(parameters.load_layer("head.output", &[token_count, encoder_width])?))
    }

    /// Computes the token log-probabilities of the `[frames, encoder width]` tensor `encoded`.
    pub fn compute_emissions(&self, encoded: &Tensor) -> Emissions {
        let log_probs = self.0.apply_linear(encoded).log_softmax(1, Kind::Float);
        Emissions { token_count: log_probs.size()[1] as usize, values: to_floats(&log_probs) }
    }
}

/// The LSTM prediction network and the joint network.
pub struct TransducerHead {
    encoder_projection: Layer,
    embedding: Tensor,
    /// Each LSTM layer's input and recurrent projections.
    lstm: Vec<[Layer; 2]>,
    prediction_projection: Layer,
    output: Layer,
    durations: Vec<usize>,
}

impl TransducerHead {
    pub fn load(
        config: &TransducerConfig,
        encoder_width: i64,
        token_count: i64,
        parameters: &mut Parameters,
    ) -> Result<Self> {
        let width = config.width;
        let load_lstm = |index| {
            let mut load = |part| parameters.load_layer(&format!("head.lstm.{index}.{part}"), &[4 * width, width]);
            Ok([load("ih")?, load("hh")?])
        };
        Ok(Self {
            lstm: (0..config.lstm_layer_count).map(load_lstm).collect::<Result<_>>()?,
            encoder_projection: parameters.load_layer("head.encoder_projection", &[width, encoder_width])?,
            embedding: parameters.load_fp32_tensor("head.embedding", &[token_count, width], 0.0)?,
            prediction_projection: parameters.load_layer("head.prediction_projection", &[width, width])?,
            output: parameters.load_layer("head.output", &[token_count + config.durations.len() as i64, width])?,
            durations: config.durations.clone(),
        })
    }

    /// Returns the transducer that a search runs over the `[frames, encoder width]` tensor `encoded`.
    pub fn bind_encoder_output(&self, encoded: &Tensor) -> impl Transducer {
        BoundTransducer { head: self, projected: self.encoder_projection.apply_linear(encoded) }
    }
}

struct BoundTransducer<'a> {
    head: &'a TransducerHead,
    /// The projected encoder output: `[frames, width]`.
    projected: Tensor,
}

struct PredictionState {
    /// Each LSTM layer's hidden state and cell state, both `[1, width]`.
    layers: Vec<[Tensor; 2]>,
    /// The projected output of the prediction network: `[1, width]`.
    projected: Tensor,
}

impl Transducer for BoundTransducer<'_> {
    type State = PredictionState;

    fn predict_state(&self, state: Option<&PredictionState>, token: usize) -> PredictionState {
        let (mut x, mut layers) = (self.head.embedding.narrow(0, token as i64, 1), Vec::new());
        let initial = [x.zeros_like(), x.zeros_like()];
        for (index, [input, recurrent]) in self.head.lstm.iter().enumerate() {
            let [hidden, cell] = state.map_or(&initial, |state| &state.layers[index]);
            // The input, forget, cell and output gates.
            let gates = (input.apply_linear(&x) + recurrent.apply_linear(hidden)).chunk(4, 1);
            let cell = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
            x = gates[3].sigmoid() * cell.tanh();
            layers.push([x.shallow_clone(), cell]);
        }
        PredictionState { layers, projected: self.head.prediction_projection.apply_linear(&x) }
    }

    fn compute_joint(&self, frame: usize, state: &PredictionState) -> (Vec<f32>, usize) {
        let logits =
            self.head.output.apply_linear(&(self.projected.narrow(0, frame as i64, 1) + &state.projected).relu_());
        let token_count = self.head.embedding.size()[0];
        let duration_index = logits.slice(1, token_count, None, 1).argmax(None, false).int64_value(&[]);
        let log_probs = logits.narrow(1, 0, token_count).log_softmax(1, Kind::Float);
        (to_floats(&log_probs), self.head.durations[duration_index as usize])
    }
}
