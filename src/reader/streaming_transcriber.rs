//! Transcription with a streaming network: forward pass, Viterbi search and utterance verification.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Request, Response};
use super::detokenizer::Detokenizer;
use super::engine::Engine;
use super::network_stream::NetworkStream;
use super::output::RecognitionOutput;
use super::settings::ReaderSettings;
use super::transcriber::Transcriber;
use crate::decode::{BLANK, DecodedToken, SearchMethod, UtteranceVerifier, VerificationMode, ViterbiDecoder};
use crate::nets::{NetworkOutput, compute_boundary_mask};
use crate::runtime::to_floats;
use crate::types::{Modality, Rect, SpeakerId, Word};

/// Transcribes a contiguous sequence of frames, which may contain any number of sentences.
pub struct StreamingTranscriber {
    speaker: SpeakerId,
    engine: Arc<Engine>,
    start: Duration,
    network: NetworkStream,
    decoder: ViterbiDecoder,
    verifier: UtteranceVerifier<DecodedToken>,
    detokenizer: Detokenizer,
    /// The face's bounding box in each frame from `first_frame` on.
    boxes: VecDeque<Rect>,
    /// For each frame from `first_frame` on, the word boundaries that attention finds in the window centred
    /// on it. Empty if the network has no attention.
    learned_boundaries: VecDeque<Range<usize>>,
    first_frame: usize,
    unrecognised_run: Duration,
}

impl StreamingTranscriber {
    pub fn new(speaker: SpeakerId, engine: Arc<Engine>, start: Duration, settings: &ReaderSettings) -> Self {
        Self {
            speaker,
            start,
            network: NetworkStream::new(&engine),
            decoder: engine.create_decoder(settings.search),
            verifier: UtteranceVerifier::default(),
            detokenizer: Detokenizer::default(),
            engine,
            boxes: VecDeque::new(),
            learned_boundaries: VecDeque::new(),
            first_frame: 0,
            unrecognised_run: Duration::ZERO,
        }
    }

    fn frame_to_time(&self, frame: usize) -> Duration {
        self.start + self.engine.metadata.get_frame_duration() * frame as u32
    }

    fn get_watermark_frame(&self) -> usize {
        self.verifier.get_pending_words().first().map_or(self.decoder.get_watermark(), |token| token.frames.start)
    }

    fn search_output(
        &mut self,
        network_output: NetworkOutput,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        let NetworkOutput { log_probs, attention } = network_output;
        if let Some(attention) = attention {
            self.record_boundaries(&compute_boundary_mask(&attention), attention.size()[3] as usize);
        }
        self.decoder.scorer = self.engine.create_biasing_scorer(settings);
        let frame_duration = self.engine.metadata.get_frame_duration();
        let _span = tracing::debug_span!("decode").entered();
        for frame in to_floats(&log_probs).chunks_exact(self.engine.metadata.output_count()) {
            if frame[BLANK].exp() < 0.5 {
                output.stats.count_speech_frame(&mut self.unrecognised_run, frame_duration);
            }
            let tokens = self.decoder.push(frame);
            self.process_tokens(tokens, settings, output);
            if !self.decoder.is_in_sentence() {
                self.verifier.end_sentence();
            }
            let words = self.detokenizer.take_expired_word(self.frame_to_time(self.get_watermark_frame()));
            self.emit_words(words, settings, output);
        }
    }

    fn record_boundaries(&mut self, masks: &[bool], window_frames: usize) {
        for mask in masks.chunks_exact(window_frames) {
            let centre_frame = self.first_frame + self.learned_boundaries.len();
            let to_stream_frame = |frame: usize| (centre_frame + frame).saturating_sub(window_frames / 2);
            let bounds =
                mask.iter().position(|&is_inside| is_inside).zip(mask.iter().rposition(|&is_inside| is_inside));
            self.learned_boundaries
                .push_back(bounds.map_or(0..0, |(first, last)| to_stream_frame(first)..to_stream_frame(last + 1)));
        }
    }

    /// Returns a token's frame range, given the `frames` in which it was decoded. Learned boundaries are
    /// clipped to `frames`, so that words never overlap.
    fn refine_frames(&self, frames: Range<usize>) -> Range<usize> {
        let boundaries = self.learned_boundaries.get(frames.start.midpoint(frames.end) - self.first_frame);
        let clipped = boundaries.map(|boundaries| boundaries.start.max(frames.start)..boundaries.end.min(frames.end));
        clipped.filter(|clipped| !clipped.is_empty()).unwrap_or(frames)
    }

    fn process_tokens(&mut self, tokens: Vec<DecodedToken>, settings: &ReaderSettings, output: &mut RecognitionOutput) {
        let engine = self.engine.clone();
        let config = &engine.metadata.decoding;
        let mode = match settings.get_verification_mode() {
            // Greedy search has no sentence boundaries, so each word is verified alone.
            mode if mode != VerificationMode::Disabled && settings.search == SearchMethod::Greedy => {
                VerificationMode::PerWord
            }
            mode => mode,
        };
        for decoded in tokens {
            let evidence = (&decoded).into();
            for decoded in self.verifier.push(decoded, evidence, config, mode, &mut output.stats.peak_scores) {
                let frames = self.refine_frames(decoded.frames.clone());
                let token = Word {
                    text: String::new(),
                    start: self.frame_to_time(frames.start),
                    end: self.frame_to_time(frames.end),
                    confidence: decoded.confidence,
                    speaker: Some(self.speaker),
                    face: Some(self.boxes[frames.start - self.first_frame]),
                    ends_sentence: decoded.ends_sentence(),
                    modality: Modality::Video,
                };
                let words = self.detokenizer.push(token, &engine.tokens[decoded.token]);
                self.emit_words(words, settings, output);
            }
        }
    }

    fn emit_words(
        &mut self,
        words: impl IntoIterator<Item = Word>,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        for mut word in words.into_iter().filter(|word| word.confidence >= settings.min_confidence) {
            word.text = settings.biasing.get_hotword_spelling(&word.text).map_or(word.text, str::to_owned);
            output.emit_word(word, &mut self.unrecognised_run);
        }
    }
}

impl Transcriber for StreamingTranscriber {
    fn get_watermark(&self) -> Duration {
        self.detokenizer.get_pending_start().unwrap_or(self.frame_to_time(self.get_watermark_frame()))
    }

    fn accept(&mut self, crops: &[u8], face: Rect, _: bool) {
        self.boxes.push_back(face);
        self.network.push(&self.engine, crops);
    }

    fn is_ready(&self, settings: &ReaderSettings) -> bool {
        self.network.get_queued_frame_count() >= settings.chunk_frames
    }

    fn take_request(&mut self, is_final: bool) -> Option<Request> {
        Some(self.network.take_request(&self.engine, is_final))
    }

    fn decode(
        &mut self,
        response: Option<Response>,
        is_final: bool,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        if let Some(network_output) = response.and_then(|response| self.network.accept_response(response)) {
            self.search_output(network_output, settings, output);
        }
        if is_final {
            let tokens = self.decoder.finish();
            self.process_tokens(tokens, settings, output);
            let last = self.detokenizer.finish();
            return self.emit_words(last, settings, output);
        }
        let watermark_frame = self.get_watermark_frame();
        self.boxes.drain(..watermark_frame - self.first_frame);
        self.learned_boundaries.drain(..self.learned_boundaries.len().min(watermark_frame - self.first_frame));
        self.first_frame = watermark_frame;
    }
}
