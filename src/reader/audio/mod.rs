//! Speech recognition from one stream of audio.
//!
//! ```text
//! samples ─▶ Segmenter ─▶ windows ─▶ decode_requests ─▶ HypothesisMerger ─▶ words
//!            cuts at pauses          any thread         commits each word once
//! ```
//!
//! [`AudioStream::accept`] runs no inference. [`AudioStream::decode_streams`] runs it for ready
//! streams. A caller that guards the stream with a lock calls the three steps of `decode_streams`
//! itself, and releases the lock during the second: [`AudioStream::take_requests`],
//! [`decode_requests`] and [`AudioStream::submit_results`].

mod detokenizer;
mod language;
mod request;
mod segmenter;
mod stream;
mod verification;
mod window;

pub use language::Language;
pub use request::{AudioRequest, AudioResult, decode_requests};
pub use stream::{AudioSettings, AudioStream};
