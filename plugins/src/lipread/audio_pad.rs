//! `audio_sink`: its buffers and events, and the threads that decode its windows.

use std::time::Instant;

use gst::prelude::*;
use gst::subclass::prelude::*;
use gst::{EventView, FlowError};
use lipread::compute::Compute;
use lipread::model::AudioModel;
use lipread::reader::audio::{AudioSettings, AudioStream, decode_requests};
use lipread::types::{SAMPLE_RATE, duration_to_samples, samples_to_duration};

use super::element::{FlowResult, LipRead};
use super::segment::has_same_timing;
use super::state::{State, VideoStatus};
use crate::logging::CAT;
use crate::{to_clock_time, topology};

const MAX_CHANNELS: i32 = 64;
/// A large buffer is accepted in parts of this many samples, so that backpressure applies within it.
const CHUNK_SAMPLES: usize = SAMPLE_RATE as usize / 4;

pub fn create_audio_caps() -> gst::Caps {
    gst::Caps::builder("audio/x-raw")
        .field("format", "F32LE")
        .field("layout", "interleaved")
        .field("rate", SAMPLE_RATE as i32)
        .field("channels", gst::IntRange::new(1, MAX_CHANNELS))
        .build()
}

/// Averages interleaved F32LE channels.
fn downmix_samples(bytes: &[u8], channel_count: usize) -> Vec<f32> {
    let average =
        |frame: &[[u8; 4]]| frame.iter().map(|&sample| f32::from_le_bytes(sample)).sum::<f32>() / channel_count as f32;
    bytes.as_chunks().0.chunks_exact(channel_count).map(average).collect()
}

