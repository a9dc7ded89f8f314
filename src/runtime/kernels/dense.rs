//! A dense (ungrouped) convolution. A linear layer is the special case of a single pixel.

use std::ops::Range;

use tch::{Kind, Tensor};

use super::axis::ConvolutionAxis;
use super::quantise::{QuantisationParameters, quantise_frames};
use super::simd::Isa;
use super::tensor_access::{as_float_slice, create_tensor_with, get_shape};
use super::tile::{Pixel, TapRun, TileKernel};
use crate::runtime::tensor::to_floats;

/// Weights have 7 bits, so that AVX2's 16-bit sums cannot saturate and all CPUs give the same results.
const MAX_QUANTISED_WEIGHT: f64 = 63.0;
/// The number of 32-bit input words processed at a time, chosen to fit the cache.
const CHUNK_WORDS: usize = 96 << 10;
const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Float,
    Int8,
}

pub struct Dense {
    pub isa: Isa,
    precision: Precision,
    input_channels: usize,
    output_channels: usize,
    kernel_frames: usize,
    kernel_size: [usize; 2],
    /// The number of 32-bit words in one input pixel.
    words_per_pixel: usize,
    /// Each block's first channel, vector count and packed weights. libtorch provides the alignment.
    blocks: Vec<(usize, usize, Tensor)>,
    bias: Vec<f32>,
    prelu_weights: Option<Vec<f32>>,
    weight_scales: Vec<f32>,
    /// `[taps, outputs]`
    weight_sums: Vec<f32>,
}

/// Consecutive outputs along an axis that have the same valid taps.
struct Span {
    taps: Range<usize>,
    outputs: Range<usize>,
    first_input: usize,
}

fn compute_spans(axis: ConvolutionAxis, length: usize, kernel_size: usize) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for output in 0..axis.get_output_length(length, kernel_size) {
        let (taps, first_input) = axis.get_valid_taps(output, length, kernel_size);
        match spans.last_mut() {
            Some(span) if span.taps == taps => span.outputs.end += 1,
            _ => spans.push(Span { taps, outputs: output..output + 1, first_input }),
        }
    }
    spans
}

/// Returns each block's first channel and vector count. Block sizes are balanced, because a
/// single-vector block is slow.
fn plan_blocks(isa: Isa, padded_channels: usize) -> Vec<(usize, usize)> {
    let ((lane_count, max_vectors), mut blocks, mut first_channel) = (isa.get_block_shape(), Vec::new(), 0);
    while first_channel < padded_channels {
        let remaining = (padded_channels - first_channel) / lane_count;
        let vector_count = remaining.div_ceil(remaining.div_ceil(max_vectors));
        blocks.push((first_channel, vector_count));
        first_channel += vector_count * lane_count;
    }
    blocks
}

impl Dense {
    /// `weight` is `[outputs, inputs]`, `[outputs, inputs, height, width]` or, in int8,
    /// `[outputs, inputs, frames, height, width]`.
    pub fn new(isa: Isa, precision: Precision, weight: &Tensor, bias: Option<&Tensor>) -> Self {
        let mut weight = weight.to_kind(Kind::Float);
        while weight.dim() < 5 {
            weight = weight.unsqueeze(2);
        }
        let [output_channels, input_channels, kernel_frames, height, width] = get_shape(&weight);
        assert!(kernel_frames == 1 || precision == Precision::Int8);
        let (lane_count, _) = isa.get_block_shape();
        let padded_channels = output_channels.next_multiple_of(lane_count);
        let weight = weight.permute([0, 3, 4, 2, 1]).reshape([output_channels as i64, (height * width) as i64, -1]);
        let mut weight = weight.constant_pad_nd([0, 0, 0, 0, 0, (padded_channels - output_channels) as i64]);
        let (mut weight_scales, mut weight_sums) = (Vec::new(), Vec::new());
        if precision == Precision::Int8 {
            let scales = (weight.abs().amax([1, 2].as_slice(), true) / MAX_QUANTISED_WEIGHT).clamp_min(1e-20);
            let quantised = (weight / &scales).round();
            (weight_scales, weight_sums) =
                (to_floats(&scales), to_floats(&quantised.sum_dim_intlist(2, false, None).tr()));
            let padding = (kernel_frames * input_channels).next_multiple_of(4) - kernel_frames * input_channels;
            weight =
                quantised.constant_pad_nd([0, padding as i64]).to_kind(Kind::Int8).contiguous().view_dtype(Kind::Float);
        }
        let pack_block = |(first_channel, vector_count): (usize, usize)| {
            let block =
                weight.view_dtype(Kind::Int).narrow(0, first_channel as i64, (vector_count * lane_count) as i64);
            (first_channel, vector_count, block.permute([1, 2, 0]).contiguous().view_dtype(Kind::Float))
        };
        let blocks = plan_blocks(isa, padded_channels).into_iter().map(pack_block).collect();
        let mut bias = bias.map(to_floats).unwrap_or_default();
        bias.resize(padded_channels, 0.0);
        let (kernel_size, words_per_pixel) = ([height, width], weight.size()[2] as usize);
        Self {
            isa,
            precision,
            input_channels,
            output_channels,
            kernel_frames,
            kernel_size,
            words_per_pixel,
            blocks,
            bias,
            prelu_weights: None,
            weight_scales,
            weight_sums,
        }
    }

