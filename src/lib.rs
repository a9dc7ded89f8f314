//! Captions from the lips or from the audio.
//!
//! ```text
//! roi::Picture ─▶ face::Tracker ─▶ reader::Reader ───────────────▶ caption::Captioner ─▶ cues, text, JSON
//!                 faces and crops   timed words                       ▲
//! samples ──────▶ reader::audio::AudioStream ─▶ speaker attribution ──┘
//! ```
//!
//! Weights are immutable and shared; all mutable state belongs to one stream.
//!
//! # Features
//!
//! Both are enabled by default.
//!
//! - `video`: the module `video`, which is the only one that uses GStreamer.
//! - `train`: the program `lipread-train`. An application does not need it.

#![warn(missing_docs)]
// Internals that only the trainer uses are unused without it. The default features are linted in full.
#![cfg_attr(not(feature = "train"), allow(dead_code, unused_imports))]

#[cfg(feature = "train")]
#[doc(hidden)]
pub mod audio;
#[cfg(not(feature = "train"))]
mod audio;
pub mod caption;
pub mod decode;
mod error;
pub mod face;
pub mod files;
#[cfg(feature = "video")]
mod media;
pub mod model;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod nets;
#[cfg(not(feature = "train"))]
mod nets;
pub mod reader;
pub mod roi;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod runtime;
#[cfg(not(feature = "train"))]
mod runtime;
pub mod subtitles;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod tokenizer;
#[cfg(not(feature = "train"))]
mod tokenizer;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod train;
pub mod types;

/// Device selection, thread count and cancellation.
pub mod compute {
    pub use crate::runtime::{Compute, Interrupt, set_thread_count};
}

/// Video files and GStreamer frames as input.
#[cfg(feature = "video")]
pub mod video {
    pub use crate::media::*;
}

pub use error::{Error, Result};
pub use types::{Modality, SpeakerId, Word};

/// Creates a progress bar of `length` steps with the estimated remaining time. It draws only on a terminal.
pub fn progress_bar(label: &'static str, length: usize) -> indicatif::ProgressBar {
    use indicatif::{ProgressBar, ProgressStyle};
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}% {msg} {eta} left");
    ProgressBar::new(length as u64).with_prefix(label).with_style(style.unwrap_or(ProgressStyle::default_bar()))
}
