//! Skin tone augmentation: varies the relative brightness of skin, lips and teeth.

use rand::RngExt;
use rand_pcg::Pcg64;

use super::random::sample_signed_uniform;

/// Samples a monotonically increasing tone curve that preserves the mean level of `image`. Its log slope varies
/// within `±magnitude` over the levels of `image`.
pub fn sample_tone_curve(image: &[u8], magnitude: f32, rng: &mut Pcg64) -> [f32; 256] {
    let compute_mean =
        |term: &dyn Fn(f32) -> f32| image.iter().map(|&level| term(level.into())).sum::<f32>() / image.len() as f32;
    let mean = compute_mean(&|level| level);
    let deviation = compute_mean(&|level| (level - mean).powi(2)).sqrt() + 2.0;
    let (log_slopes, mut output_level) = ([(); 7].map(|()| sample_signed_uniform(rng) * magnitude), 0.0);
    let curve: [f32; 256] = std::array::from_fn(|level| {
        let position = ((level as f32 - mean) / deviation + 3.0).clamp(0.0, 5.999);
        let [below, above] = [0, 1].map(|next| log_slopes[position as usize + next]);
        output_level += (below + (above - below) * position.fract()).exp();
        output_level
    });
    curve.map(|output_level| output_level * mean / curve[mean as usize])
}

/// A colour-to-grey conversion that darkens skin relative to teeth, and darkens or lightens lips relative to skin.
/// The gain depends only on each pixel's colour, so it follows the lips as they move.
pub struct Tint {
    warmth: f32,
    redness: f32,
    /// The offset that makes the mean log gain of the first frame zero.
    offset: f32,
}

impl Tint {
    pub fn sample(first_frame: &[u8], rng: &mut Pcg64) -> Self {
        let tint = Self { warmth: rng.random_range(-3.0..0.9), redness: 3.0 * sample_signed_uniform(rng), offset: 0.0 };
        let (pixels, _) = first_frame.as_chunks();
        Self {
            offset: -pixels.iter().map(|pixel| tint.compute_luma_and_log_gain(pixel).1).sum::<f32>()
                / pixels.len() as f32,
            ..tint
        }
    }

    fn compute_luma_and_log_gain(&self, pixel: &[u8; 3]) -> (f32, f32) {
        let [red, green, blue] = pixel.map(f32::from);
        let luma = 0.299 * red + 0.587 * green + 0.114 * blue;
        let colour = self.warmth * (red - blue) + self.redness * (red - 1.6 * green + 0.6 * blue);
        (luma, colour / (luma + 30.0) + self.offset)
    }

    pub fn to_grey(&self, rgb: &[u8]) -> Vec<u8> {
        let convert_pixel = |pixel| {
            let (luma, log_gain) = self.compute_luma_and_log_gain(pixel);
            // (1 + x/4)^4 approximates exp(x) and is much faster. The factor 0.7 leaves headroom for brighter
            // teeth.
            crate::runtime::kernels::to_byte(0.7 * luma * (1.0 + log_gain.clamp(-1.5, 1.0) / 4.0).powi(4))
        };
        rgb.as_chunks().0.iter().map(convert_pixel).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tone_curve_is_monotonic_and_preserves_the_mean_level() {
        for seed in 0..20 {
            let curve = sample_tone_curve(&[60, 100, 140], 0.7, &mut Pcg64::new(seed, 0));
            assert!(curve.is_sorted() && (curve[100] - 100.0).abs() < 1e-3, "{curve:?}");
        }
    }

    #[test]
    fn tint_varies_the_brightness_ratio_of_teeth_to_skin() {
        let skin_and_teeth = [190, 130, 100, 160, 150, 145];
        let compute_ratio = |seed| {
            let grey = Tint::sample(&skin_and_teeth, &mut Pcg64::new(seed, 0)).to_grey(&skin_and_teeth);
            f32::from(grey[1]) / f32::from(grey[0])
        };
        assert!((0..50).any(|seed| compute_ratio(seed) > 2.5) && (0..50).any(|seed| compute_ratio(seed) < 1.0));
    }
}
