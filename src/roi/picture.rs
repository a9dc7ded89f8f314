//! A borrowed frame, sampled upright and with square pixels regardless of its storage format.

use glam::{Affine2, Vec2};

use super::{Plane, SamplingGrid};
use crate::error::{Error, Result};

/// The planes of an image, by colour model.
#[derive(Clone, Copy, Debug)]
pub enum PicturePlanes<'a> {
    /// One full-range luma plane.
    Grey(Plane<'a>),
    /// Red, green and blue planes.
    Rgb([Plane<'a>; 3]),
    /// Luma and chroma planes.
    Yuv {
        /// The Y, Cb and Cr planes.
        planes: [Plane<'a>; 3],
        /// The luma coefficient of red.
        kr: f32,
        /// The luma coefficient of blue.
        kb: f32,
        /// Whether samples span 0..=255 instead of the limited range of video.
        is_full_range: bool,
    },
}

/// The transform that displays a stored frame upright: a horizontal flip, then a clockwise rotation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Orientation {
    /// Whether the frame is flipped horizontally.
    pub is_mirrored: bool,
    /// The clockwise rotation, in multiples of 90 degrees.
    pub quarter_turns: u8,
}

impl Orientation {
    /// The transform from fractions of the upright frame to fractions of the stored frame.
    pub fn to_stored(self) -> Affine2 {
        let inverse_rotation = Affine2::from_cols(Vec2::NEG_Y, Vec2::X, Vec2::Y);
        let mirror = Affine2::from_cols(Vec2::NEG_X, Vec2::Y, Vec2::X);
        let initial = if self.is_mirrored { mirror } else { Affine2::IDENTITY };
        (0..self.quarter_turns).fold(initial, |transform, _| transform * inverse_rotation)
    }

    /// The upright size, in square pixels, of a frame of `stored` pixels with `pixel_aspect_ratio`.
    pub fn compute_display_size(self, stored: Vec2, pixel_aspect_ratio: f32) -> Vec2 {
        let size = Vec2::new(stored.x * pixel_aspect_ratio, stored.y);
        if self.quarter_turns % 2 == 1 { Vec2::new(size.y, size.x) } else { size }
    }
}

/// A borrowed video frame. The sampling methods panic if a plane fails [`Plane::validate_layout`].
pub struct Picture<'a> {
    planes: PicturePlanes<'a>,
    size: Vec2,
    /// The transform from upright pixels to fractions of the stored frame.
    to_stored: Affine2,
}

impl<'a> Picture<'a> {
    /// `size` is the upright size in square pixels, which are the unit of all positions.
    pub fn new(planes: PicturePlanes<'a>, size: Vec2, orientation: Orientation) -> Self {
        Self { planes, size, to_stored: orientation.to_stored() * Affine2::from_scale(size.recip()) }
    }

    /// The upright size in square pixels.
    pub fn get_size(&self) -> Vec2 {
        self.size
    }

    /// Returns an error if the size is not finite and positive, or a plane fails [`Plane::validate_layout`].
    pub fn validate_layout(&self) -> Result<()> {
        if !(self.size.is_finite() && self.size.min_element() > 0.0) {
            let reason = "width and height must be finite and positive".into();
            return Err(Error::InvalidSetting { name: "image size", value: self.size.to_string(), reason });
        }
        match &self.planes {
            PicturePlanes::Grey(plane) => plane.validate_layout(),
            PicturePlanes::Rgb(planes) | PicturePlanes::Yuv { planes, .. } => {
                planes.iter().try_for_each(Plane::validate_layout)
            }
        }
    }

    /// Samples luma, in 0..=255, at each point of `grid`.
    pub(crate) fn sample_luma(&self, grid: &SamplingGrid) -> Vec<f32> {
        match &self.planes {
            PicturePlanes::Grey(plane) => self.sample_plane(plane, grid),
            PicturePlanes::Yuv { planes, is_full_range, .. } => {
                let mut values = self.sample_plane(&planes[0], grid);
                if !is_full_range {
                    values.iter_mut().for_each(|value| *value = (*value - 16.0) * (255.0 / 219.0));
                }
                values
            }
            PicturePlanes::Rgb(_) => {
                self.sample_rgb(grid).iter().map(|[r, g, b]| 0.299 * r + 0.587 * g + 0.114 * b).collect()
            }
        }
    }

    /// Samples red, green and blue, in 0..=255, at each point of `grid`.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn sample_rgb(&self, grid: &SamplingGrid) -> Vec<[f32; 3]> {
        match self.planes {
            PicturePlanes::Grey(_) => self.sample_luma(grid).into_iter().map(|value| [value; 3]).collect(),
            PicturePlanes::Rgb(planes) => {
                let [red, green, blue] = planes.map(|plane| self.sample_plane(&plane, grid));
                red.into_iter().zip(green).zip(blue).map(|((r, g), b)| [r, g, b]).collect()
            }
            PicturePlanes::Yuv { planes: [_, cb, cr], kr, kb, is_full_range } => {
                let [cb, cr] = [cb, cr].map(|plane| self.sample_plane(&plane, &grid.with_max_taps(1)));
                let gain = if is_full_range { 2.0 } else { 2.0 * 255.0 / 224.0 };
                let inverse_kg = (1.0 - kr - kb).recip();
                let convert = |((y, cb), cr): ((f32, f32), f32)| {
                    let red = y + (cr - 128.0) * gain * (1.0 - kr);
                    let blue = y + (cb - 128.0) * gain * (1.0 - kb);
                    [red, (y - kr * red - kb * blue) * inverse_kg, blue].map(|value| value.clamp(0.0, 255.0))
                };
                self.sample_luma(grid).into_iter().zip(cb).zip(cr).map(convert).collect()
            }
        }
    }

    fn sample_plane(&self, plane: &Plane, grid: &SamplingGrid) -> Vec<f32> {
        let to_plane = Affine2::from_scale(Vec2::new(plane.width as f32, plane.height as f32));
        plane.sample_grid(&SamplingGrid { transform: to_plane * self.to_stored * grid.transform, ..*grid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_rejects_an_invalid_size_or_plane() {
        let (valid, invalid) = (Plane::grey(&[0; 4], 2, 2), Plane::grey(&[0; 3], 2, 2));
        let is_valid = |planes, size| Picture::new(planes, size, Orientation::default()).validate_layout().is_ok();
        assert!(is_valid(PicturePlanes::Rgb([valid; 3]), Vec2::splat(2.0)));
        assert!(!is_valid(PicturePlanes::Rgb([valid, valid, invalid]), Vec2::splat(2.0)));
        for height in [0.0, -2.0, f32::NAN, f32::INFINITY] {
            assert!(!is_valid(PicturePlanes::Grey(valid), Vec2::new(2.0, height)), "height {height}");
        }
    }

    #[test]
    fn orientation_mirrors_then_rotates_clockwise() {
        let stored = PicturePlanes::Grey(Plane::grey(&[1, 2, 3, 4, 5, 6], 3, 2));
        for (is_mirrored, quarter_turns, expected) in [
            (false, 0, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
            (false, 1, [4.0, 1.0, 5.0, 2.0, 6.0, 3.0]),
            (false, 2, [6.0, 5.0, 4.0, 3.0, 2.0, 1.0]),
            (true, 0, [3.0, 2.0, 1.0, 6.0, 5.0, 4.0]),
            (true, 3, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]),
        ] {
            let orientation = Orientation { is_mirrored, quarter_turns };
            let size = orientation.compute_display_size(Vec2::new(3.0, 2.0), 1.0);
            let grid = SamplingGrid::new(Affine2::IDENTITY, [size.x as usize, size.y as usize]);
            let actual = Picture::new(stored, size, orientation).sample_luma(&grid);
            assert_eq!(actual.iter().map(|value| value.round()).collect::<Vec<_>>(), expected);
        }
    }
}
