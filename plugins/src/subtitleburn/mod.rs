//! `subtitleburn` draws `lipread`'s caption metas, or the text on its `text_sink` pad.
//!
//! ```text
//! gst-launch-1.0 filesrc location=in.mp4 ! decodebin ! videoconvert ! subtitleburn name=b \
//!     ! videoconvert ! autovideosink  filesrc location=in.srt ! subparse ! b.text_sink
//! ```
//!
//! A caption is rendered once, and blended into its own rectangle of each frame, or attached as
//! an overlay composition where downstream takes that. The element adds no latency.

mod imp;
mod lines;
mod negotiation;
mod render;
mod text_input;

glib::wrapper! {
    pub struct SubtitleBurn(ObjectSubclass<imp::SubtitleBurn>) @extends gst::Element, gst::Object;
}
