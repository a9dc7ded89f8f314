//! Decodes a video file, frame by frame.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gst::prelude::*;

use super::FileSource;
use crate::error::Error;
use crate::roi::{Orientation, Picture};

const POLL_INTERVAL: gst::ClockTime = gst::ClockTime::from_mseconds(50);

/// Calls `on_frame` with every frame of the video at `path` and its stream time.
///
/// # Errors
/// If the file cannot be decoded to its end, or `on_frame` fails. An [`Error`] from `on_frame` is returned as is,
/// and any other becomes [`Error::InvalidVideo`].
pub fn read_video(path: &Path, on_frame: impl FnMut(&Picture, Duration) -> anyhow::Result<()>) -> crate::Result<()> {
    decode_frames(path, on_frame).map_err(|cause| convert_error(path, cause))
}

pub(super) fn convert_error(path: &Path, cause: anyhow::Error) -> Error {
    match cause.downcast_ref::<Error>() {
        None | Some(Error::Media(_)) => Error::InvalidVideo { path: path.into(), reason: format!("{cause:#}") },
        Some(error) => error.clone(),
    }
}

fn decode_frames(path: &Path, mut on_frame: impl FnMut(&Picture, Duration) -> Result<()>) -> Result<()> {
    let source =
        FileSource::new(path, "appsink name=sink sync=false max-buffers=4 enable-last-sample=false", false, 1)?;
    source.pipeline.get_element::<gst_app::AppSink>("sink")?.set_caps(Some(&super::build_video_caps()));
    let mut orientation = None;
    let frame_count = pull_samples(source, |sink, sample, time| {
        let orientation = *orientation.get_or_insert_with(|| find_tagged_orientation(sink).unwrap_or_default());
        let buffer = sample.buffer().context("a decoded sample has no buffer")?;
        let info = gst_video::VideoInfo::from_caps(sample.caps().context("a decoded sample has no caps")?)?;
        let frame = gst_video::VideoFrameRef::from_buffer_ref_readable(buffer, &info)?;
        on_frame(&super::wrap_frame(&frame, orientation)?, time)
    })?;
    ensure!(frame_count > 0, "the video stream has no frames");
    Ok(())
}

/// Runs `source` to its end, and calls `on_sample` with each sample of its appsink, named `sink`, that has a stream
/// time. Returns the number of all samples.
pub(super) fn pull_samples(
    mut source: FileSource,
    mut on_sample: impl FnMut(&gst_app::AppSink, &gst::Sample, Duration) -> Result<()>,
) -> Result<u64> {
    let sink: gst_app::AppSink = source.pipeline.get_element("sink")?;
    source.start_pipeline();
    let mut sample_count = 0;
    loop {
        let sample = sink.try_pull_sample(POLL_INTERVAL);
        source.check_stall(POLL_INTERVAL, sample.is_some())?;
        let Some(sample) = sample else {
            // A timeout of 0 would return without checking the bus.
            if source.poll_eos(if sink.is_eos() { POLL_INTERVAL } else { gst::ClockTime::MSECOND })? {
                return Ok(sample_count);
            }
            continue;
        };
        sample_count += 1;
        let segment = sample.segment().and_then(|segment| segment.downcast_ref::<gst::ClockTime>());
        if let Some(time) = segment.and_then(|segment| segment.to_stream_time(sample.buffer()?.pts())) {
            on_sample(&sink, &sample, time.into())?;
        }
    }
}

fn find_tagged_orientation(sink: &gst_app::AppSink) -> Option<Orientation> {
    let pad = sink.static_pad("sink")?;
    (0..)
        .map_while(|index| pad.sticky_event::<gst::event::Tag>(index))
        .find_map(|event| super::parse_orientation(event.tag()))
}
