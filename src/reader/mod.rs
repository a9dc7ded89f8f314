//! Per-stream recognition: [`Reader`] for lips, [`audio::AudioStream`] for audio, and
//! [`SpeakerAttributor`], which assigns words from audio to faces. Streams share an [`Engine`].

mod attribution;
pub mod audio;
mod batch;
mod crop_resampler;
mod detokenizer;
mod engine;
mod hypothesis_merger;
mod lip_reader;
mod model_hash;
mod mouth_activity;
mod network_stream;
mod output;
mod settings;
mod speaker_stream;
mod streaming_transcriber;
mod transcriber;
mod window_verifier;
mod windowed_transcriber;

pub use attribution::SpeakerAttributor;
pub(crate) use crop_resampler::{CropResampler, MAX_TRACK_GAP, blend_crops};
pub use engine::Engine;
pub use lip_reader::Reader;
pub(crate) use mouth_activity::{ACTIVITY_THRESHOLD, MouthActivityDetector};
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use network_stream::NetworkStream;
pub use settings::{DEFAULT_CHUNK_FRAMES, DEFAULT_MIN_CONFIDENCE, ReaderSettings};

pub use crate::types::Word;
