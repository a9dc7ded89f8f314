//! Bilinear sampling of one colour component, in any supported memory layout.

use glam::Vec2;

use super::SamplingGrid;
use crate::error::{Error, Result};
use crate::runtime::kernels::vectorised;

/// The maximum width and height of a plane. Every smaller index is exact in `f32` and fits in `i32`.
const MAX_PLANE_SIDE: usize = 1 << 24;
/// The upper limit of [`SamplingGrid::max_taps`], which bounds the work per grid pixel.
const MAX_TAPS: usize = 16;

/// How a component's samples are stored along a row.
#[derive(Clone, Copy, Debug)]
pub enum Packing {
    /// One byte per sample.
    Bytes {
        /// The distance between samples, in bytes.
        step: usize,
    },
    /// One little-endian 16-bit word per sample.
    Words {
        /// The distance between samples, in bytes.
        step: usize,
        /// The most significant used bit is `bits` - 1.
        bits: u32,
    },
    /// Six pixels in sixteen bytes.
    V210 {
        /// 0 for Y, 1 for Cb and 2 for Cr.
        component: usize,
    },
}

impl Packing {
    /// The bytes that a row of `width` samples spans, for `width` in `1..=MAX_PLANE_SIDE`. Saturates on overflow.
    fn compute_row_bytes(self, width: usize) -> usize {
        match self {
            Self::Bytes { step } => (width - 1).saturating_mul(step).saturating_add(1),
            Self::Words { step, .. } => (width - 1).saturating_mul(step).saturating_add(2),
            Self::V210 { component } => locate_v210_sample(component, width - 1).0 + 2,
        }
    }
}

/// Returns the byte offset in its row of the 16-bit word that contains sample `x`, and the sample's shift.
#[inline(always)]
fn locate_v210_sample(component: usize, x: usize) -> (usize, usize) {
    // The sample order is Cb Y Cr Y, with three samples in each 32-bit word.
    let index = [2 * x + 1, 4 * x, 4 * x + 2][component];
    (index / 3 * 4 + index % 3, index % 3 * 2)
}

/// One colour component of a frame. Any field values are memory-safe: every sampling call validates them.
#[derive(Clone, Copy, Debug)]
pub struct Plane<'a> {
    /// Starts at the component's first sample.
    pub data: &'a [u8],
    /// The number of samples in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The distance between the starts of two rows, in bytes.
    pub row_stride: usize,
    /// The layout of a row.
    pub packing: Packing,
}

impl<'a> Plane<'a> {
    /// Tightly packed 8-bit samples.
    pub fn grey(data: &'a [u8], width: usize, height: usize) -> Self {
        Self { data, width, height, row_stride: width, packing: Packing::Bytes { step: 1 } }
    }

    /// The even rows, which are the top field of an interlaced frame.
    pub fn to_top_field(self) -> Self {
        Self { height: self.height.div_ceil(2), row_stride: self.row_stride.saturating_mul(2), ..self }
    }

    /// Returns an error unless the plane is non-empty, `packing` is valid and `data` contains every sample.
    pub fn validate_layout(&self) -> Result<()> {
        let Self { data, width, height, row_stride, packing } = *self;
        let last_row_offset = height.saturating_sub(1).saturating_mul(row_stride);
        let reason = if ![width, height].iter().all(|side| (1..=MAX_PLANE_SIDE).contains(side)) {
            format!("width and height must be in 1..={MAX_PLANE_SIDE}")
        } else if matches!(packing, Packing::Words { bits: 0 | 17.., .. }) {
            "bits must be in 1..=16".into()
        } else if matches!(packing, Packing::V210 { component: 3.. }) {
            "component must be in 0..=2".into()
        } else if u32::try_from(last_row_offset).is_err() {
            // `warp` stores row offsets as `u32`.
            format!("the offset of the last row must be at most {}", u32::MAX)
        } else if let byte_count = last_row_offset.saturating_add(packing.compute_row_bytes(width))
            && byte_count > data.len()
        {
            format!("data must have at least {byte_count} bytes, got {}", data.len())
        } else {
            return Ok(());
        };
        let value = format!("{width}x{height}, row_stride {row_stride}, {packing:?}");
        Err(Error::InvalidSetting { name: "plane", value, reason })
    }

