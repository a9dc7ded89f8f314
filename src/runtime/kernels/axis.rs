//! Stride, dilation and padding arithmetic.

use std::ops::Range;

/// The geometry of a convolution or pool along one axis of a feature map.
#[derive(Clone, Copy, Debug)]
pub struct ConvolutionAxis {
    pub stride: usize,
    pub dilation: usize,
    /// The padding before and after the map.
    pub padding: [usize; 2],
}

impl ConvolutionAxis {
    pub const POINTWISE: Self = Self::new(1, 0);

    pub const fn new(stride: usize, padding: usize) -> Self {
        Self { stride, dilation: 1, padding: [padding; 2] }
    }

    pub(super) fn get_output_length(&self, length: usize, kernel_size: usize) -> usize {
        (length + self.padding[0] + self.padding[1] - (kernel_size - 1) * self.dilation - 1) / self.stride + 1
    }

    /// Returns the taps of `output_index` that fall within the map, and the input index of the first of them.
    pub(super) fn get_valid_taps(
        &self,
        output_index: usize,
        length: usize,
        kernel_size: usize,
    ) -> (Range<usize>, usize) {
        let start = output_index * self.stride;
        let first = self.padding[0].saturating_sub(start).div_ceil(self.dilation);
        let end = (length + self.padding[0]).saturating_sub(start).div_ceil(self.dilation).min(kernel_size);
        (first.min(end)..end, start + first * self.dilation - self.padding[0])
    }
}
