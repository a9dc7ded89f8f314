//! `mp4mux` and its relatives ignore GAP events on a subtitle pad, and hold the video until the next
//! text. A probe on that pad converts the gaps, so that other branches of the text still get GAP events.

use std::time::Duration;

use gst::prelude::*;
use parking_lot::Mutex;

use crate::topology::collect_reachable_peers;

/// mp4mux takes 250 ms of text at a time, and must see a buffer beyond that.
pub const MP4_TEXT_LEAD: Duration = Duration::from_millis(400);
/// The muxer truncates text at a NUL, which leaves the empty sample that MP4 uses for a pause.
const EMPTY_SAMPLE: &[u8] = b"\0";
const FINAL_SAMPLE_DURATION: gst::ClockTime = gst::ClockTime::from_mseconds(2);

/// A probe on a muxer's subtitle pad. Dropping it removes the probe.
pub struct GapConverter {
    pad: gst::Pad,
    probe: Option<gst::PadProbeId>,
}

/// Makes `converters` match the MP4 subtitle pads that are downstream of `srcpad`.
pub fn update_gap_converters(converters: &mut Vec<GapConverter>, srcpad: &gst::Pad) {
    let muxer_type = glib::Type::from_name("GstBaseQTMux");
    let mut pads = collect_reachable_peers(srcpad);
    pads.retain(|pad| {
        let is_mp4 = pad.parent().zip(muxer_type).is_some_and(|(parent, muxer)| parent.type_().is_a(muxer));
        is_mp4 && pad.name().starts_with("subtitle_")
    });
    converters.retain(|converter| pads.remove(&converter.pad));
    converters.extend(pads.into_iter().map(GapConverter::new));
}

impl GapConverter {
    fn new(pad: gst::Pad) -> Self {
        // The end of the latest cue, until an empty sample follows it.
        let open_cue_end = Mutex::new(None);
        let mask = gst::PadProbeType::DATA_DOWNSTREAM | gst::PadProbeType::EVENT_FLUSH;
        let probe = pad.add_probe(mask, move |pad, info| {
            if let Some(buffer) = info.buffer() {
                let is_cue = buffer.map_readable().is_ok_and(|bytes| *bytes != *EMPTY_SAMPLE);
                *open_cue_end.lock() = buffer.pts().opt_add(buffer.duration()).filter(|_| is_cue);
            }
            match info.event().map(|event| event.view()) {
                Some(gst::EventView::Gap(gap)) => {
                    if let (start, Some(duration)) = gap.get()
                        && !duration.is_zero()
                    {
                        send_empty_samples(pad, start, duration);
                        info.take_event();
                        return gst::PadProbeReturn::Handled;
                    }
                }
                // The muxer takes a cue's duration from the next sample, so the last cue needs one.
                Some(gst::EventView::Eos(_)) => {
                    let end = open_cue_end.lock().take();
                    end.into_iter().for_each(|end| send_empty_samples(pad, end, FINAL_SAMPLE_DURATION));
                }
                Some(gst::EventView::FlushStop(_)) => *open_cue_end.lock() = None,
                _ => {}
            }
            gst::PadProbeReturn::Ok
        });
        Self { pad, probe }
    }
}

impl Drop for GapConverter {
    fn drop(&mut self) {
        self.probe.take().into_iter().for_each(|probe| self.pad.remove_probe(probe));
    }
}

/// Sends two samples, because the muxer takes a cue's video only after two more buffers.
fn send_empty_samples(sinkpad: &gst::Pad, start: gst::ClockTime, duration: gst::ClockTime) {
    let half = duration / 2;
    for (start, duration) in [(start, half), (start + half, duration - half)] {
        let mut buffer = gst::Buffer::from_slice(EMPTY_SAMPLE);
        buffer.make_mut().set_pts(start);
        buffer.make_mut().set_duration(duration);
        // A flow error recurs with the next cue, and with the muxer's other streams.
        let _ = sinkpad.chain(buffer);
    }
}
