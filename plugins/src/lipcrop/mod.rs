//! `lipcrop` tracks faces and attaches their ids, bounding boxes and crops to each frame.
//!
//! It queries the `lipread` elements downstream for the crops that they need, and extracts none if there is no such
//! element. It uses no lookahead, so it adds no latency, and it modifies no pixel unless `draw` is set.

mod draw;
mod imp;

glib::wrapper! {
    pub struct LipCrop(ObjectSubclass<imp::LipCrop>) @extends gst_base::BaseTransform, gst::Element, gst::Object;
}
