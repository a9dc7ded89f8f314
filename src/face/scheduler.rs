//! Schedules the detector, because one scan costs as much as tracking dozens of frames.
//!
//! Tile 0 is the entire search area. The others are small enough for small faces to be detected.
//! A tile is scanned when its pixels have changed outside the masks of the tracked people.

use std::time::Duration;

use glam::{Affine2, Vec2};

use crate::roi::{Picture, SamplingGrid};
use crate::types::Rect;

const THUMBNAIL_SIZE: [usize; 2] = [56, 32];
/// Grey levels by which a thumbnail pixel must differ to count as changed.
const PIXEL_CHANGE_THRESHOLD: f32 = 24.0;
/// The fraction of thumbnail pixels that must change between two frames for a scene cut.
const SCENE_CUT_FRACTION: f32 = 0.3;
/// A 48-pixel face in a tile of this side is 13 pixels wide in the detector's input.
const MIN_TILE_SIDE: f32 = 720.0;
/// Those 13 pixels, as a fraction of a tile's side.
const MIN_FACE_FRACTION: f32 = 13.0 / 192.0;
const SCANS_PER_SECOND: f32 = 4.0;
/// The interval between scans of a tile: changed with no face tracked, changed, and unchanged.
const SCAN_INTERVAL_SEARCHING: Duration = Duration::from_millis(110);
const SCAN_INTERVAL_CHANGED: Duration = Duration::from_millis(950);
const SCAN_INTERVAL_UNCHANGED: Duration = Duration::from_secs(8);

/// Masks for a tracked person's own motion: the y offset from the face's centre and the size, in face sizes.
const HEAD_MASK: (f32, Vec2) = (-0.1, Vec2::new(1.7, 1.9));
const SHOULDER_MASK: (f32, Vec2) = (1.0, Vec2::new(3.0, 1.2));

struct Tile {
    bounds: Rect,
    /// The time and thumbnail of the last scan. `None` makes the tile due.
    last_scan: Option<(Duration, Vec<f32>)>,
}

pub struct DetectionScheduler {
    area: Rect,
    grid: SamplingGrid,
    tiles: Vec<Tile>,
    thumbnail: Vec<f32>,
    now: Duration,
    /// The number of scans that may run now. It accrues over time, so that a scene cut is scanned immediately.
    scan_budget: f32,
}

impl DetectionScheduler {
    pub fn new(area: Rect, frame_size: Vec2) -> Self {
        let cell = area.get_size() / Vec2::new(THUMBNAIL_SIZE[0] as f32, THUMBNAIL_SIZE[1] as f32);
        let grid = SamplingGrid::new(Affine2::from_scale_angle_translation(cell, 0.0, area.min), THUMBNAIL_SIZE);
        let tiles = generate_tiles(area, frame_size).map(|bounds| Tile { bounds, last_scan: None }).collect();
        Self { area, grid, tiles, thumbnail: Vec::new(), now: Duration::ZERO, scan_budget: f32::MAX }
    }

    pub fn get_area(&self) -> Rect {
        self.area
    }

    /// Updates the thumbnail and `scan_budget`. Returns whether `image` follows a scene cut.
    pub fn observe_frame(&mut self, image: &Picture, now: Duration) -> bool {
        let previous = std::mem::replace(&mut self.thumbnail, image.sample_luma(&self.grid));
        let changed_count =
            previous.iter().zip(&self.thumbnail).filter(|(a, b)| (*a - *b).abs() > PIXEL_CHANGE_THRESHOLD).count();
        let accrued = now.abs_diff(self.now).as_secs_f32() * SCANS_PER_SECOND;
        self.scan_budget = (self.scan_budget + accrued).min(self.tiles.len() as f32 + 2.0);
        self.now = now;
        let is_scene_cut = changed_count as f32 > SCENE_CUT_FRACTION * self.thumbnail.len() as f32;
        if is_scene_cut {
            self.invalidate_tiles(self.area);
        }
        is_scene_cut
    }

    /// Makes the tiles that intersect `region` due.
    pub fn invalidate_tiles(&mut self, region: Rect) {
        let intersecting = self.tiles.iter_mut().filter(|tile| tile.bounds.intersection(region).get_area() > 0.0);
        intersecting.for_each(|tile| tile.last_scan = None);
    }

