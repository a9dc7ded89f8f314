//! Augmentation along the time axis: frame dropping, time masking and mixup.

use rand::RngExt;
use rand_pcg::Pcg64;
use tch::Tensor;

use crate::reader::blend_crops;
use crate::train::config::WindowsConfig;

/// With probability `0.2 * strength`, simulates a lower source frame rate by replacing some of `frames` with
/// interpolations of their neighbours.
pub fn drop_frames(frames: &mut [Vec<u8>], strength: f32, rng: &mut Pcg64) {
    if rng.random::<f32>() >= 0.2 * strength {
        return;
    }
    let mut index = rng.random_range(1..4);
    while index + 1 < frames.len() {
        frames[index] = blend_crops(&frames[index - 1], &frames[index + 1], rng.random_range(0.2..0.8));
        index += rng.random_range(2..4);
    }
}

/// Applies time masking to `input`, `[batch, frames, ...]`, and mixes each sample with the next. Returns the mixup
/// weight of the original sample.
pub fn apply_time_mask_and_mixup(input: &mut Tensor, config: &WindowsConfig, rng: &mut Pcg64) -> f64 {
    for sample in input.unbind(0).into_iter().filter(|_| config.time_mask > 0) {
        let (length, mean) = (rng.random_range(0..=config.time_mask) as i64, sample.mean_dim(0, true, None));
        sample.narrow(0, rng.random_range(0..=sample.size()[0] - length), length).copy_(&mean);
    }
    let mixup_weight =
        rand_distr::Beta::new(config.mixup, config.mixup).map_or(1.0, |distribution| rng.sample(distribution));
    if mixup_weight < 1.0 {
        *input = input.roll(-1, 0).lerp(input, mixup_weight);
    }
    mixup_weight
}
