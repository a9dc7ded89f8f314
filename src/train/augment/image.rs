//! Image augmentation for speaker independence: warping, shading, tone curves, blur and noise.

use glam::{Affine2, Vec2};
use rand::RngExt;
use rand_pcg::Pcg64;

use super::random::{sample_signed_uniform, sample_signed_uniform_vec2};
use super::tone::sample_tone_curve;
use crate::train::config::AugmentConfig;
use crate::types::CropSpec;

/// Geometric and photometric augmentation parameters, sampled once per training sample.
pub struct ImageAugmentation {
    crop: CropSpec,
    /// Each output pixel's source position, in pixels from the source's centre.
    source_coordinates: Vec<Vec2>,
    /// Each output pixel's brightness gain.
    shading_gains: Vec<f32>,
    tone_curve: [f32; 256],
    blur_weight: f32,
    noise_amplitude: f32,
}

impl ImageAugmentation {
    /// Samples the parameters. The tone curve is fitted to the grey levels of `first_frame`.
    pub fn sample(rng: &mut Pcg64, crop: CropSpec, config: &AugmentConfig, first_frame: &[u8]) -> Self {
        let (size, strength) = (crop.size, config.strength);
        let half_size = size as f32 / 2.0;
        // Normalised coordinates in -1..1, with the mouth at the origin.
        let points: Vec<_> = (0..size * size)
            .map(|index| (Vec2::new((index % size) as f32, (index / size) as f32) + 0.5) / half_size - 1.0)
            .collect();

        let zoom = (sample_signed_uniform(rng) * 0.12 * strength).exp();
        let mut scale = (sample_signed_uniform_vec2(rng) * 0.09 * strength).exp() * zoom;
        if strength > 0.0 && rng.random() {
            scale.x = -scale.x;
        }
        let affine = Affine2::from_scale_angle_translation(
            scale,
            sample_signed_uniform(rng) * 0.1 * strength,
            sample_signed_uniform_vec2(rng) * Vec2::new(0.1, config.lift) * strength,
        );
        let local_warps: Vec<_> =
            (0..5).map(|_| (GaussianBlob::sample(rng), sample_signed_uniform_vec2(rng) * 0.09 * strength)).collect();
        let to_source_position = |&point| {
            let displacement: Vec2 = local_warps.iter().map(|(blob, shift)| shift * blob.evaluate_at(point)).sum();
            affine.transform_point2(point + displacement) * half_size
        };
        let source_coordinates = points.iter().map(to_source_position).collect();

        let gradient = sample_signed_uniform_vec2(rng) * 0.25 * strength;
        let mut patches: Vec<_> =
            (0..4).map(|_| (GaussianBlob::sample(rng), sample_signed_uniform(rng) * 0.35 * strength)).collect();
        // Simulate a moustache, a beard, and lips that are darker or lighter than the skin.
        for (y, radii, probability, darkening) in [
            (-0.38, [0.6, 0.16], 0.25, 0.0..1.3),
            (0.7, [0.9, 0.35], 0.2, 0.0..1.0),
            (0.0, [0.55, 0.22], 0.4, -0.4..0.4),
        ] {
            if crop.get_channel_count() == 1 && rng.random_bool(probability) {
                let blob =
                    GaussianBlob { centre: Vec2::new(0.0, y + 0.05 * sample_signed_uniform(rng)), radii: radii.into() };
                patches.push((blob, -rng.random_range::<f32, _>(darkening) * strength));
            }
        }
        let compute_gain = |&point| {
            (gradient.dot(point) + patches.iter().map(|(blob, gain)| gain * blob.evaluate_at(point)).sum::<f32>()).exp()
        };
        let shading_gains = points.iter().map(compute_gain).collect();

        let (gamma, gain) =
            ((sample_signed_uniform(rng) * 0.6 * strength).exp(), (rng.random_range(-1.0..0.0) * strength).exp());
        let levels = match config.tone > 0.0 && rng.random_bool(0.8) {
            true => sample_tone_curve(first_frame, config.tone * strength, rng),
            false => std::array::from_fn(|level| level as f32),
        };
        let mut sample_magnitude = |probability, maximum: f32| {
            if rng.random_bool(probability) { rng.random::<f32>() * maximum * strength } else { 0.0 }
        };
        Self {
            crop,
            source_coordinates,
            shading_gains,
            tone_curve: levels.map(|level| (level / 255.0).powf(gamma) * 255.0 * gain),
            blur_weight: sample_magnitude(0.4, 0.4).min(0.4),
            noise_amplitude: sample_magnitude(0.4, 6.0 * gain),
        }
    }

    /// Renders the augmented crop from the larger `source` crop, translated by `offset` pixels.
    pub fn apply(&self, source: &[u8], source_size: usize, offset: Vec2, rng: &mut Pcg64) -> Vec<f32> {
        let mut crop = match self.crop.get_channel_count() {
            1 => self.warp::<1>(source, source_size, offset),
            _ => self.warp::<3>(source, source_size, offset),
        };
        if self.noise_amplitude > 0.0 {
            let mut noise = vec![0i8; crop.len()];
            rng.fill(&mut noise[..]);
            crop.iter_mut()
                .zip(noise)
                .for_each(|(value, noise)| *value += f32::from(noise) / 128.0 * self.noise_amplitude);
        }
        if self.blur_weight > 0.0 {
            for stride in [1, self.crop.size].map(|pixels| pixels * self.crop.get_channel_count()) {
                let unblurred = crop.clone();
                let neighbours = unblurred.iter().zip(&unblurred[2 * stride..]);
                for (value, (before, after)) in crop[stride..].iter_mut().zip(neighbours) {
                    *value += (before + after - 2.0 * *value) * self.blur_weight;
                }
            }
        }
        crop
    }

    fn warp<const CHANNELS: usize>(&self, source: &[u8], source_size: usize, offset: Vec2) -> Vec<f32> {
        let (source, _) = source.as_chunks::<CHANNELS>();
        let centre = offset + source_size as f32 / 2.0 - 0.5;
        let max_position = Vec2::splat(source_size as f32 - 1.001);
        let sample_pixel = |(&coordinate, &gain): (&Vec2, &f32)| -> [f32; CHANNELS] {
            let position = (coordinate + centre).clamp(Vec2::ZERO, max_position);
            let corner = position.as_ivec2();
            let (fraction, index) = (position - corner.as_vec2(), corner.y as usize * source_size + corner.x as usize);
            let (upper, lower) = (&source[index..index + 2], &source[index + source_size..index + source_size + 2]);
            let mut pixel = [0.0; CHANNELS];
            for (channel, value) in pixel.iter_mut().enumerate() {
                let interpolate_row = |row: &[[u8; CHANNELS]]| {
                    let left = self.tone_curve[usize::from(row[0][channel])];
                    left + (self.tone_curve[usize::from(row[1][channel])] - left) * fraction.x
                };
                let upper = interpolate_row(upper);
                *value = (upper + (interpolate_row(lower) - upper) * fraction.y) * gain;
            }
            pixel
        };
        self.source_coordinates.iter().zip(&self.shading_gains).map(sample_pixel).collect::<Vec<_>>().into_flattened()
    }
}

struct GaussianBlob {
    centre: Vec2,
    radii: Vec2,
}

impl GaussianBlob {
    fn sample(rng: &mut Pcg64) -> Self {
        Self { centre: sample_signed_uniform_vec2(rng) * 0.9, radii: sample_signed_uniform_vec2(rng) * 0.2 + 0.5 }
    }

    fn evaluate_at(&self, point: Vec2) -> f32 {
        (-((point - self.centre) / self.radii).length_squared()).exp()
    }
}
