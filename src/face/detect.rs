//! MediaPipe's full-range BlazeFace detector.

use anyhow::Result;
use glam::Vec2;

use super::graph::{Graph, INPUT_SIDE};
use super::landmarks::compute_search_region;
use crate::roi::{Picture, SamplingGrid, SimilarityTransform};
use crate::runtime::Compute;
use crate::types::Rect;

const ANCHORS_PER_ROW: usize = 48;
const MIN_SCORE: f32 = 0.6;
const NMS_IOU_THRESHOLD: f32 = 0.3;

/// A detected face, in image pixels.
#[derive(Clone, Copy, Debug)]
pub struct Detection {
    /// The probability of a face.
    pub score: f32,
    /// The bounding box.
    pub bounds: Rect,
    /// The eyes, the tip of the nose and the centre of the mouth.
    pub key_points: [Vec2; 4],
}

impl Detection {
    /// The mesh's input region for this face.
    pub fn compute_search_region(&self) -> SimilarityTransform {
        compute_search_region(self.bounds, [self.key_points[0], self.key_points[1]])
    }
}

/// The face detection network.
pub struct Detector(Graph);

impl Detector {
    pub(super) fn load(compute: Compute) -> Result<Self> {
        Graph::load(include_bytes!("../../models/face/detector.safetensors"), compute).map(Self)
    }

    /// Loads the variant that MediaPipe's Python package uses. Its key points differ slightly.
    pub(super) fn load_sparse(compute: Compute) -> Result<Self> {
        Graph::load(include_bytes!("../../models/face/sparse-detector.safetensors"), compute).map(Self)
    }

    /// Detects the faces inside `area`, which is in image pixels and is letterboxed to a square.
    #[tracing::instrument(name = "detect", level = "debug", skip_all)]
    pub fn detect_faces(&self, image: &Picture, area: Rect) -> Vec<Detection> {
        let pitch = area.get_size().max_element() / INPUT_SIDE as f32;
        let grid = SamplingGrid::from_centre(SimilarityTransform::IDENTITY, area.get_centre(), pitch, [INPUT_SIDE; 2])
            .with_max_taps(2);
        let mut pixels = image.sample_rgb(&grid);
        for (pixel, point) in pixels.iter_mut().zip(grid.iter_points()) {
            *pixel = if area.contains(point) { pixel.map(|value| value / 127.5 - 1.0) } else { [-1.0; 3] };
        }
        let outputs = self.0.infer_image(&pixels);
        let anchors =
            outputs[0].as_chunks::<16>().0.iter().zip(outputs[1].iter().map(|&logit| 1.0 / (1.0 + (-logit).exp())));
        let candidates = anchors.enumerate().filter(|(_, (_, score))| *score >= MIN_SCORE);
        let decode = |(index, (values, score)): (usize, (&[f32; 16], f32))| {
            let cell = Vec2::new((index % ANCHORS_PER_ROW) as f32, (index / ANCHORS_PER_ROW) as f32);
            let anchor = (cell + 0.5) * (INPUT_SIDE / ANCHORS_PER_ROW) as f32;
            let point = |offset: usize| grid.transform.transform_point2(anchor + Vec2::from_slice(&values[offset..]));
            let bounds = Rect::from_centre_size(point(0), Vec2::from_slice(&values[2..]) * pitch);
            Detection { score, bounds, key_points: [4, 6, 8, 10].map(point) }
        };
        apply_weighted_nms(candidates.map(decode).filter(|detection| detection.bounds.get_area() > 0.0).collect())
    }
}

/// Weighted non-maximum suppression: overlapping candidates are averaged, weighted by score.
fn apply_weighted_nms(mut candidates: Vec<Detection>) -> Vec<Detection> {
    candidates.sort_by(|a, b| a.score.total_cmp(&b.score));
    let mut faces = Vec::new();
    while let Some(best) = candidates.pop() {
        let is_duplicate = |other: &mut Detection| other.bounds.compute_iou(best.bounds) > NMS_IOU_THRESHOLD;
        let group: Vec<_> = candidates.extract_if(.., is_duplicate).chain([best]).collect();
        let total_score: f32 = group.iter().map(|member| member.score).sum();
        let compute_mean = |point: &dyn Fn(&Detection) -> Vec2| {
            group.iter().map(|member| point(member) * member.score).sum::<Vec2>() / total_score
        };
        faces.push(Detection {
            score: best.score,
            bounds: Rect { min: compute_mean(&|face| face.bounds.min), max: compute_mean(&|face| face.bounds.max) },
            key_points: std::array::from_fn(|index| compute_mean(&|face| face.key_points[index])),
        });
    }
    faces
}
