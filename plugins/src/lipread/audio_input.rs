//! The state of `audio_sink`.

use std::time::{Duration, Instant};

use lipread::compute::Interrupt;
use lipread::reader::audio::AudioStream;

use super::segment::{MAX_BACKWARD_STEP, TimeSegment};

/// Two inputs whose timestamps jump back by amounts this close have had the same jump.
const MAX_JUMP_DIFFERENCE: Duration = Duration::from_secs(5);
/// Audio this far behind a file's video has stopped. A muxer's queues delay it by less.
const STOPPED_LAG: Duration = Duration::from_secs(8);

/// One input's running time, continued across backward jumps of its timestamps.
#[derive(Clone, Copy, Default)]
pub struct MonotonicClock {
    pub offset: Duration,
    /// The end of the latest buffer.
    pub position: Option<Duration>,
}

impl MonotonicClock {
    /// Returns the continuous time of a buffer at running time `time`.
    pub fn advance(&mut self, time: Duration, duration: Duration, other: Self) -> Duration {
        if let Some(position) = self.position.filter(|&position| time + self.offset + MAX_BACKWARD_STEP < position) {
            let needed = position - time;
            let is_shared = other.offset > self.offset && other.offset.abs_diff(needed) < MAX_JUMP_DIFFERENCE;
            self.offset = if is_shared { other.offset } else { needed };
        }
        self.position = Some(time + self.offset + duration);
        time + self.offset
    }
}

#[derive(Default)]
pub struct AudioInput {
    /// Present once the model is loaded.
    pub recogniser: Option<AudioStream>,
    pub segment: TimeSegment,
    pub channel_count: usize,
    pub clock: MonotonicClock,
    /// The end of the latest GAP event.
    pub gap_end: Duration,
    /// When input last arrived or a window was last decoded.
    pub last_progress: Option<Instant>,
    /// Set when flushing or stopping, and after an error.
    pub flow_error: Option<gst::FlowError>,
    /// Aborts the windows that are being decoded.
    pub interrupt: Interrupt,
    /// Whether the audio thread is loading the model.
    pub is_loading: bool,
    /// Identifies the seek that caused the latest flush.
    pub flush_seqnum: Option<gst::Seqnum>,
    /// After EOS or segment-done, or while nothing upstream can produce audio.
    pub has_ended: bool,
    /// Whether video has stopped waiting for audio until more arrives.
    pub is_stalled: bool,
    /// Whether another branch blocks the audio until our video or text advances, so that waiting would deadlock.
    pub is_blocked: bool,
}

impl AudioInput {
    pub fn count_pending_windows(&self) -> usize {
        self.recogniser.as_ref().map_or(0, AudioStream::count_pending_windows)
    }

    /// Queues the speech so far for decoding.
    pub fn end_run(&mut self) {
        self.recogniser.iter_mut().for_each(AudioStream::end_input);
    }

    /// Queues the speech so far if the audio has stopped, without an event, long before `video_position`.
    pub fn end_run_if_stopped(&mut self, video_position: Duration) {
        if self.is_stalled && video_position > self.get_position() + STOPPED_LAG {
            self.end_run();
        }
    }

    /// Drops all audio and words, and aborts the windows that are being decoded.
    pub fn discard_audio(&mut self) {
        std::mem::take(&mut self.interrupt).trigger();
        self.recogniser.iter_mut().for_each(AudioStream::reset);
        (self.clock, self.gap_end, self.has_ended, self.is_stalled) = Default::default();
    }

    pub fn get_position(&self) -> Duration {
        self.clock.position.unwrap_or_default().max(self.gap_end)
    }

    pub fn expects_input(&self) -> bool {
        !self.has_ended && !self.is_stalled
    }

    /// Whether the audio up to `position` is decoded, as far as it can be expected to arrive.
    pub fn has_decoded_until(&self, position: Duration) -> bool {
        let has_arrived = !self.expects_input() || self.is_blocked || self.get_position() >= position;
        has_arrived && self.recogniser.as_ref().is_none_or(|recogniser| recogniser.has_decoded_until(position))
    }
}
