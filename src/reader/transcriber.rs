//! The interface that streaming and windowed lip models share.

use std::time::Duration;

use super::batch::{Request, Response};
use super::output::RecognitionOutput;
use super::settings::ReaderSettings;
use crate::types::Rect;

/// Transcribes a contiguous sequence of one face's frames.
pub trait Transcriber: Send {
    /// Queues one frame's concatenated `crops` without inference. `is_active` is its mouth activity.
    fn accept(&mut self, crops: &[u8], face: Rect, is_active: bool);
    /// Whether enough frames are queued for [`decode`](Self::decode).
    fn is_ready(&self, settings: &ReaderSettings) -> bool;
    /// Returns the network input for the queued frames, if it can be batched with that of other
    /// streams. `is_final` marks the end of the input.
    fn take_request(&mut self, is_final: bool) -> Option<Request>;
    /// Decodes the queued frames into `output`, given the `response` to [`take_request`](Self::take_request).
    fn decode(
        &mut self,
        response: Option<Response>,
        is_final: bool,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    );
    /// Returns a lower bound on the start time of every word that is not emitted yet.
    fn get_watermark(&self) -> Duration;
}
