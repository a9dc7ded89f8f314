//! Encodes frames as a video file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gst::prelude::*;

use super::source::PipelineGuard;
use crate::files;

/// Writes H.264 in MP4 from timestamped RGB `frames`. `width` must be a multiple of 4.
pub fn write_video(
    path: &Path,
    (width, height): (u32, u32),
    frames: impl Iterator<Item = Result<(Duration, Vec<u8>)>>,
) -> Result<()> {
    let file = files::AtomicFile::new(path)?;
    let encode = || {
        let pipeline = PipelineGuard::parse(&format!(
            "appsrc name=frames format=time caps=video/x-raw,format=RGB,width={width},height={height},framerate=0/1 \
             ! videoconvert ! video/x-raw,format=I420 ! x264enc pass=quant quantizer=18 ! mp4mux ! filesink name=file"
        ))?;
        pipeline.get_element::<gst::Element>("file")?.set_property("location", file.get_fd_path());
        let source: gst_app::AppSrc = pipeline.get_element("frames")?;
        pipeline.0.set_state(gst::State::Playing)?;
        for frame in frames {
            let (time, pixels) = frame?;
            let mut buffer = gst::Buffer::from_mut_slice(pixels);
            buffer.make_mut().set_pts(gst::ClockTime::try_from(time)?);
            // A downstream error is also posted on the bus, with its cause.
            let _ = source.push_buffer(buffer);
        }
        let _ = source.end_of_stream();
        let bus = pipeline.0.bus().context("the pipeline has no bus")?;
        let message = bus.timed_pop_filtered(None, &[gst::MessageType::Eos, gst::MessageType::Error]);
        match message.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => bail!("{}", error.error()),
            _ => Ok(()),
        }
    };
    encode().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(file.commit()?)
}
