//! Follows pad links to find how the streams around an element branch and converge.

use std::collections::HashSet;

use gst::prelude::*;

/// The pads on the other side of the element of `pad` that carry its data.
pub fn iter_internal_links(pad: &gst::Pad) -> impl Iterator<Item = gst::Pad> + use<> {
    pad.iterate_internal_links().into_iter().map_while(Result::ok)
}

/// Every pad with the direction of `pad` that is reached through its peer: downstream for a source
/// pad, and upstream for a sink pad.
pub fn collect_reachable_pads(pad: &gst::Pad) -> HashSet<gst::Pad> {
    let (mut found, mut unvisited) = (HashSet::new(), vec![pad.clone()]);
    while let Some(pad) = unvisited.pop() {
        let next = pad.peer().into_iter().flat_map(|peer| iter_internal_links(&peer));
        unvisited.extend(next.filter(|next| found.insert(next.clone())));
    }
    found
}

/// The peers of `pad` and of every pad that is reachable from it.
pub fn collect_reachable_peers(pad: &gst::Pad) -> HashSet<gst::Pad> {
    collect_reachable_pads(pad).iter().chain([pad]).filter_map(|pad| pad.peer()).collect()
}

/// Whether two source pads feed one element, such as a muxer, or two sink pads are fed by one, such as a demuxer.
pub fn are_pads_connected(a: &gst::Pad, b: &gst::Pad) -> bool {
    !collect_reachable_pads(a).is_disjoint(&collect_reachable_pads(b))
}

/// Whether a branch that forks upstream of `sinkpad`, and bypasses its element, converges with `srcpad`.
pub fn has_converging_branch(sinkpad: &gst::Pad, srcpad: &gst::Pad) -> bool {
    let mut branches = collect_reachable_pads(sinkpad).into_iter().flat_map(|pad| iter_internal_links(&pad));
    branches.any(|branch| !collect_reachable_pads(&branch).contains(srcpad) && are_pads_connected(&branch, srcpad))
}

/// Whether data can reach `sinkpad`: a branch that `decodebin` has not linked has no source.
pub fn has_source(sinkpad: &gst::Pad) -> bool {
    collect_reachable_peers(sinkpad).iter().any(|peer| iter_internal_links(peer).next().is_none())
}
