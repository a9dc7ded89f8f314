//! Tracks all the faces of one stream, with ids that are stable while each person is in view.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use glam::Vec2;

use super::scheduler::DetectionScheduler;
use super::track::{Track, TrackUpdate};
use super::{Face, FaceNetworks, FrameFaces};
use crate::roi::Picture;
use crate::types::{ACTIVITY_CROP, CropSpec, Rect, Region};

/// How long a lost track remains available for re-identification.
const LOST_TRACK_TIMEOUT: Duration = Duration::from_secs(3);
/// A new track matches a lost one if their head patches have at least this correlation.
const MIN_MATCH_CORRELATION: f32 = 0.845;
/// They also match within this colour distance, which covers a fast head rotation.
const MAX_MATCH_COLOR_DISTANCE: f32 = 6.5;
/// The correlation threshold without a discontinuity, where the position is strong evidence.
const MIN_MATCH_CORRELATION_IN_SHOT: f32 = 0.3;
/// Bounding boxes with a larger IoU belong to the same face.
const DUPLICATE_IOU: f32 = 0.3;
/// At `max_faces`, a new face must be this many times wider than the narrowest track to evict one.
const EVICTION_WIDTH_RATIO: f32 = 1.5;

/// The parameters of [`Tracker::track`]. They may change between frames.
#[derive(Clone, Debug)]
pub struct TrackerSettings {
    /// The maximum number of tracks. The largest faces are kept.
    pub max_faces: usize,
    /// Faces whose centre is outside this rectangle, in fractions of the frame, are ignored.
    pub region: Rect,
    /// The crops to extract from each face. The default is what the default model, `grid`, needs.
    /// For another model, use its engine's `crops`. If empty, faces are only tracked.
    pub crops: Arc<[CropSpec]>,
}

impl Default for TrackerSettings {
    fn default() -> Self {
        Self { max_faces: 4, region: Rect::UNIT, crops: [ACTIVITY_CROP].into() }
    }
}

struct LostTrack {
    track: Track,
    /// Whether a scene cut or a similar change may have put another person at the track's position.
    has_discontinuity: bool,
}

/// The face tracking state of one stream.
pub struct Tracker {
    networks: Arc<FaceNetworks>,
    frame_size: Vec2,
    scheduler: Option<DetectionScheduler>,
    tracks: Vec<Track>,
    lost_tracks: Vec<LostTrack>,
    next_id: u32,
}

impl Tracker {
    /// Creates a tracker with no tracks.
    pub fn new(networks: Arc<FaceNetworks>) -> Self {
        Self {
            networks,
            frame_size: Vec2::ZERO,
            scheduler: None,
            tracks: Vec::new(),
            lost_tracks: Vec::new(),
            next_id: 0,
        }
    }

    /// Removes all tracks, for example after a seek. Ids are not reused.
    pub fn reset(&mut self) {
        self.scheduler = None;
        self.tracks.clear();
        self.lost_tracks.clear();
    }

    /// Tracks the faces in `image`, whose timestamp is `now`, and extracts their crops. It uses no lookahead.
    ///
    /// # Errors
    /// If `image` fails [`Picture::validate_layout`], or inference fails.
    #[tracing::instrument(level = "trace", skip_all)]
    pub fn track(&mut self, image: &Picture, now: Duration, settings: &TrackerSettings) -> crate::Result<FrameFaces> {
        image.validate_layout()?;
        crate::runtime::catch_torch_panic(|| Ok(self.track_frame(image, now, settings)))
    }

    fn track_frame(&mut self, image: &Picture, now: Duration, settings: &TrackerSettings) -> FrameFaces {
        if image.get_size() != self.frame_size {
            self.set_frame_size(image.get_size());
        }
        let area = settings.region.scale_by(image.get_size());
        let scheduler = self.scheduler.take().filter(|scheduler| scheduler.get_area() == area);
        let mut scheduler = scheduler.unwrap_or_else(|| DetectionScheduler::new(area, image.get_size()));
        self.lost_tracks.retain(|lost| now.abs_diff(lost.track.last_seen) < LOST_TRACK_TIMEOUT);
        let is_scene_cut = scheduler.observe_frame(image, now);
        self.lost_tracks.iter_mut().for_each(|lost| lost.has_discontinuity |= is_scene_cut);

        self.update_tracks(image, now, &mut scheduler, is_scene_cut);
        self.detect_new_faces(image, now, &mut scheduler, settings.max_faces);
        self.tracks.retain(|track| area.contains(track.get_bounds().get_centre()));
        while self.tracks.len() > settings.max_faces {
            self.evict_smallest_track();
        }
        self.tracks.sort_by_key(|track| track.id);
        self.scheduler = Some(scheduler);
        let faces =
            self.tracks.iter_mut().map(|track| extract_face(track, &self.networks, image, &settings.crops)).collect();
        FrameFaces { specs: settings.crops.clone(), faces }
    }

    /// Marks all tracks as lost. They are detected at the new `size`, and re-identified by position and appearance.
    fn set_frame_size(&mut self, size: Vec2) {
        let factor = size / self.frame_size;
        self.frame_size = size;
        self.scheduler = None;
        self.lost_tracks.extend(self.tracks.drain(..).map(|track| LostTrack { track, has_discontinuity: true }));
        self.lost_tracks.iter_mut().for_each(|lost| lost.track.rescale_pose(factor));
    }

