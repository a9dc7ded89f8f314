//! `lipread` turns `lipcrop`'s crops, or audio, into timed text.
//!
//! ```text
//! gst-launch-1.0 filesrc location=in.mp4 ! decodebin ! videoconvert ! lipcrop ! lipread name=r \
//!     ! fakesink  r.text ! queue ! srtenc ! filesink location=out.srt
//! ```
//!
//! A word is recognised about 0.6 s after its end. Video is held for that long, for at most
//! `latency`, and only where a downstream element needs it: see [`hold`].
//!
//! The video's streaming thread runs lip inference. The audio's only queues samples, and `threads`
//! decoders run its inference. Each text pad has a task, so that text and video never block each
//! other. A [`timer`] thread sends live output by the clock and breaks deadlocks.
//! docs/architecture.md gives the locks and their order.

mod audio_input;
mod audio_pad;
mod audio_sync;
mod audio_timeline;
mod deadlock;
mod element;
mod events;
mod hold;
mod imp;
mod lips;
mod model_slot;
mod mp4_gaps;
mod pad_queries;
mod peers;
mod segment;
mod settings;
mod src_pad_queue;
mod stall_detector;
mod state;
mod text_output;
mod timer;
mod video_output;
mod video_pad;

glib::wrapper! {
    pub struct LipRead(ObjectSubclass<element::LipRead>) @extends gst::Element, gst::Object;
}
