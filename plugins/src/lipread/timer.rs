//! The timer thread. When live, it sends gaps and held frames by the clock, and detects a stalled
//! source. Otherwise it only checks for [deadlocks](super::deadlock).

use std::time::{Duration, Instant};

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::element::LipRead;
use super::state::State;
use super::video_output::Release;
use crate::logging::CAT;

const LIVE_PERIOD: Duration = Duration::from_millis(20);
const DEADLOCK_SAMPLE_PERIOD: Duration = Duration::from_millis(40);
/// Text is sent this much before its deadline, to allow for the period and a blocked push.
const DEADLINE_MARGIN: Duration = Duration::from_millis(80);
/// After this long without input, the words of a live source so far are output.
const VIDEO_STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// MPEG-TS may carry audio in packets of 0.7 s.
const AUDIO_STALL_TIMEOUT: Duration = Duration::from_millis(1000);

impl State {
    /// The stream time that a live source should have reached.
    fn estimate_live_position(&self) -> Option<Duration> {
        let (latest, (arrived_at, earliness)) = self.captioner.get_latest_frame().zip(self.video.arrival)?;
        Some((latest.start + arrived_at.elapsed()).saturating_sub(earliness))
    }

    fn is_lip_input_stalled(&self) -> bool {
        let times = self.estimate_live_position().zip(self.captioner.get_latest_frame());
        !self.has_audio() && times.is_some_and(|(position, latest)| position > latest.end + VIDEO_STALL_TIMEOUT)
    }

    /// Queues the speech so far if the source has stopped sending audio. Returns whether it has just stopped.
    fn detect_audio_stall(&mut self) -> bool {
        let is_idle = self.audio.last_progress.get_or_insert_with(Instant::now).elapsed() > AUDIO_STALL_TIMEOUT;
        let has_stalled = is_idle && !self.audio.is_stalled && self.has_audio();
        if has_stalled {
            self.audio.is_stalled = true;
            self.audio.end_run();
        }
        has_stalled
    }

    /// Sends the text that is due by the clock, and returns the estimated position.
    fn flush_live_text(&mut self) -> Option<Duration> {
        let position = self.estimate_live_position()?;
        if !self.outputs.iter().any(|output| output.queue.is_full()) {
            self.captioner.flush_overdue_text(position, DEADLINE_MARGIN);
        }
        Some(position)
    }
}

impl LipRead {
    pub(super) fn start_timer(&self) -> std::io::Result<()> {
        let element = self.obj().clone();
        let thread = std::thread::Builder::new().name("lipread-timer".into()).spawn(move || {
            while !element.imp().state.lock().is_stopping {
                // A panic is posted on the bus, and ends the thread.
                let Some(period) = element.imp().catch_panic(|| None, |imp| Some(imp.run_timer_step())) else { break };
                std::thread::park_timeout(period);
            }
        })?;
        *self.timer_thread.lock() = Some(thread);
        Ok(())
    }

    /// `State::is_stopping` must be set.
    pub(super) fn join_timer(&self) {
        let Some(thread) = self.timer_thread.lock().take() else { return };
        thread.thread().unpark();
        let _ = thread.join();
    }

    /// Returns the time until the next step.
    fn run_timer_step(&self) -> Duration {
        let is_playing = self.obj().current_state() == gst::State::Playing;
        let is_prerolling = self.is_pipeline_changing_state();
        let is_live = self.state.lock().peers.is_live();
        if is_playing && is_live {
            self.send_live_output();
            return LIVE_PERIOD;
        }
        if is_playing || is_prerolling {
            self.check_for_deadlock(is_prerolling);
        } else {
            // Time in a paused pipeline counts towards no timeout.
            let mut state = self.state.lock();
            state.stall_detector.record_progress();
            state.video.arrival.iter_mut().for_each(|(arrived_at, _)| *arrived_at = Instant::now());
        }
        DEADLOCK_SAMPLE_PERIOD
    }

    fn send_live_output(&self) {
        // While the streaming thread runs inference, the source has not stalled.
        if self.with_state(|state| state.is_lip_input_stalled())
            && let Some(mut reader) = self.lip_reader.try_lock()
            && self.finish_lips(reader.as_mut()).is_ok()
        {
            self.with_state(|state| state.captioner.drain(None));
        }
        if self.with_state(State::detect_audio_stall) {
            gst::info!(CAT, imp = self, "No audio for {AUDIO_STALL_TIMEOUT:?}: decoding the speech so far");
            self.state_changed.notify_all();
        }
        if let Some(position) = self.with_state(State::flush_live_text)
            && let Some(mut flow) = self.video_flow.try_lock()
        {
            let _ = self.release_video_locked(&mut flow, Release::Due(position));
        }
    }

    fn is_pipeline_changing_state(&self) -> bool {
        let parents = std::iter::successors(self.obj().parent(), |parent| parent.parent());
        parents
            .filter_map(|parent| parent.downcast::<gst::Element>().ok())
            .any(|bin| bin.pending_state() != gst::State::VoidPending)
    }
}
