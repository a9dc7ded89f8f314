//! The interface of the per-input feature networks.

use super::forward_context::{ForwardContext, Frames};

/// Maps `[streams, frames, ...]` of one input to `[streams, frames, features]`. The input need not
/// be an image. All front ends of one network must have the same look-ahead.
pub trait FrontEnd: Send {
    fn forward(&self, x: Frames, context: &mut ForwardContext) -> Frames;
}