    /// The packed weights, scales and sums of a linear layer in int8.
    pub fn export_packed(&self) -> [Tensor; 3] {
        let blocks: Vec<_> = self.blocks.iter().map(|(.., block)| block.view_dtype(Kind::Int).flatten(0, -1)).collect();
        let packed = Tensor::cat(&blocks, 0).view_dtype(Kind::Float);
        [packed, Tensor::from_slice(&self.weight_scales), Tensor::from_slice(&self.weight_sums)]
    }

    /// The inverse of [`export_packed`](Self::export_packed), which does not copy the weights.
    /// Returns `None` if a tensor's size does not match the shape.
    pub fn from_packed(
        isa: Isa,
        [output_channels, input_channels]: [usize; 2],
        [packed, scales, sums]: [Tensor; 3],
        bias: Option<Tensor>,
    ) -> Option<Self> {
        let (lane_count, words_per_pixel) = (isa.get_block_shape().0, input_channels.div_ceil(4));
        let padded_channels = output_channels.next_multiple_of(lane_count);
        if [&packed, &scales, &sums].map(Tensor::size)
            != [padded_channels * words_per_pixel, padded_channels, padded_channels].map(|length| vec![length as i64])
        {
            return None;
        }
        let slice_block = |(first_channel, vector_count): (usize, usize)| {
            let (start, length) = (first_channel * words_per_pixel, vector_count * lane_count * words_per_pixel);
            (first_channel, vector_count, packed.narrow(0, start as i64, length as i64))
        };
        let mut bias = bias.as_ref().map(to_floats).unwrap_or_default();
        bias.resize(padded_channels, 0.0);
        Some(Self {
            isa,
            precision: Precision::Int8,
            input_channels,
            output_channels,
            kernel_frames: 1,
            kernel_size: [1; 2],
            words_per_pixel,
            blocks: plan_blocks(isa, padded_channels).into_iter().map(slice_block).collect(),
            bias,
            prelu_weights: None,
            weight_scales: to_floats(&scales),
            weight_sums: to_floats(&sums),
        })
    }

    /// Fuses a PReLU. `prelu_weights` has one slope per channel, or one for all channels.
    pub fn with_prelu(self, prelu_weights: &Tensor) -> Self {
        Self {
            prelu_weights: Some(to_floats(prelu_weights).into_iter().cycle().take(self.bias.len()).collect()),
            ..self
        }
    }

    pub fn has_prelu(&self) -> bool {
        self.prelu_weights.is_some()
    }

    /// Maps `[maps, height, width, inputs]` or `[streams, frames, height, width, inputs]` to
    /// `[maps, height, width, outputs]`. `residual` is added before the PReLU, and may have fewer channels.
    /// In int8, each output map's input is quantised separately, so results do not depend on the batch.
    pub fn forward(&self, x: &Tensor, axes: [ConvolutionAxis; 2], residual: Option<&Tensor>) -> Tensor {
        let x = if x.dim() == 4 { x.unsqueeze(0) } else { x.shallow_clone() }.contiguous();
        let [stream_count, frames, height, width, input_channels] = get_shape(&x);
        assert!(input_channels == self.input_channels && frames >= self.kernel_frames);
        let (maps_per_stream, frame_values, map_words) =
            (frames + 1 - self.kernel_frames, height * width * input_channels, height * width * self.words_per_pixel);
        let (rows, columns) =
            (compute_spans(axes[0], height, self.kernel_size[0]), compute_spans(axes[1], width, self.kernel_size[1]));
        let [output_height, output_width] = [&rows, &columns].map(|spans| spans[spans.len() - 1].outputs.end);
        let (output_size, map_pixels) = ([output_height, output_width], output_height * output_width);
        let (map_count, input, residual) =
            (stream_count * maps_per_stream, as_float_slice(&x), residual.map(Tensor::contiguous));
        let residual = residual.as_ref().map_or(&[][..], as_float_slice);
        let residual_channels = residual.len() / (map_count * map_pixels);
        let maps_per_chunk = map_count.div_ceil(map_count.div_ceil((CHUNK_WORDS / map_words).max(1)));
        let (mut quantised, mut scratch, mut groups) = (Vec::new(), Vec::new(), (0, Vec::new()));
        create_tensor_with([map_count, output_height, output_width, self.output_channels], |output| {
            for (index, output) in output.chunks_mut(maps_per_chunk * map_pixels * self.output_channels).enumerate() {
                let (first_map, count) =
                    (index * maps_per_chunk, maps_per_chunk.min(map_count - index * maps_per_chunk));
                if groups.0 != count {
                    let pairs = rows.iter().flat_map(|rows| columns.iter().map(move |columns| [rows, columns]));
                    groups = (
                        count,
                        pairs
                            .map(|spans| self.create_pixel_group(spans, axes, count, [height, width], output_size))
                            .collect(),
                    );
                }
                let residual = (&residual[first_map * map_pixels * residual_channels..], residual_channels);
                if self.precision == Precision::Float {
                    self.multiply_blocks::<false>(
                        &input[first_map * map_words..][..count * map_words],
                        &[],
                        &groups.1,
                        residual,
                        output,
                    );
                    continue;
                }
                quantised.resize(count * map_words, 0.0);
                let quantise_map = |(map, words): (usize, &mut [f32])| {
                    let frames = &input[(map / maps_per_stream * frames + map % maps_per_stream) * frame_values..];
                    quantise_frames(
                        &frames[..self.kernel_frames * frame_values],
                        self.kernel_frames,
                        input_channels,
                        bytemuck::cast_slice_mut(words),
                        &mut scratch,
                    )
                };
                let input_quantisation: Vec<_> =
                    (first_map..).zip(quantised.chunks_exact_mut(map_words)).map(quantise_map).collect();
                self.multiply_blocks::<true>(&quantised, &input_quantisation, &groups.1, residual, output);
            }
        })
    }

