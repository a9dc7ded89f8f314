//! The events of the video pads and the text pads.

use std::time::Duration;

use gst::EventView;
use gst::prelude::*;
use gst::subclass::prelude::*;
use lipread::reader::Reader;

use super::element::LipRead;
use super::hold::HeldItem;
use super::segment::{TimeSegment, create_text_segment, has_same_timing, to_stream_time};
use super::settings::create_stats_structure;
use super::state::{VideoInput, VideoStatus};
use super::text_output::TextOutput;
use super::video_output::Release;
use crate::logging::CAT;

impl LipRead {
    pub(super) fn handle_sink_event(&self, event: gst::Event) -> bool {
        gst::debug!(CAT, obj = self.sinkpad, "Handling {event:?}");
        match event.view() {
            EventView::FlushStart(_) => return self.start_flush(&event),
            EventView::FlushStop(_) => return self.stop_flush(&event),
            _ if !event.is_serialized() => return self.srcpad.push_event(event) || !self.srcpad.is_linked(),
            _ => {}
        }
        // An inference error is on the bus already, and the event is forwarded regardless.
        match event.view() {
            EventView::StreamStart(start) => {
                let _ = self.end_segment();
                self.with_state(|state| {
                    (state.headers.stream_id, state.headers.group_id) = (start.stream_id().into(), start.group_id());
                    state.outputs.iter_mut().for_each(|output| output.needs_stream_start = true);
                });
            }
            EventView::Caps(caps) => {
                // The allocation query that follows must not overtake the caps.
                let _ = self.release_video(Release::All);
                let info = gst_video::VideoInfo::from_caps(caps.caps()).ok();
                let rate = info.map(|info| info.fps()).filter(|rate| rate.numer() > 0);
                let duration = rate.map(|rate| Duration::from_secs(rate.denom() as u64) / rate.numer() as u32);
                self.with_state(|state| state.video.frame_duration = duration);
            }
            EventView::Segment(segment) => {
                let format = segment.segment().format();
                let Some(segment) = segment.segment().downcast_ref::<gst::ClockTime>() else {
                    gst::element_imp_error!(
                        self,
                        gst::StreamError::Format,
                        ("lipread needs timestamped video, got a segment in the format {format:?}")
                    );
                    return false;
                };
                self.start_segment(segment, event.seqnum());
            }
            EventView::Gap(gap) => self.handle_video_gap(gap.get().0, gap.get().1.unwrap_or_default().into()),
            EventView::Eos(_) | EventView::SegmentDone(_) => self.end_video(&event),
            // Other events keep their order among the held frames.
            _ => {
                self.with_state(|state| state.video.held.push(HeldItem::Event(event)));
                let _ = self.release_video(Release::Due(Duration::ZERO));
                return true;
            }
        }
        self.monitor_push(|| self.srcpad.push_event(event)) || !self.srcpad.is_linked()
    }

    fn handle_video_gap(&self, timestamp: gst::ClockTime, duration: Duration) {
        let (has_audio, end) = self.with_state(|state| {
            let start = to_stream_time(&state.video.segment, timestamp);
            if let Some(start) = start {
                state.captioner.start_tracks(start..start);
                if state.has_audio() {
                    state.advance_video_clock(&(start..start + duration));
                }
            }
            (state.has_audio(), start.map(|start| start + duration))
        });
        if has_audio {
            self.synchronise_audio();
            let _ = self.release_video(Release::All);
        } else {
            let _ = self.drain(end);
        }
    }

    fn end_video(&self, event: &gst::Event) {
        let does_audio_continue = self.with_state(|state| {
            state.stall_detector.record_progress().is_awaiting_video = false;
            if event.type_() == gst::EventType::Eos { state.has_audio() } else { !state.video.is_active() }
        });
        if does_audio_continue {
            self.end_video_with_audio(event);
        } else {
            self.wait_for_audio_at_boundary();
            let _ = self.drain(None);
            self.with_state(|state| {
                state.send_text_event(event);
                state.video.arrival = None;
            });
        }
        let stats = self.with_state(|state| create_stats_structure(&state.captioner, state.shed_frame_count));
        gst::info!(CAT, imp = self, "{:?} with {stats}", event.type_());
    }

