//! Transcribes videos concurrently with one shared model, using only the library: `read-files MODEL VIDEO...`

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use lipread::compute::Compute;
use lipread::face::{FaceNetworks, Tracker, TrackerSettings};
use lipread::reader::{Engine, Reader, ReaderSettings, Word};

fn transcribe_video(video: &Path, engine: &Arc<Engine>, face_networks: &Arc<FaceNetworks>) -> Result<Vec<Word>> {
    let settings = TrackerSettings { crops: engine.crops.as_slice().into(), ..Default::default() };
    let (mut tracker, mut reader) =
        (Tracker::new(face_networks.clone()), Reader::new(engine.clone(), ReaderSettings::default()));
    let mut words = Vec::new();
    lipread::video::read_video(video, |image, time| {
        words.extend(reader.push(time, &tracker.track(image, time, &settings)?)?);
        Ok(())
    })?;
    words.extend(reader.finish()?);
    Ok(words)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (model, videos) = arguments.split_first().context("usage: read-files MODEL VIDEO...")?;
    let compute = Compute::named("auto")?;
    let (engine, face_networks) = (Engine::shared(model, compute)?, FaceNetworks::shared(compute)?);
    std::thread::scope(|scope| {
        let threads: Vec<_> = videos
            .iter()
            .map(|video| scope.spawn(|| transcribe_video(video.as_ref(), &engine, &face_networks)))
            .collect();
        for (video, thread) in videos.iter().zip(threads) {
            for word in thread.join().ok().context("a thread failed")?? {
                println!("{video}\t{:.2}\t{}", word.start.as_secs_f64(), word.text);
            }
        }
        Ok(())
    })
}
