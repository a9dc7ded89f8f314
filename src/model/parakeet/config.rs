//! The JSON files of a Parakeet model, as transformers publishes them.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files;
use crate::nets::{FastConformerConfig, SUBSAMPLING_FACTOR, TransducerConfig};
use crate::types::validate_range;
use crate::types::{FFT_SIZE, HOP_SAMPLES, PRE_EMPHASIS, SAMPLE_RATE, WINDOW_SAMPLES};

pub const CONFIG_FILE: &str = "config.json";
/// A model has one of these. The first holds the settings under `feature_extractor`.
pub const FEATURE_FILES: [&str; 2] = ["processor_config.json", "preprocessor_config.json"];

pub struct Config {
    pub encoder: FastConformerConfig,
    /// `None` for a CTC head.
    pub transducer: Option<TransducerConfig>,
    /// Includes the blank, which is last.
    pub token_count: i64,
}

#[derive(Deserialize)]
struct PublishedEncoder {
    num_mel_bins: i64,
    subsampling_conv_channels: i64,
    hidden_size: i64,
    num_attention_heads: i64,
    intermediate_size: i64,
    conv_kernel_size: i64,
    num_hidden_layers: i64,
    scale_input: bool,
}

#[derive(Deserialize)]
struct PublishedTransducer {
    decoder_hidden_size: i64,
    num_decoder_layers: i64,
    durations: Vec<u8>,
}

/// Fails if `object` has a key of `expected` with another value.
fn validate_fixed_values(object: &Value, expected: Value) -> Result<()> {
    for (key, expected) in expected.as_object().into_iter().flatten() {
        let value = object.get(key).unwrap_or(expected);
        ensure!(value == expected, "{key} is {value}, but only {expected} is supported");
    }
    Ok(())
}

fn parse_json_file<T>(path: &Path, parse: impl FnOnce(Value) -> Result<T>) -> Result<T> {
    let value = serde_json::from_str(&files::read_text(path)?).map_err(Into::into);
    value.and_then(parse).with_context(|| path.display().to_string())
}

impl Config {
    pub fn load(directory: &Path) -> Result<Self> {
        let config = parse_json_file(&directory.join(CONFIG_FILE), Self::parse)?;
        // Via decimal text: widening the f32 constant would not equal the f64 that the file parses to.
        let pre_emphasis: f64 = PRE_EMPHASIS.to_string().parse()?;
        let expected = json!({
            "sampling_rate": SAMPLE_RATE, "hop_length": HOP_SAMPLES, "n_fft": FFT_SIZE, "win_length": WINDOW_SAMPLES,
            "preemphasis": pre_emphasis, "feature_size": config.encoder.mel_bins,
        });
        for path in FEATURE_FILES.iter().map(|name| directory.join(name)).filter(|path| path.exists()) {
            parse_json_file(&path, |json| {
                validate_fixed_values(json.get("feature_extractor").unwrap_or(&json), expected.clone())
            })?;
        }
        Ok(config)
    }

    pub fn parse(json: Value) -> Result<Self> {
        let (blank_key, transducer) = match json["model_type"].as_str() {
            Some("parakeet_ctc") => ("pad_token_id", None),
            Some("parakeet_tdt") => {
                let published = PublishedTransducer::deserialize(&json)?;
                require_in_range("the length of durations", published.durations.len() as i64, 1..=32)?;
                let config = TransducerConfig {
                    width: require_in_range("decoder_hidden_size", published.decoder_hidden_size, 1..=4096)?,
                    lstm_layer_count: require_in_range("num_decoder_layers", published.num_decoder_layers, 1..=8)?
                        as usize,
                    durations: published.durations.into_iter().map(usize::from).collect(),
                };
                ("blank_token_id", Some(config))
            }
            _ => bail!("model_type is {}, but only parakeet_tdt and parakeet_ctc are supported", json["model_type"]),
        };
        let token_count = require_in_range("vocab_size", json["vocab_size"].as_i64().unwrap_or_default(), 1..=100_000)?;
        validate_fixed_values(&json, json!({ blank_key: token_count - 1, "hidden_act": "relu" }))?;

        let published = PublishedEncoder::deserialize(&json["encoder_config"]).context("encoder_config")?;
        let encoder = FastConformerConfig {
            mel_bins: require_in_range("num_mel_bins", published.num_mel_bins, 1..=256)?,
            subsampling_channels: require_in_range(
                "subsampling_conv_channels",
                published.subsampling_conv_channels,
                1..=1024,
            )?,
            width: require_in_range("hidden_size", published.hidden_size, 1..=4096)?,
            head_count: require_in_range("num_attention_heads", published.num_attention_heads, 1..=64)?,
            feed_forward_width: require_in_range("intermediate_size", published.intermediate_size, 1..=16384)?,
            kernel_size: require_in_range("conv_kernel_size", published.conv_kernel_size, 1..=127)?,
            layer_count: require_in_range("num_hidden_layers", published.num_hidden_layers, 1..=64)? as usize,
            scales_input: published.scale_input,
        };
        let FastConformerConfig { width, head_count, kernel_size, mel_bins, .. } = encoder;
        ensure!(
            width % (2 * head_count) == 0,
            "hidden_size {width} is not a multiple of twice num_attention_heads {head_count}"
        );
        ensure!(kernel_size % 2 == 1, "conv_kernel_size must be odd, got {kernel_size}");
        ensure!(mel_bins % SUBSAMPLING_FACTOR as i64 == 0, "num_mel_bins must be a multiple of 8, got {mel_bins}");
        let expected = json!({
            "hidden_act": "silu", "subsampler_hidden_act": "relu", "num_key_value_heads": head_count,
            "subsampling_factor": SUBSAMPLING_FACTOR, "subsampling_conv_kernel_size": 3, "subsampling_conv_stride": 2,
        });
        validate_fixed_values(&json["encoder_config"], expected)?;
        Ok(Self { encoder, transducer, token_count })
    }
}

/// Returns `value` if it is in `range`.
fn require_in_range(key: &str, value: i64, range: std::ops::RangeInclusive<i64>) -> Result<i64> {
    validate_range(key, value, range).and(Ok(value))
}
