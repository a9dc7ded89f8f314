//! Loading and running Parakeet models.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use lipread::Error;
use lipread::audio::LogMel;
use lipread::compute::Compute;
use lipread::model::AudioModel;
use lipread::model::parakeet::{EncoderInput, list_published_tensors};
use support::TempDirectory;
use support::audio::{decode_audio, get_spoken_sample_path};
use support::commands::{create_command, get_build_directory, run_expecting_failure, run_successfully};
use support::parakeet::{CTC_MODEL, TDT_MODEL, write_config, write_weights};
use tch::Tensor;

use crate::assert_contains;

pub fn write_tiny_model(directory: PathBuf) -> PathBuf {
    write_config(&directory, false);
    write_weights(&directory, list_published_tensors(&directory).unwrap());
    directory
}

fn load_model(directory: &Path, compute: Compute) -> lipread::Result<std::sync::Arc<AudioModel>> {
    AudioModel::shared(directory.to_str().unwrap(), compute)
}

/// The largest difference, relative to the largest expected value, must be within `tolerance`. NaN fails.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.size(), expected.size());
    let error = ((actual - expected).abs().max() / expected.abs().max()).double_value(&[]);
    assert!(error <= tolerance, "the relative error is {error}");
}

#[support::requires(audio_models)]
#[test]
fn features_encoder_and_tokens_match_transformers() {
    let path = support::get_repository_root().join("tests/models/parakeet-reference.safetensors");
    let reference: HashMap<_, _> = Tensor::read_safetensors(path).unwrap().into_iter().collect();
    let samples = Vec::<f32>::try_from(&reference["samples"]).unwrap();
    for (head, id) in [("tdt", TDT_MODEL), ("ctc", CTC_MODEL)] {
        let get_expected = |name: &str| &reference[&format!("{head}.{name}")];
        let model = AudioModel::shared(id, Compute::EXACT).unwrap();
        let features = LogMel::new(model.mel_bin_count).compute_features(&samples);
        assert_close(&features, get_expected("features"), 1e-3);
        let encoded = model.encode_windows(vec![EncoderInput { features, attention_radius: None }]).remove(0);
        assert_close(&encoded, get_expected("encoded"), 1e-3);
        let tokens = model.search_tokens(&encoded, &Default::default(), None);
        let published_ids: Vec<_> = tokens.iter().map(|token| token.token as i64 - 1).collect();
        assert!(published_ids.len() > 6);
        assert_eq!(published_ids, Vec::<i64>::try_from(get_expected("tokens")).unwrap());
    }
}

#[test]
fn padded_batches_and_int8_kernels_agree_with_single_windows_in_fp32() {
    // A fixed path, so that every run replaces one entry of the int8 cache.
    let directory = write_tiny_model(Path::new(env!("CARGO_TARGET_TMPDIR")).join("tiny-parakeet"));
    let samples = decode_audio(&get_spoken_sample_path());
    let encode = |compute| {
        let model = load_model(&directory, compute).unwrap();
        let windows =
            [(90_000, None), (1100, None), (33_333, None), (70_001, Some(5)), (20_000, Some(5)), (150_000, Some(40))];
        let create_input = |(length, attention_radius): (usize, _)| EncoderInput {
            features: LogMel::new(model.mel_bin_count).compute_features(&samples[8000..][..length]),
            attention_radius,
        };
        model.encode_windows(windows.map(create_input).into())
    };
    let expected = encode(Compute::EXACT);
    for (compute, tolerance) in [(Compute::EXACT.with_batching(true), 1e-4), (Compute::EXACT.with_kernels(true), 0.08)]
    {
        encode(compute).iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected, tolerance));
    }
}

