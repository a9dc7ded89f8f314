//! The sample rate and STFT parameters that every audio model uses.

use std::time::Duration;

/// The FFT length, in samples.
pub const FFT_SIZE: usize = 512;
/// The length of the analysis window: 25 ms.
pub const WINDOW_SAMPLES: usize = 400;
/// The hop between analysis windows: 10 ms.
pub const HOP_SAMPLES: usize = 160;
/// The coefficient of the pre-emphasis filter.
pub const PRE_EMPHASIS: f32 = 0.97;
/// The sample rate of every audio model, in hertz.
pub const SAMPLE_RATE: u32 = 16_000;
const NANOSECONDS_PER_SAMPLE: u64 = 1_000_000_000 / SAMPLE_RATE as u64;

/// The duration of `sample_count` samples at [`SAMPLE_RATE`].
pub const fn samples_to_duration(sample_count: usize) -> Duration {
    Duration::from_nanos(sample_count as u64 * NANOSECONDS_PER_SAMPLE)
}

/// The number of samples in `duration` at [`SAMPLE_RATE`], rounded down.
pub const fn duration_to_samples(duration: Duration) -> usize {
    (duration.as_nanos() / NANOSECONDS_PER_SAMPLE as u128) as usize
}