impl LipRead {
    pub(super) fn create_audio_pad(&self, template: &gst::PadTemplate) -> gst::Pad {
        let pad = gst::Pad::builder_from_template(template)
            .chain_function(|_, parent, buffer| {
                Self::catch_panic_pad_function(parent, || Err(FlowError::Error), |imp| imp.chain_audio(&buffer))
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.handle_audio_event(&event))
            })
            // The audio ends here, so no query about it is for the video's peers.
            .query_function(|pad, parent, query| match query.type_() {
                gst::QueryType::Caps | gst::QueryType::AcceptCaps => gst::Pad::query_default(pad, parent, query),
                _ => false,
            })
            .build();
        let set_linked = |pad: &gst::Pad, is_linked| {
            if let Some(element) = pad.parent().and_downcast::<super::LipRead>() {
                element.imp().set_audio_linked(is_linked);
            }
        };
        pad.connect_linked(move |pad, _| set_linked(pad, true));
        pad.connect_unlinked(move |pad, _| set_linked(pad, false));
        pad
    }

    pub(super) fn set_audio_linked(&self, is_linked: bool) {
        let is_running = self.update_and_notify(|state| {
            (state.captioner.conditions.has_audio, state.audio.has_ended) = (is_linked, !is_linked);
            state.audio.end_run();
            state.release_audio_words(None);
            state.is_running()
        });
        self.request_reconfigure();
        if is_running {
            self.sinkpad.push_event(gst::event::Reconfigure::new());
            self.post_latency_message();
        }
    }

    pub(super) fn load_audio_model(&self) -> lipread::Result<()> {
        let (settings, language) =
            self.with_state(|state| (state.settings.clone(), state.captioner.settings.language.clone()));
        let compute = Compute::named(&settings.device)?;
        let model = AudioModel::shared(&settings.audio_model, compute)?;
        language.iter().try_for_each(|language| model.check_language(language))?;
        gst::info!(CAT, imp = self, "Loaded the audio model {} on {compute}", settings.audio_model);
        self.with_state(|state| state.audio.recogniser = Some(AudioStream::new(model, AudioSettings::default())));
        Ok(())
    }

    /// Loads the model if the pad was linked after the start, and starts the missing decoder threads.
    fn prepare_decoders(&self, thread_count: usize) -> anyhow::Result<()> {
        if self.state.lock().audio.recogniser.is_none() {
            self.state.lock().audio.is_loading = true;
            let result = self.load_audio_model();
            self.with_state(|state| {
                (state.audio.is_loading, state.audio.last_progress) = (false, Some(Instant::now()))
            });
            result?;
        }
        let mut decoders = self.audio_decoders.lock();
        while decoders.len() < thread_count {
            let element = self.obj().clone();
            let builder = std::thread::Builder::new().name("lipread-audio".into());
            decoders.push(builder.spawn(move || element.imp().run_decoder())?);
        }
        Ok(())
    }

    fn chain_audio(&self, buffer: &gst::Buffer) -> FlowResult {
        if self.take_reconfigure_request() {
            self.query_peers();
        }
        let (channel_count, segment, thread_count) = self.with_state(|State { audio, settings, .. }| {
            (audio.channel_count, audio.segment.clone(), settings.thread_count as usize)
        });
        if channel_count == 0 {
            return Err(FlowError::NotNegotiated);
        }
        self.prepare_decoders(thread_count).map_err(|error| self.fail_audio(error))?;
        // Reverse playback cannot be recognised.
        if segment.rate() < 0.0 {
            return Ok(gst::FlowSuccess::Ok);
        }

        let samples = downmix_samples(&buffer.map_readable().map_err(|_| FlowError::Error)?, channel_count);
        let clipped = buffer.pts().and_then(|pts| segment.start()?.checked_sub(pts)).unwrap_or_default();
        for first in (duration_to_samples(clipped.into())..samples.len()).step_by(CHUNK_SAMPLES) {
            let timestamp = buffer.pts().map(|pts| pts + to_clock_time(samples_to_duration(first)));
            let chunk = &samples[first..samples.len().min(first + CHUNK_SAMPLES)];
            self.wait_for_decoders(thread_count)?;
            self.update_and_notify(|state| state.accept_audio(timestamp, chunk));
        }
        if self.state.lock().video.is_active() {
            return Ok(gst::FlowSuccess::Ok);
        }
        // Without video, this thread takes the backpressure and errors of the text pads.
        match self.combine_flows(Ok(gst::FlowSuccess::Ok)) {
            Err(FlowError::NotLinked) => Ok(gst::FlowSuccess::Ok),
            flow => flow,
        }
    }

    /// Blocks a file's audio while every decoder has work and more is queued.
    fn wait_for_decoders(&self, thread_count: usize) -> Result<(), FlowError> {
        let mut state = self.state.lock();
        self.state_changed.wait_while(&mut state, |State { audio, peers, .. }| {
            let batch_size = audio.recogniser.as_ref().map_or(1, |recogniser| recogniser.get_model().get_batch_size());
            let is_full = audio.count_pending_windows() > (thread_count + 1) * batch_size;
            is_full && audio.flow_error.is_none() && !peers.is_live()
        });
        state.audio.flow_error.map_or(Ok(()), Err)
    }

    fn fail_audio(&self, error: impl Into<anyhow::Error>) -> FlowError {
        let flow_error = self.post_stream_error(error);
        self.update_and_notify(|state| {
            state.audio.discard_audio();
            (state.audio.has_ended, state.audio.flow_error) = (true, Some(flow_error));
        });
        flow_error
    }

    /// Decodes windows until the element stops. Inference holds no lock.
    fn run_decoder(&self) {
        loop {
            let mut state = self.state.lock();
            self.state_changed.wait_while(&mut state, |state| {
                !state.is_stopping && !state.audio.recogniser.as_ref().is_some_and(AudioStream::is_ready)
            });
            let State { audio, is_stopping: false, .. } = &mut *state else { return };
            let Some(recogniser) = &mut audio.recogniser else { return };
            let requests = recogniser.take_requests(recogniser.get_model().get_batch_size());
            let interrupt = audio.interrupt.clone();
            drop(state);
            let create_panic_error = || Err(lipread::Error::Inference("the audio decoder panicked".into()));
            match self.catch_panic(create_panic_error, |_| interrupt.run_scoped(|| decode_requests(requests))) {
                Ok(results) => self.update_and_notify(|state| {
                    state.audio.recogniser.iter_mut().for_each(|recogniser| recogniser.submit_results(&results));
                    state.audio.last_progress = Some(Instant::now());
                    state.release_audio_words(None);
                }),
                Err(lipread::Error::Interrupted) => gst::info!(CAT, imp = self, "A flush interrupted audio inference"),
                Err(error) => _ = self.fail_audio(error),
            }
        }
    }

    fn handle_audio_event(&self, event: &gst::Event) -> bool {
        match event.view() {
            EventView::FlushStart(_) => self.update_and_notify(|state| {
                state.audio.discard_audio();
                (state.audio.flow_error, state.audio.flush_seqnum) = (Some(FlowError::Flushing), Some(event.seqnum()));
            }),
            EventView::FlushStop(_) => self.update_and_notify(|state| {
                state.audio.discard_audio();
                state.audio.flow_error = None;
            }),
            EventView::StreamStart(_) => self.query_peers(),
            EventView::Caps(caps) => {
                let channel_count = caps.caps().structure(0).and_then(|fields| fields.get::<i32>("channels").ok());
                self.with_state(|state| state.audio.channel_count = channel_count.unwrap_or_default() as usize);
            }
            EventView::Segment(segment) => {
                let Some(segment) = segment.segment().downcast_ref::<gst::ClockTime>() else {
                    let _ = self.fail_audio(anyhow::anyhow!(
                        "audio_sink needs a segment in the format Time, got {:?}",
                        segment.segment().format()
                    ));
                    return false;
                };
                self.update_and_notify(|state| {
                    if !has_same_timing(&state.audio.segment, segment) {
                        state.audio.end_run();
                    }
                    (state.audio.segment, state.audio.has_ended) = (segment.clone(), segment.rate() < 0.0);
                });
            }
            EventView::Gap(gap) => {
                let (start, duration) = gap.get();
                self.update_and_notify(|state| state.accept_audio_gap(start, duration.unwrap_or_default().into()));
            }
            EventView::Eos(_) | EventView::SegmentDone(_) => self.update_and_notify(|state| {
                state.audio.has_ended = true;
                state.audio.end_run();
                state.release_audio_words(None);
            }),
            _ => {}
        }
        // Without a video source, the audio's segments, flushes and end are the text pads'.
        use gst::EventType::{Eos, FlushStart, FlushStop, Segment, SegmentDone, StreamStart};
        if matches!(event.type_(), StreamStart | Segment | FlushStart | FlushStop | Eos | SegmentDone)
            && !topology::has_source(&self.sinkpad)
        {
            self.handle_sink_event(event.clone());
            self.with_state(|state| {
                if state.video.is_active() {
                    state.video.status = VideoStatus::Absent;
                }
            });
        }
        true
    }
}
