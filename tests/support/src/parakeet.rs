//! Parakeet models with seeded random weights, in the file layout of transformers.

use std::path::Path;

use rand::RngExt;
use rand_pcg::Pcg64;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

pub const TDT_MODEL: &str = "nvidia/parakeet-tdt-0.6b-v3";
pub const CTC_MODEL: &str = "nvidia/parakeet-ctc-0.6b";

/// Writes a transducer's JSON files: with the published dimensions if `is_full_size`, otherwise with minimal ones.
pub fn write_config(directory: &Path, is_full_size: bool) {
    let [width, layer_count, channel_count, mel_bin_count, decoder_width, text_token_count] =
        if is_full_size { [1024, 24, 256, 128, 640, 8192] } else { [64, 2, 16, 32, 32, 40] };
    let config = json!({
        "model_type": "parakeet_tdt", "vocab_size": text_token_count + 1, "blank_token_id": text_token_count,
        "decoder_hidden_size": decoder_width, "num_decoder_layers": 2, "durations": [0, 1, 2, 3, 4],
        "encoder_config": {
            "hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layer_count, "num_attention_heads": 8,
            "conv_kernel_size": 9, "num_mel_bins": mel_bin_count, "subsampling_conv_channels": channel_count, "scale_input": false,
        },
    });
    let vocabulary: serde_json::Map<_, _> = (0..text_token_count).map(|id| (format!("▁w{id}"), id.into())).collect();
    std::fs::create_dir_all(directory).unwrap();
    std::fs::write(directory.join("config.json"), config.to_string()).unwrap();
    std::fs::write(directory.join("tokenizer.json"), json!({ "model": { "vocab": vocabulary } }).to_string()).unwrap();
}

/// Writes `model.safetensors` with tensors of these names and shapes, scaled to keep activations near 1.
pub fn write_weights(directory: &Path, tensors: Vec<(String, Vec<i64>)>) {
    let mut rng = Pcg64::new(1, 0);
    let generate_values = |(name, shape): &(String, Vec<i64>)| -> Vec<u8> {
        let is_gain = shape.len() == 1 && (name.ends_with(".weight") || name.ends_with("running_var"));
        let fan_in: i64 = shape[1..].iter().product();
        let (mean, range) =
            (f32::from(u8::from(is_gain)), if shape.len() == 1 { 0.1 } else { (3.0 / fan_in as f32).sqrt() });
        (0..fan_in * shape[0]).flat_map(|_| (mean + rng.random_range(-range..range)).to_le_bytes()).collect()
    };
    let data: Vec<_> = tensors.iter().map(generate_values).collect();
    let views = tensors.iter().zip(&data).map(|((name, shape), bytes)| {
        (name, TensorView::new(Dtype::F32, shape.iter().map(|&length| length as usize).collect(), bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, &directory.join("model.safetensors")).unwrap();
}
