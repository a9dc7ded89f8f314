//! The queries of the video pads and the text pads.

use std::time::Duration;

use gst::QueryViewMut;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::element::LipRead;
use super::settings::HoldVideo;
use super::video_output::Release;
use crate::{queries, to_clock_time};

impl LipRead {
    pub(super) fn handle_sink_query(&self, query: &mut gst::QueryRef) -> bool {
        queries::append_required_crops(query, || self.with_state(|state| state.get_required_crops()));
        match query.view_mut() {
            QueryViewMut::Caps(query) => answer_caps_query(&self.srcpad, query),
            QueryViewMut::AcceptCaps(accept) => {
                let is_supported = accept.caps().is_subset(&self.sinkpad.pad_template_caps());
                accept.set_result(is_supported && self.srcpad.peer_query_accept_caps(&accept.caps_owned()));
                true
            }
            QueryViewMut::Allocation(allocation) => {
                let is_answered = self.monitor_push(|| self.srcpad.peer_query(allocation.query_mut()));
                self.enlarge_buffer_pools(allocation) || is_answered
            }
            QueryViewMut::Drain(_) => {
                let _ = self.release_video(Release::All);
                self.monitor_push(|| self.srcpad.peer_query(query))
            }
            _ => self.srcpad.peer_query(query),
        }
    }

    /// Adds buffers for the held frames to each pool, and returns whether any are needed.
    fn enlarge_buffer_pools(&self, query: &mut gst::query::Allocation) -> bool {
        self.query_peers();
        let (max_hold, frame_duration) = self.with_state(|state| (state.get_max_hold(), state.video.frame_duration));
        let extra_count = max_hold.div_duration_f32(frame_duration.unwrap_or(Duration::from_millis(33))).ceil() as u32;
        let info = query.get().0.and_then(|caps| gst_video::VideoInfo::from_caps(caps).ok());
        let Some(info) = info.filter(|_| extra_count > 0) else { return false };
        if query.allocation_pools().next().is_none() {
            query.add_allocation_pool(gst::BufferPool::NONE, info.size() as u32, 0, 0);
        }
        for (index, (pool, size, min, max)) in (0..).zip(query.allocation_pools().collect::<Vec<_>>()) {
            query.set_nth_allocation_pool(
                index,
                pool.as_ref(),
                size,
                min + extra_count,
                if max == 0 { 0 } else { max + extra_count },
            );
        }
        true
    }

    pub(super) fn handle_src_query(&self, pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
        let is_video = *pad == self.srcpad;
        match query.view_mut() {
            QueryViewMut::Latency(latency) => {
                let query_peer = |pad: gst::Pad| {
                    let mut upstream = gst::query::Latency::new();
                    pad.peer_query(&mut upstream).then(|| upstream.result())
                };
                let answers = std::iter::once(self.sinkpad.clone()).chain(self.get_audio_pad()).filter_map(query_peer);
                // The live input with the greater latency decides.
                let Some((is_live, min, max)) = answers.reduce(|a, b| if (b.0, b.1) > (a.0, a.1) { b } else { a })
                else {
                    return false;
                };
                self.query_peers();
                let (mode, text_latency, peers) = self.with_state(|state| {
                    (state.settings.hold_video, state.captioner.get_latency(), state.peers.clone())
                });
                let delay = if is_video { peers.get_video_latency(mode, text_latency) } else { text_latency };
                // Video that need not be held still can be, while the sinks wait for the text.
                let capacity = if mode == HoldVideo::Never { delay } else { text_latency };
                latency.set(is_live, min + to_clock_time(delay), max.map(|max| max + to_clock_time(capacity)));
                true
            }
            QueryViewMut::Caps(query) if is_video => answer_caps_query(&self.sinkpad, query),
            QueryViewMut::Caps(_) | QueryViewMut::AcceptCaps(_) => {
                gst::Pad::query_default(pad, Some(&*self.obj()), query)
            }
            _ => {
                self.sinkpad.peer_query(query)
                    || !is_video && self.get_audio_pad().is_some_and(|pad| pad.peer_query(query))
            }
        }
    }
}

/// Answers with the caps of the peer of the `opposite` pad.
fn answer_caps_query(opposite: &gst::Pad, query: &mut gst::query::Caps) -> bool {
    let template_caps = opposite.pad_template_caps();
    let filter = query.filter().map_or(template_caps.clone(), |filter| {
        filter.intersect_with_mode(&template_caps, gst::CapsIntersectMode::First)
    });
    query.set_result(&opposite.peer_query_caps(Some(&filter)));
    true
}
