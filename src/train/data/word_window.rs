//! Word boundaries within the fixed-length window that a word model classifies.

use std::ops::Range;

use tch::Tensor;

/// Maps a word's `frames` to indices in a window of `window_length` frames around `centre`. The result always
/// contains the window's centre.
pub fn compute_word_boundaries(frames: &Range<f32>, centre: usize, window_length: usize) -> Range<usize> {
    let to_window_index = |frame: f32| (frame - centre as f32 + (window_length / 2) as f32).round() as usize;
    to_window_index(frames.start).min(window_length / 2)
        ..to_window_index(frames.end).clamp(window_length / 2 + 1, window_length)
}

/// `[windows, frames]`: 1 within each range.
pub fn create_frame_mask(ranges: &[Range<usize>], window_length: usize) -> Tensor {
    let values = ranges.iter().flat_map(|range| (0..window_length).map(|frame| f32::from(range.contains(&frame))));
    Tensor::from_slice(&values.collect::<Vec<_>>()).view([-1, window_length as i64])
}
