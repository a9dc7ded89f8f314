//! Compares the audio encoder on a device with [`Compute::EXACT`], and times it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lipread::audio::LogMel;
use lipread::compute::Compute;
use lipread::model::AudioModel;
use lipread::model::parakeet::{EncoderInput, list_published_tensors};
use lipread::types::SAMPLE_RATE;
use support::parakeet::{write_config, write_weights};

/// The limit on the RMS error, relative to the RMS of the expected output.
const MAX_RELATIVE_ERROR: f64 = 0.05;
const WINDOW_SECONDS: usize = 14;
const TIMED_CALL_COUNT: usize = 4;

fn create_input(model: &AudioModel, seconds: usize, attention_radius: i64) -> EncoderInput {
    let compute_chirp = |index: usize| (index as f32 * 0.05 * (1.0 + (index as f32 * 4e-4).sin())).sin() * 0.3;
    let samples: Vec<_> = (0..seconds * SAMPLE_RATE as usize).map(compute_chirp).collect();
    EncoderInput {
        features: LogMel::new(model.mel_bin_count).compute_features(&samples),
        attention_radius: Some(attention_radius),
    }
}

pub fn check_audio_model(compute: Compute, is_full_size: bool) -> Result<()> {
    let temp_directory = support::TempDirectory::default();
    let directory = temp_directory.join("model");
    write_config(&directory, is_full_size);
    write_weights(&directory, list_published_tensors(&directory)?);
    let load = |compute| anyhow::Ok(AudioModel::shared(directory.to_str().context("the path is not UTF-8")?, compute)?);
    // Without the kernels, a CPU takes the same path as a GPU.
    let (reference, candidate) = (load(Compute::EXACT)?, load(compute.with_kernels(false))?);

    let encode = |model: &AudioModel| {
        model.encode_windows(
            [(5, 40), (1, 40), (9, 40), (3, 10)].map(|(seconds, radius)| create_input(model, seconds, radius)).into(),
        )
    };
    for (expected, actual) in encode(&reference).iter().zip(encode(&candidate)) {
        let error = ((&actual - expected).norm() / expected.norm()).double_value(&[]);
        let token_count = candidate.search_tokens(&actual, &Default::default(), None).len();
        println!(
            "audio encoder, {} frames: differs by {:.2}%; {token_count} tokens",
            expected.size()[0],
            error * 100.0
        );
        // A NaN error fails this comparison.
        ensure!(error <= MAX_RELATIVE_ERROR, "audio encoder: relative error {error} exceeds {MAX_RELATIVE_ERROR}");
    }
    for batch_size in [1, candidate.get_batch_size()].into_iter().filter(|_| is_full_size) {
        let time_call = |_| {
            let inputs = (0..batch_size).map(|_| create_input(&candidate, WINDOW_SECONDS, 40)).collect();
            let start_time = Instant::now();
            candidate.encode_windows(inputs);
            start_time.elapsed().as_secs_f64()
        };
        let seconds: Vec<_> = (0..=TIMED_CALL_COUNT).map(time_call).collect();
        let speed = (TIMED_CALL_COUNT * batch_size * WINDOW_SECONDS) as f64 / seconds[1..].iter().sum::<f64>();
        println!(
            "audio encoder, batches of {batch_size}: {speed:.0} times real time, after a first call of {:.2} s",
            seconds[0]
        );
    }
    Ok(())
}
