//! Maps the tensors that transformers publishes to those that the networks load.

use super::config::Config;
use crate::nets::SUBSAMPLING_FACTOR;

#[derive(Clone, Copy, PartialEq)]
pub enum TensorRole {
    /// A matrix of `[outputs, inputs]`, which may be quantised.
    LinearWeight,
    /// Zero if the file does not have it.
    OptionalBias,
    DepthwiseWeight,
    Other,
}

pub struct TensorSpec {
    pub published_name: String,
    pub published_shape: Vec<i64>,
    pub name: String,
    pub role: TensorRole,
    /// Whether its first rows are indexed by token id.
    pub is_per_token: bool,
}

#[derive(Default)]
struct Layout(Vec<TensorSpec>);

impl Layout {
    fn add_tensor(&mut self, published_name: String, name: String, shape: &[i64], role: TensorRole) {
        let is_per_token = ["head.output", "head.embedding"].iter().any(|prefix| name.starts_with(prefix));
        self.0.push(TensorSpec { published_name, published_shape: shape.into(), name, role, is_per_token });
    }

    fn add_layer(&mut self, published: &str, name: &str, shape: &[i64], [weight, bias]: [TensorRole; 2]) {
        self.add_tensor(format!("{published}.weight"), format!("{name}.weight"), shape, weight);
        self.add_tensor(format!("{published}.bias"), format!("{name}.bias"), &shape[..1], bias);
    }
}

const LINEAR: [TensorRole; 2] = [TensorRole::LinearWeight, TensorRole::Other];
const LINEAR_OPTIONAL_BIAS: [TensorRole; 2] = [TensorRole::LinearWeight, TensorRole::OptionalBias];
const UNQUANTISED: [TensorRole; 2] = [TensorRole::Other; 2];

/// Every tensor of a model with this `config`. The names of the heads' tensors begin with `head.`.
pub fn list_tensors(config: &Config) -> Vec<TensorSpec> {
    let (mut layout, encoder) = (Layout::default(), &config.encoder);
    let (width, channels) = (encoder.width, encoder.subsampling_channels);
    for index in [0, 2, 3, 5, 6] {
        let (shape, roles) = if matches!(index, 3 | 6) {
            ([channels, channels, 1, 1], LINEAR)
        } else {
            ([channels, 1, 3, 3], UNQUANTISED)
        };
        layout.add_layer(
            &format!("encoder.subsampling.layers.{index}"),
            &format!("subsampling.{index}"),
            &shape,
            roles,
        );
    }
    let subsampled_width = channels * encoder.mel_bins / SUBSAMPLING_FACTOR as i64;
    layout.add_layer("encoder.subsampling.linear", "projection", &[width, subsampled_width], LINEAR);

    let (expansion_shape, contraction_shape, square_shape) =
        ([encoder.feed_forward_width, width], [width, encoder.feed_forward_width], [width, width]);
    let depthwise = [TensorRole::DepthwiseWeight, TensorRole::OptionalBias];
    let layers: [(&str, &str, &[i64], _); 17] = [
        ("norm_feed_forward1", "norm_ff_macaron", &[width], UNQUANTISED),
        ("norm_self_att", "norm_mha", &[width], UNQUANTISED),
        ("norm_conv", "norm_conv", &[width], UNQUANTISED),
        ("norm_feed_forward2", "norm_ff", &[width], UNQUANTISED),
        ("norm_out", "norm_final", &[width], UNQUANTISED),
        ("feed_forward1.linear1", "feed_forward_macaron.w_1", &expansion_shape, LINEAR_OPTIONAL_BIAS),
        ("feed_forward1.linear2", "feed_forward_macaron.w_2", &contraction_shape, LINEAR_OPTIONAL_BIAS),
        ("self_attn.q_proj", "self_attn.linear_q", &square_shape, LINEAR_OPTIONAL_BIAS),
        ("self_attn.k_proj", "self_attn.linear_k", &square_shape, LINEAR_OPTIONAL_BIAS),
        ("self_attn.v_proj", "self_attn.linear_v", &square_shape, LINEAR_OPTIONAL_BIAS),
        ("self_attn.o_proj", "self_attn.linear_out", &square_shape, LINEAR_OPTIONAL_BIAS),
        ("conv.pointwise_conv1", "gate", &[2 * width, width, 1], LINEAR_OPTIONAL_BIAS),
        ("conv.depthwise_conv", "depthwise", &[width, 1, encoder.kernel_size], depthwise),
        ("conv.norm", "depthwise.norm", &[width], UNQUANTISED),
        ("conv.pointwise_conv2", "mix", &[width, width, 1], LINEAR_OPTIONAL_BIAS),
        ("feed_forward2.linear1", "feed_forward.w_1", &expansion_shape, LINEAR_OPTIONAL_BIAS),
        ("feed_forward2.linear2", "feed_forward.w_2", &contraction_shape, LINEAR_OPTIONAL_BIAS),
    ];
    let per_head_shape = [encoder.head_count, width / encoder.head_count];
    let tensors: [(&str, &str, &[i64], _); 5] = [
        ("self_attn.relative_k_proj.weight", "self_attn.linear_pos.weight", &square_shape, TensorRole::LinearWeight),
        ("self_attn.bias_u", "self_attn.pos_bias_u", &per_head_shape, TensorRole::Other),
        ("self_attn.bias_v", "self_attn.pos_bias_v", &per_head_shape, TensorRole::Other),
        ("conv.norm.running_mean", "depthwise.norm.running_mean", &[width], TensorRole::Other),
        ("conv.norm.running_var", "depthwise.norm.running_var", &[width], TensorRole::Other),
    ];
    for index in 0..encoder.layer_count {
        for (published, name, shape, roles) in layers {
            layout.add_layer(
                &format!("encoder.layers.{index}.{published}"),
                &format!("encoder.{index}.{name}"),
                shape,
                roles,
            );
        }
        for (published, name, shape, role) in tensors {
            layout.add_tensor(
                format!("encoder.layers.{index}.{published}"),
                format!("encoder.{index}.{name}"),
                shape,
                role,
            );
        }
    }

    let Some(transducer) = &config.transducer else {
        layout.add_layer("ctc_head", "head.output", &[config.token_count, width, 1], LINEAR);
        return layout.0;
    };
    let (hidden, output_count) = (transducer.width, config.token_count + transducer.durations.len() as i64);
    layout.add_layer("encoder_projector", "head.encoder_projection", &[hidden, width], LINEAR);
    layout.add_layer("decoder.decoder_projector", "head.prediction_projection", &[hidden, hidden], LINEAR);
    layout.add_layer("joint.head", "head.output", &[output_count, hidden], LINEAR);
    let embedding = [config.token_count, hidden];
    layout.add_tensor("decoder.embedding.weight".into(), "head.embedding".into(), &embedding, TensorRole::Other);
    for (index, part) in (0..transducer.lstm_layer_count).flat_map(|index| [(index, "ih"), (index, "hh")]) {
        let shape = [4 * hidden, hidden];
        for (kind, shape, role) in [("weight", &shape[..], LINEAR[0]), ("bias", &shape[..1], LINEAR[1])] {
            layout.add_tensor(
                format!("decoder.lstm.{kind}_{part}_l{index}"),
                format!("head.lstm.{index}.{part}.{kind}"),
                shape,
                role,
            );
        }
    }
    layout.0
}
