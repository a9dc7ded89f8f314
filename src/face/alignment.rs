//! Template alignment between key frames, at 1% of the mesh's cost.
//!
//! The eyes and nose do not move with speech, so aligning them with their patch from the last
//! key frame (inverse-compositional Lucas-Kanade) gives a more stable crop than landmarks do.

use glam::{Mat4, Vec2, Vec4};

use crate::roi::{Picture, SamplingGrid, SimilarityTransform};
use crate::runtime::standardise;

const TEMPLATE_SIZE: [usize; 2] = [30, 20];
/// The patch's centre and pixel pitch, in face coordinates.
const TEMPLATE_CENTRE: Vec2 = Vec2::new(0.0, -0.68);
const TEMPLATE_PITCH: f32 = 0.04;
const MAX_ITERATIONS: usize = 6;
/// Alignment stops when the translation update is below this many patch pixels.
const CONVERGENCE_THRESHOLD: f32 = 0.15;
/// The scale of the Cauchy weight, in standard deviations. Larger residuals, such as a blink's, are down-weighted.
const OUTLIER_SCALE: f32 = 0.35;

/// A standardised patch of a face.
#[derive(Clone)]
pub struct Patch(Vec<f32>);

impl Patch {
    fn from_grid(image: &Picture, grid: SamplingGrid) -> Self {
        let mut values = image.sample_luma(&grid.with_max_taps(2));
        standardise(&mut values);
        Self(values)
    }

    /// Samples the head above the mouth, including the hair, for re-identification.
    pub fn sample_head(image: &Picture, pose: SimilarityTransform) -> Self {
        Self::from_grid(image, SamplingGrid::from_centre(pose, Vec2::new(0.0, -1.1), 0.1, [20, 18]))
    }

    /// Samples the lips and the chin.
    pub fn sample_mouth(image: &Picture, pose: SimilarityTransform) -> Self {
        Self::from_grid(image, SamplingGrid::from_centre(pose, Vec2::new(0.0, 0.1), 0.04, [20, 20]))
    }

    fn sample_eyes_and_nose(image: &Picture, pose: SimilarityTransform) -> Self {
        Self::from_grid(image, SamplingGrid::from_centre(pose, TEMPLATE_CENTRE, TEMPLATE_PITCH, TEMPLATE_SIZE))
    }

    /// Returns a value in -1..=1, which is near 0 if either patch is uniform.
    pub fn normalized_cross_correlation(&self, other: &Self) -> f32 {
        let dot = |a: &Self, b: &Self| a.0.iter().zip(&b.0).map(|(a, b)| a * b).sum::<f32>();
        dot(self, other) / ((dot(self, self) * dot(other, other)).sqrt() + 1.0)
    }
}

pub struct Template {
    patch: Patch,
    /// For each interior pixel: its index, and its derivatives by x, y, scale and rotation.
    jacobians: Vec<(usize, Vec4)>,
}

impl Template {
    pub fn new(image: &Picture, pose: SimilarityTransform) -> Self {
        let patch = Patch::sample_eyes_and_nose(image, pose);
        let [width, height] = TEMPLATE_SIZE;
        let compute_jacobian = |(x, y): (usize, usize)| {
            let index = y * width + x;
            let values = &patch.0;
            let gradient =
                Vec2::new(values[index + 1] - values[index - 1], values[index + width] - values[index - width]) / 2.0;
            let offset = Vec2::new(x as f32 - width as f32 / 2.0, y as f32 - height as f32 / 2.0) + 0.5;
            (index, Vec4::new(gradient.x, gradient.y, gradient.dot(offset), gradient.dot(offset.perp())))
        };
        let jacobians =
            (1..height - 1).flat_map(|y| (1..width - 1).map(move |x| (x, y))).map(compute_jacobian).collect();
        Self { patch, jacobians }
    }

    /// Refines `pose` so that `image` matches the template. Returns the pose and the last correlation.
    pub fn align_pose(&self, image: &Picture, mut pose: SimilarityTransform) -> (SimilarityTransform, f32) {
        let to_face = SimilarityTransform { origin: TEMPLATE_CENTRE, axis: Vec2::X * TEMPLATE_PITCH };
        let mut correlation = 0.0;
        for iteration in 0..MAX_ITERATIONS {
            let patch = Patch::sample_eyes_and_nose(image, pose);
            correlation = patch.normalized_cross_correlation(&self.patch);
            // Damping keeps the Hessian invertible on a uniform patch, and regularises scale and rotation.
            let mut hessian = Mat4::from_diagonal(Vec4::new(0.1, 0.1, 50.0, 50.0));
            let mut gradient = Vec4::ZERO;
            // Before the first update, every pixel may have a large residual.
            let outlier_scale = if iteration == 0 { 2.0 * OUTLIER_SCALE } else { OUTLIER_SCALE };
            for &(index, jacobian) in &self.jacobians {
                let error = patch.0[index] - self.patch.0[index];
                let weighted = jacobian / (1.0 + (error / outlier_scale).powi(2));
                hessian += Mat4::from_cols(
                    weighted * jacobian.x,
                    weighted * jacobian.y,
                    weighted * jacobian.z,
                    weighted * jacobian.w,
                );
                gradient += weighted * error;
            }
            let delta =
                (hessian.inverse() * gradient).clamp(-Vec4::new(4.0, 4.0, 0.1, 0.1), Vec4::new(4.0, 4.0, 0.1, 0.1));
            let warp =
                SimilarityTransform { origin: Vec2::new(delta.x, delta.y), axis: Vec2::new(1.0 + delta.z, delta.w) };
            pose = pose.compose(to_face).compose(warp.inverse()).compose(to_face.inverse());
            if warp.origin.length() < CONVERGENCE_THRESHOLD {
                break;
            }
        }
        (pose, correlation)
    }
}
