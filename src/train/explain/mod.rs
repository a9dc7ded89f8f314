//! Visualisations of a model's saliency and attention.

mod attention;
mod heatmap;
mod occlusion;

pub use attention::save_attention;
pub use heatmap::{OutputFormat, save_saliency};
pub use occlusion::{FrameSaliency, Saliency, compute_occlusion_saliency};
