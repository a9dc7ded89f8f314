//! Tracks one face: the mesh runs on key frames, and template alignment on the frames between them.

use std::time::Duration;

use glam::{Vec2, Vec3};

use super::alignment::{Patch, Template};
use super::color_descriptor::ColorDescriptor;
use super::mean_face::MeanFaceFit;
use super::{Detector, FaceMesh, Landmarks};
use crate::roi::{LandmarkBoxes, Picture, SimilarityTransform};
use crate::types::Rect;

/// The interval between key frames, and the longer one while the correlation exceeds `STEADY_CORRELATION`.
const KEY_FRAME_INTERVAL: Duration = Duration::from_millis(470);
const STEADY_KEY_FRAME_INTERVAL: Duration = Duration::from_millis(950);
const STEADY_CORRELATION: f32 = 0.985;
/// Alignment is unreliable below this correlation, or after a drop of `MAX_CORRELATION_DROP` in one frame.
const MIN_CORRELATION: f32 = 0.85;
const MAX_CORRELATION_DROP: f32 = 0.08;
/// The fraction of the pose error against the mesh that is corrected, and the correction's time constant.
/// The mesh jitters, and a step in the crop's position would be mistaken for speech.
const CORRECTION_GAIN: f32 = 0.4;
const CORRECTION_SECONDS: f32 = 0.25;
/// A pose whose error against the mesh exceeds this many eye distances is replaced by the mesh's pose.
const MAX_DRIFT: f32 = 0.15;
/// No crops are extracted above this yaw.
const MAX_CROP_YAW_DEGREES: f32 = 35.0;
/// A face is frontal below this yaw.
const FRONTAL_YAW_DEGREES: f32 = 15.0;
/// The mesh's expected error in x, y and scale, in eye distances.
const POSE_SEARCH_STEP: Vec3 = Vec3::new(0.06, 0.08, 0.04);
/// The cached landmark boxes stay valid while the mouth patch has at least this correlation with theirs.
const STILL_MOUTH_CORRELATION: f32 = 0.98;
const MIN_EYE_DISTANCE: f32 = 8.0;

pub enum TrackUpdate {
    Tracked,
    /// A face is present, but the correlation dropped too much to assume the same identity.
    Changed(Box<Track>),
    Lost,
}

/// The last output of the mesh, in the coordinates of the template's pose.
struct KeyFrame {
    time: Duration,
    template: Template,
    region: SimilarityTransform,
    outline: Vec<Vec2>,
    yaw_degrees: f32,
    is_confident: bool,
    color_descriptor: ColorDescriptor,
}

pub struct Track {
    pub id: u32,
    pub last_seen: Duration,
    /// The pose of the key frame's template in the current frame.
    template_pose: SimilarityTransform,
    /// The crop's pose relative to `template_pose`. It converges to `target_correction`.
    correction: SimilarityTransform,
    target_correction: SimilarityTransform,
    key_frame: KeyFrame,
    correlation: f32,
    head_patch: Patch,
    frontal_head_patch: Patch,
    /// Created when a crop first needs it.
    mean_face_fit: Option<MeanFaceFit>,
    /// Computed on demand, and stored with the mouth patch of the same frame.
    cached_boxes: Option<(Patch, LandmarkBoxes)>,
}

impl Track {
    /// Starts a track on the face in `region`. Returns `None` if the mesh finds none, or it is too small.
    pub fn from_region(mesh: &FaceMesh, image: &Picture, region: SimilarityTransform, now: Duration) -> Option<Self> {
        // The first pass only centres the face for the second.
        let initial = mesh.detect_landmarks(image, region)?;
        let landmarks = mesh.detect_landmarks(image, initial.compute_search_region())?;
        let pose = landmarks.estimate_pose();
        let head_patch = Patch::sample_head(image, pose);
        (pose.get_scale() >= MIN_EYE_DISTANCE).then(|| Self {
            id: 0,
            last_seen: now,
            template_pose: pose,
            correction: SimilarityTransform::IDENTITY,
            target_correction: SimilarityTransform::IDENTITY,
            key_frame: KeyFrame::new(image, pose, &landmarks, now),
            correlation: 1.0,
            frontal_head_patch: head_patch.clone(),
            head_patch,
            mean_face_fit: None,
            cached_boxes: None,
        })
    }

