//! Makes a file's video wait for the words from its audio.

use std::time::Duration;

use super::audio_timeline::END_OF_TIME;
use super::element::LipRead;
use super::state::{State, VideoStatus};
use super::video_output::Release;

/// How much later than the video the audio of a segment may end.
const BOUNDARY_MARGIN: Duration = Duration::from_millis(500);

impl LipRead {
    /// Waits until the audio up to `margin` past the video is decoded, and releases its words. There
    /// is no timeout: the timer ends the wait if it is a deadlock, or if live audio has stalled.
    fn wait_for_audio(&self, margin: Duration) {
        let mut state = self.state.lock();
        let Some(video_position) = state.video.clock.position else { return };
        let position = video_position + margin;
        state.audio.end_run_if_stopped(video_position);
        self.state_changed.notify_all();
        state.stall_detector.record_progress().is_awaiting_audio = true;
        self.state_changed.wait_while(&mut state, |state| {
            !state.video.interrupt.is_triggered() && !state.audio.has_decoded_until(position)
        });
        state.stall_detector.record_progress().is_awaiting_audio = false;
        drop(state);
        self.with_state(|state| state.release_audio_words(Some(position)));
    }

    /// Releases the words from audio that are due at the video's position. A file's video waits for
    /// them if anything downstream does.
    pub(super) fn synchronise_audio(&self) {
        match self.with_state(|state| state.captioner.conditions.has_deadline && !state.peers.is_live()) {
            true => self.wait_for_audio(Duration::ZERO),
            false => self.with_state(|state| state.release_audio_words(None)),
        }
    }

    /// Waits for the words of a file's segment that ends here. The audio may already be in the next.
    pub(super) fn wait_for_audio_at_boundary(&self) {
        let must_wait = |state: &mut State| {
            state.has_audio() && !state.peers.is_live() && state.captioner.get_latest_frame().is_some()
        };
        if self.with_state(must_wait) {
            self.wait_for_audio(BOUNDARY_MARGIN);
        }
    }

    /// Handles the video's EOS or segment-done. The text pads get it once the audio has ended too.
    pub(super) fn end_video_with_audio(&self, event: &gst::Event) {
        self.query_peers();
        self.wait_for_audio(self.with_state(|state| state.captioner.get_latency()));
        let _ = self.release_video(Release::All);
        let is_live = self.update_and_notify(|state| {
            (state.video.status, state.video.arrival) = (VideoStatus::Ended(event.clone()), None);
            state.video.clock.position.get_or_insert_default();
            state.release_audio_words(None);
            state.peers.is_live()
        });
        // An application that reads the bus messages would otherwise stop before the last ones.
        if !is_live {
            self.wait_for_audio(END_OF_TIME);
        }
    }
}