    /// Returns the next tile to scan in this frame, and charges it to `scan_budget`.
    pub fn schedule_next_tile(&mut self, tracked_bounds: &[Rect]) -> Option<Rect> {
        if self.scan_budget < 1.0 {
            return None;
        }
        // The last unit of the budget is reserved for tile 0, which is needed after a scene cut.
        let candidate_count = if self.scan_budget < 2.0 { 1 } else { self.tiles.len() };
        let get_scan_time = |&index: &usize| self.tiles[index].last_scan.as_ref().map(|(time, _)| *time);
        let due_index =
            (0..candidate_count).filter(|&index| self.is_due(index, tracked_bounds)).min_by_key(get_scan_time)?;
        self.scan_budget -= 1.0;
        self.tiles[due_index].last_scan = Some((self.now, self.thumbnail.clone()));
        Some(self.tiles[due_index].bounds)
    }

    fn is_due(&self, index: usize, tracked_bounds: &[Rect]) -> bool {
        let Tile { bounds, last_scan } = &self.tiles[index];
        let Some((time, thumbnail)) = last_scan else { return true };
        let elapsed = self.now.abs_diff(*time);
        // With several tiles, the short interval would let tile 0 consume the entire budget.
        let is_searching = tracked_bounds.is_empty() && self.tiles.len() == 1;
        if elapsed < if is_searching { SCAN_INTERVAL_SEARCHING } else { SCAN_INTERVAL_CHANGED } {
            return false;
        }
        let is_masked = |point| {
            let covers = |face: &Rect, (offset, size): (f32, Vec2)| {
                Rect::from_centre_size(face.get_centre() + face.get_size() * Vec2::Y * offset, face.get_size() * size)
                    .contains(point)
            };
            tracked_bounds.iter().any(|face| covers(face, HEAD_MASK) || covers(face, SHOULDER_MASK))
        };
        let pixels = thumbnail.iter().zip(&self.thumbnail).zip(self.grid.iter_points());
        let changes = pixels.filter(|((a, b), point)| {
            (*a - *b).abs() > PIXEL_CHANGE_THRESHOLD && bounds.contains(*point) && !is_masked(*point)
        });
        // Half the area of the smallest face that is detectable in this tile.
        let min_changed_area = (bounds.get_size().max_element() * MIN_FACE_FRACTION).powi(2) / 2.0;
        let changed_area = changes.count() as f32 * self.grid.transform.matrix2.determinant();
        elapsed >= if is_searching { SCAN_INTERVAL_CHANGED } else { SCAN_INTERVAL_UNCHANGED }
            || changed_area >= min_changed_area
    }
}

/// Yields `area`, then overlapping tiles if it is large.
fn generate_tiles(area: Rect, frame_size: Vec2) -> impl Iterator<Item = Rect> {
    let side = MIN_TILE_SIDE.max(frame_size.max_element() * 0.375);
    let tile = area.get_size().min(Vec2::splat(side));
    let offset_range = area.get_size() - tile;
    let steps = (offset_range / (side * 7.0 / 8.0)).ceil();
    let row_count = if area.get_size().max_element() > side * 1.2 { steps.y as usize + 1 } else { 0 };
    let tiles = (0..row_count).flat_map(move |row| {
        (0..=steps.x as usize).map(move |column| {
            let min = area.min + offset_range * Vec2::new(column as f32, row as f32) / steps.max(Vec2::ONE);
            Rect { min, max: min + tile }
        })
    });
    std::iter::once(area).chain(tiles)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_small_face_is_contained_in_one_tile() {
        for size in [Vec2::new(1920.0, 1080.0), Vec2::new(1080.0, 1920.0), Vec2::new(3840.0, 2160.0)] {
            let tiles: Vec<_> = generate_tiles(Rect::UNIT.scale_by(size), size).skip(1).collect();
            assert_eq!(tiles.len(), 6);
            let face = Vec2::splat(size.max_element() / 25.0);
            for corner in SamplingGrid::new(Affine2::from_scale((size - face) / 50.0), [50, 50]).iter_points() {
                assert!(tiles.iter().any(|tile| tile.contains(corner) && tile.contains(corner + face)));
            }
        }
    }
}
