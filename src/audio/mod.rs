//! Signal processing for speech: log-mel features and voice activity.

mod log_mel;
mod voice_activity;

#[doc(hidden)]
pub use log_mel::LogMel;
pub use voice_activity::{VAD_FRAME_SAMPLES, VoiceActivityDetector};
