//! From words to captions: mute and the blocklist, cues, and text tracks that muxers accept.
//!
//! [`Captioner`] combines all of it, and gives exactly what the `lipread` element outputs.

mod blocklist;
mod breaks;
mod captioner;
mod cues;
mod json;
mod limits;
mod recognition;
mod settings;
mod track;
mod track_set;

pub use blocklist::Blocklist;
pub use breaks::{format_cue, wrap_words};
pub use captioner::{CaptionEvent, CaptionRequirement, CaptionStats, Captioner};
pub use cues::{Cue, CueChange, Cues};
pub use json::format_json_array;
pub use limits::{CUE_SEPARATION, LINE_COLUMNS, MAX_CUE_DURATION, MAX_LINES, MIN_CUE_DURATION};
pub use settings::{CaptionSettings, DEFAULT_AUDIO_LATENCY, DEFAULT_LIP_LATENCY, StreamConditions};
pub use track::{TextItem, TextMode, TextTrack};
pub use track_set::{TrackFormat, TrackId};
