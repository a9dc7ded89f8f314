//! Dynamic quantisation to bytes, with a scale per map, so that no result depends on the batch or chunk.

use crate::runtime::kernels::vectorised;

/// Affine quantisation: `value = scale * (byte - zero_point)`.
#[derive(Clone, Copy)]
pub struct QuantisationParameters {
    pub scale: f32,
    pub zero_point: f32,
}

/// Quantises `[frame_count, pixels, channels]` values into `bytes` as `[pixels, frame_count * channels]`,
/// with each pixel padded to whole words.
pub fn quantise_frames(
    frames: &[f32],
    frame_count: usize,
    channels: usize,
    bytes: &mut [u8],
    scratch: &mut Vec<u8>,
) -> QuantisationParameters {
    let (low, high) = compute_range(frames);
    let scale = ((high - low) / 255.0).max(1e-20);
    let parameters = QuantisationParameters { scale, zero_point: (-low / scale).round() };
    let pixel_count = frames.len() / frame_count / channels;
    if bytes.len() == frames.len() && frame_count == 1 {
        quantise_values(frames, parameters, bytes);
        return parameters;
    }
    // Up to 4 channels are copied as one word. The excess bytes are overwritten, or multiplied by zero weights.
    let pixel_stride = bytes.len() / pixel_count;
    scratch.resize(frames.len() + 4, 0);
    quantise_values(frames, parameters, scratch);
    for frame in 0..frame_count {
        let (source, offset) = (&scratch[frame * pixel_count * channels..], frame * channels);
        let targets = bytes.chunks_exact_mut(pixel_stride).enumerate();
        match channels {
            1 => targets.zip(source).for_each(|((_, pixel), &byte)| pixel[offset] = byte),
            ..=4 if offset + 4 <= pixel_stride => targets
                .for_each(|(index, pixel)| pixel[offset..offset + 4].copy_from_slice(&source[index * channels..][..4])),
            _ => targets.for_each(|(index, pixel)| {
                pixel[offset..offset + channels].copy_from_slice(&source[index * channels..][..channels])
            }),
        }
    }
    parameters
}

/// Rounds and saturates `value` in a form that vectorises: adding 2^23 moves the integer into the lowest bits.
#[inline(always)]
pub fn to_byte(value: f32) -> u8 {
    (value.clamp(0.0, 255.0) + 8_388_608.0).to_bits() as u8
}

vectorised! {
    /// The minimum and maximum of `values` and zero.
    fn compute_range(values: &[f32]) -> (f32, f32) {
        // A float's bit pattern increases with its magnitude, and integer maxima vectorise.
        let (mut positive, mut negative) = (0i32, 0u32);
        for value in values {
            (positive, negative) = (positive.max(value.to_bits() as i32), negative.max(value.to_bits()));
        }
        (f32::from_bits(negative).min(0.0), f32::from_bits(positive as u32))
    }
}

vectorised! {
    fn quantise_values(values: &[f32], parameters: QuantisationParameters, bytes: &mut [u8]) {
        let inverse_scale = parameters.scale.recip();
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = to_byte(value * inverse_scale + parameters.zero_point);
        }
    }
}
