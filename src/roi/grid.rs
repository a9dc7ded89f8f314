//! Sampling grids.

use glam::{Affine2, Vec2};

use super::SimilarityTransform;

/// The points to sample: a pixel grid mapped into an image.
#[derive(Clone, Copy, Debug)]
pub struct SamplingGrid {
    /// The transform from grid pixels to image pixels. Pixel centres are at half-integers in both.
    pub transform: Affine2,
    /// The width and height, in grid pixels.
    pub size: [usize; 2],
    /// The maximum number of samples to average along each side of a grid pixel. It is clamped to 1..=16.
    pub max_taps: usize,
}

impl SamplingGrid {
    /// Creates a grid with one sample per pixel.
    pub fn new(transform: Affine2, size: [usize; 2]) -> Self {
        Self { transform, size, max_taps: 1 }
    }

    /// A grid whose `centre` and pixel `pitch` are given in the coordinates of `pose`.
    pub fn from_centre(pose: SimilarityTransform, centre: Vec2, pitch: f32, size: [usize; 2]) -> Self {
        let corner = centre - Vec2::new(size[0] as f32, size[1] as f32) * pitch / 2.0;
        Self::new(pose.compose(SimilarityTransform { origin: corner, axis: Vec2::X * pitch }).to_affine(), size)
    }

    /// Supersamples where the grid is coarser than the image, to reduce aliasing.
    pub fn with_max_taps(self, max_taps: usize) -> Self {
        Self { max_taps, ..self }
    }

    /// The image position of each pixel centre, in row-major order.
    pub fn iter_points(&self) -> impl Iterator<Item = Vec2> + use<> {
        let Self { transform, size: [width, height], .. } = *self;
        let point = move |x, y| transform.transform_point2(Vec2::new(x as f32, y as f32) + 0.5);
        (0..height).flat_map(move |y| (0..width).map(move |x| point(x, y)))
    }
}
