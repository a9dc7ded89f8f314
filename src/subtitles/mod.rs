//! Subtitle files: parsing, serialisation, and the provenance of lipread's outputs.

mod read;
pub mod record;
mod write;

use std::ops::Range;
use std::time::Duration;

pub(crate) use read::read_speech_cues;
pub use write::{to_srt, to_webvtt};

/// One cue of a subtitle file.
#[derive(Clone, Debug, PartialEq)]
pub struct Subtitle {
    /// The interval in which the cue is displayed.
    pub time: Range<Duration>,
    /// Lines without markup, joined by newlines.
    pub text: String,
}
