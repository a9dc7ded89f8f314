//! Training data: corpus loading, the crop cache, and labelled examples.

#[cfg(feature = "video")]
pub mod auto_label;
mod cache;
mod corpus;
mod examples;
mod flat_start;
mod hold_out;
mod label;
mod negatives;
mod skipped;
mod soundtrack;
mod speaker_prior;
mod word_window;

pub use cache::{CachedClip, CachedRange, ClipCrops, CropCache, CropSequence, SpeakerTimeline};
pub use corpus::{Clip, Split, Transcripts, load_corpus};
pub(super) use examples::{Example, create_examples};
pub use hold_out::DEFAULT_HOLD_OUT_FRACTION;
pub(super) use hold_out::hold_out_clips;
pub(super) use label::Label;
pub use negatives::{Negatives, cut_negative_segments};
pub use skipped::SkippedClips;
pub(super) use soundtrack::{AUDIO_FEATURE_COUNT, Soundtrack, attach_soundtracks};
pub(super) use speaker_prior::SpeakerTokenPrior;
pub(super) use word_window::{compute_word_boundaries, create_frame_mask};
