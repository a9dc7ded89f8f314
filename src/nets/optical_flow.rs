//! Optical flow, which measures lip motion independently of the contrast between lips and skin.

use crate::runtime::kernels::vectorised;

/// Regularisation that biases the flow towards zero where the image has no gradient.
const FLOW_DAMPING: f32 = 0.05;

vectorised! {
    /// The mean of the square neighbourhood of `radius` around each pixel, with replicated borders.
    fn apply_box_filter(image: &[f32], side: usize, radius: usize) -> Vec<f32> {
        let (mut means, mut columns) = (vec![0.0; image.len()], vec![0.0; side + 2 * radius]);
        let weight = ((2 * radius + 1).pow(2) as f32).recip();
        for (y, means) in means.chunks_exact_mut(side).enumerate() {
            columns.fill(0.0);
            for row in (y..=y + 2 * radius).map(|row| row.saturating_sub(radius).min(side - 1)) {
                columns[radius..].iter_mut().zip(&image[row * side..][..side]).for_each(|(sum, value)| *sum += value);
            }
            let (first, last) = (columns[radius], columns[radius + side - 1]);
            columns[..radius].fill(first);
            columns[radius + side..].fill(last);
            for shifted in columns.windows(side) {
                means.iter_mut().zip(shifted).for_each(|(mean, sum)| *mean += sum * weight);
            }
        }
        means
    }
}

vectorised! {
    /// The Lucas-Kanade `[x, y]` displacement, in pixels, of each 2x2 block of two `side` by `side` images.
    pub fn compute_optical_flow(previous: &[f32], current: &[f32], side: usize) -> Vec<[f32; 2]> {
        let half_side = side / 2;
        let scaled_sum: Vec<_> = previous.iter().zip(current).map(|(a, b)| (a + b) / 4.0).collect();
        let mut sums = [(); 5].map(|()| vec![0.0; half_side * half_side]);
        let mut gradients = [(); 3].map(|()| vec![0.0; side]);
        for y in 1..side - 1 {
            let index = y * side + 1;
            let pairs = [
                (&scaled_sum[index + 1..], &scaled_sum[index - 1..]),
                (&scaled_sum[index + side..], &scaled_sum[index - side..]),
                (&current[index..], &previous[index..]),
            ];
            for (gradient, (a, b)) in gradients.iter_mut().zip(pairs) {
                gradient[1..side - 1].iter_mut().zip(a).zip(b).for_each(|((gradient, a), b)| *gradient = a - b);
            }
            let [dx, dy, dt] = gradients.each_ref().map(|gradient| gradient.as_chunks::<2>().0);
            for (sums, (a, b)) in sums.iter_mut().zip([(dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt)]) {
                let blocks = sums[y / 2 * half_side..].iter_mut().zip(a).zip(b);
                blocks.for_each(|((sum, a), b)| *sum += a[0] * b[0] + a[1] * b[1]);
            }
        }
        let [xx, xy, yy, xt, yt] = sums.map(|sums| apply_box_filter(&sums, half_side, 1));
        let solve = |index: usize| {
            let (xx, xy, yy) = (xx[index] + FLOW_DAMPING, xy[index], yy[index] + FLOW_DAMPING);
            let scale = (xy * xy - xx * yy).recip();
            [(yy * xt[index] - xy * yt[index]) * scale, (xx * yt[index] - xy * xt[index]) * scale]
        };
        (0..half_side * half_side).map(solve).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIDE: usize = 24;

    fn create_sine_pattern(shift: [f32; 2], gain: f32) -> Vec<f32> {
        let wave = |position: usize, axis: usize| (0.7 * (position as f32 - shift[axis])).sin();
        (0..SIDE * SIDE).map(|index| gain * (wave(index % SIDE, 0) + wave(index / SIDE, 1))).collect()
    }

    #[test]
    fn flow_equals_the_translation_for_either_contrast_polarity() {
        for gain in [1.0, -2.0] {
            let [x, y] = compute_optical_flow(
                &create_sine_pattern([0.0; 2], gain),
                &create_sine_pattern([0.3, -0.5], gain),
                SIDE,
            )[6 * SIDE / 2 + 6];
            assert!((x - 0.3).abs() < 0.05 && (y + 0.5).abs() < 0.07, "{x} {y}");
        }
    }
}
