//! Runs one video through the elements.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gst::prelude::*;
use gstlipread::meta::Words;
use lipread::Word;
use lipread::files::AtomicFile;
use lipread::video::{FileSource, has_media_type};

use crate::arguments::{Arguments, Format, Modality};
use crate::transcript::Transcript;

const POLL_INTERVAL: gst::ClockTime = gst::ClockTime::from_mseconds(250);
/// One video decoder cannot supply more audio decoders.
const MAX_AUDIO_THREADS: usize = 32;
/// Buffers the audio while `lipread` holds the video.
const LONG_QUEUE: &str = "queue max-size-time=20000000000 max-size-bytes=0 max-size-buffers=0";

/// What has entered one sink pad of `lipread`.
#[derive(Default)]
struct InputProgress {
    buffer_count: AtomicU64,
    /// The sum of the buffers' durations.
    nanoseconds: AtomicU64,
}

impl InputProgress {
    fn attach(pad: Option<gst::Pad>) -> Arc<Self> {
        let progress = Arc::new(Self::default());
        let counters = progress.clone();
        pad.and_then(|pad| {
            pad.add_probe(gst::PadProbeType::BUFFER, move |_, info| {
                let duration = info.buffer().and_then(|buffer| buffer.duration()).unwrap_or_default();
                counters.buffer_count.fetch_add(1, Ordering::Relaxed);
                counters.nanoseconds.fetch_add(duration.nseconds(), Ordering::Relaxed);
                gst::PadProbeReturn::Ok
            })
        });
        progress
    }

    fn get_buffer_count(&self) -> u64 {
        self.buffer_count.load(Ordering::Relaxed)
    }
}

/// Transcribes `video`, and writes it with captions to `burn_in`. `report_progress` gets the fraction that is processed.
pub fn transcribe_video(
    video: &Path,
    arguments: &Arguments,
    modality: Modality,
    burn_in: Option<&AtomicFile>,
    thread_count: usize,
    mut report_progress: impl FnMut(f64),
) -> Result<Transcript> {
    let (rotation, video_output) = match burn_in {
        Some(file) => ("videoflip video-direction=auto !", describe_encoder(file, thread_count)),
        None => ("", "fakesink".into()),
    };
    let pad = if let Format::Json = arguments.format { "json" } else { "text" };
    let decoder_queue = if thread_count > 1 { "queue max-size-buffers=4 max-size-bytes=0 !" } else { "" };
    let (uses_audio, uses_faces) = (modality != Modality::Video, modality != Modality::Audio);
    let tracker = if uses_faces { "lipcrop name=tracker !" } else { "" };
    let reader = "lipread name=reader latency=3000";
    let mut branches = format!("reader.{pad} ! appsink name=words sync=false async=false wait-on-eos=false");
    if uses_audio {
        branches += " queue name=speech ! audioconvert ! audioresample ! reader.audio_sink";
    }
    let mut source = if uses_faces || burn_in.is_some() {
        let elements = format!("{rotation} {decoder_queue} {tracker} {reader} ! {video_output} {branches}");
        FileSource::new(video, &elements, uses_audio || burn_in.is_some(), thread_count)?
    } else {
        let decoder = "decodebin name=decoder expose-all-streams=false caps=audio/x-raw";
        FileSource::open(video, &format!("{decoder}  {reader}  {branches}"), thread_count)?
    };
    let get_element = |name| source.pipeline.get_element::<gst::Element>(name);
    let (reader, sink) = (get_element("reader")?, source.pipeline.get_element::<gst_app::AppSink>("words")?);
    get_element("tracker").iter().for_each(|tracker| tracker.set_property("device", &arguments.device));
    reader.set_properties(&[
        ("model", &arguments.model),
        ("audio-model", &arguments.audio_model),
        ("language-code", &arguments.language_code.as_ref().map(|language| &language.code)),
        ("device", &arguments.device),
        ("threads", &(if uses_audio { thread_count.min(MAX_AUDIO_THREADS) as u32 } else { 1 })),
        ("min-confidence", &arguments.min_confidence),
        ("hotwords", &arguments.hotwords),
        ("language-model", &arguments.language_model),
    ]);
    route_audio(&get_element("decoder")?, get_element("speech").ok(), get_element("muxer").ok());
    let [video_input, audio_input] = ["sink", "audio_sink"].map(|name| InputProgress::attach(reader.static_pad(name)));
    source.start_pipeline();

    let mut buffer_count = 0;
    while !source.poll_eos(POLL_INTERVAL)? {
        let previous_count =
            std::mem::replace(&mut buffer_count, video_input.get_buffer_count() + audio_input.get_buffer_count());
        source.check_stall(POLL_INTERVAL, buffer_count != previous_count)?;
        let position = if uses_audio { &audio_input } else { &video_input }.nanoseconds.load(Ordering::Relaxed);
        report_progress(source.query_duration().map_or(0.0, |duration| position as f64 / duration.nseconds() as f64));
    }
    ensure!(video_input.get_buffer_count() > 0 || !uses_faces, "the video stream has no frames");
    ensure!(
        audio_input.get_buffer_count() > 0 || !uses_audio,
        "the audio stream cannot be decoded: give --modality video to read lips"
    );
    let samples = std::iter::from_fn(|| sink.try_pull_sample(gst::ClockTime::ZERO));
    Ok(Transcript {
        cues: samples
            .map(|sample| extract_cue(&sample))
            .collect::<Option<_>>()
            .context("a text buffer lacks its time or words")?,
        unrecognised_duration: reader.property::<gst::Structure>("stats").get::<gst::ClockTime>("unread")?.into(),
        warnings: source.warnings.iter().filter_map(get_own_warning).collect(),
    })
}