    /// Samples `grid`, given in this plane's pixels, on the 8-bit scale. Coordinates outside the plane
    /// are clamped to its border, and NaN is treated as 0.
    ///
    /// # Panics
    /// If [`validate_layout`](Self::validate_layout) fails, or the result does not fit in memory.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn sample_grid(&self, grid: &SamplingGrid) -> Vec<f32> {
        if let Err(error) = self.validate_layout() {
            panic!("{error}");
        }
        if grid.size.contains(&0) {
            return Vec::new();
        }
        let data = self.data;
        let warp_unpaired = |read: &dyn Fn(usize, usize) -> u16, gain: f32| {
            warp(
                self,
                grid,
                gain,
                |row, x| u32::from(read(row, x)) | u32::from(read(row, (x + 1).min(self.width - 1))) << 16,
                16,
            )
        };
        match self.packing {
            Packing::Bytes { step: 1 } if self.width > 1 => {
                // SAFETY: `warp` passes the offset of a row below `height`, and `x <= width - 2`.
                // `validate_layout` has checked that `data` holds `width` bytes at every such offset.
                let read_pair =
                    |row, x| unsafe { data.as_ptr().add(row + x).cast::<u16>().read_unaligned() }.to_le().into();
                warp(self, grid, 1.0, read_pair, 8)
            }
            Packing::Bytes { step } if self.width > 1 => warp(
                self,
                grid,
                1.0,
                |row, x| u32::from(data[row + x * step]) | u32::from(data[row + (x + 1) * step]) << 8,
                8,
            ),
            Packing::Bytes { .. } => warp_unpaired(&|row, _| data[row].into(), 1.0),
            Packing::Words { step, bits } => warp_unpaired(
                &|row, x| u16::from_le_bytes([data[row + x * step], data[row + x * step + 1]]),
                256.0 / (1u32 << bits) as f32,
            ),
            Packing::V210 { component } => warp_unpaired(
                &|row, x| {
                    let (offset, shift) = locate_v210_sample(component, x);
                    u16::from_le_bytes([data[row + offset], data[row + offset + 1]]) >> shift & 0x3ff
                },
                0.25,
            ),
        }
    }
}

vectorised! {
    /// `plane` must be valid and `grid` non-empty. `read_pair(row_offset, x)` returns sample `x`, with sample
    /// `x + 1` shifted left by `bits`. Each row takes three loops, so that only the gather is not vectorised.
    fn warp<F>(plane: &Plane, grid: &SamplingGrid, gain: f32, read_pair: F, bits: u32) -> Vec<f32>
    where
        F: Fn(usize, usize) -> u32,
    {
        let (step_x, step_y) = (grid.transform.matrix2.x_axis, grid.transform.matrix2.y_axis);
        let max_taps = grid.max_taps.clamp(1, MAX_TAPS);
        let taps = [step_x, step_y].map(|step| ((step.length() + 0.6) as usize).clamp(1, max_taps));
        let ([width, height], gain) = (grid.size, gain / (taps[0] * taps[1]) as f32);
        let next_row_offset = if plane.height > 1 { plane.row_stride } else { 0 };
        let mut values = vec![0.0; width.checked_mul(height).expect("the grid's pixel count fits in usize")];
        let (mut fractions, mut offsets) = (vec![0f32; 2 * width], vec![0u32; 2 * width]);
        let ((fractions_x, fractions_y), (upper, lower)) = (fractions.split_at_mut(width), offsets.split_at_mut(width));
        for (row_index, row) in values.chunks_exact_mut(width).enumerate() {
            for tap in 0..taps[0] * taps[1] {
                let tap = Vec2::new((tap % taps[0]) as f32, (tap / taps[0]) as f32);
                let tap_offset = (tap + 0.5) / Vec2::new(taps[0] as f32, taps[1] as f32);
                let start = grid.transform.transform_point2(tap_offset + Vec2::Y * row_index as f32) - 0.5;
                compute_sample_offsets(start.x, step_x.x, plane.width, 1, upper, fractions_x);
                compute_sample_offsets(start.y, step_x.y, plane.height, plane.row_stride as u32, lower, fractions_y);
                for (upper, lower) in upper.iter_mut().zip(&mut *lower) {
                    let (x, row) = (*upper as usize, *lower as usize);
                    (*upper, *lower) = (read_pair(row, x), read_pair(row + next_row_offset, x));
                }
                for index in 0..width {
                    let interpolate = |pair: u32| {
                        let (left, right) = ((pair & ((1 << bits) - 1)) as i32 as f32, (pair >> bits) as i32 as f32);
                        left + (right - left) * fractions_x[index]
                    };
                    let (upper, lower) = (interpolate(upper[index]), interpolate(lower[index]));
                    row[index] += (upper + (lower - upper) * fractions_y[index]) * gain;
                }
            }
        }
        values
    }
}

