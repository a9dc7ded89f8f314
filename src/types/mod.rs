//! Plain values that every layer shares. Nothing here depends on libtorch or GStreamer.

mod audio_format;
mod crop_spec;
mod range;
mod rect;
mod word;

pub(crate) use audio_format::{FFT_SIZE, HOP_SAMPLES, PRE_EMPHASIS, WINDOW_SAMPLES};
pub use audio_format::{SAMPLE_RATE, duration_to_samples, samples_to_duration};
pub use crop_spec::{ACTIVITY_CROP, CropSpec, Region};
pub(crate) use range::validate_range;
pub use rect::Rect;
pub(crate) use word::compute_mean_confidence;
pub use word::{MAX_PAUSE, Modality, SpeakerId, Word};
