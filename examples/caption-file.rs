//! Prints the SRT that the elements give for a video, with the library alone: `caption-file MODEL VIDEO`

use std::time::Duration;

use anyhow::{Result, bail};
use lipread::caption::{CaptionEvent, Captioner, TextItem, TrackFormat};
use lipread::compute::Compute;
use lipread::face::{FaceNetworks, Tracker, TrackerSettings};
use lipread::reader::{Engine, Reader, ReaderSettings};
use lipread::subtitles::{Subtitle, to_srt};

/// Only the end of the last cue depends on it.
const FRAME_DURATION: Duration = Duration::from_millis(40);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, video] = &arguments[..] else { bail!("usage: caption-file MODEL VIDEO") };
    let compute = Compute::named("auto")?;
    let engine = Engine::shared(model, compute)?;
    let tracker_settings = TrackerSettings { crops: engine.crops.as_slice().into(), ..Default::default() };
    let mut tracker = Tracker::new(FaceNetworks::shared(compute)?);
    let mut reader = Reader::new(engine, ReaderSettings::default());
    let mut captioner = Captioner::default();
    let track = captioner.add_track(TrackFormat::Text);

    lipread::video::read_video(video.as_ref(), |image, time| {
        let faces = tracker.track(image, time, &tracker_settings)?;
        if captioner.begin_frame(time..time + FRAME_DURATION, &faces) {
            captioner.configure_reader(&mut reader);
            reader.accept(time, &faces);
            Reader::decode_streams(&mut [&mut reader])?;
            captioner.collect_lip_words(&mut reader);
        }
        Ok(())
    })?;
    reader.end_input();
    Reader::decode_streams(&mut [&mut reader])?;
    captioner.collect_lip_words(&mut reader);
    captioner.drain(None);

    for event in captioner.take_events() {
        if let CaptionEvent::Warning(text) = event {
            eprintln!("warning: {text}");
        }
    }
    let to_subtitle = |item| match item {
        TextItem::Text { start, end, words } => {
            Some(Subtitle { time: start..end, text: TrackFormat::Text.format_words(&words) })
        }
        _ => None,
    };
    print!("{}", to_srt(&captioner.take_items(track).into_iter().filter_map(to_subtitle).collect::<Vec<_>>()));
    Ok(())
}
