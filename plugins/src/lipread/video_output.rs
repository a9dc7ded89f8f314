//! Releases held frames downstream, with their captions attached.

use std::ops::Range;
use std::time::Duration;

use gst::prelude::*;
use lipread::caption::Cue;

use super::element::{FlowResult, LipRead};
use super::hold::HeldItem;
use super::state::State;
use crate::meta::{Caption, NO_FACE};

/// Which held frames to release.
#[derive(Clone, Copy)]
pub enum Release {
    /// Those that are due when the input has reached this stream time.
    Due(Duration),
    All,
    /// None: only the items in `VideoInput::released` are pushed.
    Pending,
}

impl State {
    /// Removes the next held item if `release` includes it, attaches its captions, and sends the
    /// text that a muxer needs before it.
    pub fn pop_held_item(&mut self, release: Release) -> Option<HeldItem> {
        let (max_hold, requirement) = (self.get_max_hold(), self.get_caption_requirement());
        let Self { captioner, video, peers, .. } = self;
        let get_text_deadline =
            |frame: &Range<Duration>| peers.max_video_lead.map(|lead| frame.end.saturating_sub(lead));
        let must_wait = |frame: &Range<Duration>, position: Duration| {
            let needs_words =
                requirement.is_some_and(|requirement| !captioner.are_captions_ready(frame.start, requirement));
            let needs_text = get_text_deadline(frame) > captioner.get_awaited_position();
            // One frame duration early, so that the frame is never late.
            let has_time = position + (frame.end - frame.start) < frame.start + max_hold;
            has_time && (peers.is_live() || needs_words || needs_text)
        };
        let mut item = match release {
            Release::Due(position) => video.held.pop(max_hold, |frame| must_wait(frame, position))?,
            Release::All => video.held.pop(max_hold, |_| false)?,
            Release::Pending => return None,
        };
        if let HeldItem::Frame(buffer, Some(frame)) = &mut item {
            get_text_deadline(frame).into_iter().for_each(|deadline| self.flush_awaited_text(deadline));
            let create_caption = |cue: Cue| Caption {
                cue: cue.id,
                speaker: cue.get_speaker().unwrap_or(NO_FACE),
                text: cue.get_text_until(frame.start),
                whole_text: cue.get_text(),
            };
            let captions: Vec<_> =
                self.captioner.get_visible_cues(frame.start).into_iter().map(create_caption).collect();
            if !captions.is_empty() {
                Caption::attach(&captions, buffer.make_mut());
            }
        }
        Some(item)
    }
}

impl LipRead {
    /// Pushes held frames and events. Returns the latest frame's flow, which `video_flow` keeps, so a
    /// caller that cannot return it leaves it to the next frame.
    pub(super) fn release_video(&self, release: Release) -> FlowResult {
        self.release_video_locked(&mut self.video_flow.lock(), release)
    }

    pub(super) fn release_video_locked(&self, flow: &mut FlowResult, release: Release) -> FlowResult {
        while let Some(item) =
            self.with_state(|state| state.video.released.pop_front().or_else(|| state.pop_held_item(release)))
        {
            match item {
                HeldItem::Frame(buffer, frame) => {
                    self.state.lock().video.last_pushed_frame = frame;
                    *flow = self.monitor_push(|| self.srcpad.push(buffer));
                }
                HeldItem::Event(event) => _ = self.monitor_push(|| self.srcpad.push_event(event)),
            }
        }
        *flow
    }

    /// Runs `push`, which sends serialised data on the video pad and so may block, under deadlock detection.
    pub(super) fn monitor_push<T>(&self, push: impl FnOnce() -> T) -> T {
        self.state.lock().stall_detector.record_progress().is_pushing = true;
        let result = push();
        self.state.lock().stall_detector.record_progress().is_pushing = false;
        result
    }

    /// Combines `video_flow` with the flows of the text pads, and applies their backpressure. The
    /// stream continues while any pad accepts data, so the video pad may be unlinked.
    pub(super) fn combine_flows(&self, video_flow: FlowResult) -> FlowResult {
        use gst::FlowError::{Eos, Flushing, NotLinked};
        let mut combined = if self.srcpad.is_linked() { video_flow } else { Err(NotLinked) };
        for (pad, queue) in self.get_text_pads() {
            if matches!(combined, Ok(_) | Err(NotLinked | Eos)) && pad.is_linked() {
                match queue.wait_for_capacity() {
                    Err(NotLinked) => {}
                    Err(Eos | Flushing) => combined = combined.or(Err(Eos)),
                    flow => combined = flow,
                }
            }
        }
        combined
    }
}
