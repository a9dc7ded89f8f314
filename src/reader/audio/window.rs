//! Recognises windows of audio, and retries any speech for which the hypothesis has no words.
//!
//! With full attention, the transducer's encoder often attends to one speaker or one sentence, and outputs
//! only blanks for the rest. A limited attention radius prevents that, at a cost in accuracy. So each retry
//! isolates the missed speech, reduces the radius, or both.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use rand_pcg::Pcg64;
use unicode_script::Script;

use super::detokenizer::assemble_words;
use super::verification::{is_filler, verify_window, verify_words};
use crate::audio::{LogMel, VAD_FRAME_SAMPLES};
use crate::decode::{BiasingScorer, TokenAutomaton};
use crate::model::AudioModel;
use crate::model::parakeet::{ENCODER_FRAME_DURATION, EncoderInput};
use crate::tokenizer::text::normalise_word;
use crate::types::{Word, compute_mean_confidence, duration_to_samples, samples_to_duration};

/// The duration of one voice activity score.
pub const VAD_FRAME_DURATION: Duration = samples_to_duration(VAD_FRAME_SAMPLES);
/// A frame with at least this score is expected to be covered by a word.
const SPEECH_SCORE: f32 = 0.6;
/// Music seldom reaches this score, and most frames of clear speech do.
const CLEAR_SPEECH_SCORE: f32 = 0.9;
/// The minimum number of speech frames between two words that triggers a retry.
const MIN_MISSED_FRAMES: usize = count_frames(400);
/// The tolerance by which a word's speech may extend past its timestamps.
const WORD_MARGIN: Duration = Duration::from_millis(160);
/// The maximum shift of a word boundary in `refine_times`, and the voice activity detector's latency.
const MAX_REFINEMENT_FRAMES: usize = count_frames(560);
const DETECTOR_DELAY: Duration = Duration::from_millis(48);
/// The maximum left context of a retry, before `new_audio`.
const RETRY_CONTEXT: Duration = Duration::from_millis(1500);
/// The attention radius at each `Attempt::level`, in encoder frames of 80 ms. `None` is full attention.
const ATTENTION_RADII: [Option<i64>; 3] = [None, Some(10), Some(5)];
const MAX_RETRIES: usize = 4;
/// Every span is normalised to `TARGET_PEAK` and dithered, so that digital silence does not dominate the
/// feature normalisation.
const TARGET_PEAK: f32 = 0.5;
const DITHER_AMPLITUDE: f32 = 2e-4;

pub const fn count_frames(milliseconds: usize) -> usize {
    milliseconds / VAD_FRAME_DURATION.as_millis() as usize
}

#[derive(Default)]
pub struct Window {
    /// Empty if there is nothing to decode.
    pub samples: Vec<f32>,
    /// The number of leading samples that are earlier speech, and not contiguous with the rest.
    pub prefix_length: usize,
    /// The time of the first sample after the prefix.
    pub start: Duration,
    /// The voice activity score of each frame after the prefix.
    pub scores: Vec<f32>,
    /// The part whose words this window contributes. The rest is context.
    pub new_audio: Range<Duration>,
    /// Whether a pause, or the end of the input, follows.
    pub is_last: bool,
    /// The input position at which the window became complete.
    pub planned_at: Duration,
}

pub struct SearchOptions {
    pub scorer: BiasingScorer,
    /// If set, tokens in other scripts are suppressed.
    pub script: Option<Script>,
    /// Whether to disable the hallucination filter.
    pub skips_verification: bool,
    /// If set, it replaces `scorer` and `script` in a transducer's search.
    pub grammar: Option<Arc<TokenAutomaton>>,
}

/// One inference on a span of a window.
struct Attempt {
    window_index: usize,
    /// Sample indices.
    span: Range<usize>,
    /// An index into `ATTENTION_RADII`.
    level: usize,
}

impl Window {
    /// The index of the sample at `time`, which is after the prefix.
    fn get_sample_index(&self, time: Duration) -> usize {
        (self.prefix_length + duration_to_samples(time.saturating_sub(self.start))).min(self.samples.len())
    }

    /// The time after the last sample.
    pub fn get_end(&self) -> Duration {
        self.start + samples_to_duration(self.samples.len() - self.prefix_length)
    }

