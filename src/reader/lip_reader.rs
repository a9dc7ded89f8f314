//! Lip recognition for all faces of one stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::crop_resampler::MAX_TRACK_GAP;
use super::engine::Engine;
use super::output::RecognitionOutput;
use super::settings::ReaderSettings;
use super::speaker_stream::SpeakerStream;
use super::transcriber::Transcriber;
use crate::error::{Error, Result};
use crate::face::FrameFaces;
use crate::runtime::catch_torch_panic;
use crate::types::{SpeakerId, Word};

/// Recognises speech from the lips in one stream. [`accept`](Self::accept) only queues input,
/// [`decode_streams`](Self::decode_streams) runs inference, and [`push`](Self::push) does both.
pub struct Reader {
    engine: Arc<Engine>,
    /// May be changed between calls.
    pub settings: ReaderSettings,
    speakers: BTreeMap<SpeakerId, SpeakerStream>,
    /// Transcribers whose input has ended, and whose last frames are not decoded yet.
    ended_transcribers: Vec<Box<dyn Transcriber>>,
    output: RecognitionOutput,
    /// The timestamp of the last accepted frame.
    position: Duration,
}

impl Reader {
    /// Creates a reader with no queued input.
    pub fn new(engine: Arc<Engine>, settings: ReaderSettings) -> Self {
        Self {
            engine,
            settings,
            speakers: BTreeMap::new(),
            ended_transcribers: Vec::new(),
            output: RecognitionOutput::default(),
            position: Duration::ZERO,
        }
    }

    /// Returns the engine that this reader runs on.
    pub fn get_engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Queues the `frame` with timestamp `time`, and skips the faces that lack a crop of [`Engine::crops`].
    /// `time` must increase until the next [`end_input`](Self::end_input).
    pub fn accept(&mut self, time: Duration, frame: &FrameFaces) {
        self.position = time;
        let expired = self.speakers.extract_if(.., |_, speaker| time > speaker.get_last_seen() + MAX_TRACK_GAP);
        self.ended_transcribers.extend(expired.filter_map(|(_, speaker)| speaker.transcriber));
        for face in &frame.faces {
            if let Some(crops) = frame.concat_crops(face, &self.engine.crops) {
                let speaker =
                    self.speakers.entry(face.id).or_insert_with(|| SpeakerStream::new(face.id, self.engine.clone()));
                self.output.stats.inference_frame_count +=
                    speaker.accept(time, face.bounds, &crops, &self.settings, &mut self.ended_transcribers);
            }
        }
    }

    /// Marks the end of the input. Later frames start a new stream.
    pub fn end_input(&mut self) {
        self.ended_transcribers
            .extend(std::mem::take(&mut self.speakers).into_values().filter_map(|speaker| speaker.transcriber));
    }

    /// Discards the queued input and the pending words, without inference.
    pub fn reset(&mut self) {
        self.speakers.clear();
        self.ended_transcribers.clear();
        self.output.words.clear();
    }

    /// Whether [`decode_streams`](Self::decode_streams) has work for this stream.
    pub fn is_ready(&self) -> bool {
        let mut active = self.speakers.values().filter_map(|speaker| speaker.transcriber.as_ref());
        !self.ended_transcribers.is_empty() || active.any(|transcriber| transcriber.is_ready(&self.settings))
    }

    /// Runs inference for every ready face of `readers`, batched by engine. After an error, each
    /// of them must be [`reset`](Self::reset).
    #[tracing::instrument(name = "read", level = "trace", skip_all)]
    pub fn decode_streams(readers: &mut [&mut Self]) -> Result<()> {
        catch_torch_panic(|| {
            for readers in readers.chunk_by_mut(|a, b| Arc::ptr_eq(&a.engine, &b.engine)) {
                let mut requests = Vec::new();
                let mut ready: Vec<_> = readers.iter_mut().map(|reader| reader.take_ready_transcribers()).collect();
                let mut has_request = Vec::new();
                for (transcriber, speaker) in ready.iter_mut().flatten() {
                    let request = transcriber.take_request(speaker.is_none());
                    has_request.push(request.is_some());
                    requests.extend(request);
                }
                let mut responses = readers[0].engine.execute_requests(requests).into_iter();
                let mut responses =
                    has_request.into_iter().map(|has_request| has_request.then(|| responses.next()).flatten());
                for (reader, ready) in readers.iter_mut().zip(ready) {
                    for ((mut transcriber, speaker), response) in ready.into_iter().zip(&mut responses) {
                        transcriber.decode(response, speaker.is_none(), &reader.settings, &mut reader.output);
                        if let Some(speaker) = speaker.and_then(|id| reader.speakers.get_mut(&id)) {
                            speaker.transcriber = Some(transcriber);
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Removes the ready transcribers. Each comes with the id of its speaker, or `None` if its input has
    /// ended.
    fn take_ready_transcribers(&mut self) -> Vec<(Box<dyn Transcriber>, Option<SpeakerId>)> {
        let active = self.speakers.iter_mut().filter_map(|(&id, speaker)| {
            Some((speaker.transcriber.take_if(|transcriber| transcriber.is_ready(&self.settings))?, Some(id)))
        });
        self.ended_transcribers.drain(..).map(|transcriber| (transcriber, None)).chain(active).collect()
    }

    /// Returns the words that were emitted since the last call.
    pub fn take_words(&mut self) -> Vec<Word> {
        std::mem::take(&mut self.output.words)
    }

    /// Accepts the `frame` with timestamp `time`, runs inference, and returns the words that became final.
    ///
    /// # Errors
    ///
    /// [`Error::MissingCrop`], with the reader unchanged, if `frame` has faces but was not tracked
    /// with all of [`Engine::crops`]. Other errors are those of [`decode_streams`](Self::decode_streams).
    pub fn push(&mut self, time: Duration, frame: &FrameFaces) -> Result<Vec<Word>> {
        if !frame.faces.is_empty()
            && let Some(crop) = self.engine.find_missing_crop(frame)
        {
            return Err(Error::MissingCrop { model: self.engine.metadata.name.clone(), crop: crop.to_string() });
        }
        self.accept(time, frame);
        Self::decode_streams(&mut [self])?;
        Ok(self.take_words())
    }

    /// Ends the input and returns the remaining words. Later frames start a new stream.
    pub fn finish(&mut self) -> Result<Vec<Word>> {
        self.end_input();
        Self::decode_streams(&mut [self])?;
        Ok(self.take_words())
    }

    /// Returns a lower bound on the start time of every word that is not emitted yet.
    pub fn get_watermark(&self) -> Duration {
        let ended = self.ended_transcribers.iter().map(|transcriber| transcriber.get_watermark());
        self.speakers.values().map(SpeakerStream::get_watermark).chain(ended).fold(self.position, Duration::min)
    }

    /// Whether one face has spoken for 3 s, or all faces together for 8 s, without a recognised word.
    pub fn has_unrecognised_speech(&self) -> bool {
        self.output.stats.has_unrecognised_speech()
    }

    /// Returns the total duration of speech that no word covers.
    pub fn get_unrecognised_duration(&self) -> Duration {
        self.output.stats.get_unrecognised_duration()
    }

    /// Returns the highest verification scores of the stream so far.
    #[cfg(feature = "train")]
    pub(crate) fn get_peak_scores(&self) -> crate::decode::PeakScores {
        self.output.stats.peak_scores
    }

    /// Returns the number of face frames queued for inference since the last call. Frames without mouth
    /// activity add none.
    pub fn take_inference_frame_count(&mut self) -> u64 {
        std::mem::take(&mut self.output.stats.inference_frame_count)
    }
}
