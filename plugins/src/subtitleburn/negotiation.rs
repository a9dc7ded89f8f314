//! Caps negotiation, which determines whether downstream renders overlay compositions.

use gst::prelude::*;
use gst_video::{CAPS_FEATURE_META_GST_VIDEO_OVERLAY_COMPOSITION as OVERLAY_FEATURE, VideoOverlayCompositionMeta};

fn with_overlay_feature(caps: &gst::Caps) -> gst::Caps {
    let mut caps = caps.copy();
    caps.make_mut().iter_with_features_mut().for_each(|(_, features)| features.add(OVERLAY_FEATURE));
    caps
}

/// Returns `sink_caps` with the overlay composition feature, followed by `sink_caps` without it.
pub fn build_src_caps(sink_caps: gst::Caps) -> gst::Caps {
    let mut caps = with_overlay_feature(&sink_caps);
    caps.merge(sink_caps);
    caps
}

/// Returns the sink caps that are compatible with `filter` and with the peer of `srcpad`.
pub fn query_sink_caps(srcpad: &gst::Pad, filter: Option<&gst::CapsRef>) -> gst::Caps {
    let template_caps = lipread::video::build_video_caps();
    let filtered_caps = filter.map_or(template_caps.clone(), |filter| {
        filter.intersect_with_mode(&template_caps, gst::CapsIntersectMode::First)
    });
    let mut caps = srcpad.peer_query_caps(Some(&build_src_caps(filtered_caps)));
    caps.make_mut().set_features_simple(None);
    caps
}

/// Sends `caps` downstream. Returns whether overlays may be attached instead of blended, or
/// `None` if the caps were refused.
pub fn negotiate_caps(srcpad: &gst::Pad, caps: &gst::Caps) -> Option<bool> {
    let overlay_caps = with_overlay_feature(caps);
    if !srcpad.peer_query_caps(Some(&overlay_caps)).is_empty()
        && srcpad.push_event(gst::event::Caps::new(&overlay_caps))
    {
        // A sink with ANY caps accepts the feature without rendering it, so the allocation query decides.
        let mut query = gst::query::Allocation::new(Some(&overlay_caps), false);
        let supports_overlay_meta =
            srcpad.peer_query(&mut query) && query.find_allocation_meta::<VideoOverlayCompositionMeta>().is_some();
        if supports_overlay_meta || !srcpad.peer_query_accept_caps(caps) {
            return Some(true);
        }
    }
    srcpad.push_event(gst::event::Caps::new(caps)).then_some(false)
}
