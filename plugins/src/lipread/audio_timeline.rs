//! Places the audio's words on the video's timeline.
//!
//! The two inputs run on their own threads, and either may be ahead. Recognition uses running
//! time, which they share. In a file, a window's words are released when the *video* reaches the
//! position at which that window was complete, so the output does not depend on thread timing.

use std::ops::Range;
use std::time::{Duration, Instant};

use lipread::types::samples_to_duration;

use super::segment::{get_scaled_base, get_stream_origin, to_scaled_running_time};
use super::state::{State, VideoStatus};

/// Audio that resumes further behind the video than this was blocked by it.
const BLOCKED_LAG: Duration = Duration::from_millis(500);
/// A shorter gap does not end a run of speech.
const MAX_FILLED_GAP: Duration = Duration::from_millis(500);
pub const END_OF_TIME: Duration = Duration::from_secs(u32::MAX as u64);

impl State {
    /// Records that the video has reached the interval `frame`, in stream time.
    pub fn advance_video_clock(&mut self, frame: &Range<Duration>) {
        let segment = &self.video.segment;
        let running_time = (frame.start + get_scaled_base(segment)).saturating_sub(get_stream_origin(segment));
        self.video.clock.advance(running_time, frame.end - frame.start, self.audio.clock);
    }

    /// Returns the conversion from the recogniser's clock to the stream time of the text pads.
    fn create_time_converter(&self) -> impl Fn(Duration) -> Duration + use<> {
        let clock = if self.video.is_active() { self.video.clock } else { self.audio.clock };
        let (origin, base) = (get_stream_origin(&self.video.segment), get_scaled_base(&self.video.segment));
        move |time| (time + origin).saturating_sub(base + clock.offset)
    }

    /// Records that the audio covers `duration` from `timestamp`, and returns its time on the
    /// recogniser's clock. Without a timestamp, it follows the preceding audio.
    fn advance_audio_clock(&mut self, timestamp: Option<gst::ClockTime>, duration: Duration) -> Duration {
        let audio = &mut self.audio;
        let previous = audio.clock;
        let running_time = match (timestamp, previous.position) {
            (None, Some(position)) => position - previous.offset,
            (timestamp, _) => to_scaled_running_time(&audio.segment, timestamp.unwrap_or_default()),
        };
        let time = audio.clock.advance(running_time, duration, self.video.clock);
        if audio.clock.offset != previous.offset {
            audio.end_run();
        }
        let was_stalled = std::mem::take(&mut audio.is_stalled);
        (audio.has_ended, audio.last_progress) = (false, Some(Instant::now()));
        let lag = self.video.clock.position.unwrap_or_default().saturating_sub(time);
        let is_contiguous = time < previous.position.unwrap_or_default() + MAX_FILLED_GAP;
        if was_stalled && is_contiguous && lag > BLOCKED_LAG && !self.peers.is_live() {
            self.mark_audio_blocked();
        }
        time
    }

    /// Stops the video from waiting for audio that has not arrived.
    pub fn mark_audio_blocked(&mut self) {
        self.audio.is_blocked = true;
        self.captioner.warn_once("audio-lag", || {
            "Captions will lag, because another branch blocks the audio. Give that branch \
             \"queue max-size-time=20000000000 max-size-bytes=0 max-size-buffers=0\""
                .into()
        });
    }

    /// Covers the text pads beyond the position of both inputs.
    pub fn flush_text_past_input(&mut self) {
        let position = self.audio.clock.position.max(self.video.clock.position).unwrap_or_default();
        self.captioner.flush_tracks(self.create_time_converter()(position) + MAX_FILLED_GAP);
    }

    /// Demuxers also send gaps over time that later buffers fill, so the clock's offset is unchanged.
    pub fn accept_audio_gap(&mut self, start: gst::ClockTime, duration: Duration) {
        let audio = &mut self.audio;
        let end = to_scaled_running_time(&audio.segment, start) + audio.clock.offset + duration;
        (audio.gap_end, audio.last_progress) = (audio.gap_end.max(end), Some(Instant::now()));
        if end > audio.clock.position.unwrap_or_default() + MAX_FILLED_GAP {
            audio.end_run();
        }
        self.stall_detector.record_progress();
        self.release_audio_words(None);
    }

    /// Passes mono `samples` to the recogniser.
    pub fn accept_audio(&mut self, timestamp: Option<gst::ClockTime>, samples: &[f32]) {
        let time = self.advance_audio_clock(timestamp, samples_to_duration(samples.len()));
        self.audio.recogniser.iter_mut().for_each(|recogniser| self.captioner.accept_audio(recogniser, time, samples));
        self.stall_detector.record_progress();
        self.release_audio_words(None);
    }

    /// Gives the captioner the words that are due at `position`: by default, that of the leading input.
    pub fn release_audio_words(&mut self, position: Option<Duration>) {
        let audio_position = self.audio.clock.position.filter(|_| !self.video.is_active() || self.peers.is_live());
        let leading_position = self.video.clock.position.max(audio_position);
        let is_closed = self.video.interrupt.is_triggered() || matches!(self.video.status, VideoStatus::Finished);
        let Some(mut position) = position.or(leading_position).filter(|_| !is_closed) else { return };
        let is_complete = matches!(self.video.status, VideoStatus::Ended(_))
            && self.audio.has_ended
            && self.audio.count_pending_windows() == 0;
        if is_complete {
            position = END_OF_TIME;
        } else if self.audio.expects_input() {
            position = position.min(self.audio.get_position());
        }
        let to_stream_time = self.create_time_converter();
        let input_end = to_stream_time(leading_position.unwrap_or_default());
        if let Some(time) = audio_position {
            let start = self.audio.recogniser.as_ref().map_or(time, |recogniser| recogniser.get_watermark(time));
            self.captioner.advance_without_video(to_stream_time(start), input_end);
        }
        match &mut self.audio.recogniser {
            Some(recogniser) => self.captioner.collect_audio_words(recogniser, position, input_end, to_stream_time),
            None if self.captioner.conditions.has_audio => {
                self.captioner.advance_watermark(to_stream_time(position).min(input_end))
            }
            None => {}
        }
        if is_complete
            && let VideoStatus::Ended(event) = std::mem::replace(&mut self.video.status, VideoStatus::Finished)
        {
            self.captioner.drain(Some(input_end));
            self.send_text_event(&event);
        }
    }
}
