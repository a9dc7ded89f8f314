//! The element's pads and locks, and its messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;

use gst::prelude::*;
use gst::subclass::prelude::*;
use lipread::caption::{CaptionEvent, Cue};
use lipread::reader::Reader;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::mp4_gaps::GapConverter;
use super::src_pad_queue::SrcPadQueue;
use super::state::State;
use crate::live::LoadShedder;
use crate::logging::CAT;
use crate::meta::NO_FACE;
use crate::to_clock_time;

pub const AUDIO_SINK: &str = "audio_sink";

pub type FlowResult = Result<gst::FlowSuccess, gst::FlowError>;

/// `state` is the innermost lock. A thread may take it while it holds any other.
pub struct LipRead {
    pub(super) sinkpad: gst::Pad,
    pub(super) srcpad: gst::Pad,
    pub(super) state: Mutex<State>,
    /// Signals a change of `state` that audio decoders, or a thread that waits for them, must see.
    pub(super) state_changed: Condvar,
    /// The result of the latest video push. Held while pushing, which keeps the frames in order.
    pub(super) video_flow: Mutex<FlowResult>,
    /// Held during lip inference.
    pub(super) lip_reader: Mutex<Option<Reader>>,
    pub(super) load_shedder: Mutex<LoadShedder>,
    /// The sequence number and result of the latest seek.
    pub(super) last_seek: Mutex<Option<(gst::Seqnum, bool)>>,
    /// By text pad.
    pub(super) gap_converters: Mutex<HashMap<gst::Pad, Vec<GapConverter>>>,
    pub(super) audio_decoders: Mutex<Vec<JoinHandle<()>>>,
    pub(super) timer_thread: Mutex<Option<JoinHandle<()>>>,
    /// Whether the pipeline has changed since the peers were last queried.
    pub(super) needs_reconfigure: AtomicBool,
}

impl LipRead {
    pub(super) fn from_pads(sinkpad: gst::Pad, srcpad: gst::Pad) -> Self {
        Self {
            sinkpad,
            srcpad,
            state: Mutex::default(),
            state_changed: Condvar::new(),
            video_flow: Mutex::new(Ok(gst::FlowSuccess::Ok)),
            lip_reader: Mutex::default(),
            load_shedder: Mutex::default(),
            last_seek: Mutex::default(),
            gap_converters: Mutex::default(),
            audio_decoders: Mutex::default(),
            timer_thread: Mutex::default(),
            needs_reconfigure: AtomicBool::default(),
        }
    }

    /// Runs `action` under the state lock, and queues the text that it produced. Messages are posted
    /// after the lock is released, since a synchronous bus handler may set properties.
    pub(super) fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = action(&mut state);
        state.send_text_items();
        let events = state.captioner.take_events();
        MutexGuard::unlock_fair(state);
        for event in events {
            match event {
                CaptionEvent::Cue(cue) => self.post_cue(&cue),
                CaptionEvent::Warning(text) => {
                    gst::warning!(CAT, imp = self, "{text}");
                    gst::element_imp_warning!(self, gst::StreamError::Failed, ("{text}"));
                }
            }
        }
        result
    }

    /// Like [`with_state`](Self::with_state), and signals `state_changed`.
    pub(super) fn update_and_notify<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let result = self.with_state(action);
        self.state_changed.notify_all();
        result
    }

    fn post_cue(&self, cue: &Cue) {
        let fields = gst::Structure::builder("lipread")
            .field("text", cue.get_text())
            .field("start", to_clock_time(cue.get_start()))
            .field("end", to_clock_time(cue.get_end()))
            .field("speaker", cue.get_speaker().unwrap_or(NO_FACE))
            .field("confidence", f64::from(cue.get_confidence()));
        gst::info!(CAT, imp = self, "Cue from {:.2?} to {:.2?}: {:?}", cue.get_start(), cue.get_end(), cue.get_text());
        let _ = self.obj().post_message(gst::message::Element::builder(fields.build()).src(&*self.obj()).build());
    }

    pub(super) fn post_stream_error(&self, error: impl Into<anyhow::Error>) -> gst::FlowError {
        let text = format!("{:#}", error.into());
        gst::error!(CAT, imp = self, "{text}");
        gst::element_imp_error!(self, gst::StreamError::Failed, ("{text}"));
        gst::FlowError::Error
    }

    pub(super) fn post_latency_message(&self) {
        let _ = self.obj().post_message(gst::message::Latency::builder().src(&*self.obj()).build());
    }

    pub(super) fn get_text_pads(&self) -> Vec<(gst::Pad, Arc<SrcPadQueue>)> {
        self.state.lock().outputs.iter().map(|output| (output.pad.clone(), output.queue.clone())).collect()
    }

    /// Returns `audio_sink` if it is linked.
    pub(super) fn get_audio_pad(&self) -> Option<gst::Pad> {
        self.obj().static_pad(AUDIO_SINK).filter(|pad| pad.is_linked())
    }
}
