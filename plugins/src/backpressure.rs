//! Finds where the streaming threads around an element are blocked.
//!
//! Elapsed time cannot tell a deadlock from an input that pauses, but the pads can: in a deadlock,
//! the thread that would supply the data is inside another branch's chain function. Each function
//! here takes one sample, so callers repeat it before they act.

use std::collections::HashSet;

use gst::prelude::*;

use crate::queries::query_text_wait;
use crate::topology::{collect_reachable_pads, collect_reachable_peers, iter_internal_links};

/// Whether another thread is passing a buffer, a serialised event or a serialised query to `sinkpad`.
fn is_receiving(sinkpad: &gst::Pad) -> bool {
    // SAFETY: the stream lock is a public field of GstPad, and lives as long as `sinkpad`.
    let is_locked = unsafe {
        let stream_lock = &raw mut (*sinkpad.as_ptr()).stream_rec_lock;
        let is_acquired = glib::ffi::g_rec_mutex_trylock(stream_lock) != glib::ffi::GFALSE;
        if is_acquired {
            glib::ffi::g_rec_mutex_unlock(stream_lock);
        }
        !is_acquired
    };
    // In pull mode, the pad's own task holds the lock all the time.
    is_locked && sinkpad.mode() == gst::PadMode::Push
}

/// Whether `sinkpad` is receiving, or belongs to a queue that holds buffers.
fn has_data_in_flight(sinkpad: &gst::Pad) -> bool {
    let has_buffers = |element: gst::Element| {
        element.has_property_with_type("current-level-buffers", u32::static_type())
            && element.property::<u32>("current-level-buffers") > 0
    };
    is_receiving(sinkpad) || sinkpad.parent_element().is_some_and(has_buffers)
}

/// Whether no data is in flight upstream of the sink pad `pad`, or downstream of the source pad `pad`.
pub fn is_path_idle(pad: &gst::Pad) -> bool {
    match pad.direction() {
        gst::PadDirection::Src => !collect_reachable_peers(pad).iter().any(has_data_in_flight),
        _ => !collect_reachable_pads(pad).iter().chain([pad]).any(has_data_in_flight),
    }
}

/// The source pads in which an upstream `tee` or demuxer is blocked while the path from it to `sinkpad` is idle.
pub fn find_blocked_branches(sinkpad: &gst::Pad) -> Vec<gst::Pad> {
    let (mut branches, mut visited, mut unvisited) = (Vec::new(), HashSet::new(), vec![sinkpad.clone()]);
    while let Some(pad) = unvisited.pop() {
        let Some(feeder) = pad.peer().filter(|_| !has_data_in_flight(&pad)) else { continue };
        for input in iter_internal_links(&feeder).filter(|input| visited.insert(input.clone())) {
            let siblings = iter_internal_links(&input).filter(|sibling| *sibling != feeder);
            branches.extend(siblings.filter(|sibling| sibling.peer().as_ref().is_some_and(is_receiving)));
            unvisited.push(input);
        }
    }
    branches
}

/// The sink pads downstream of `srcpad` whose backpressure reaches it: every pad on the way is receiving too.
fn collect_blocking_pads(srcpad: &gst::Pad) -> HashSet<gst::Pad> {
    let (mut found, mut unvisited) = (HashSet::new(), vec![srcpad.clone()]);
    while let Some(pad) = unvisited.pop() {
        let peer = pad.peer().filter(|peer| is_receiving(peer) && found.insert(peer.clone()));
        unvisited.extend(peer.iter().flat_map(iter_internal_links));
    }
    found
}

/// Whether an element that both source pads feed blocks the stream of `blocked` while it has
/// consumed everything from `starved`, and is not itself blocked by its output.
pub fn is_waiting_for_stream(blocked: &gst::Pad, starved: &gst::Pad) -> bool {
    let starved_path = collect_reachable_peers(starved);
    let is_starved_input = |input: &gst::Pad, output: &gst::Pad| {
        let before = collect_reachable_pads(input);
        let mut path = starved_path.iter().filter(|pad| *pad == input || before.contains(*pad));
        !path.any(has_data_in_flight) && is_path_idle(output)
    };
    collect_blocking_pads(blocked).difference(&starved_path).any(|blocked_input| {
        let is_busy = blocked_input.parent_element().and_then(|element| query_text_wait(&element)) == Some(false);
        iter_internal_links(blocked_input).filter(|_| !is_busy).any(|output| {
            let mut inputs = iter_internal_links(&output).filter(|input| starved_path.contains(input));
            inputs.any(|input| is_starved_input(&input, &output))
        })
    })
}

/// Whether data is in flight downstream of the element in which the two source pads converge.
pub fn is_common_path_busy(a: &gst::Pad, b: &gst::Pad) -> bool {
    collect_reachable_peers(a).intersection(&collect_reachable_peers(b)).any(has_data_in_flight)
}
