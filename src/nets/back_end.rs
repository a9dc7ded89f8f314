//! The interface of the networks that map features to token log-probabilities.

use tch::Tensor;

use super::forward_context::{ForwardContext, Frames};
use super::output::NetworkOutput;
use super::transformer::TransformerDecoder;

/// A temporal encoder and an output layer, with optional capabilities.
pub trait BackEnd: Send {
    /// Maps `[streams, frames, features]` to `[streams, frames, ...]` for the frames whose look-ahead is complete.
    fn encode(&self, features: Frames, context: &mut ForwardContext) -> Frames;

    /// Maps the result of [`encode`](Self::encode) to `[streams, frames, tokens]` log-probabilities.
    fn compute_output(&self, encoded: &Tensor) -> NetworkOutput;

    /// Returns the autoregressive decoder that attends to the result of [`encode`](Self::encode), if any.
    fn get_attention_decoder(&self) -> Option<&TransformerDecoder> {
        None
    }

    /// Returns the interface for classifying individual windows, if the input has a fixed window.
    fn get_window_classifier(&self) -> Option<&dyn WindowClassifier> {
        None
    }
}

/// The fixed-length input of a network that outputs one token per window.
#[derive(Clone, Copy, Debug)]
pub struct InputWindow {
    pub frame_count: usize,
    /// Whether pooling needs the word boundaries as input. They are not available for a stream.
    pub needs_word_boundaries: bool,
    /// Whether [`NetworkOutput::attention`] is present.
    pub has_attention_weights: bool,
}

/// Classifies selected windows, where [`BackEnd`] classifies the window around every frame.
pub trait WindowClassifier {
    fn get_input_window(&self) -> InputWindow;

    /// Maps `[windows, frames, features]` to `[windows, frames, width]`.
    fn encode_windows(&self, windows: &Tensor, context: &ForwardContext) -> Tensor;

    /// Auxiliary `[windows, frames, tokens]` logits for the encoded windows `x`, or `None` for inference.
    fn compute_frame_logits(&self, x: &Tensor) -> Option<Tensor>;

    /// Maps the encoded windows `x` to `[windows, tokens]` log-probabilities and `[windows, heads, frames]`
    /// attention weights. It pools the frames that are 1 in the `[windows, frames]` `frame_mask`, or all
    /// frames if that is `None`.
    fn classify(&self, x: &Tensor, frame_mask: Option<&Tensor>) -> NetworkOutput;

    /// Returns `[streams, frames, window, features]`: the window around each frame whose context is complete.
    /// The windows are views, so a frame's features are computed and stored once.
    fn unfold_windows(&self, features: Frames, context: &mut ForwardContext) -> Frames {
        let window = self.get_input_window().frame_count as i64;
        Some(context.add_temporal_context(features, window / 2, window / 2)?.unfold(1, window, 1).transpose(2, 3))
    }
}
