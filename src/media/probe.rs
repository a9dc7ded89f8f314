//! Detects which media types a file contains.

use std::path::Path;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use super::{FileSource, has_media_type};
use crate::error::{Error, Result};

const POLL_INTERVAL: gst::ClockTime = gst::ClockTime::from_mseconds(2);

/// The media types that a file contains.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StreamKinds {
    /// Whether the file has a video stream.
    pub has_video: bool,
    /// Whether the file has an audio stream.
    pub has_audio: bool,
}

/// Detects the streams of the file at `path`, including those for which no decoder is installed.
pub fn probe_streams(path: &Path) -> Result<StreamKinds> {
    let mut source = FileSource::open(path, "decodebin name=decoder", 1)?;
    let decoder: gst::Element = source.pipeline.get_element("decoder")?;
    let (undecodable, (sender, receiver)) = (Arc::new(Mutex::new(Vec::new())), std::sync::mpsc::channel());
    let undecodable_pads = undecodable.clone();
    decoder.connect("unknown-type", false, move |arguments| {
        undecodable_pads.lock().extend(arguments[1].get::<gst::Pad>());
        None
    });
    decoder.connect_no_more_pads(move |decoder| {
        let pads = [decoder.src_pads(), undecodable.lock().clone()].concat();
        let has_kind = |prefix| pads.iter().any(|pad| has_media_type(pad, prefix));
        let _ = sender.send(StreamKinds { has_video: has_kind("video/"), has_audio: has_kind("audio/") });
    });
    source.start_pipeline();
    loop {
        // The unlinked pads cause an error, but only after they have been reported.
        let is_eos = source.poll_eos(POLL_INTERVAL);
        if let Ok(kinds) = receiver.try_recv() {
            return Ok(kinds);
        }
        if is_eos? {
            return Err(Error::from_media_cause("the file has no streams"));
        }
        source.check_stall(POLL_INTERVAL, false)?;
    }
}