    /// Returns the duration of the frames in `new_audio` that reach `CLEAR_SPEECH_SCORE`.
    pub fn measure_clear_speech(&self) -> Duration {
        let is_counted = |&(&score, index): &(&f32, u32)| {
            score >= CLEAR_SPEECH_SCORE && self.new_audio.contains(&(self.start + VAD_FRAME_DURATION * index))
        };
        VAD_FRAME_DURATION * self.scores.iter().zip(0..).filter(is_counted).count() as u32
    }

    fn condition_samples(&self, span: &Range<usize>) -> Vec<f32> {
        let samples = &self.samples[span.clone()];
        let gain = TARGET_PEAK / samples.iter().fold(1e-4, |peak, sample| sample.abs().max(peak));
        let mut rng = Pcg64::new(0, 0);
        samples.iter().map(|sample| sample * gain + DITHER_AMPLITUDE * rng.random_range(-1.0..1.0)).collect()
    }

    /// Converts the timestamps of `words` from offsets in `span` to stream time, and drops the words in the
    /// prefix.
    fn convert_times(&self, mut words: Vec<Word>, span: &Range<usize>) -> Vec<Word> {
        let [prefix, offset, length] = [self.prefix_length, span.start, span.len()].map(samples_to_duration);
        words.retain(|word| offset + (word.start + word.end) / 2 >= prefix);
        for time in words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]) {
            *time = self.start + (offset + length.min(*time)).saturating_sub(prefix);
        }
        words
    }

    /// Moves word boundaries to the speech onsets and offsets. The model starts a word early after a pause,
    /// and ends it early before one.
    fn refine_times(&self, words: &mut [Word]) {
        let is_speech = |time: Duration| {
            self.scores
                .get(time.saturating_sub(self.start).div_duration_f32(VAD_FRAME_DURATION) as usize)
                .is_some_and(|&score| score >= SPEECH_SCORE)
        };
        let list_times =
            |start: Duration| (0..=MAX_REFINEMENT_FRAMES).map(move |index| start + VAD_FRAME_DURATION * index as u32);
        let mut next_start = self.get_end();
        for word in words.iter_mut().rev() {
            let onset = list_times(word.start).find(|&time| is_speech(time + DETECTOR_DELAY));
            if let Some(onset) = onset.filter(|&time| time + ENCODER_FRAME_DURATION <= next_start) {
                (word.start, word.end) = (onset, word.end.max(onset + ENCODER_FRAME_DURATION));
            }
            let offset = list_times(word.end).find(|&time| !is_speech(time + 2 * DETECTOR_DELAY));
            word.end = offset.map_or(word.end, |time| time.min(next_start).max(word.end));
            next_start = word.start;
        }
    }

    /// Returns the attempts for the new speech in `failed.span` that none of `words` covers.
    fn plan_retries(&self, words: &[Word], failed: &Attempt) -> Vec<Attempt> {
        let starts = std::iter::once(self.start).chain(words.iter().map(|word| word.end));
        let ends = words.iter().map(|word| word.start).chain([Duration::MAX]);
        let plan_retry = |(gap_start, gap_end): (Duration, Duration)| {
            let frames =
                self.scores.iter().zip(0..).map(|(&score, index)| (score, self.start + VAD_FRAME_DURATION * index));
            let is_missed = |&(score, time): &(f32, Duration)| {
                score >= SPEECH_SCORE
                    && (gap_start + WORD_MARGIN..gap_end).contains(&time)
                    && time + RETRY_CONTEXT >= self.new_audio.start
                    && failed.span.contains(&self.get_sample_index(time))
            };
            let missed: Vec<_> = frames.filter(is_missed).collect();
            let new_missed = &missed[missed.partition_point(|(_, time)| *time < self.new_audio.start)..];
            let is_clear = 4 * missed.iter().filter(|(score, _)| *score >= CLEAR_SPEECH_SCORE).count() >= missed.len();
            if new_missed.len() < MIN_MISSED_FRAMES
                || new_missed[0].1 >= self.new_audio.end
                || (failed.level > 0 && !is_clear)
            {
                return None;
            }
            let start = self.get_sample_index(missed[0].1.saturating_sub(2 * WORD_MARGIN).max(gap_start));
            let end = self.get_sample_index((missed[missed.len() - 1].1 + 2 * WORD_MARGIN).min(gap_end));
            let span = start.max(failed.span.start)..end.min(failed.span.end);
            // A nearly identical span would give the same hypothesis, and a short one is unlikely to be a
            // complete utterance.
            let is_isolated =
                span.len() * 10 < failed.span.len() * 8 && is_clear && missed.len() >= 3 * MIN_MISSED_FRAMES;
            let level = failed.level + usize::from(!is_isolated);
            (level < ATTENTION_RADII.len()).then_some(Attempt { span, level, ..*failed })
        };
        starts.zip(ends).filter_map(plan_retry).collect()
    }
}

