//! The frames that wait for their words, and the rule for how long they wait.
//!
//! Holding video costs memory and can block a `tee` or a demuxer, so it is done only
//! - where captions are drawn: until the frame's words are known;
//! - where a muxer waits for the text, and its queue has proved too short for a whole cue;
//! - when live, for as long as the sinks would wait anyway, so that they do not block inference.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use gst::prelude::*;
use lipread::caption::CaptionRequirement;

use super::settings::HoldVideo;

/// Bounds the memory of a stream whose timestamps do not advance.
const MAX_FRAME_RATE: f64 = 240.0;

pub enum HeldItem {
    /// A frame, and its stream time if it is part of the segment.
    Frame(gst::Buffer, Option<Range<Duration>>),
    Event(gst::Event),
}

/// What is known about the pipeline around the element.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PeerInfo {
    /// The upstream latency, if the source is live.
    pub live_latency: Option<Duration>,
    pub pipeline_latency: Duration,
    pub caption_requirement: Option<CaptionRequirement>,
    /// Whether one element, such as a muxer, takes both the text and the video.
    pub text_joins_video: bool,
    /// Whether one element takes both the text and a branch that forks upstream of either input.
    pub text_joins_branch: bool,
    pub feeds_mp4_muxer: bool,
    /// How far the video may be ahead of the text, once a muxer has deadlocked on more.
    pub max_video_lead: Option<Duration>,
    /// How much video may be held, once holding more has deadlocked an upstream element.
    pub max_held_duration: Option<Duration>,
}

impl PeerInfo {
    pub fn is_live(&self) -> bool {
        self.live_latency.is_some()
    }

    pub fn get_caption_requirement(&self, mode: HoldVideo) -> Option<CaptionRequirement> {
        if mode == HoldVideo::Always { Some(CaptionRequirement::WholeCues) } else { self.caption_requirement }
    }

    /// The latency that the video pad reports.
    pub fn get_video_latency(&self, mode: HoldVideo, latency: Duration) -> Duration {
        let is_needed = self.get_caption_requirement(mode).is_some() || self.text_joins_video;
        if is_needed && mode != HoldVideo::Never { latency } else { Duration::ZERO }
    }

    /// The longest time for which a frame is held.
    pub fn get_max_hold(&self, mode: HoldVideo, latency: Duration) -> Duration {
        let sink_delay = match self.live_latency {
            Some(upstream) if mode != HoldVideo::Never => self.pipeline_latency.saturating_sub(upstream),
            _ => Duration::ZERO,
        };
        let max_hold = self.get_video_latency(mode, latency).max(sink_delay.min(latency));
        max_hold.min(self.max_held_duration.unwrap_or(Duration::MAX))
    }
}

#[derive(Default)]
pub struct HeldVideo {
    items: VecDeque<HeldItem>,
}

impl HeldVideo {
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn push(&mut self, item: HeldItem) {
        self.items.push_back(match item {
            HeldItem::Frame(buffer, time) if self.would_exhaust_pool(&buffer) => {
                HeldItem::Frame(buffer.copy_deep().unwrap_or(buffer), time)
            }
            item => item,
        });
    }

    /// Cameras and hardware decoders may ignore the request for more buffers.
    fn would_exhaust_pool(&self, buffer: &gst::Buffer) -> bool {
        // SAFETY: a buffer holds a reference to its pool, if it has one.
        let pool: Option<gst::BufferPool> = unsafe { glib::translate::from_glib_none((*buffer.as_ptr()).pool) };
        let limit =
            pool.filter(|_| !self.is_empty()).and_then(|pool| pool.config().params()).map_or(0, |(_, _, _, max)| max);
        limit > 0 && self.items.len() + 1 >= limit as usize / 2
    }

    /// The time from the first held frame's start to the last one's.
    pub fn get_duration(&self) -> Duration {
        let mut starts = self.items.iter().filter_map(|item| match item {
            HeldItem::Frame(_, time) => time.as_ref().map(|time| time.start),
            HeldItem::Event(_) => None,
        });
        starts.next().zip(starts.next_back()).map_or(Duration::ZERO, |(first, last)| last.saturating_sub(first))
    }

    /// Removes the oldest item, unless it is a frame for which `must_wait` holds.
    pub fn pop(&mut self, max_hold: Duration, must_wait: impl FnOnce(&Range<Duration>) -> bool) -> Option<HeldItem> {
        let has_capacity = self.items.len() as f64 <= max_hold.as_secs_f64() * MAX_FRAME_RATE;
        let is_waiting =
            matches!(self.items.front()?, HeldItem::Frame(_, Some(time)) if has_capacity && must_wait(time));
        if is_waiting { None } else { self.items.pop_front() }
    }
}
