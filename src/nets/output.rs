//! The output of a back end.

use tch::Tensor;

/// The output of a network for a batch of frames or windows.
pub struct NetworkOutput {
    /// `[..., tokens]`
    pub log_probs: Tensor,
    /// The `[..., heads, window frames]` weights of an attention consensus.
    pub attention: Option<Tensor>,
}

impl NetworkOutput {
    /// Applies `transform` to each tensor.
    pub fn map(&self, transform: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { log_probs: transform(&self.log_probs), attention: self.attention.as_ref().map(transform) }
    }
}