/// For each position `start + step * index` on an axis of `length` samples, writes the index of the preceding
/// sample times `stride` to `offsets`, and the distance from that sample to `fractions`. The sample index is at
/// most `length - 2`, or 0 if `length` is 1. `length` must be in `1..=MAX_PLANE_SIDE`.
#[inline(always)]
fn compute_sample_offsets(
    start: f32,
    step: f32,
    length: usize,
    stride: u32,
    offsets: &mut [u32],
    fractions: &mut [f32],
) {
    let (last, max_index) = ((length - 1) as f32, length.saturating_sub(2) as i32);
    for (index, (offset, fraction)) in (0i32..).zip(offsets.iter_mut().zip(fractions)) {
        let position = start + step * index as f32;
        let position = if position > 0.0 { position } else { 0.0 };
        let position = if position < last { position } else { last };
        // SAFETY: the comparisons map NaN to 0 and clamp `position` to `0..=last`, and `last < MAX_PLANE_SIDE`.
        let left_index = unsafe { position.to_int_unchecked::<i32>() }.min(max_index);
        (*offset, *fraction) = (left_index as u32 * stride, position - left_index as f32);
    }
}

#[cfg(test)]
mod tests {
    use glam::Affine2;
    use rand::RngExt;
    use rand_pcg::Pcg64;

    use super::*;

    const EXTREME_COORDINATES: [f32; 8] =
        [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 3e9, -3e9, f32::MIN_POSITIVE];
    const EXTREME_SIZES: [usize; 6] = [MAX_PLANE_SIDE + 1, 1 << 31, 1 << 32, 1 << 63, usize::MAX - 1, usize::MAX];

    fn sample_coordinate(rng: &mut Pcg64) -> f32 {
        match rng.random_bool(0.2) {
            true => EXTREME_COORDINATES[rng.random_range(0..EXTREME_COORDINATES.len())],
            false => rng.random_range(-12.0..12.0),
        }
    }

    fn sample_size(rng: &mut Pcg64) -> usize {
        match rng.random_bool(0.15) {
            true => EXTREME_SIZES[rng.random_range(0..EXTREME_SIZES.len())],
            false => rng.random_range(0..9),
        }
    }

    #[test]
    fn sampling_interpolates_bilinearly_and_replicates_the_border() {
        let plane = Plane::grey(&[0, 100, 50, 150], 2, 2);
        let actual = plane.sample_grid(&SamplingGrid::new(Affine2::IDENTITY, [2, 2]));
        assert_eq!(actual, [0.0, 100.0, 50.0, 150.0]);
        let shifted = plane.sample_grid(&SamplingGrid::new(Affine2::from_translation(Vec2::new(-1.5, 0.5)), [4, 1]));
        assert_eq!(shifted, [25.0, 25.0, 75.0, 125.0]);
    }

