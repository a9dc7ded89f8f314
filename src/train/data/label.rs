//! Word-level training targets.

use std::ops::Range;
use std::sync::Arc;

/// A word's tokens and its frame range.
#[derive(Clone, Debug)]
pub struct Label {
    pub tokens: Arc<[usize]>,
    pub frames: Range<f32>,
    /// The permitted error of each boundary, in frames.
    pub tolerance: f32,
}

impl Label {
    pub fn new(tokens: Vec<usize>, frames: Range<f32>) -> Self {
        Self { tokens: tokens.into(), frames, tolerance: 1.0 }
    }

    pub fn map_frames(&self, transform: impl Fn(f32) -> f32) -> Self {
        Self { frames: transform(self.frames.start)..transform(self.frames.end), ..self.clone() }
    }
}
