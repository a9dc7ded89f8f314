//! Breaks the deadlocks that delayed output can cause in a pipeline that is not live.
//!
//! The element acts only on a cycle that the [pads show](crate::backpressure), so an input that
//! merely pauses changes no output. It then lowers the limit that caused the cycle.

use std::time::Duration;

use gst::prelude::*;
use gst::subclass::prelude::*;
use lipread::caption::MAX_CUE_DURATION;

use super::element::LipRead;
use super::stall_detector::Diagnosis;
use super::state::State;
use super::video_output::Release;
use crate::backpressure::{find_blocked_branches, is_common_path_busy, is_path_idle, is_waiting_for_stream};
use crate::logging::CAT;
use crate::topology::{are_pads_connected, collect_reachable_peers};

/// Subtracted from a limit that has caused a deadlock, since an encoder's delay varies.
const LIMIT_MARGIN: Duration = Duration::from_millis(200);
/// How much more text a blocked muxer gets at each confirmation.
const TEXT_STEP: Duration = Duration::from_millis(200);

/// What the element is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Wait {
    /// A push on the video pad has not returned.
    VideoPush,
    VideoInput,
    AudioInput,
}

impl State {
    fn get_wait(&self) -> Option<Wait> {
        let (detector, audio) = (&self.stall_detector, &self.audio);
        let does_audio_lead = !self.video.is_active() && !audio.has_ended && self.peers.text_joins_branch;
        if audio.count_pending_windows() > 0 || audio.is_loading {
            None
        } else if detector.is_pushing && !does_audio_lead {
            Some(Wait::VideoPush)
        } else if detector.is_awaiting_audio || does_audio_lead {
            Some(Wait::AudioInput)
        } else {
            detector.is_awaiting_video.then_some(Wait::VideoInput)
        }
    }

    /// Sends one more step of text to a muxer, and limits how far the video may lead it. Returns
    /// false if the muxer cannot need more.
    fn advance_awaited_text(&mut self) -> bool {
        // Only mp4mux can wait for text beyond the frame.
        let max_lead = if self.peers.feeds_mp4_muxer { MAX_CUE_DURATION } else { Duration::ZERO };
        let positions = self.video.last_pushed_frame.clone().zip(self.captioner.get_awaited_position());
        let Some((frame, position)) = positions.filter(|(frame, position)| *position <= frame.end + max_lead) else {
            return false;
        };
        let lead = frame.start.saturating_sub(position + LIMIT_MARGIN);
        self.peers.max_video_lead = Some(self.peers.max_video_lead.map_or(lead, |previous| previous.min(lead)));
        self.update_conditions();
        self.flush_awaited_text(position + TEXT_STEP);
        true
    }

    /// Moves every held frame to `released`, and limits how much video is held. Returns false if none is.
    fn release_held_video(&mut self) -> bool {
        if self.video.held.is_empty() {
            return false;
        }
        self.peers.max_held_duration = Some(self.video.held.get_duration().saturating_sub(LIMIT_MARGIN));
        let queue_time = (self.captioner.get_latency() + Duration::from_secs(1)).as_nanos();
        self.captioner.warn_once("upstream", || {
            format!(
                "Captions will lag, because holding video blocks another branch of the pipeline. Give that branch \
                 \"queue max-size-time={queue_time} max-size-bytes=0 max-size-buffers=0\""
            )
        });
        while let Some(item) = self.pop_held_item(Release::All) {
            self.video.released.push_back(item);
        }
        true
    }

    /// Returns whether anything could be done.
    fn break_deadlock(&mut self, wait: Wait, diagnosis: Diagnosis) -> bool {
        match wait {
            Wait::VideoPush => self.advance_awaited_text(),
            Wait::VideoInput => self.release_held_video() || self.advance_awaited_text(),
            Wait::AudioInput => {
                self.audio.is_stalled = true;
                if diagnosis == Diagnosis::BlockedByOutput {
                    self.mark_audio_blocked();
                    if !self.video.is_active() {
                        self.flush_text_past_input();
                    }
                }
                true
            }
        }
    }
}

impl LipRead {
    /// Samples the surrounding pads once, and breaks a deadlock that this sample confirms.
    pub(super) fn check_for_deadlock(&self, is_prerolling: bool) {
        let (wait, generation) = self.with_state(|state| (state.get_wait(), state.stall_detector.get_generation()));
        let diagnosis = wait.map_or(Diagnosis::Independent, |wait| self.diagnose_wait(wait, is_prerolling));
        let is_broken = self.with_state(|state| {
            state.stall_detector.add_sample(generation, diagnosis)
                && wait.is_some_and(|wait| state.break_deadlock(wait, diagnosis))
        });
        if let Some(wait) = wait.filter(|_| is_broken) {
            gst::info!(CAT, imp = self, "Breaking a deadlock: the wait for {wait:?} is {diagnosis:?}");
            self.state_changed.notify_all();
            if wait == Wait::VideoInput {
                // The push may block, and the timer must stay free to detect that.
                self.obj().call_async(|element| _ = element.imp().release_video(Release::Pending));
            }
        }
    }

    fn diagnose_wait(&self, wait: Wait, is_prerolling: bool) -> Diagnosis {
        let text_pads: Vec<_> = self.get_text_pads().into_iter().map(|(pad, _)| pad).collect();
        let diagnose_push = |text: &gst::Pad| {
            if !are_pads_connected(&self.srcpad, text) {
                Diagnosis::Independent
            } else if is_waiting_for_stream(&self.srcpad, text) {
                Diagnosis::BlockedByOutput
            } else if is_common_path_busy(&self.srcpad, text) && !is_prerolling {
                Diagnosis::Independent
            } else {
                Diagnosis::Unexplained
            }
        };
        let diagnose_branch = |branch: &gst::Pad| {
            // A sink that has prerolled blocks its branch until ours has prerolled too.
            let is_preroll_blocked = is_prerolling && self.srcpad.is_linked() && is_path_idle(&self.srcpad);
            if wait == Wait::AudioInput && collect_reachable_peers(branch).contains(&self.sinkpad) {
                Diagnosis::BlockedByInput
            } else if is_preroll_blocked
                || text_pads.iter().chain([&self.srcpad]).any(|pad| is_waiting_for_stream(branch, pad))
            {
                Diagnosis::BlockedByOutput
            } else {
                Diagnosis::Unexplained
            }
        };
        let diagnose_input = |pad: &gst::Pad| find_blocked_branches(pad).iter().map(diagnose_branch).max();
        let diagnosis = match wait {
            Wait::VideoPush => text_pads.iter().map(diagnose_push).max(),
            Wait::VideoInput => diagnose_input(&self.sinkpad),
            // An application may feed separate sources from one thread, which the video then blocks.
            Wait::AudioInput => self.get_audio_pad().and_then(|pad| {
                let is_separate = !are_pads_connected(&pad, &self.sinkpad) && is_path_idle(&pad);
                diagnose_input(&pad).or(is_separate.then_some(Diagnosis::Unexplained))
            }),
        };
        diagnosis.unwrap_or(Diagnosis::Independent)
    }
}