    #[test]
    fn supersampling_averages_high_frequency_stripes() {
        let stripes: Vec<u8> = (0..81).map(|index| if index % 3 == 1 { 240 } else { 0 }).collect();
        let grid = SamplingGrid::new(Affine2::from_scale(Vec2::splat(3.0)), [3, 3]).with_max_taps(4);
        let values = Plane::grey(&stripes, 9, 9).sample_grid(&grid);
        assert!(values.iter().all(|value| (value - 80.0).abs() < 2.0), "{values:?}");
    }

    #[test]
    #[should_panic(expected = "width and height must be in")]
    fn sampling_a_plane_without_rows_panics() {
        Plane::grey(&[], 2, 0).sample_grid(&SamplingGrid::new(Affine2::IDENTITY, [1, 1]));
    }

    #[test]
    fn validation_requires_exactly_the_bytes_up_to_the_last_sample() {
        for (packing, row_bytes) in [
            (Packing::Bytes { step: 1 }, 6),
            (Packing::Bytes { step: 4 }, 21),
            (Packing::Words { step: 2, bits: 10 }, 12),
            (Packing::V210 { component: 0 }, 16),
        ] {
            let data = vec![0; 32 + row_bytes];
            let plane = Plane { data: &data, width: 6, height: 2, row_stride: 32, packing };
            plane.validate_layout().unwrap();
            let error = Plane { data: &data[1..], ..plane }.validate_layout().unwrap_err().to_string();
            assert!(error.contains(&format!("at least {} bytes", data.len())), "{error}");
        }
    }

    #[test]
    fn random_planes_are_rejected_or_sampled_within_their_data() {
        let (rng, mut valid_count) = (&mut Pcg64::new(1, 1), 0);
        for _ in 0..20_000 {
            // `data` is all zeros, so a non-zero result comes from the guard bytes around it.
            let byte_count = rng.random_range(0..100);
            let buffer = [vec![255; 64], vec![0; byte_count], vec![255; 64]].concat();
            let packing = match rng.random_range(0..4) {
                0 => Packing::Bytes { step: 1 },
                1 => Packing::Bytes { step: sample_size(rng) },
                2 => Packing::Words { step: sample_size(rng), bits: rng.random_range(0..40) },
                _ => Packing::V210 { component: rng.random_range(0..4) },
            };
            let [width, height, row_stride] = [(); 3].map(|()| sample_size(rng));
            let plane = Plane { data: &buffer[64..64 + byte_count], width, height, row_stride, packing };
            let plane = if rng.random_bool(0.2) { plane.to_top_field() } else { plane };
            if plane.validate_layout().is_err() {
                continue;
            }
            valid_count += 1;
            let transform = Affine2::from_cols_array(&[(); 6].map(|()| sample_coordinate(rng)));
            let size = [rng.random_range(0..20), rng.random_range(0..3)];
            let grid = SamplingGrid::new(transform, size).with_max_taps(sample_size(rng));
            assert_eq!(plane.sample_grid(&grid), vec![0.0; size[0] * size[1]], "{plane:?} {grid:?}");
        }
        assert!(valid_count > 2000, "only {valid_count} planes were valid");
    }

    #[test]
    fn sample_offsets_are_in_bounds_for_any_coordinates() {
        let rng = &mut Pcg64::new(2, 1);
        for length in [1, 2, 3, 1080, MAX_PLANE_SIDE - 1, MAX_PLANE_SIDE] {
            for _ in 0..1000 {
                let (start, step) = (sample_coordinate(rng), sample_coordinate(rng));
                let (mut offsets, mut fractions) = ([0; 8], [0.0; 8]);
                compute_sample_offsets(start, step, length, 1, &mut offsets, &mut fractions);
                assert!(offsets.iter().all(|&offset| offset as usize <= length.saturating_sub(2)), "{start} {step}");
                assert!(fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction)), "{start} {step}");
            }
        }
    }
}
