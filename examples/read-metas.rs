//! An application that reads the face and caption metas, and prints each change of caption.
//!
//! ```text
//! cargo run --release --example read-metas VIDEO
//! ```

use std::io::{Write, stdout};

use anyhow::{Context, Result, bail};
use gst::prelude::*;
use gstlipread::meta::{Caption, Faces};

fn main() -> Result<()> {
    let video = std::env::args().nth(1).context("usage: read-metas VIDEO")?;
    gst::init()?;
    gstlipread::plugin_register_static()?;

    // lipread cannot detect that a pad probe reads the metas, so hold-video=always is required.
    let description =
        "filesrc name=file ! decodebin ! videoconvert ! lipcrop ! lipread hold-video=always ! fakesink name=end";
    let pipeline = gst::parse::launch(description)?.downcast::<gst::Pipeline>().ok().context("no pipeline")?;
    pipeline.by_name("file").context("no source")?.set_property("location", video);

    let previous_captions = std::sync::Mutex::new(Vec::new());
    let pad = pipeline.by_name("end").and_then(|sink| sink.static_pad("sink")).context("no sink")?;
    pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
        if let (Some(frame), Ok(mut previous_captions)) = (info.buffer(), previous_captions.lock()) {
            let captions: Vec<_> =
                Caption::read(frame).into_iter().map(|caption| (caption.speaker, caption.text)).collect();
            let faces = Faces::read(frame).map(|faces| faces.frame).unwrap_or_default();
            for (speaker, text) in captions.iter().filter(|caption| !previous_captions.contains(*caption)) {
                let bounds = faces.faces.iter().find(|face| face.id == *speaker).map(|face| face.bounds.to_array());
                let _ = writeln!(
                    stdout(),
                    "{:.2} face {speaker} at {:.2?}: {text}",
                    frame.pts().display(),
                    bounds.unwrap_or_default()
                );
            }
            *previous_captions = captions;
        }
        gst::PadProbeReturn::Ok
    });

    // A failed state change also posts an error with its cause on the bus.
    let _ = pipeline.set_state(gst::State::Playing);
    let final_message =
        pipeline.bus().context("no bus")?.timed_pop_filtered(None, &[gst::MessageType::Eos, gst::MessageType::Error]);
    pipeline.set_state(gst::State::Null)?;
    match final_message.as_ref().map(|message| message.view()) {
        Some(gst::MessageView::Error(error)) => bail!(error.error()),
        _ => Ok(()),
    }
}
