//! The microkernel of a dense convolution: a register tile of pixels by vectors of output channels.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

use super::quantise::QuantisationParameters;
use super::simd::{SimdKernel, SimdVector};

/// One output position. Offsets are in 32-bit words.
#[derive(Clone, Copy)]
pub struct Pixel {
    /// The offset of the first tap that falls within the map.
    pub input_offset: u32,
    pub output_index: u32,
    pub map_index: u32,
}

/// Taps that are contiguous in both the input and the weights.
#[derive(Clone, Copy)]
pub struct TapRun {
    pub input_offset: usize,
    pub weight_offset: usize,
    pub word_count: usize,
}

/// Computes one block of output channels for pixels that have the same valid taps. The per-channel
/// slices start at `first_channel`, and are padded to whole vectors.
pub struct TileKernel<'a, const INT8: bool> {
    pub input: &'a [f32],
    pub pixels: &'a [Pixel],
    pub runs: &'a [TapRun],
    /// `[kernel words, vector_count, lanes]`
    pub weights: &'a [f32],
    pub vector_count: usize,
    /// The next block's weights, and the number of bytes to prefetch per word of each tile. This hides
    /// the main-memory latency of a large model's weights.
    pub prefetch: (*const i8, usize),
    pub bias: &'a [f32],
    pub prelu_weights: Option<&'a [f32]>,
    /// For int8: one entry per map. `weight_scales` and `weight_sums` have one per output channel.
    pub input_quantisation: &'a [QuantisationParameters],
    pub weight_scales: &'a [f32],
    pub weight_sums: &'a [f32],
    /// The block's first output channel.
    pub first_channel: usize,
    /// `[pixels, channels]` values and their channel count, like `output`.
    pub residual: (&'a [f32], usize),
    pub output: (&'a mut [f32], usize),
}

impl<const INT8: bool> SimdKernel for TileKernel<'_, INT8> {
    /// # Safety
    /// Every run must lie within the weights and, from every pixel, within the input. Every pixel
    /// must lie within `output` and `residual`.
    #[inline(always)]
    unsafe fn run<V: SimdVector>(mut self) {
        unsafe {
            match self.vector_count {
                1 => self.compute_all_tiles::<V, 1>(),
                2 => self.compute_all_tiles::<V, 2>(),
                _ => self.compute_all_tiles::<V, 3>(),
            }
        }
    }
}

impl<const INT8: bool> TileKernel<'_, INT8> {
    #[inline(always)]
    unsafe fn compute_all_tiles<V: SimdVector, const VECTORS: usize>(&mut self) {
        unsafe {
            // AVX2 has half as many registers.
            if V::WIDTH == 16 || VECTORS == 1 {
                self.compute_tiles::<V, VECTORS, 8>();
            }
            self.compute_tiles::<V, VECTORS, 4>();
            self.compute_tiles::<V, VECTORS, 3>();
            self.compute_tiles::<V, VECTORS, 1>();
        }
    }

    /// Computes as many whole tiles as possible, and removes their pixels from `self.pixels`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "loops over constant ranges are unrolled into registers")]
    unsafe fn compute_tiles<V: SimdVector, const VECTORS: usize, const PIXELS: usize>(&mut self) {
        let tiles;
        (tiles, self.pixels) = self.pixels.as_chunks::<PIXELS>();
        for pixels in tiles {
            unsafe {
                let (mut prefetch, prefetch_step) = self.prefetch;
                let mut sums = [[V::splat(0.0); VECTORS]; PIXELS];
                for run in self.runs {
                    let mut weights = self.weights.as_ptr().add(run.weight_offset * VECTORS * V::WIDTH);
                    for word in run.input_offset..run.input_offset + run.word_count {
                        if INT8 {
                            _mm_prefetch::<_MM_HINT_T1>(prefetch);
                            prefetch = prefetch.wrapping_add(prefetch_step);
                        }
                        let mut row = [V::splat(0.0); VECTORS];
                        for vector in 0..VECTORS {
                            row[vector] = V::load(weights.add(vector * V::WIDTH));
                        }
                        weights = weights.add(VECTORS * V::WIDTH);
                        for pixel in 0..PIXELS {
                            let value = V::splat(*self.input.get_unchecked(pixels[pixel].input_offset as usize + word));
                            for vector in 0..VECTORS {
                                let sum = sums[pixel][vector];
                                sums[pixel][vector] = match INT8 {
                                    true => sum.add_byte_products(value, row[vector]),
                                    false => sum.add_product(value, row[vector]),
                                };
                            }
                        }
                    }
                }
                self.prefetch.0 = prefetch;
                // Only this copy is spilled to memory, so `sums` stays in registers.
                let spilled_sums = sums;
                for vector in 0..VECTORS {
                    self.store_outputs(pixels, vector * V::WIDTH, |pixel| spilled_sums[pixel][vector]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store_outputs<V: SimdVector>(&mut self, pixels: &[Pixel], lane: usize, sum: impl Fn(usize) -> V) {
        let (channel, (residual, residual_channels), channels) =
            (self.first_channel + lane, self.residual, self.output.1);
        let output = self.output.0.as_mut_ptr();
        unsafe {
            let bias = V::load(self.bias.as_ptr().add(lane));
            for (index, pixel) in pixels.iter().enumerate() {
                let mut value = if INT8 {
                    let QuantisationParameters { scale, zero_point } =
                        *self.input_quantisation.get_unchecked(pixel.map_index as usize);
                    let sums = V::load(self.weight_sums.as_ptr().add(lane));
                    let centred = sum(index).convert_to_float().add_product(V::splat(-zero_point), sums);
                    let scales = V::load(self.weight_scales.as_ptr().add(lane));
                    bias.add_product(centred, V::splat(0.0).add_product(V::splat(scale), scales))
                } else {
                    bias.add_product(sum(index), V::splat(1.0))
                };
                if channel < residual_channels {
                    let source = residual.as_ptr().add(pixel.output_index as usize * residual_channels + channel);
                    value = value.add_product(V::load_partial(source, residual_channels - channel), V::splat(1.0));
                }
                if let Some(prelu_weights) = self.prelu_weights {
                    value = value.apply_prelu(V::load(prelu_weights.as_ptr().add(lane)));
                }
                value.store_partial(output.add(pixel.output_index as usize * channels + channel), channels - channel);
            }
        }
    }
}
