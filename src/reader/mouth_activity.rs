//! Mouth activity detection, which gates inference.

use std::collections::VecDeque;

use crate::runtime::standardise;
use crate::types::ACTIVITY_CROP;

/// The crop is average-pooled to `GRID_SIZE` x `GRID_SIZE` cells, which removes most noise.
const GRID_SIZE: usize = 12;
/// The distance between the two frames that are compared.
const LAG_FRAMES: usize = 3;
/// The activity above which a mouth is active, in standard deviations of the pooled crop. Sensor noise gives
/// up to 0.17, and speech usually peaks above 0.4.
pub const ACTIVITY_THRESHOLD: f32 = 0.2;

#[derive(Default)]
pub struct MouthActivityDetector {
    recent_grids: VecDeque<Vec<f32>>,
}

impl MouthActivityDetector {
    /// Returns the RMS frame difference around the lips, for comparison with [`ACTIVITY_THRESHOLD`]. `crops`
    /// are one frame's concatenated crops, and end with [`ACTIVITY_CROP`].
    pub fn measure_activity(&mut self, crops: &[u8]) -> f32 {
        let crop = &crops[crops.len() - ACTIVITY_CROP.get_byte_count()..];
        let (crop_size, cell_size) = (ACTIVITY_CROP.size, ACTIVITY_CROP.size / GRID_SIZE);
        let mut grid = vec![0.0; GRID_SIZE * GRID_SIZE];
        for (y, row) in crop.chunks_exact(crop_size).enumerate() {
            for (sum, pixels) in grid[y / cell_size * GRID_SIZE..].iter_mut().zip(row.chunks_exact(cell_size)) {
                *sum +=
                    pixels.iter().map(|&pixel| u32::from(pixel)).sum::<u32>() as f32 / (cell_size * cell_size) as f32;
            }
        }
        standardise(&mut grid);
        let lip_cells = GRID_SIZE / 4..GRID_SIZE - GRID_SIZE / 4;
        let activity = self.recent_grids.front().map_or(0.0, |lagged_grid| {
            let indices = lip_cells.clone().flat_map(|y| lip_cells.clone().map(move |x| y * GRID_SIZE + x));
            let squared_error: f32 = indices.map(|index| (grid[index] - lagged_grid[index]).powi(2)).sum();
            squared_error.sqrt() / lip_cells.len() as f32
        });
        self.recent_grids.push_back(grid);
        if self.recent_grids.len() > LAG_FRAMES {
            self.recent_grids.pop_front();
        }
        activity
    }
}
