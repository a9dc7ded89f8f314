//! A pipeline that decodes one video file, and returns an error instead of hanging.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gst::prelude::*;
use gst::{ClockTime, MessageType};

use crate::error::{Error, Result};

/// A pipeline that makes no progress for this long has stalled.
const STALL_TIMEOUT: ClockTime = ClockTime::from_seconds(120);
/// The demuxers whose containers declare a duration.
const DEMUXERS_WITH_DURATION: [&str; 3] = ["qtdemux", "matroskademux", "avidemux"];
/// The data may end this much, or 1% if that is more, before the declared duration.
const TRUNCATION_TOLERANCE: ClockTime = ClockTime::from_seconds(1);
/// The maximum number of warnings that are kept for each element type.
const MAX_WARNINGS_PER_TYPE: usize = 16;
const NO_VIDEO_MESSAGE: &str = "the file has no video stream";

/// Returns [`Error::Media`] with the formatted message unless `$condition` holds.
macro_rules! ensure_media {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(Error::Media(format!($($message)+)));
        }
    };
}

/// A pipeline that is set to NULL when it is dropped.
pub struct PipelineGuard(pub gst::Pipeline);

impl PipelineGuard {
    /// Initialises GStreamer, and builds a pipeline from a `gst-launch-1.0` `description`.
    pub fn parse(description: &str) -> Result<Self> {
        gst::init().map_err(Error::from_media_cause)?;
        let pipeline = gst::parse::launch(description).map_err(Error::from_media_cause)?.downcast().ok();
        Ok(Self(pipeline.ok_or_else(|| Error::Media(format!("\"{description}\" does not describe a pipeline")))?))
    }

    /// Returns the element called `name`, which must have type `T`.
    pub fn get_element<T: IsA<gst::Element>>(&self, name: &str) -> Result<T> {
        let element = self.0.by_name(name).and_then(|element| element.downcast().ok());
        element.ok_or_else(|| Error::Media(format!("the pipeline has no {} named \"{name}\"", T::static_type())))
    }
}

impl Drop for PipelineGuard {
    fn drop(&mut self) {
        let _ = self.0.set_state(gst::State::Null);
    }
}

/// A pipeline whose source is a file, with stall and truncation detection.
pub struct FileSource {
    /// The pipeline, whose decodebin is named `decoder`.
    pub pipeline: PipelineGuard,
    _file: File,
    /// The largest end time, in nanoseconds, of any buffer that the demuxer has pushed.
    demuxed_until: Arc<AtomicU64>,
    stall_duration: ClockTime,
    /// The warnings that [`poll_eos`](Self::poll_eos) has popped from the bus.
    pub warnings: Vec<gst::Message>,
}

impl FileSource {
    /// Links the file to `elements`, a pipeline description in which one element is named `decoder`.
    pub fn open(path: &Path, elements: &str, thread_count: usize) -> Result<Self> {
        ensure_media!(path.metadata().map_err(Error::from_media_cause)?.is_file(), "the path is not a file");
        let file = File::open(path).map_err(Error::from_media_cause)?;
        ensure_media!(file.metadata().map_err(Error::from_media_cause)?.len() > 0, "the file is empty");
        // The location is the file descriptor, so that no character of `path` is parsed as pipeline syntax.
        let pipeline =
            PipelineGuard::parse(&format!("filesrc location=/proc/self/fd/{} ! {elements}", file.as_raw_fd()))?;
        let demuxed_until = Arc::<AtomicU64>::default();
        let shared_position = demuxed_until.clone();
        pipeline.0.connect_deep_element_added(move |_, _, element| {
            configure_element(element, thread_count, &shared_position)
        });
        Ok(Self { pipeline, _file: file, demuxed_until, stall_duration: ClockTime::ZERO, warnings: Vec::new() })
    }

    /// Decodes the file's video on `thread_count` threads into the pipeline description `downstream`.
    /// The decodebin is named `decoder`, and also decodes the audio if `should_decode_audio` is set.
    pub fn new(path: &Path, downstream: &str, should_decode_audio: bool, thread_count: usize) -> Result<Self> {
        let streams = if should_decode_audio { "" } else { "expose-all-streams=false caps=video/x-raw(ANY)" };
        let source =
            Self::open(path, &format!("decodebin name=decoder {streams} ! videoconvert ! {downstream}"), thread_count)?;
        // With only the audio linked, a muxer would wait for video indefinitely.
        source.pipeline.get_element::<gst::Element>("decoder")?.connect_no_more_pads(|decoder| {
            if !decoder.src_pads().iter().any(|pad| has_media_type(pad, "video/")) {
                gst::element_error!(decoder, gst::StreamError::WrongType, ("{NO_VIDEO_MESSAGE}"));
            }
        });
        Ok(source)
    }

