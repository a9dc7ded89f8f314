//! Random distributions that the augmentations share.

use glam::Vec2;
use rand::RngExt;
use rand_pcg::Pcg64;

/// Samples uniformly from `-1.0..=1.0`.
pub fn sample_signed_uniform(rng: &mut Pcg64) -> f32 {
    rng.random_range(-1.0..=1.0)
}

pub fn sample_signed_uniform_vec2(rng: &mut Pcg64) -> Vec2 {
    Vec2::new(sample_signed_uniform(rng), sample_signed_uniform(rng))
}

/// Samples the translation of one segment of a sample, in pixels.
pub fn sample_segment_offset(strength: f32, rng: &mut Pcg64) -> Vec2 {
    sample_signed_uniform_vec2(rng) * 1.5 * strength
}
