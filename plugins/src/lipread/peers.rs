//! Queries the surrounding pipeline for what it needs from the element.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::element::LipRead;
use super::hold::PeerInfo;
use super::mp4_gaps::{MP4_TEXT_LEAD, update_gap_converters};
use crate::logging::CAT;
use crate::{live, queries, topology};

impl LipRead {
    pub(super) fn request_reconfigure(&self) {
        self.needs_reconfigure.store(true, Ordering::Relaxed);
    }

    pub(super) fn take_reconfigure_request(&self) -> bool {
        self.needs_reconfigure.swap(false, Ordering::Relaxed)
    }

    /// Updates `State::peers`.
    pub(super) fn query_peers(&self) {
        let audio_pad = self.get_audio_pad();
        let inputs: Vec<_> = audio_pad.iter().chain([&self.sinkpad]).collect();
        let live_latency = inputs.iter().copied().filter_map(live::query_live_latency).max();
        let caption_requirement = queries::query_caption_requirement(&self.srcpad);
        // A demuxer has added all its pads by the time that one of them carries caps.
        let lacks_audio =
            self.sinkpad.has_current_caps() && audio_pad.as_ref().is_some_and(|pad| !topology::has_source(pad));

        let text_pads = self.get_text_pads();
        let (mut text_joins_video, mut text_joins_branch) = (false, false);
        let (mut leads, mut converters) = (HashMap::new(), self.gap_converters.lock());
        for (pad, _) in text_pads {
            let converters = converters.entry(pad.clone()).or_default();
            update_gap_converters(converters, &pad);
            let joins_video = topology::are_pads_connected(&pad, &self.srcpad);
            let joins_branch = inputs.iter().any(|input| topology::has_converging_branch(input, &pad));
            text_joins_video |= joins_video;
            text_joins_branch |= joins_branch;
            if joins_video || joins_branch {
                leads.insert(pad, if converters.is_empty() { Duration::ZERO } else { MP4_TEXT_LEAD });
            }
        }
        let feeds_mp4_muxer = converters.values().any(|converters| !converters.is_empty());
        drop(converters);

        let changed_peers = self.with_state(|state| {
            for output in &state.outputs {
                state.captioner.set_track_lead(output.track, leads.get(&output.pad).copied());
            }
            if lacks_audio {
                state.audio.has_ended = true;
                state.captioner.warn_once("no-audio", || {
                    "Nothing feeds audio_sink, so there are no words. For lip reading, leave it unlinked".into()
                });
            }
            let peers = PeerInfo {
                live_latency,
                caption_requirement,
                text_joins_video,
                text_joins_branch,
                feeds_mp4_muxer,
                max_video_lead: state.peers.max_video_lead.filter(|_| !leads.is_empty()),
                ..state.peers
            };
            let previous = std::mem::replace(&mut state.peers, peers.clone());
            state.update_conditions();
            (peers != previous).then(|| (peers, state.get_max_hold()))
        });
        if let Some((peers, max_hold)) = changed_peers {
            gst::info!(CAT, imp = self, "Holding video for up to {max_hold:?}, given {peers:?}");
        }
    }
}