    /// Sets the pipeline to PLAYING. [`poll_eos`](Self::poll_eos) reports any failure.
    pub fn start_pipeline(&self) {
        // A failed state change also posts an error on the bus, with its cause.
        let _ = self.pipeline.0.set_state(gst::State::Playing);
    }

    /// Waits up to `timeout` for a bus message. Returns whether it is EOS, or an error if the pipeline
    /// failed or the file is truncated.
    pub fn poll_eos(&mut self, timeout: ClockTime) -> Result<bool> {
        let bus = self.pipeline.0.bus().ok_or_else(|| Error::from_media_cause("the pipeline has no bus"))?;
        let message = bus.timed_pop_filtered(timeout, &[MessageType::Error, MessageType::Eos, MessageType::Warning]);
        let Some(message) = message else { return Ok(false) };
        if message.type_() == MessageType::Warning {
            let get_source_type = |message: &gst::Message| message.src().map(|source| source.type_());
            // A corrupt file can make a decoder post a warning for every frame.
            if self.warnings.iter().filter(|other| get_source_type(other) == get_source_type(&message)).count()
                < MAX_WARNINGS_PER_TYPE
            {
                self.warnings.push(message);
            }
            return Ok(false);
        }
        if let gst::MessageView::Error(error) = message.view() {
            let details = error.debug().unwrap_or_default();
            // When the caps allow only video, decodebin reports the audio decoders as missing.
            let lacks_decoder =
                details.contains("no suitable plugins") && !details.contains("(video/") && details.contains("(audio/");
            ensure_media!(!details.contains("not-linked") && !lacks_decoder, "{NO_VIDEO_MESSAGE}");
            return Err(Error::from_media_cause(error.error()));
        }
        self.check_truncation().and(Ok(true))
    }

    /// Returns an error if the data ends before the declared duration.
    fn check_truncation(&self) -> Result<()> {
        let demuxed_until = ClockTime::from_nseconds(self.demuxed_until.load(Ordering::Relaxed));
        let duration = self.query_duration().filter(|_| !demuxed_until.is_zero()).unwrap_or_default();
        ensure_media!(
            demuxed_until + TRUNCATION_TOLERANCE.max(duration / 100) >= duration,
            "the file is truncated: the data ends at {:.1} of {:.1} seconds",
            demuxed_until.seconds_f64(),
            duration.seconds_f64()
        );
        Ok(())
    }

    /// The duration of the file, if it is known.
    pub fn query_duration(&self) -> Option<ClockTime> {
        self.pipeline.get_element::<gst::Element>("decoder").ok()?.query_duration()
    }

    /// Records a wait of `timeout`. Returns an error after `STALL_TIMEOUT` without progress.
    pub fn check_stall(&mut self, timeout: ClockTime, has_progressed: bool) -> Result<()> {
        self.stall_duration = if has_progressed { ClockTime::ZERO } else { self.stall_duration + timeout };
        ensure_media!(
            self.stall_duration < STALL_TIMEOUT,
            "the decoder produced no output for {} s",
            STALL_TIMEOUT.seconds()
        );
        Ok(())
    }
}

/// Whether the media type of `pad` begins with `prefix`.
pub fn has_media_type(pad: &gst::Pad, prefix: &str) -> bool {
    pad.current_caps().unwrap_or_else(|| pad.query_caps(None)).iter().any(|caps| caps.name().starts_with(prefix))
}

fn configure_element(element: &gst::Element, thread_count: usize, demuxed_until: &Arc<AtomicU64>) {
    let Some(name) = element.factory().map(|factory| factory.name()) else { return };
    if name == "mpegpsdemux" {
        // GRID's files have a discontinuity in the SCR but not in the timestamps. Applying the SCR
        // would delay everything after it by 0.4 s.
        element.set_property("ignore-scr", true);
    } else if name.starts_with("avdec_") && element.find_property("max-threads").is_some() {
        element.set_property("max-threads", thread_count.min(16) as i32);
    } else if DEMUXERS_WITH_DURATION.contains(&name.as_str()) {
        let demuxed_until = demuxed_until.clone();
        element.connect_pad_added(move |_, pad| {
            let demuxed_until = demuxed_until.clone();
            pad.add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
                let get_end_time = |buffer: &gst::Buffer| {
                    buffer.pts().or(buffer.dts())?.checked_add(buffer.duration().unwrap_or_default())
                };
                demuxed_until
                    .fetch_max(probe.buffer().and_then(get_end_time).unwrap_or_default().nseconds(), Ordering::Relaxed);
                gst::PadProbeReturn::Ok
            });
        });
    }
}