    pub fn update_track(&mut self, mesh: &FaceMesh, image: &Picture, now: Duration) -> TrackUpdate {
        let (aligned_pose, correlation) = self.key_frame.template.align_pose(image, self.template_pose);
        if correlation < self.correlation - MAX_CORRELATION_DROP {
            let candidate = Self::from_region(mesh, image, self.template_pose.compose(self.key_frame.region), now)
                .filter(|track| track.key_frame.is_confident);
            return candidate.map_or(TrackUpdate::Lost, |track| TrackUpdate::Changed(Box::new(track)));
        }
        (self.template_pose, self.correlation) = (aligned_pose, correlation);
        let elapsed = now.abs_diff(self.last_seen).as_secs_f32();
        self.correction = self.correction.lerp(self.target_correction, 1.0 - (-elapsed / CORRECTION_SECONDS).exp());

        let interval = if correlation > STEADY_CORRELATION { STEADY_KEY_FRAME_INTERVAL } else { KEY_FRAME_INTERVAL };
        let is_key_frame = correlation < MIN_CORRELATION || now.abs_diff(self.key_frame.time) >= interval;
        if is_key_frame {
            let is_reliable = |candidate: &Landmarks| {
                candidate.estimate_pose().get_scale() >= MIN_EYE_DISTANCE
                    && (candidate.is_confident || correlation >= MIN_CORRELATION)
            };
            let Some(landmarks) =
                mesh.detect_landmarks(image, aligned_pose.compose(self.key_frame.region)).filter(is_reliable)
            else {
                return TrackUpdate::Lost;
            };
            self.set_key_frame(image, &landmarks, now);
        }
        self.last_seen = now;
        self.head_patch = Patch::sample_head(image, self.get_pose());
        if is_key_frame && self.key_frame.yaw_degrees < FRONTAL_YAW_DEGREES {
            self.frontal_head_patch = self.head_patch.clone();
        }
        TrackUpdate::Tracked
    }

    fn set_key_frame(&mut self, image: &Picture, landmarks: &Landmarks, now: Duration) {
        let mut pose = self.get_pose();
        let mut error = pose.inverse().compose(landmarks.estimate_pose());
        if error.origin.length().max(error.axis.distance(Vec2::X)) > MAX_DRIFT {
            (pose, error) = (landmarks.estimate_pose(), SimilarityTransform::IDENTITY);
        }
        self.template_pose = pose;
        self.correction = SimilarityTransform::IDENTITY;
        self.target_correction = SimilarityTransform::IDENTITY.lerp(error, CORRECTION_GAIN);
        self.key_frame = KeyFrame::new(image, pose, landmarks, now);
        self.correlation = 1.0;
        self.cached_boxes = None;
    }

    /// Takes the id and the appearance state of `previous`, a lost track of the same person.
    pub fn inherit_identity(&mut self, previous: Self) {
        self.id = previous.id;
        self.mean_face_fit = previous.mean_face_fit;
        if self.key_frame.yaw_degrees >= FRONTAL_YAW_DEGREES {
            self.frontal_head_patch = previous.frontal_head_patch;
        }
    }

    /// Maps the pose to a frame whose size is multiplied by `factor`.
    pub fn rescale_pose(&mut self, factor: Vec2) {
        self.template_pose = SimilarityTransform {
            origin: self.template_pose.origin * factor,
            axis: self.template_pose.axis * factor.y,
        };
    }