    fn update_tracks(
        &mut self,
        image: &Picture,
        now: Duration,
        scheduler: &mut DetectionScheduler,
        is_scene_cut: bool,
    ) {
        let mut changed_tracks = Vec::new();
        for mut track in std::mem::take(&mut self.tracks) {
            match track.update_track(&self.networks.mesh, image, now) {
                // Two tracks can drift onto one face. The older one is kept.
                TrackUpdate::Tracked if self.is_tracked(track.get_bounds(), 2.0 * DUPLICATE_IOU) => {}
                TrackUpdate::Tracked => self.tracks.push(track),
                TrackUpdate::Changed(new_track) => {
                    self.lost_tracks.push(LostTrack { track, has_discontinuity: true });
                    changed_tracks.push(*new_track);
                }
                TrackUpdate::Lost => {
                    scheduler.invalidate_tiles(track.get_bounds());
                    self.lost_tracks.push(LostTrack { track, has_discontinuity: is_scene_cut });
                }
            }
        }
        changed_tracks.into_iter().for_each(|track| self.associate_track(track, image));
    }

    fn detect_new_faces(
        &mut self,
        image: &Picture,
        now: Duration,
        scheduler: &mut DetectionScheduler,
        max_faces: usize,
    ) {
        while let Some(tile) =
            scheduler.schedule_next_tile(&self.tracks.iter().map(Track::get_bounds).collect::<Vec<_>>())
        {
            let mut detections = self.networks.detector.detect_faces(image, tile);
            detections.sort_by(|a, b| b.bounds.get_area().total_cmp(&a.bounds.get_area()));
            for detection in detections {
                let widths = self.tracks.iter().map(|track| track.get_bounds().get_size().x);
                let has_capacity = self.tracks.len() < max_faces
                    || detection.bounds.get_size().x > EVICTION_WIDTH_RATIO * widths.fold(f32::MAX, f32::min);
                if has_capacity
                    && !self.is_tracked(detection.bounds, DUPLICATE_IOU)
                    && let Some(track) =
                        Track::from_region(&self.networks.mesh, image, detection.compute_search_region(), now)
                {
                    self.associate_track(track, image);
                }
            }
        }
    }

    fn is_tracked(&self, bounds: Rect, iou_threshold: f32) -> bool {
        self.tracks.iter().any(|track| track.get_bounds().compute_iou(bounds) > iou_threshold)
    }

    /// Adds `track` with the id of the best matching lost track, or with a new id.
    fn associate_track(&mut self, mut track: Track, image: &Picture) {
        let bounds = track.get_bounds();
        if self.is_tracked(bounds, DUPLICATE_IOU) {
            return;
        }
        let is_near = |lost: &LostTrack| {
            lost.track.get_bounds().get_centre().distance(bounds.get_centre()) < bounds.get_size().max_element()
        };
        let matches =
            self.lost_tracks.iter().enumerate().filter(|(_, lost)| is_near(lost)).filter_map(|(index, lost)| {
                let correlation = track.compute_head_correlation(&lost.track, image);
                let color_distance = track.compute_color_distance(&lost.track);
                tracing::debug!(
                    id = lost.track.id,
                    correlation,
                    color_distance,
                    lost.has_discontinuity,
                    "comparing with a lost track"
                );
                let min_correlation =
                    if lost.has_discontinuity { MIN_MATCH_CORRELATION } else { MIN_MATCH_CORRELATION_IN_SHOT };
                (correlation >= min_correlation || color_distance <= MAX_MATCH_COLOR_DISTANCE)
                    .then_some((index, correlation))
            });
        match matches.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((index, _)) => track.inherit_identity(self.lost_tracks.swap_remove(index).track),
            None => {
                track.id = self.next_id;
                self.next_id = self.next_id.wrapping_add(1);
            }
        }
        self.tracks.push(track);
    }

    fn evict_smallest_track(&mut self) {
        self.tracks.sort_by(|a, b| b.get_bounds().get_area().total_cmp(&a.get_bounds().get_area()));
        self.tracks.pop();
    }
}

fn extract_face(track: &mut Track, networks: &FaceNetworks, image: &Picture, specs: &[CropSpec]) -> Face {
    let to_fractions = |rect: Rect| rect.scale_by(image.get_size().recip());
    let mouth = to_fractions(track.get_mouth_bounds());
    let should_crop = track.is_mouth_visible() && Rect::UNIT.contains(mouth.get_centre());
    let specs = if should_crop { specs } else { &[] };
    let is_aligned = |spec: &CropSpec| spec.region == Region::AlignedMouth;
    let aligned_pose =
        specs.iter().any(is_aligned).then(|| track.update_aligned_mouth(networks.get_sparse_detector(), image));
    let (id, bounds, face_pose) = (track.id, track.get_bounds(), track.get_pose());
    let select_pose = |spec| aligned_pose.filter(|_| is_aligned(spec)).unwrap_or(face_pose);
    let boxes = LazyCell::new(|| track.compute_landmark_boxes(&networks.mesh, image));
    Face {
        id,
        bounds: to_fractions(bounds).intersection(Rect::UNIT),
        mouth: mouth.intersection(Rect::UNIT),
        crops: specs.iter().map(|spec| spec.extract_crop(image, select_pose(spec), || *boxes)).collect(),
    }
}
