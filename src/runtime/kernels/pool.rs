//! Max pooling without the indices that libtorch always computes.

use tch::{Device, Kind, Tensor};

use super::axis::ConvolutionAxis;
use super::tensor_access::{as_float_slice, create_tensor_with, get_shape};
use crate::runtime::kernels::vectorised;

/// Pools `[maps, channels, height, width]` on any device.
pub fn max_pool(x: &Tensor, kernel_size: i64, stride: i64, padding: i64) -> Tensor {
    if x.requires_grad() || x.kind() != Kind::Float || x.device() != Device::Cpu {
        return x.max_pool2d([kernel_size; 2], [stride; 2], [padding; 2], [1; 2], false);
    }
    let (x, kernel_size, axis) = (
        x.permute([0, 2, 3, 1]).contiguous(),
        kernel_size as usize,
        ConvolutionAxis::new(stride as usize, padding as usize),
    );
    let [map_count, height, width, channels] = get_shape(&x);
    let [output_height, output_width] = [height, width].map(|length| axis.get_output_length(length, kernel_size));
    let columns: Vec<_> = (0..output_width)
        .map(|output| axis.get_valid_taps(output, width, kernel_size))
        .map(|(taps, first)| (first, taps.len()))
        .collect();
    let (input, mut column_maxima) = (as_float_slice(&x), vec![0.0; width * channels]);
    let pooled = create_tensor_with([map_count, output_height, output_width, channels], |output| {
        for (index, output) in output.chunks_exact_mut(output_width * channels).enumerate() {
            let (taps, first) = axis.get_valid_taps(index % output_height, height, kernel_size);
            let rows = &input[(index / output_height * height + first) * column_maxima.len()..]
                [..taps.len() * column_maxima.len()];
            pool_row(rows, &mut column_maxima, &columns, output);
        }
    });
    pooled.permute([0, 3, 1, 2])
}

vectorised! {
    fn pool_row(rows: &[f32], column_maxima: &mut [f32], columns: &[(usize, usize)], output: &mut [f32]) {
        compute_elementwise_max(rows, column_maxima);
        let channels = output.len() / columns.len();
        for (output, &(first, count)) in output.chunks_exact_mut(channels).zip(columns) {
            compute_elementwise_max(&column_maxima[first * channels..][..count * channels], output);
        }
    }
}

/// Writes the maximum over the rows of `[rows, output.len()]` to `output`.
#[inline(always)]
fn compute_elementwise_max(rows: &[f32], output: &mut [f32]) {
    let (vectorised_length, length) = (output.len() / 16 * 16, output.len());
    for offset in (0..vectorised_length).step_by(16) {
        let mut max = [f32::MIN; 16];
        for start in (offset..rows.len()).step_by(length) {
            let block = &rows[start..start + 16];
            max = std::array::from_fn(|lane| if block[lane] > max[lane] { block[lane] } else { max[lane] });
        }
        output[offset..offset + 16].copy_from_slice(&max);
    }
    for (offset, max) in output.iter_mut().enumerate().skip(vectorised_length) {
        *max = rows[offset..].iter().step_by(length).fold(f32::MIN, |max, &value| max.max(value));
    }
}
