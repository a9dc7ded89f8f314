//! MediaPipe's 468-point face mesh.

use anyhow::Result;
use glam::{Vec2, Vec3};

use super::graph::{Graph, INPUT_SIDE};
use crate::roi::{LandmarkBoxes, Picture, SamplingGrid, SimilarityTransform};
use crate::runtime::Compute;
use crate::types::Rect;

const OUTER_EYE_CORNERS: [usize; 2] = [33, 263];
/// The base of the nose, the top of the upper lip and the mouth corners, which jaw motion affects little.
const MOUTH_ANCHORS: [usize; 4] = [2, 0, 61, 291];
/// The distance of the mouth's centre below the mean of `MOUTH_ANCHORS`, in outer-eye distances.
const MOUTH_OFFSET: f32 = 0.13;
/// The mesh indices of points 1 to 27 of the standard 68-point annotation, and of points 49 to 60.
const JAW_AND_BROWS: [usize; 27] = [
    162, 234, 93, 58, 172, 136, 149, 148, 152, 377, 378, 365, 397, 288, 323, 454, 389, 71, 63, 105, 66, 107, 336, 296,
    334, 293, 301,
];
const LIP_OUTLINE: [usize; 12] = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181];
/// The threshold on the face presence logit. Sharp faces score over 5, blurred ones down to -7.
const MIN_PRESENCE_LOGIT: f32 = -6.5;

/// The mesh's output for one face.
pub struct Landmarks {
    /// In image pixels; z is the depth on the same scale.
    pub points: Vec<Vec3>,
    /// Whether the presence logit is at least 0. If not, the detector or the template must confirm the face.
    pub is_confident: bool,
}

impl Landmarks {
    /// The bounding box of all points, in image pixels.
    pub fn compute_bounds(&self) -> Rect {
        Rect::bounding_box(self.points.iter().map(|point| point.truncate()))
    }

    /// The mesh's input region for this face in the next frame.
    pub fn compute_search_region(&self) -> SimilarityTransform {
        compute_search_region(self.compute_bounds(), OUTER_EYE_CORNERS.map(|index| self.points[index].truncate()))
    }

    /// The transform from face coordinates to image pixels.
    pub fn estimate_pose(&self) -> SimilarityTransform {
        // The length includes the depth, which makes the scale invariant to yaw.
        let eyes = self.get_eye_vector();
        let axis = eyes.truncate().normalize_or(Vec2::X) * eyes.length();
        let anchors: Vec2 = MOUTH_ANCHORS.iter().map(|&index| self.points[index].truncate()).sum();
        SimilarityTransform { origin: anchors / MOUTH_ANCHORS.len() as f32 + axis.perp() * MOUTH_OFFSET, axis }
    }

    /// The bounding boxes of the lips and of the face, in the coordinates of `pose`.
    pub fn compute_boxes(&self, pose: SimilarityTransform) -> LandmarkBoxes {
        let to_face = pose.inverse();
        let compute_box = |indices: &[usize]| {
            Rect::bounding_box(indices.iter().map(|&index| to_face.transform_point(self.points[index].truncate())))
        };
        LandmarkBoxes { lip: compute_box(&LIP_OUTLINE), face: compute_box(&JAW_AND_BROWS) }
    }

    /// The absolute yaw of the head, in degrees.
    pub fn compute_yaw_degrees(&self) -> f32 {
        let eyes = self.get_eye_vector();
        eyes.z.abs().atan2(eyes.truncate().length()).to_degrees()
    }

    fn get_eye_vector(&self) -> Vec3 {
        self.points[OUTER_EYE_CORNERS[1]] - self.points[OUTER_EYE_CORNERS[0]]
    }
}

/// MediaPipe's rule: a square of 1.5 times the longer side of `bounds`, rotated to the line through `eyes`.
pub(super) fn compute_search_region(bounds: Rect, eyes: [Vec2; 2]) -> SimilarityTransform {
    let side = bounds.get_size().max_element() * 1.5;
    SimilarityTransform { origin: bounds.get_centre(), axis: (eyes[1] - eyes[0]).normalize_or(Vec2::X) * side }
}

/// The landmark network.
pub struct FaceMesh(Graph);

impl FaceMesh {
    pub(super) fn load(compute: Compute) -> Result<Self> {
        Graph::load(include_bytes!("../../models/face/mesh.safetensors"), compute).map(Self)
    }

    /// Returns the landmarks in the unit square centred on `region`, or `None` if the presence logit is too low.
    pub fn detect_landmarks(&self, image: &Picture, region: SimilarityTransform) -> Option<Landmarks> {
        let (landmarks, presence) = self.infer_landmarks(image, region);
        (presence >= MIN_PRESENCE_LOGIT).then_some(landmarks)
    }

    /// Returns the landmarks for `region` and the face presence logit.
    #[tracing::instrument(name = "landmarks", level = "debug", skip_all)]
    pub(super) fn infer_landmarks(&self, image: &Picture, region: SimilarityTransform) -> (Landmarks, f32) {
        let grid = SamplingGrid::from_centre(region, Vec2::ZERO, 1.0 / INPUT_SIDE as f32, [INPUT_SIDE; 2]);
        let mut pixels = image.sample_rgb(&grid);
        pixels.as_flattened_mut().iter_mut().for_each(|value| *value /= 255.0);
        let outputs = self.0.infer_image(&pixels);
        let pitch = region.get_scale() / INPUT_SIDE as f32;
        let to_image_point =
            |point: &[f32; 3]| grid.transform.transform_point2(Vec2::from_slice(point)).extend(point[2] * pitch);
        let presence = outputs[1][0];
        let points = outputs[0].as_chunks().0.iter().map(to_image_point).collect();
        (Landmarks { points, is_confident: presence >= 0.0 }, presence)
    }
}