#[test]
fn invalid_model_error_names_the_file_and_the_cause() {
    let temp_directory = TempDirectory::default();
    let replace_text = |from: &'static str, to: &'static str| {
        move |bytes: Vec<u8>| String::from_utf8(bytes).unwrap().replacen(from, to, 1).into_bytes()
    };
    let insert_nan = |mut bytes: Vec<u8>| {
        let length = bytes.len();
        bytes[length - 4..].copy_from_slice(&f32::NAN.to_le_bytes());
        bytes
    };
    type Corruption<'a> = &'a dyn Fn(Vec<u8>) -> Vec<u8>;
    let cases: [(&str, Corruption, &str); 10] = [
        ("model.safetensors", &|bytes| bytes[..bytes.len() / 2].to_vec(), "model.safetensors: the file is truncated"),
        ("model.safetensors", &|_| b"version https://git-lfs.github.com/spec/v1".to_vec(), "not a safetensors file"),
        ("model.safetensors", &insert_nan, "contains NaN"),
        ("config.json", &replace_text("parakeet_tdt", "whisper"), "config.json: model_type is \"whisper\""),
        ("config.json", &replace_text("\"hidden_size\":64", "\"hidden_size\":128"), "but config.json implies"),
        ("config.json", &replace_text("layers\":2,\"num_mel", "layers\":1,\"num_mel"), "is not part of the network"),
        ("config.json", &replace_text("heads\":8", "heads\":0"), "num_attention_heads must be in 1..=64, got 0"),
        ("config.json", &|bytes| bytes[..20].to_vec(), "config.json: EOF"),
        ("tokenizer.json", &replace_text("\"▁w0\":0,", ""), "tokenizer.json: the vocabulary has 39 tokens"),
        ("preprocessor_config.json", &|_| br#"{"sampling_rate": 8000}"#.to_vec(), "sampling_rate is 8000"),
    ];
    for (index, (name, corrupt, cause)) in cases.into_iter().enumerate() {
        let path = write_tiny_model(temp_directory.join(&index.to_string())).join(name);
        std::fs::write(&path, corrupt(std::fs::read(&path).unwrap_or_default())).unwrap();
        let error = load_model(path.parent().unwrap(), Compute::EXACT).err().expect(cause);
        assert!(matches!(error, Error::InvalidModel { .. }), "{error}");
        assert_contains(error, cause);
    }
    assert_contains(load_model(&temp_directory.join(""), Compute::EXACT).err().unwrap(), "config.json");
    assert!(matches!(AudioModel::shared("nobody/nothing", Compute::EXACT), Err(Error::ModelNotDownloaded { .. })));
    assert!(matches!(AudioModel::shared("./missing", Compute::EXACT), Err(Error::InvalidSetting { .. })));
}

#[test]
fn pre_emphasis_must_equal_the_published_value() {
    let temp_directory = TempDirectory::default();
    write_config(&temp_directory.join("tiny"), false);
    let list_tensors = |coefficient: &str| {
        temp_directory.write("tiny/preprocessor_config.json", format!(r#"{{"preemphasis": {coefficient}}}"#));
        list_published_tensors(&temp_directory.join("tiny"))
    };
    list_tensors("0.97").unwrap();
    assert_contains(list_tensors("0.95").unwrap_err(), "preemphasis is 0.95, but only 0.97 is supported");
}

#[test]
fn int8_cache_is_reused_unless_stale_or_corrupt() {
    let temp_directory = TempDirectory::default();
    let directory = write_tiny_model(temp_directory.join("tiny"));
    let create_download_command = |cache: &str| {
        let mut download = create_command(get_build_directory().join("lipread-train"));
        download
            .arg("download")
            .arg(&directory)
            .env("XDG_CACHE_HOME", temp_directory.join(cache))
            .env("CUDA_VISIBLE_DEVICES", "");
        download
    };
    let run_and_detect_conversion = || {
        let result = create_download_command("cache").output().unwrap();
        assert!(result.status.success());
        String::from_utf8_lossy(&result.stderr).contains("Converting")
    };
    assert_eq!([run_and_detect_conversion(), run_and_detect_conversion()], [true, false]);
    let cached = lipread::files::walk_directory(&temp_directory.join("cache")).next().unwrap().unwrap();
    std::fs::File::options().write(true).open(&cached).unwrap().set_len(50_000).unwrap();
    assert_eq!([run_and_detect_conversion(), run_and_detect_conversion()], [true, false]);
    write_tiny_model(directory.clone());
    assert!(run_and_detect_conversion());
    assert_eq!(lipread::files::walk_directory(&temp_directory.join("cache")).count(), 1);

    temp_directory.write("read-only", "");
    assert!(run_successfully(&mut create_download_command("read-only")).contains("is ready"));
    std::fs::remove_file(directory.join("tokenizer.json")).unwrap();
    assert_contains(run_expecting_failure(&mut create_download_command("cache")), "tokenizer.json");
}
