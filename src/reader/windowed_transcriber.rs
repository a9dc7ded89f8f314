//! Transcription with a network that attends to its whole input, in windows that end at a pause or else overlap.
//! The front end processes each frame once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tch::Tensor;

use super::batch::{Request, Response};
use super::detokenizer::Detokenizer;
use super::engine::Engine;
use super::hypothesis_merger::HypothesisMerger;
use super::network_stream::NetworkStream;
use super::output::RecognitionOutput;
use super::settings::ReaderSettings;
use super::transcriber::Transcriber;
use super::window_verifier::WindowVerifier;
use crate::decode::{BLANK, Emissions, SearchMethod, search_joint};
use crate::nets::ForwardContext;
use crate::runtime::to_floats;
use crate::types::{MAX_PAUSE, Rect, SpeakerId, Word};

/// This many consecutive inactive frames end a window.
const PAUSE_FRAMES: usize = 12;
/// The maximum right context of a window.
const CONTEXT_FRAMES: usize = 25;
/// The part of `max_latency` that is reserved for look-ahead and inference.
const OVERHEAD_FRAMES: usize = 5;
const MIN_HOP_FRAMES: usize = 6;
const FRONT_END_CHUNK_FRAMES: usize = 16;
/// A CTC spike may last one frame. A token is extended to the start of the next if the gap is at most this
/// long.
const MAX_TOKEN_GAP_FRAMES: usize = 5;

/// The layout, in frames, of a window that does not end at a pause.
struct WindowLayout {
    /// Frames whose words an earlier window committed.
    left_context: usize,
    hop: usize,
    /// Frames whose words the next window commits.
    right_context: usize,
}

impl WindowLayout {
    fn new(max_frames: usize, latency_frames: Option<usize>) -> Self {
        let context = CONTEXT_FRAMES.min(max_frames / 5);
        let budget = latency_frames.map_or(max_frames, |frames| frames.saturating_sub(OVERHEAD_FRAMES));
        let right_context = context.min(budget / 2);
        let hop = (budget - right_context).max(MIN_HOP_FRAMES).min(max_frames - 2 * context);
        Self { left_context: (2 * context).min(max_frames - hop - right_context), hop, right_context }
    }
}

pub struct WindowedTranscriber {
    speaker: SpeakerId,
    engine: Arc<Engine>,
    start: Duration,
    /// Each accepted frame's crops, bounding box and mouth activity.
    queued_frames: Vec<(Vec<u8>, Rect, bool)>,
    front_end: NetworkStream,
    /// The front end's features, and the face's bounding boxes, from `first_frame` on.
    features: Vec<Tensor>,
    boxes: VecDeque<Rect>,
    first_frame: usize,
    /// The frame count when the last window was decoded, and at the last active frame.
    last_decoded_frame: usize,
    last_active_frame: usize,
    merger: HypothesisMerger,
    verifier: WindowVerifier,
    /// The end time of the last emitted word, or `None` if that word ended its sentence.
    open_sentence_end: Option<Duration>,
    unrecognised_run: Duration,
}

impl WindowedTranscriber {
    pub fn new(speaker: SpeakerId, engine: Arc<Engine>, start: Duration) -> Self {
        Self {
            speaker,
            start,
            queued_frames: Vec::new(),
            front_end: NetworkStream::new(&engine),
            engine,
            features: Vec::new(),
            boxes: VecDeque::new(),
            first_frame: 0,
            last_decoded_frame: 0,
            last_active_frame: 0,
            merger: HypothesisMerger::new(start),
            verifier: WindowVerifier::default(),
            open_sentence_end: None,
            unrecognised_run: Duration::ZERO,
        }
    }

    fn frame_to_time(&self, frame: usize) -> Duration {
        self.start + self.engine.metadata.get_frame_duration() * frame as u32
    }

    fn duration_to_frames(&self, duration: Duration) -> usize {
        (duration.as_nanos() / self.engine.metadata.get_frame_duration().as_nanos()) as usize
    }

    fn get_committed_frame_count(&self) -> usize {
        self.duration_to_frames(self.merger.get_committed_until() - self.start)
    }

