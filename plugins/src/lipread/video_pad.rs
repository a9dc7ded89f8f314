//! The chain function of the video pad.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::element::{FlowResult, LipRead};
use super::hold::HeldItem;
use super::segment::{MAX_BACKWARD_STEP, to_stream_time};
use super::state::State;
use super::text_output::create_gap_event;
use super::video_output::Release;
use crate::live;
use crate::logging::CAT;
use crate::meta::Faces;

/// A larger increase of the timestamps ends the current sentence.
const MAX_FORWARD_STEP: Duration = Duration::from_secs(2);
const DEFAULT_FRAME_DURATION: Duration = Duration::from_millis(40);
/// A longer buffer duration is clamped to this.
const MAX_FRAME_DURATION: Duration = Duration::from_millis(200);

impl State {
    /// The stream time of `buffer`, or `None` if it precedes the segment.
    fn get_frame_interval(&self, buffer: &gst::Buffer) -> Option<Range<Duration>> {
        let segment = &self.video.segment;
        let start = match buffer.pts() {
            Some(pts) => to_stream_time(segment, pts)?,
            None => {
                self.captioner.get_latest_frame().map_or(segment.time().unwrap_or_default().into(), |frame| frame.end)
            }
        };
        let duration = buffer.duration().map(Duration::from).filter(|duration| !duration.is_zero());
        let duration = duration.or(self.video.frame_duration).unwrap_or(DEFAULT_FRAME_DURATION);
        Some(start..start + duration.min(MAX_FRAME_DURATION))
    }

    /// Holds `buffer`, and returns its interval if the frame is new input for recognition.
    fn accept_frame(
        &mut self,
        buffer: gst::Buffer,
        frame: Option<Range<Duration>>,
        faces: &Faces,
    ) -> Option<Range<Duration>> {
        let is_forward = self.video.segment.rate() > 0.0;
        self.video.held.push(HeldItem::Frame(buffer, frame.clone().filter(|_| is_forward)));
        let frame = frame?;
        // Reverse playback cannot be recognised.
        if !is_forward {
            self.send_text_event(&create_gap_event(frame));
            return None;
        }
        self.advance_video_clock(&frame);
        self.shed_frame_count += u64::from(faces.shed);
        self.captioner.begin_frame(frame.clone(), &faces.frame).then_some(frame)
    }
}

impl LipRead {
    pub(super) fn chain_video(&self, buffer: gst::Buffer) -> FlowResult {
        if self.srcpad.check_reconfigure() | self.take_reconfigure_request() {
            self.query_peers();
        }
        let (has_audio, frame, lateness) = self.with_state(|state| {
            let timing = state.video.segment.to_running_time(buffer.pts()).zip(state.peers.live_latency);
            let lateness = timing
                .and_then(|(time, upstream)| live::compute_lateness_seconds(self.obj().upcast_ref(), time, upstream));
            let earliness = Duration::from_secs_f64(lateness.map_or(0.0, |seconds| (-seconds).max(0.0)));
            state.video.arrival = Some((Instant::now(), earliness));
            state.stall_detector.record_progress().is_awaiting_video = false;
            (state.has_audio(), state.get_frame_interval(&buffer), lateness)
        });
        // Words from audio need no faces.
        let faces =
            Faces::read(&buffer).or_else(|| has_audio.then(|| Faces { frame: Default::default(), shed: false }));
        let Some(mut faces) = faces else {
            gst::element_imp_error!(
                self,
                gst::StreamError::Format,
                ("The frame has no face meta: put lipcrop directly before lipread")
            );
            return Err(gst::FlowError::Error);
        };
        frame.iter().try_for_each(|frame| self.handle_discontinuity(frame.start, has_audio))?;

        faces.shed |= self.load_shedder.lock().should_shed(self.obj().upcast_ref(), lateness);
        let started = Instant::now();
        if has_audio {
            self.finish_lips(self.lip_reader.lock().take().as_mut())?;
        }
        let new_frame = self.with_state(|state| state.accept_frame(buffer, frame.clone(), &faces));
        new_frame.filter(|_| !has_audio).map_or(Ok(()), |frame| self.recognise_frame(frame, faces))?;
        self.load_shedder.lock().record_work(started.elapsed());
        if has_audio {
            self.synchronise_audio();
        }

        let flow = self.combine_flows(self.release_video(Release::Due(frame.map_or_default(|frame| frame.start))));
        self.state.lock().stall_detector.record_progress().is_awaiting_video = true;
        flow
    }

    fn handle_discontinuity(&self, time: Duration, has_audio: bool) -> Result<(), gst::FlowError> {
        let Some(latest) = self.with_state(|state| state.captioner.get_latest_frame()) else { return Ok(()) };
        let is_backward = time + MAX_BACKWARD_STEP < latest.start;
        if is_backward || (time > latest.start + MAX_FORWARD_STEP && !has_audio) {
            gst::info!(CAT, imp = self, "Stream time jumps from {:.2?} to {time:.2?}", latest.start);
            return if is_backward { self.end_segment() } else { self.drain_words(None) };
        }
        Ok(())
    }

    fn recognise_frame(&self, frame: Range<Duration>, faces: Faces) -> Result<(), gst::FlowError> {
        let engine = self.with_state(|state| state.model.select_engine(&faces.frame, frame.end - frame.start));
        let Some(engine) = engine.map_err(|error| self.post_stream_error(error))? else {
            self.with_state(|state| state.captioner.advance_watermark(frame.start));
            return Ok(());
        };
        let visible_faces = if faces.shed { Arc::default() } else { faces.frame };
        self.recognise_lips(engine, frame.start, &visible_faces)
    }

    /// Outputs all words and frames, and restarts the timeline of the text pads.
    pub(super) fn end_segment(&self) -> Result<(), gst::FlowError> {
        self.wait_for_audio_at_boundary();
        let result = self.drain(None);
        self.with_state(|state| {
            state.captioner.end_segment();
            state.outputs.iter_mut().for_each(|output| output.needs_segment = true);
        });
        result
    }

    fn drain_words(&self, end: Option<Duration>) -> Result<(), gst::FlowError> {
        self.finish_lips(self.lip_reader.lock().as_mut())?;
        self.with_state(|state| state.captioner.drain(end));
        Ok(())
    }

    /// Outputs all words and frames, and covers the text pads up to `end`.
    pub(super) fn drain(&self, end: Option<Duration>) -> Result<(), gst::FlowError> {
        let result = self.drain_words(end);
        let _ = self.release_video(Release::All);
        result
    }
}