/// The text of a warning from one of this plugin's elements.
fn get_own_warning(message: &gst::Message) -> Option<String> {
    let plugin = message.src()?.downcast_ref::<gst::Element>()?.factory()?.plugin_name()?;
    let gst::MessageView::Warning(warning) = message.view() else { return None };
    (plugin == "lipread").then(|| warning.error().to_string())
}

fn extract_cue(sample: &gst::Sample) -> Option<(Range<Duration>, Vec<Word>)> {
    let buffer = sample.buffer()?;
    let start = sample.segment()?.downcast_ref::<gst::ClockTime>()?.to_stream_time(buffer.pts())?;
    Some((start.into()..(start + buffer.duration()?).into(), Words::read(buffer)?.0))
}

/// H.264 at constant quality, in the pixel format that every player supports.
fn describe_encoder(file: &AtomicFile, thread_count: usize) -> String {
    format!(
        "subtitleburn ! videoconvert ! videoscale ! video/x-raw,format=I420,width=(int)[2,8192,2],height=(int)[2,8192,2] \
         ! x264enc speed-preset=veryfast pass=qual quantizer=20 bitrate=50000 threads={} ! h264parse \
         ! {LONG_QUEUE} ! mp4mux name=muxer ! filesink location={}",
        thread_count.min(16),
        file.get_fd_path()
    )
}

/// Links the first audio track to `speech` and every track to `muxer`, as `decoder` adds their pads.
fn route_audio(decoder: &gst::Element, speech: Option<gst::Element>, muxer: Option<gst::Element>) {
    let (speech, muxer) = (speech.map(|queue| queue.downgrade()), muxer.map(|muxer| muxer.downgrade()));
    let is_first = AtomicBool::new(true);
    decoder.connect_pad_added(move |decoder, pad| {
        let link = || {
            let pipeline = decoder.parent().and_downcast::<gst::Bin>().context("no pipeline")?;
            let tee = gst::ElementFactory::make("tee").property("allow-not-linked", true).build()?;
            pipeline.add(&tee)?;
            if let Some(speech) = speech.as_ref().filter(|_| is_first.swap(false, Ordering::Relaxed)) {
                tee.link(&speech.upgrade().context("no queue")?)?;
            }
            if let Some(muxer) = &muxer {
                let encoder =
                    format!("{LONG_QUEUE} ! audioconvert ! audioresample ! avenc_aac bitrate=192000 ! aacparse");
                let branch = gst::parse::bin_from_description(&encoder, true)?;
                pipeline.add(&branch)?;
                branch.link_pads(None, &muxer.upgrade().context("no muxer")?, Some("audio_%u"))?;
                branch.sync_state_with_parent()?;
                tee.link(&branch)?;
            }
            tee.sync_state_with_parent()?;
            anyhow::Ok(pad.link(&tee.static_pad("sink").context("no pad")?)?)
        };
        if let Some(Err(error)) = has_media_type(pad, "audio/").then(link) {
            gst::element_error!(decoder, gst::StreamError::Encode, ("the audio stream cannot be linked: {error}"));
        }
    });
}
