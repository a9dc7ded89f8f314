//! Rates with 95% bootstrap confidence intervals. Errors within a clip are correlated, so clips are resampled.

use rand::RngExt;
use rand_pcg::Pcg64;

const RESAMPLE_COUNT: usize = 2000;

/// A ratio of sums over clips.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateEstimate {
    pub value: f64,
    /// The lower and upper bound of the 95% confidence interval.
    pub interval: [f64; 2],
}

impl RateEstimate {
    /// Estimates the rate from each clip's `(count, total)`. The resampling is deterministic.
    pub fn from_counts(clips: &[(f64, f64)]) -> Self {
        fn compute_ratio(clips: impl Iterator<Item = (f64, f64)>) -> f64 {
            let (count, total) = clips.fold((0.0, 0.0), |sum, clip| (sum.0 + clip.0, sum.1 + clip.1));
            count / if total > 0.0 { total } else { 1.0 }
        }
        let mut rng = Pcg64::new(1, 0);
        let resample = |_| compute_ratio(clips.iter().map(|_| clips[rng.random_range(0..clips.len())]));
        let mut ratios: Vec<_> = (0..RESAMPLE_COUNT).map(resample).collect();
        ratios.sort_by(f64::total_cmp);
        let tail_count = RESAMPLE_COUNT / 40;
        Self {
            value: compute_ratio(clips.iter().copied()),
            interval: [ratios[tail_count], ratios[RESAMPLE_COUNT - 1 - tail_count]],
        }
    }

    /// Like [`from_counts`](Self::from_counts), but the interval also covers Wilson's binomial interval. Resampling
    /// one clip, or a few without errors, gives an interval of zero width.
    pub fn from_few_counts(clips: &[(f64, f64)]) -> Self {
        const Z_SQUARED: f64 = 1.96 * 1.96;
        let Self { value, interval: [low, high] } = Self::from_counts(clips);
        let (rate, total) = (value.min(1.0), clips.iter().map(|clip| clip.1).sum::<f64>());
        let centre = (rate * total + Z_SQUARED / 2.0) / (total + Z_SQUARED);
        let radius = (Z_SQUARED * (rate * (1.0 - rate) * total + Z_SQUARED / 4.0)).sqrt() / (total + Z_SQUARED);
        Self { value, interval: [low.min(centre - radius).max(0.0), high.max(centre + radius)] }
    }

    /// Estimates the rate of `clips` minus that of the same clips in `baseline`. The paired bootstrap detects
    /// differences that two overlapping intervals would hide.
    pub fn from_paired_difference(clips: &[(f64, f64)], baseline: &[(f64, f64)]) -> Self {
        Self::from_counts(
            &clips
                .iter()
                .zip(baseline)
                .map(|(clip, baseline_clip)| (clip.0 - baseline_clip.0, clip.1))
                .collect::<Vec<_>>(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_clips_without_errors_have_wilsons_interval() {
        let RateEstimate { value, interval: [low, high] } = RateEstimate::from_few_counts(&[(0.0, 5.0); 2]);
        assert!(value == 0.0 && low == 0.0 && (high - 0.2775).abs() < 1e-3, "{low} {high}");
    }

    #[test]
    fn interval_matches_the_binomial_interval_and_pairing_narrows_it() {
        let create_counts = |error_count| (0..400).map(|clip| (f64::from(clip < error_count), 1.0)).collect::<Vec<_>>();
        // 0.2 ± 1.96 √(0.2 × 0.8 / 400)
        let RateEstimate { value, interval: [low, high] } = RateEstimate::from_counts(&create_counts(80));
        assert!(value == 0.2 && (low - 0.161).abs() < 0.006 && (high - 0.239).abs() < 0.006, "{low} {high}");
        let difference = RateEstimate::from_paired_difference(&create_counts(88), &create_counts(80));
        assert!(
            difference.value == 0.02 && difference.interval[0] > 0.0 && difference.interval[1] < 0.04,
            "{difference:?}"
        );
    }
}