    /// Emits the words that end at least `right_context` frames before the window does, and retains
    /// `left_context` committed frames for the next window. `is_pause` ends the sentence.
    fn transcribe_window(
        &mut self,
        [left_context, right_context]: [usize; 2],
        is_pause: bool,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        self.last_decoded_frame = self.first_frame + self.boxes.len();
        if self.features.is_empty() {
            return;
        }
        let features = Tensor::cat(&self.features, 1);
        let (end, previous_watermark) =
            (self.first_frame + features.size()[1] as usize, self.get_committed_frame_count());
        let (words, emissions) = self.decode_window(&features, settings);
        let committed = self.merger.merge_hypothesis(&words, self.frame_to_time(end.saturating_sub(right_context)));
        let watermark = self.get_committed_frame_count();
        let frame_duration = self.engine.metadata.get_frame_duration();
        let committed_frames =
            emissions.iter_frames().take(watermark - self.first_frame).skip(previous_watermark - self.first_frame);
        committed_frames
            .filter(|frame| frame[BLANK].exp() < 0.5)
            .for_each(|_| output.stats.count_speech_frame(&mut self.unrecognised_run, frame_duration));

        let committed_until = self.merger.get_committed_until();
        let ends_sentence = is_pause && words.last().is_none_or(|word| word.end <= committed_until);
        let get_window_frame =
            |time: Duration| self.duration_to_frames(time - self.start).saturating_sub(self.first_frame);
        let add_frames = |word: Word| (get_window_frame(word.start)..get_window_frame(word.end), word);
        let committed: Vec<_> = committed.into_iter().map(add_frames).collect();
        let (config, mode) = (&self.engine.metadata.decoding, settings.get_verification_mode());
        let mut committed =
            self.verifier.verify_words(committed, &emissions, config, mode, &mut output.stats.peak_scores);
        self.verifier.advance_to(if ends_sentence { Duration::MAX } else { committed_until });
        committed.retain(|word| word.confidence >= settings.min_confidence);
        committed.last_mut().into_iter().for_each(|word| word.ends_sentence = ends_sentence);
        for mut word in committed {
            let begins_sentence =
                self.open_sentence_end.replace(word.end).is_none_or(|end| word.start > end + MAX_PAUSE);
            let spelling = settings.biasing.get_hotword_spelling(&word.text).unwrap_or(&word.text);
            word.text = crate::tokenizer::text::to_sentence_case(spelling, begins_sentence);
            output.emit_word(word, &mut self.unrecognised_run);
        }
        self.open_sentence_end.take_if(|_| ends_sentence);

        // Starts the next window at a word boundary.
        let context_start = self.frame_to_time(watermark.saturating_sub(left_context));
        let next_start = words
            .iter()
            .find(|word| word.end > context_start)
            .map_or(context_start, |word| word.start.min(context_start));
        let min_start_frame = self.first_frame.max(watermark.saturating_sub(left_context + CONTEXT_FRAMES));
        let dropped_count =
            self.duration_to_frames(next_start - self.start).max(min_start_frame).min(end) - self.first_frame;
        self.features = vec![features.slice(1, dropped_count as i64, None, 1)];
        self.features.retain(|features| features.size()[1] > 0);
        self.boxes.drain(..dropped_count);
        self.first_frame += dropped_count;
    }

