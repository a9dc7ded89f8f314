//! A colour descriptor for re-identification, which is robust to head rotation.

use glam::{Affine2, Vec2};

use crate::roi::{Picture, SamplingGrid};
use crate::types::Rect;

const GRID_SIZE: [usize; 2] = [10, 6];
/// The hair, the face and the shoulders, as x, y, width and height in units of the face's bounding box.
const ZONES: [[f32; 4]; 3] = [[0.1, -0.25, 0.8, 0.3], [0.15, 0.15, 0.7, 0.75], [-0.4, 1.05, 1.8, 0.45]];

/// The sorted 8-bit levels of each RGB component in each of `ZONES`.
pub struct ColorDescriptor(Vec<f32>);

impl ColorDescriptor {
    pub fn new(image: &Picture, face: Rect) -> Self {
        let mut levels = Vec::new();
        for [x, y, width, height] in ZONES {
            let cell = face.get_size() * Vec2::new(width / GRID_SIZE[0] as f32, height / GRID_SIZE[1] as f32);
            let corner = face.min + face.get_size() * Vec2::new(x, y);
            let pixels = image.sample_rgb(
                &SamplingGrid::new(Affine2::from_scale_angle_translation(cell, 0.0, corner), GRID_SIZE)
                    .with_max_taps(2),
            );
            for component in 0..3 {
                let start = levels.len();
                levels.extend(pixels.iter().map(|pixel| pixel[component]));
                levels[start..].sort_by(f32::total_cmp);
            }
        }
        Self(levels)
    }

    /// The mean 1-D Wasserstein distance between the two descriptors, in 8-bit levels.
    pub fn compute_distance(&self, other: &Self) -> f32 {
        self.0.iter().zip(&other.0).map(|(a, b)| (a - b).abs()).sum::<f32>() / self.0.len() as f32
    }
}
