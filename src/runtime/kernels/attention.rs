//! Self-attention with relative positions, for one sequence in fp32. libtorch's matrix products
//! take several times as long at these sizes, and compute position scores that are then discarded.

use tch::{Kind, Tensor};

use super::simd::{Isa, SimdKernel, SimdVector};
use super::tensor_access::{as_float_slice, create_tensor_with, get_shape};

/// The number of output rows per register tile. Each row has two vectors.
const TILE_ROWS: usize = 6;

/// A row-major matrix at the start of a slice, and its row stride.
#[derive(Clone, Copy)]
struct Matrix<'a>(&'a [f32], usize);

/// `output = a * b`, for at most `TILE_ROWS` rows.
struct MatmulKernel<'a> {
    /// Rows, depth and columns.
    size: [usize; 3],
    a: Matrix<'a>,
    b: Matrix<'a>,
    output: (&'a mut [f32], usize),
}

impl SimdKernel for MatmulKernel<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "loops over constant ranges are unrolled into registers")]
    unsafe fn run<V: SimdVector>(self) {
        let Self { size: [rows, depth, columns], a, b, output: (output, output_stride) } = self;
        assert!((depth - 1) * b.1 + columns <= b.0.len() && (rows - 1) * output_stride + columns <= output.len());
        // A short tile repeats its last row.
        let a_rows: [_; TILE_ROWS] = std::array::from_fn(|row| a.0[row.min(rows - 1) * a.1..][..depth].as_ptr());
        for first in (0..columns).step_by(2 * V::WIDTH) {
            let counts = [columns - first, (columns - first).saturating_sub(V::WIDTH)];
            // SAFETY: the assertion and the slicing bound every lane that is loaded or stored.
            unsafe {
                let mut sums = [[V::splat(0.0); 2]; TILE_ROWS];
                for index in 0..depth {
                    let b_row = b.0.as_ptr().add(index * b.1 + first);
                    let vectors =
                        [V::load_partial(b_row, counts[0]), V::load_partial(b_row.wrapping_add(V::WIDTH), counts[1])];
                    for row in 0..TILE_ROWS {
                        let value = V::splat(*a_rows[row].add(index));
                        sums[row] =
                            [sums[row][0].add_product(value, vectors[0]), sums[row][1].add_product(value, vectors[1])];
                    }
                }
                // Only this copy is spilled to memory, so `sums` stays in registers.
                let spilled_sums = sums;
                for row in 0..rows {
                    let target = output.as_mut_ptr().add(row * output_stride + first);
                    spilled_sums[row][0].store_partial(target, counts[0]);
                    spilled_sums[row][1].store_partial(target.wrapping_add(V::WIDTH), counts[1]);
                }
            }
        }
    }
}

/// Takes `[heads, frames, head width]` tensors, except that `positions` has a row for each offset
/// from `frames - 1` down to `-frames`. Each query attends to the keys within `radius` frames.
/// Returns `[frames, heads * head width]`.
pub fn compute_relative_attention(
    isa: Isa,
    [content_queries, position_queries, keys, value_rows, positions]: [Tensor; 5],
    radius: usize,
) -> Tensor {
    let [head_count, frame_count, head_width] = get_shape(&keys);
    let (width, scale) = (head_count * head_width, (head_width as f32).sqrt().recip());
    let [content_queries, position_queries] =
        [content_queries, position_queries].map(|x| x.transpose(0, 1).contiguous());
    let [keys, positions] = [keys, positions].map(|x| x.transpose(1, 2).contiguous());
    let (content_queries, position_queries) = (as_float_slice(&content_queries), as_float_slice(&position_queries));
    let (keys, positions) = (as_float_slice(&keys), as_float_slice(&positions));
    // SAFETY: `MatmulKernel` checks its own bounds.
    let multiply =
        |size, a, b, output: (&mut [f32], usize)| unsafe { isa.run_kernel(MatmulKernel { size, a, b, output }) };
    // Each tile's head, first query and row count, and the keys that any of its queries attends to.
    let create_tile = |head, first: usize| {
        let rows = TILE_ROWS.min(frame_count - first);
        (head, first, rows, first.saturating_sub(radius)..frame_count.min(first + rows + radius))
    };
    let iterate_tiles = || {
        (0..head_count).flat_map(|head| (0..frame_count).step_by(TILE_ROWS).map(move |first| create_tile(head, first)))
    };
    // A row of scores starts at its tile's first key.
    let stride = frame_count.min(2 * radius + TILE_ROWS);
    let mut band = vec![0.0; TILE_ROWS * (stride + TILE_ROWS)];
    let scores = create_tensor_with([1, head_count, frame_count, stride], |scores| {
        scores.fill(f32::NEG_INFINITY);
        for (head, first, rows, span) in iterate_tiles() {
            let (query, scores) = (
                first * width + head * head_width,
                &mut scores[(head * frame_count + first) * stride..][..rows * stride],
            );
            let keys = Matrix(&keys[head * head_width * frame_count + span.start..], frame_count);
            multiply([rows, head_width, span.len()], Matrix(&content_queries[query..], width), keys, (scores, stride));
            // Query i and key j use row `frame_count - 1 - i + j` of `positions`.
            let positions = Matrix(
                &positions[(2 * head * head_width + 1) * frame_count - first - rows + span.start..],
                2 * frame_count,
            );
            let columns = span.len() + rows - 1;
            multiply(
                [rows, head_width, columns],
                Matrix(&position_queries[query..], width),
                positions,
                (&mut band, columns),
            );
            for (row, scores) in scores.chunks_exact_mut(stride).enumerate() {
                let shifted = &band[row * columns + rows - 1 - row..];
                for ((score, position), key) in scores.iter_mut().zip(shifted).zip(span.clone()) {
                    *score = if key.abs_diff(first + row) <= radius {
                        (*score + position) * scale
                    } else {
                        f32::NEG_INFINITY
                    };
                }
            }
        }
    });
    let (weights, value_rows) = (scores.softmax(3, Kind::Float), value_rows.contiguous());
    let (weights, value_rows) = (as_float_slice(&weights), as_float_slice(&value_rows));
    let output = create_tensor_with([1, 1, frame_count, width], |output| {
        for (head, first, rows, span) in iterate_tiles() {
            let weights = Matrix(&weights[(head * frame_count + first) * stride..], stride);
            let value_rows = Matrix(&value_rows[(head * frame_count + span.start) * head_width..], head_width);
            multiply(
                [rows, span.len(), head_width],
                weights,
                value_rows,
                (&mut output[first * width + head * head_width..], width),
            );
        }
    });
    output.flatten(0, 2)
}