    /// Returns the window's words, timed by CTC forced alignment, and its CTC emissions.
    fn decode_window(&self, features: &Tensor, settings: &ReaderSettings) -> (Vec<Word>, Emissions) {
        let (metadata, back_end) = (&self.engine.metadata, &self.engine.network.back_end);
        let encoded = back_end
            .encode(Some(features.shallow_clone()), &mut ForwardContext::for_full_sequence(0.0))
            .expect("a full sequence has an output for every frame");
        let emissions = Emissions {
            values: to_floats(&back_end.compute_output(&encoded).log_probs),
            token_count: metadata.output_count(),
        };
        let (scorer, greedy_tokens) = (self.engine.create_biasing_scorer(settings), emissions.search_greedy());
        let (tokens, confidences) = match settings.search {
            // An attention decoder hallucinates on non-speech, so it is skipped if the greedy CTC hypothesis
            // is empty.
            search if search == SearchMethod::Greedy || greedy_tokens.is_empty() => (greedy_tokens, Vec::new()),
            search
                if let Some(decoder) = back_end.get_attention_decoder()
                    && (search == SearchMethod::Joint || (search == SearchMethod::Auto && !settings.is_live)) =>
            {
                let best =
                    search_joint(decoder.create_state(&encoded), &emissions, &metadata.decoding, &scorer, 1).pop();
                best.map_or((greedy_tokens, Vec::new()), |best| (best.tokens, best.confidences))
            }
            _ => (emissions.search_prefix_beam(metadata.decoding.beam_width, &scorer), Vec::new()),
        };

        let spans = emissions.align_tokens(&tokens).unwrap_or_default();
        let (mut detokenizer, mut words) = (Detokenizer::default(), Vec::new());
        for (index, (&token, Range { start, end })) in tokens.iter().zip(spans.iter().cloned()).enumerate() {
            let frames = emissions.iter_frames().take(end).skip(start);
            let ctc_confidence = frames.map(|frame| frame[token].exp()).sum::<f32>() / (end - start) as f32;
            let next = spans.get(index + 1).map(|next| next.start).filter(|next| next - end <= MAX_TOKEN_GAP_FRAMES);
            let timed_token = Word {
                start: self.frame_to_time(self.first_frame + start),
                end: self.frame_to_time(self.first_frame + next.unwrap_or(end)),
                confidence: confidences
                    .get(index)
                    .map_or(ctc_confidence, |&joint_confidence| ctc_confidence.max(joint_confidence)),
                speaker: Some(self.speaker),
                face: Some(self.boxes[start]),
                ..Default::default()
            };
            words.extend(detokenizer.push(timed_token, &scorer.token_texts[token]));
        }
        words.extend(detokenizer.finish());
        (words, emissions)
    }

    fn process_frame(
        &mut self,
        crops: &[u8],
        face: Rect,
        is_active: bool,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        self.boxes.push_back(face);
        let frame_count = self.first_frame + self.boxes.len();
        self.last_active_frame = if is_active { frame_count } else { self.last_active_frame };
        let latency_frames = settings.max_latency.map(|latency| self.duration_to_frames(latency));
        let WindowLayout { left_context, hop, right_context } =
            WindowLayout::new(self.engine.metadata.decoding.segment_frames, latency_frames);
        let is_pause = frame_count == self.last_active_frame + PAUSE_FRAMES && self.last_active_frame > 0;
        let is_hop_complete = frame_count >= self.last_decoded_frame + hop;
        if self.front_end.push(&self.engine, crops) >= FRONT_END_CHUNK_FRAMES || is_pause || is_hop_complete {
            self.features.extend(self.front_end.run_front_end(&self.engine, false));
        }
        if is_pause || is_hop_complete {
            self.transcribe_window(
                if is_pause { [PAUSE_FRAMES / 2, PAUSE_FRAMES / 4] } else { [left_context, right_context] },
                is_pause,
                settings,
                output,
            );
        }
    }
}

impl Transcriber for WindowedTranscriber {
    fn accept(&mut self, crops: &[u8], face: Rect, is_active: bool) {
        self.queued_frames.push((crops.to_vec(), face, is_active));
    }

    fn is_ready(&self, _: &ReaderSettings) -> bool {
        !self.queued_frames.is_empty()
    }

    /// A window's boundaries depend on the previous window's words, so inference is not batched.
    fn take_request(&mut self, _: bool) -> Option<Request> {
        None
    }

    fn decode(
        &mut self,
        _: Option<Response>,
        is_final: bool,
        settings: &ReaderSettings,
        output: &mut RecognitionOutput,
    ) {
        for (crops, face, is_active) in std::mem::take(&mut self.queued_frames) {
            self.process_frame(&crops, face, is_active, settings, output);
        }
        // If the last window ended at a pause, only inactive frames remain and no final window is needed.
        if is_final
            && (self.last_active_frame + PAUSE_FRAMES > self.last_decoded_frame || self.open_sentence_end.is_some())
        {
            self.features.extend(self.front_end.run_front_end(&self.engine, true));
            self.transcribe_window([0, 0], true, settings, output);
        }
    }

    fn get_watermark(&self) -> Duration {
        self.verifier.get_pending_start().unwrap_or(self.merger.get_committed_until())
    }
}
