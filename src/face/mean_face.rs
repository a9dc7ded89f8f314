//! Estimates the pose of Auto-AVSR's crop, which aligns the key points of MediaPipe's sparse detector
//! with those of a mean face. The points of the mesh and of the dense detector differ from them by
//! several pixels, depending on the person, so the sparse detector runs periodically.

use std::time::Duration;

use glam::Vec2;

use super::Detector;
use crate::roi::{Picture, SimilarityTransform};
use crate::types::Rect;

/// The mean face's eyes, nose and mouth in a 256-pixel image, and the crop's side in that image.
const KEY_POINTS: [Vec2; 4] =
    [Vec2::new(102.07, 94.27), Vec2::new(156.36, 93.58), Vec2::new(129.0, 135.9), Vec2::new(129.31, 157.82)];
const CROP_SIDE: f32 = 88.0;
/// Corrects the residual offset from the reference implementation, which truncates its key points.
const CALIBRATION: SimilarityTransform =
    SimilarityTransform { origin: Vec2::splat(-0.2 / CROP_SIDE), axis: Vec2::new(1.005, 0.0) };
/// The detector's input is the entire frame, as in the reference, limited to this many eye distances.
const MAX_SEARCH_SIDE: f32 = 6.0;
/// The key points jitter, so the detection interval starts short and grows by this much per attempt.
const INITIAL_DETECTION_INTERVAL: Duration = Duration::from_millis(70);
const MAX_DETECTION_INTERVAL: Duration = Duration::from_millis(950);
/// The estimate is a running mean of about this many detections.
const AVERAGING_WINDOW: usize = 12;
/// The time constant with which the crop converges to the estimate.
const SMOOTHING_SECONDS: f32 = 0.5;
/// The pose that is used until the first detection.
const DEFAULT_CROP_POSE: SimilarityTransform =
    SimilarityTransform { origin: Vec2::new(0.0, -0.045), axis: Vec2::new(1.1, 0.0) };

/// The crop's pose relative to one face's pose.
pub struct MeanFaceFit {
    estimate: SimilarityTransform,
    smoothed: SimilarityTransform,
    attempt_count: u32,
    detection_count: usize,
    last_attempt_time: Duration,
    last_update_time: Duration,
}

impl MeanFaceFit {
    pub fn new(detector: &Detector, image: &Picture, face: SimilarityTransform, now: Duration) -> Self {
        let mut fit = Self {
            estimate: DEFAULT_CROP_POSE,
            smoothed: DEFAULT_CROP_POSE,
            attempt_count: 0,
            detection_count: 0,
            last_attempt_time: now,
            last_update_time: now,
        };
        fit.refine_estimate(detector, image, face);
        Self { smoothed: fit.estimate, ..fit }
    }

    /// Returns the crop's pose in `image`: the origin is the crop's centre, and the unit is its side.
    pub fn update_crop_pose(
        &mut self,
        detector: &Detector,
        image: &Picture,
        face: SimilarityTransform,
        now: Duration,
    ) -> SimilarityTransform {
        if now.abs_diff(self.last_attempt_time)
            >= (INITIAL_DETECTION_INTERVAL * self.attempt_count).min(MAX_DETECTION_INTERVAL)
        {
            self.last_attempt_time = now;
            self.refine_estimate(detector, image, face);
        }
        let elapsed = now.abs_diff(std::mem::replace(&mut self.last_update_time, now)).as_secs_f32();
        self.smoothed = self.smoothed.lerp(self.estimate, 1.0 - (-elapsed / SMOOTHING_SECONDS).exp());
        face.compose(self.smoothed)
    }

    fn refine_estimate(&mut self, detector: &Detector, image: &Picture, face: SimilarityTransform) {
        self.attempt_count = self.attempt_count.saturating_add(1);
        let size = image.get_size().min(Vec2::splat(face.get_scale() * MAX_SEARCH_SIDE));
        let search_area = Rect::from_centre_size(
            face.transform_point(Vec2::new(0.0, -0.8)).clamp(size / 2.0, image.get_size() - size / 2.0),
            size,
        );
        let crops = detector
            .detect_faces(image, search_area)
            .into_iter()
            .map(|detection| face.inverse().compose(fit_crop_pose(detection.key_points)));
        // A larger deviation indicates another face or an inaccurate detection.
        let is_near =
            |crop: &SimilarityTransform| crop.origin.length().max(crop.axis.distance(DEFAULT_CROP_POSE.axis)) < 0.3;
        if let Some(crop) = crops.into_iter().find(is_near) {
            self.detection_count += 1;
            self.estimate = self.estimate.lerp(crop, 1.0 / self.detection_count.min(AVERAGING_WINDOW) as f32);
        }
    }
}

/// The least-squares similarity transform from the mean face to `points`, centred on their mouth point.
fn fit_crop_pose(points: [Vec2; 4]) -> SimilarityTransform {
    let subtract_mean = |points: [Vec2; 4]| points.map(|point| point - points.iter().sum::<Vec2>() / 4.0);
    let pairs = subtract_mean(KEY_POINTS).into_iter().zip(subtract_mean(points));
    let product: Vec2 = pairs.map(|(mean, observed)| Vec2::new(mean.dot(observed), mean.perp_dot(observed))).sum();
    let squared_norm: f32 = subtract_mean(KEY_POINTS).iter().map(|point| point.length_squared()).sum();
    SimilarityTransform { origin: points[3], axis: product / squared_norm * CROP_SIDE }.compose(CALIBRATION)
}
