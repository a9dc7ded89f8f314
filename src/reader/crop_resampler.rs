//! Resamples crops from any frame rate to the model's, by their timestamps.

use std::time::Duration;

/// A face that is absent for longer than this starts a new stream, and a shorter gap is interpolated.
/// MPEG program streams have timestamp gaps of 0.3 s where no frame is missing.
pub const MAX_TRACK_GAP: Duration = Duration::from_millis(420);

pub struct CropResampler {
    period: Duration,
    /// The timestamp and pixels of the last input.
    previous: Option<(Duration, Vec<u8>)>,
    next_output_time: Duration,
}

impl CropResampler {
    pub fn new(period: Duration) -> Self {
        Self { period, previous: None, next_output_time: Duration::ZERO }
    }

    /// Returns the linearly interpolated crops for the output timestamps up to `time`. The first input sets
    /// the first output timestamp, so video at the model's rate is unchanged.
    pub fn push(&mut self, time: Duration, crop: &[u8]) -> Vec<(Duration, Vec<u8>)> {
        let Some((previous_time, previous)) = &self.previous else {
            self.previous = Some((time, crop.to_vec()));
            self.next_output_time = time + self.period;
            return vec![(time, crop.to_vec())];
        };
        if time <= *previous_time {
            return Vec::new();
        }
        let mut outputs = Vec::new();
        // Containers round timestamps, so an output up to `period / 16` after `time` uses this frame.
        while self.next_output_time <= time + self.period / 16 {
            let weight =
                self.next_output_time.saturating_sub(*previous_time).div_duration_f32(time - *previous_time).min(1.0);
            outputs.push((self.next_output_time, blend_crops(previous, crop, weight)));
            self.next_output_time += self.period;
        }
        self.previous = Some((time, crop.to_vec()));
        outputs
    }
}

/// Interpolates linearly between `first`, at `weight` 0, and `second`, at `weight` 1.
pub fn blend_crops(first: &[u8], second: &[u8], weight: f32) -> Vec<u8> {
    let weight = (weight * 256.0).round() as u16;
    let blend_pixel = |(&a, &b): (&u8, &u8)| ((u16::from(a) * (256 - weight) + u16::from(b) * weight + 128) >> 8) as u8;
    first.iter().zip(second).map(blend_pixel).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_linear_ramp_is_preserved_at_any_input_rate() {
        for rate in [16, 24, 25, 30, 50, 60] {
            let mut resampler = CropResampler::new(Duration::from_millis(40));
            let frames = (0..=rate).map(|index| (Duration::from_secs(1) * index / rate, [(250 * index / rate) as u8]));
            let outputs: Vec<_> = frames.flat_map(|(time, crop)| resampler.push(time, &crop)).collect();
            assert_eq!(outputs.len(), 26, "{rate}");
            for (index, (time, crop)) in outputs.into_iter().enumerate() {
                assert_eq!(time, Duration::from_millis(40) * index as u32);
                assert!(crop[0].abs_diff(10 * index as u8) <= 1, "{rate}: {crop:?} at {time:?}");
            }
        }
    }
}