/// Inserts `new_words` into the gap of `words` in which the first of them starts.
pub fn insert_words(words: &mut Vec<Word>, mut new_words: Vec<Word>) {
    let Some(first) = new_words.first() else { return };
    let index = words.partition_point(|word| word.start < first.start);
    // The gap may begin or end with a part of the neighbouring word.
    let is_repeat = |earlier: &Word, later: &Word| {
        later.start < earlier.end + 2 * WORD_MARGIN && normalise_word(&earlier.text) == normalise_word(&later.text)
    };
    if words[..index].last().is_some_and(|previous| is_repeat(previous, first)) {
        new_words.remove(0);
    }
    new_words.pop_if(|last| words.get(index).is_some_and(|next| is_repeat(last, next)));
    words.splice(index..index, new_words);
}

/// Returns each window's words in order. Each round of attempts is one encoder batch.
pub fn recognise_windows(model: &AudioModel, requests: &[(&Window, &SearchOptions)]) -> Vec<Vec<Word>> {
    let log_mel = LogMel::new(model.mel_bin_count);
    let mut results = vec![Vec::new(); requests.len()];
    let mut unverified = results.clone();
    let create_attempt =
        |window_index: usize| Attempt { window_index, span: 0..requests[window_index].0.samples.len(), level: 0 };
    let mut attempts: Vec<_> = (0..requests.len()).map(create_attempt).collect();
    for round in 0..=MAX_RETRIES {
        attempts.retain(|attempt| attempt.span.len() >= 4 * VAD_FRAME_SAMPLES);
        if attempts.is_empty() {
            break;
        }
        let create_input = |attempt: &Attempt| EncoderInput {
            features: log_mel.compute_features(&requests[attempt.window_index].0.condition_samples(&attempt.span)),
            attention_radius: ATTENTION_RADII[attempt.level],
        };
        let outputs = model.encode_windows(attempts.iter().map(create_input).collect());
        for (attempt, encoded) in std::mem::take(&mut attempts).into_iter().zip(outputs) {
            let ((window, options), window_words) =
                (requests[attempt.window_index], &mut results[attempt.window_index]);
            let tokens = options.grammar.as_ref().and_then(|grammar| model.search_with_grammar(&encoded, grammar));
            let tokens = tokens.unwrap_or_else(|| model.search_tokens(&encoded, &options.scorer, options.script));
            let mut words = assemble_words(&model.vocabulary, &tokens);
            tracing::debug!(
                round,
                level = attempt.level,
                start = ?window.start,
                seconds = samples_to_duration(attempt.span.len()).as_secs_f32(),
                confidence = compute_mean_confidence(&words),
                text = crate::tokenizer::text::join_words(words.iter().map(|word| word.text.as_str())),
                "decoded audio"
            );
            if !options.skips_verification {
                unverified[attempt.window_index].extend_from_slice(&words);
                words = verify_words(&words, samples_to_duration(attempt.span.len()));
                if round > 0 && words.iter().all(is_filler) {
                    words.clear();
                }
            }
            insert_words(window_words, window.convert_times(words, &attempt.span));
            attempts.extend(window.plan_retries(window_words, &attempt));
        }
    }
    for ((words, unverified_words), (window, _)) in results.iter_mut().zip(unverified).zip(requests) {
        if !unverified_words.is_empty() {
            *words = verify_window(std::mem::take(words), &unverified_words);
        }
        window.refine_times(words);
    }
    results
}
