//! The training loop, with its losses, optimizers and checkpoints.

mod assessment;
mod audio_loss;
mod calibration;
mod checkpoint;
mod fit;
mod forced_alignment;
mod grammar;
mod initialization;
mod linear_probe;
mod loss;
mod metrics;
mod optimizer;
mod trainer;
mod word_loss;

pub use assessment::{Assessment, Change};
pub use calibration::calibrate_thresholds;
pub use fit::{TrainingJob, Validation, fit_model};