    fn create_pixel_group(
        &self,
        [rows, columns]: [&Span; 2],
        axes: [ConvolutionAxis; 2],
        map_count: usize,
        input_size: [usize; 2],
        output_size: [usize; 2],
    ) -> PixelGroup {
        let mut pixels = Vec::with_capacity(map_count * rows.outputs.len() * columns.outputs.len());
        for (map, (step, y)) in
            (0..map_count).flat_map(|map| rows.outputs.clone().enumerate().map(move |row| (map, row)))
        {
            let input =
                (map * input_size[0] + rows.first_input + step * axes[0].stride) * input_size[1] + columns.first_input;
            let output = (map * output_size[0] + y) * output_size[1] + columns.outputs.start;
            pixels.extend((0..columns.outputs.len()).map(|x| Pixel {
                input_offset: ((input + x * axes[1].stride) * self.words_per_pixel) as u32,
                output_index: (output + x) as u32,
                map_index: map as u32,
            }));
        }
        let (mut runs, mut weight_sums) = (Vec::<TapRun>::new(), vec![0.0; self.weight_scales.len()]);
        for (row_offset, row) in rows.taps.clone().enumerate() {
            for (column_offset, column) in columns.taps.clone().enumerate() {
                let input_offset = (row_offset * axes[0].dilation * input_size[1] + column_offset * axes[1].dilation)
                    * self.words_per_pixel;
                let tap = row * self.kernel_size[1] + column;
                match runs.last_mut() {
                    Some(run)
                        if (run.input_offset + run.word_count, run.weight_offset + run.word_count)
                            == (input_offset, tap * self.words_per_pixel) =>
                    {
                        run.word_count += self.words_per_pixel
                    }
                    _ => runs.push(TapRun {
                        input_offset,
                        weight_offset: tap * self.words_per_pixel,
                        word_count: self.words_per_pixel,
                    }),
                }
                let sums = &self.weight_sums[tap * self.weight_scales.len()..];
                weight_sums.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
        }
        PixelGroup { pixels, runs, weight_sums }
    }

    fn multiply_blocks<const INT8: bool>(
        &self,
        input: &[f32],
        input_quantisation: &[QuantisationParameters],
        groups: &[PixelGroup],
        residual: (&[f32], usize),
        output: &mut [f32],
    ) {
        let tile_count =
            (groups.iter().map(|group| group.pixels.len()).sum::<usize>() / self.isa.get_tile_pixels()).max(1);
        for &(first_channel, vector_count, ref weights) in &self.blocks {
            let weights = as_float_slice(weights);
            let prefetch_step =
                (4 * vector_count * self.isa.get_block_shape().0).div_ceil(tile_count).min(CACHE_LINE_BYTES);
            for PixelGroup { pixels, runs, weight_sums } in groups {
                let (last, run_end) =
                    (pixels[pixels.len() - 1], runs.last().map(|run| run.input_offset + run.word_count));
                assert!(run_end.is_none_or(|run_end| last.input_offset as usize + run_end <= input.len()));
                assert!((last.output_index as usize + 1) * self.output_channels <= output.len());
                let kernel = TileKernel::<INT8> {
                    input,
                    pixels,
                    runs,
                    weights,
                    vector_count,
                    prefetch: (weights.as_ptr_range().end.cast(), prefetch_step),
                    input_quantisation,
                    first_channel,
                    residual,
                    bias: &self.bias[first_channel..],
                    prelu_weights: self.prelu_weights.as_ref().map(|prelu_weights| &prelu_weights[first_channel..]),
                    weight_scales: self.weight_scales.get(first_channel..).unwrap_or_default(),
                    weight_sums: weight_sums.get(first_channel..).unwrap_or_default(),
                    output: (output, self.output_channels),
                };
                // SAFETY: pixel and run offsets ascend, and the last of each was checked. `residual` has as
                // many pixels as `output`, and the runs are taps of this kernel.
                unsafe { self.isa.run_kernel(kernel) };
            }
        }
    }
}

/// The output pixels that have the same valid taps.
struct PixelGroup {
    pixels: Vec<Pixel>,
    runs: Vec<TapRun>,
    weight_sums: Vec<f32>,
}
