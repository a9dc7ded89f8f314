//! A 3x3 depthwise convolution.

use tch::Tensor;

use super::axis::ConvolutionAxis;
use super::simd::{Isa, SimdKernel, SimdVector};
use super::tensor_access::{as_float_slice, create_tensor_with, get_shape};
use crate::runtime::tensor::to_floats;

const KERNEL_SIZE: usize = 3;

pub struct Depthwise {
    isa: Isa,
    /// `[taps, channels]`
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl Depthwise {
    /// `weight` is `[channels, 1, 3, 3]`.
    pub fn new(isa: Isa, weight: &Tensor, bias: &Tensor) -> Self {
        assert_eq!(get_shape(weight), [bias.numel(), 1, KERNEL_SIZE, KERNEL_SIZE]);
        Self { isa, weights: to_floats(&weight.flatten(1, -1).tr()), bias: to_floats(bias) }
    }

    /// The input and output are `[maps, height, width, channels]`. The dilation in `axes` is ignored.
    pub fn forward(&self, x: &Tensor, axes: [ConvolutionAxis; 2]) -> Tensor {
        let x = x.contiguous();
        let [map_count, height, width, channels] = get_shape(&x);
        assert_eq!(channels, self.bias.len());
        let (output_height, output_width) =
            (axes[0].get_output_length(height, KERNEL_SIZE), axes[1].get_output_length(width, KERNEL_SIZE));
        let (input, padding) = (as_float_slice(&x), vec![0.0; width * channels]);
        create_tensor_with([map_count, output_height, output_width, channels], |output| {
            for (index, output) in output.chunks_exact_mut(output_width * channels).enumerate() {
                let get_row = |tap: usize| {
                    let y = (index % output_height * axes[0].stride + tap).wrapping_sub(axes[0].padding[0]);
                    if y < height {
                        &input[(index / output_height * height + y) * padding.len()..][..padding.len()]
                    } else {
                        &padding
                    }
                };
                // SAFETY: `RowKernel` checks its own bounds.
                unsafe {
                    self.isa.run_kernel(RowKernel { layer: self, rows: [0, 1, 2].map(get_row), axis: axes[1], output })
                };
            }
        })
    }
}

struct RowKernel<'a> {
    layer: &'a Depthwise,
    /// Input rows of equal length.
    rows: [&'a [f32]; KERNEL_SIZE],
    axis: ConvolutionAxis,
    output: &'a mut [f32],
}

impl SimdKernel for RowKernel<'_> {
    #[inline(always)]
    unsafe fn run<V: SimdVector>(self) {
        let channels = self.layer.bias.len();
        let width = self.rows[0].len() / channels;
        for first in (0..channels).step_by(V::WIDTH) {
            let count = channels - first;
            unsafe {
                let bias = V::load_partial(self.layer.bias.as_ptr().add(first), count);
                let mut weights = [bias; KERNEL_SIZE * KERNEL_SIZE];
                for (tap, weight) in weights.iter_mut().enumerate() {
                    *weight = V::load_partial(self.layer.weights.as_ptr().add(tap * channels + first), count);
                }
                for (index, output) in self.output.chunks_exact_mut(channels).enumerate() {
                    let mut sum = bias;
                    for column in 0..KERNEL_SIZE {
                        let x = (index * self.axis.stride + column).wrapping_sub(self.axis.padding[0]);
                        if x < width {
                            for row in 0..KERNEL_SIZE {
                                let value = V::load_partial(self.rows[row].as_ptr().add(x * channels + first), count);
                                sum = sum.add_product(value, weights[row * KERNEL_SIZE + column]);
                            }
                        }
                    }
                    sum.store_partial(output.as_mut_ptr().add(first), count);
                }
            }
        }
    }
}