    /// The correlation of this head in `image` with that of `previous`, in -1..=1. The mesh's pose
    /// varies between runs, so this is the maximum over 27 perturbed poses.
    pub fn compute_head_correlation(&self, previous: &Self, image: &Picture) -> f32 {
        let to_offset = |index: u8| Vec3::new((index % 3).into(), (index / 3 % 3).into(), (index / 9).into()) - 1.0;
        let perturbations = (0..27)
            .map(|index| to_offset(index) * POSE_SEARCH_STEP)
            .map(|offset| SimilarityTransform { origin: offset.truncate(), axis: Vec2::X * (1.0 + offset.z) });
        let patches =
            perturbations.map(|perturbation| Patch::sample_head(image, self.get_pose().compose(perturbation)));
        patches
            .map(|head_patch| {
                head_patch
                    .normalized_cross_correlation(&previous.head_patch)
                    .max(head_patch.normalized_cross_correlation(&previous.frontal_head_patch))
            })
            .fold(-1.0, f32::max)
    }

    /// The distance between the colour descriptors of this track and `previous`, in 8-bit levels.
    pub fn compute_color_distance(&self, previous: &Self) -> f32 {
        self.key_frame.color_descriptor.compute_distance(&previous.key_frame.color_descriptor)
    }

    pub fn get_pose(&self) -> SimilarityTransform {
        self.template_pose.compose(self.correction)
    }

    pub fn get_bounds(&self) -> Rect {
        Rect::bounding_box(self.key_frame.outline.iter().map(|&point| self.template_pose.transform_point(point)))
    }

    pub fn get_mouth_bounds(&self) -> Rect {
        Rect::from_centre_size(Vec2::ZERO, Vec2::new(0.8, 0.5)).transform_bounds(self.get_pose().to_affine())
    }

    /// Runs the mesh on `image` if the mouth has moved. The result does not update the pose, so
    /// that one consumer's crops never depend on the crops that another requests.
    pub fn compute_landmark_boxes(&mut self, mesh: &FaceMesh, image: &Picture) -> LandmarkBoxes {
        let (pose, region) = (self.get_pose(), self.template_pose.compose(self.key_frame.region));
        let mouth_patch = Patch::sample_mouth(image, pose);
        self.cached_boxes
            .take_if(|(cached, _)| cached.normalized_cross_correlation(&mouth_patch) < STILL_MOUTH_CORRELATION);
        self.cached_boxes
            .get_or_insert_with(|| (mouth_patch, mesh.infer_landmarks(image, region).0.compute_boxes(pose)))
            .1
    }

    /// Returns the pose of [`Region::AlignedMouth`](crate::types::Region::AlignedMouth) in `image`.
    pub fn update_aligned_mouth(&mut self, detector: &Detector, image: &Picture) -> SimilarityTransform {
        let (face, now) = (self.get_pose(), self.last_seen);
        let fit = self.mean_face_fit.get_or_insert_with(|| MeanFaceFit::new(detector, image, face, now));
        fit.update_crop_pose(detector, image, face, now)
    }

    pub fn is_mouth_visible(&self) -> bool {
        self.key_frame.is_confident && self.key_frame.yaw_degrees <= MAX_CROP_YAW_DEGREES
    }
}

impl KeyFrame {
    fn new(image: &Picture, pose: SimilarityTransform, landmarks: &Landmarks, time: Duration) -> Self {
        let to_face = pose.inverse();
        let find_extreme_point = |direction: Vec2| {
            let points = landmarks.points.iter().map(|point| point.truncate());
            points.max_by(|a, b| a.dot(direction).total_cmp(&b.dot(direction)))
        };
        let outline = [Vec2::X, Vec2::Y, Vec2::NEG_X, Vec2::NEG_Y].into_iter().filter_map(find_extreme_point);
        Self {
            time,
            template: Template::new(image, pose),
            region: to_face.compose(landmarks.compute_search_region()),
            outline: outline.map(|point| to_face.transform_point(point)).collect(),
            yaw_degrees: landmarks.compute_yaw_degrees(),
            is_confident: landmarks.is_confident,
            color_descriptor: ColorDescriptor::new(image, landmarks.compute_bounds()),
        }
    }
}