    fn start_segment(&self, segment: &TimeSegment, seqnum: gst::Seqnum) {
        let is_repeated = self.with_state(|state| {
            state.captioner.get_latest_frame().is_some() && has_same_timing(&state.video.segment, segment)
        });
        if is_repeated {
            let _ = self.release_video(Release::All);
        } else {
            gst::info!(CAT, imp = self, "Segment from {} at rate {}", segment.time().display(), segment.rate());
            let _ = self.end_segment();
        }
        self.with_state(|state| {
            let text_segment = create_text_segment(segment, state.captioner.settings.lateness);
            state.headers.segment = Some(gst::event::Segment::builder(&text_segment).seqnum(seqnum).build());
            (state.video.segment, state.video.status) = (segment.clone(), VideoStatus::Active);
            state.captioner.segment_start = segment.time().unwrap_or_default().into();
        });
    }

    fn start_flush(&self, event: &gst::Event) -> bool {
        gst::info!(CAT, imp = self, "Flushing");
        self.update_and_notify(|state| state.video.interrupt.trigger());
        for (pad, queue) in self.get_text_pads() {
            queue.close();
            pad.push_event(event.clone());
        }
        self.srcpad.push_event(event.clone()) || !self.srcpad.is_linked()
    }

    fn stop_flush(&self, event: &gst::Event) -> bool {
        let text_pads = self.get_text_pads();
        for (pad, queue) in &text_pads {
            queue.close();
            let _ = pad.pause_task();
        }
        let mut flow = self.video_flow.lock();
        *flow = Ok(gst::FlowSuccess::Ok);
        self.lip_reader.lock().iter_mut().for_each(Reader::reset);
        let VideoInput { released, mut held, .. } = self.with_state(|state| {
            state.captioner.end_segment();
            state.outputs.iter_mut().for_each(TextOutput::reset);
            state.stall_detector.record_progress().is_awaiting_video = false;
            let flushed = std::mem::take(&mut state.video);
            (state.video.segment, state.video.frame_duration) = (flushed.segment.clone(), flushed.frame_duration);
            // A flush must not cancel a concurrent state change.
            if state.is_stopping {
                state.video.interrupt.trigger();
            }
            flushed
        });
        for (pad, queue) in text_pads.iter().filter(|(pad, _)| pad.is_active()) {
            pad.push_event(event.clone());
            let _ = queue.start(pad);
        }
        let is_forwarded = self.srcpad.push_event(event.clone());
        // Sticky events, such as a rotation tag, outlive a flush.
        for item in released.into_iter().chain(std::iter::from_fn(|| held.pop(Duration::ZERO, |_| false))) {
            if let HeldItem::Event(event) = item
                && event.is_sticky()
            {
                let _ = self.srcpad.store_sticky_event(&event);
            }
        }
        is_forwarded || !self.srcpad.is_linked()
    }

    pub(super) fn handle_src_event(&self, pad: &gst::Pad, event: gst::Event) -> bool {
        match event.view() {
            EventView::Seek(_) => return self.forward_seek(event),
            EventView::Latency(latency) if *pad == self.srcpad => {
                self.with_state(|state| state.peers.pipeline_latency = latency.latency().into());
                self.request_reconfigure();
            }
            EventView::Reconfigure(_) => self.request_reconfigure(),
            // Late text is no reason for a decoder to drop frames.
            EventView::Qos(_) if *pad != self.srcpad => return true,
            _ => {}
        }
        self.sinkpad.push_event(event)
    }

    /// Forwards a seek once, although every sink of the pipeline sends it.
    fn forward_seek(&self, event: gst::Event) -> bool {
        let seqnum = event.seqnum();
        if let Some((_, is_handled)) = self.last_seek.lock().filter(|(last, _)| *last == seqnum) {
            return is_handled;
        }
        let mut is_handled = self.sinkpad.push_event(event.clone());
        // Audio from the same demuxer has been flushed by now. Audio from another source has not.
        if let Some(pad) = self.get_audio_pad()
            && self.with_state(|state| state.audio.flush_seqnum) != Some(seqnum)
        {
            is_handled |= pad.push_event(event);
        }
        *self.last_seek.lock() = Some((seqnum, is_handled));
        is_handled
    }
}
