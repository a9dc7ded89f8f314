//! The state that the element's threads share. Its lock is never held during inference or a push.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use lipread::caption::{CaptionRequirement, Captioner};
use lipread::compute::Interrupt;
use lipread::types::{ACTIVITY_CROP, CropSpec};

use super::audio_input::{AudioInput, MonotonicClock};
use super::hold::{HeldItem, HeldVideo, PeerInfo};
use super::model_slot::ModelSlot;
use super::segment::TimeSegment;
use super::settings::Settings;
use super::stall_detector::StallDetector;
use super::text_output::{StreamHeaders, TextOutput};

/// Which input advances the text when `audio_sink` is linked.
#[derive(Default)]
pub enum VideoStatus {
    #[default]
    Active,
    /// The video pad has no source, so the audio advances the text.
    Absent,
    /// The video has ended with this EOS or segment-done, which the text pads get when the audio ends too.
    Ended(gst::Event),
    /// The text pads have got that event.
    Finished,
}

#[derive(Default)]
pub struct VideoInput {
    pub segment: TimeSegment,
    pub frame_duration: Option<Duration>,
    pub clock: MonotonicClock,
    pub status: VideoStatus,
    /// Triggered while flushing or stopping. It aborts lip inference and any wait for audio.
    pub interrupt: Interrupt,
    /// When the latest frame arrived, and by how much it was early.
    pub arrival: Option<(Instant, Duration)>,
    pub held: HeldVideo,
    /// Items that have left `held` with their captions, and are not pushed yet.
    pub released: VecDeque<HeldItem>,
    pub last_pushed_frame: Option<Range<Duration>>,
}

impl VideoInput {
    pub fn is_active(&self) -> bool {
        matches!(self.status, VideoStatus::Active)
    }
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub captioner: Captioner,
    pub outputs: Vec<TextOutput>,
    pub shed_frame_count: u64,
    pub headers: StreamHeaders,
    pub model: ModelSlot,
    pub video: VideoInput,
    pub audio: AudioInput,
    pub peers: PeerInfo,
    pub stall_detector: StallDetector,
    pub is_stopping: bool,
}

impl State {
    /// Drops everything but the properties, the pads and the statistics.
    pub fn reset(&mut self) {
        let Self { settings, mut captioner, mut outputs, shed_frame_count, .. } = std::mem::take(self);
        captioner.end_segment();
        outputs.iter_mut().for_each(TextOutput::reset);
        *self = Self { settings, captioner, outputs, shed_frame_count, ..Self::default() };
    }

    pub fn is_running(&self) -> bool {
        !self.model.is_empty()
    }

    pub fn has_audio(&self) -> bool {
        self.captioner.conditions.has_audio
    }

    pub fn get_required_crops(&self) -> Vec<CropSpec> {
        if self.has_audio() { vec![ACTIVITY_CROP] } else { self.model.get_required_crops() }
    }

    pub fn get_caption_requirement(&self) -> Option<CaptionRequirement> {
        self.peers.get_caption_requirement(self.settings.hold_video)
    }

    pub fn get_max_hold(&self) -> Duration {
        self.peers.get_max_hold(self.settings.hold_video, self.captioner.get_latency())
    }

    /// Derives the captioner's conditions from `peers`.
    pub fn update_conditions(&mut self) {
        let peers = &self.peers;
        // Words from the lips come soon enough for a muxer, unless its queue has proved too short.
        let does_muxer_wait = match self.has_audio() {
            true => peers.text_joins_video || peers.text_joins_branch,
            false => peers.max_video_lead.is_some(),
        };
        self.captioner.conditions.has_deadline = does_muxer_wait || self.get_caption_requirement().is_some();
        self.captioner.conditions.is_live = self.peers.is_live();
    }

    /// Queues the captioner's new items on the text pads.
    pub fn send_text_items(&mut self) {
        for output in &mut self.outputs {
            for item in self.captioner.take_items(output.track) {
                output.send_item(&self.headers, item);
            }
        }
    }

    /// Queues `event` on every text pad, after the items so far.
    pub fn send_text_event(&mut self, event: &gst::Event) {
        self.send_text_items();
        self.outputs.iter_mut().for_each(|output| output.send_event(&self.headers, event.clone()));
    }

    /// Sends the text that a muxer needs for the video up to `deadline`, with partial cues if necessary.
    pub fn flush_awaited_text(&mut self, deadline: Duration) {
        if self.captioner.flush_awaited_tracks(deadline) {
            self.captioner.warn_once("muxer", || {
                "Cues are split because the video waits for the text downstream. For whole cues, put \
                 \"queue max-size-time=9000000000 max-size-bytes=0 max-size-buffers=0\" on the video before the muxer"
                    .into()
            });
        }
    }
}
