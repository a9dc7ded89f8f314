//! The state of one audio stream: pending windows, merging, and the words to emit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use unicode_script::Script;

use super::language::{Language, ScriptTracker, choose_hypothesis};
use super::request::{AudioRequest, AudioResult, decode_requests};
use super::segmenter::Segmenter;
use super::window::{SearchOptions, Window, insert_words};
use crate::decode::{BiasingConfig, BiasingScorer, TokenAutomaton};
use crate::error::Result;
use crate::model::AudioModel;
use crate::reader::hypothesis_merger::HypothesisMerger;
use crate::reader::settings::DEFAULT_MIN_CONFIDENCE;
use crate::tokenizer::text;
use crate::types::Word;

/// With `is_live`, a window that has been queued for this long is dropped.
const MAX_LIVE_BACKLOG: Duration = Duration::from_secs(10);
/// The minimum right context and confidence of a word in `tentative_words`.
const MIN_TENTATIVE_CONTEXT: Duration = Duration::from_millis(160);
const MIN_TENTATIVE_CONFIDENCE: f32 = 0.8;
/// Multiplies `hotword_bonus`, which is tuned for the lip models. The audio models give a wrong spelling a
/// far higher probability.
const HOTWORD_SCALE: f32 = 3.0;
const UNRECOGNISED_LIMIT: Duration = Duration::from_secs(8);

/// The settings of one [`AudioStream`].
#[derive(Clone)]
pub struct AudioSettings {
    /// Words with a lower confidence are dropped. 0 also disables the hallucination filter.
    pub min_confidence: f32,
    /// The maximum delay from the end of a word to its emission. `None` gives long windows, which are cheaper
    /// and more accurate.
    pub max_latency: Option<Duration>,
    /// Whether the input arrives in real time. Under overload, windows then grow and are finally dropped.
    pub is_live: bool,
    /// Restricts the words to the script of this language. `None` follows the script of the recent words.
    pub language: Option<Language>,
    /// The hotwords and the language model.
    pub biasing: Arc<BiasingConfig>,
}

impl Default for AudioSettings {
    fn default() -> Self {
        Self {
            min_confidence: DEFAULT_MIN_CONFIDENCE,
            max_latency: None,
            is_live: false,
            language: None,
            biasing: Arc::default(),
        }
    }
}

enum WindowState {
    Queued,
    Running,
    /// Not merged until all earlier windows are, since they determine the expected script.
    Decoded(Vec<Word>),
}

struct PendingWindow {
    window: Arc<Window>,
    state: WindowState,
    script: Option<Script>,
    /// The first hypothesis, if its script caused a second decoding with `script` set.
    unconstrained: Option<Vec<Word>>,
}

/// The merged words of one window.
struct WindowOutput {
    words: Vec<Word>,
    /// The watermark before these words.
    start: Duration,
    planned_at: Duration,
}

/// Recognises speech in one stream of audio. See the [module documentation](crate::reader::audio).
pub struct AudioStream {
    model: Arc<AudioModel>,
    /// May be changed between calls.
    pub settings: AudioSettings,
    /// The sentences that the search prefers, when it labels training data.
    pub(crate) grammar: Option<Arc<TokenAutomaton>>,
    segmenter: Segmenter,
    pending_windows: VecDeque<PendingWindow>,
    /// `Some` from the first window of a speech run until its last.
    merger: Option<HypothesisMerger>,
    /// The latest window's words after its cut. They are used where the next hypothesis has no word.
    tentative_words: Vec<Word>,
    /// The duration of clear speech since the latest word.
    unrecognised_duration: Duration,
    scripts: ScriptTracker,
    /// Whether the latest word ended a sentence.
    is_sentence_start: bool,
    outputs: VecDeque<WindowOutput>,
    shed_duration: Duration,
}

impl AudioStream {
    /// Creates a stream with no queued input.
    pub fn new(model: Arc<AudioModel>, settings: AudioSettings) -> Self {
        Self {
            model,
            settings,
            grammar: None,
            segmenter: Segmenter::default(),
            pending_windows: VecDeque::new(),
            merger: None,
            tentative_words: Vec::new(),
            unrecognised_duration: Duration::ZERO,
            scripts: ScriptTracker::default(),
            is_sentence_start: false,
            outputs: VecDeque::new(),
            shed_duration: Duration::ZERO,
        }
    }

    /// Discards all input and words. Results of requests that are in progress will be ignored.
    pub fn reset(&mut self) {
        *self = Self { shed_duration: self.shed_duration, ..Self::new(self.model.clone(), self.settings.clone()) };
    }

    /// Returns the model that this stream runs on.
    pub fn get_model(&self) -> &Arc<AudioModel> {
        &self.model
    }

    /// Queues mono `samples` at [`SAMPLE_RATE`](crate::types::SAMPLE_RATE). `time` is the timestamp of the
    /// first sample.
    pub fn accept(&mut self, time: Duration, samples: &[f32]) {
        self.segmenter.max_latency = self.settings.max_latency;
        self.segmenter.is_backlogged = self.settings.is_live && !self.pending_windows.is_empty();
        let mut windows = Vec::new();
        self.segmenter.accept(time, samples, &mut windows);
        self.queue_windows(windows);
        if self.settings.is_live {
            self.shed_late_windows(time);
        }
    }

    /// Queues the buffered samples as a final window. Later samples may have any timestamp.
    pub fn end_input(&mut self) {
        let window = self.segmenter.end_input();
        self.queue_windows(window);
    }

    fn queue_windows(&mut self, windows: impl IntoIterator<Item = Window>) {
        for window in windows {
            let state = if window.samples.is_empty() { WindowState::Decoded(Vec::new()) } else { WindowState::Queued };
            let script = self.settings.language.as_ref().map(|language| language.script);
            self.pending_windows.push_back(PendingWindow { window: window.into(), state, script, unconstrained: None });
        }
        self.merge_decoded_windows();
    }

    fn shed_late_windows(&mut self, position: Duration) {
        for PendingWindow { window, state, .. } in &mut self.pending_windows {
            if matches!(state, WindowState::Queued) && window.planned_at + MAX_LIVE_BACKLOG < position {
                *state = WindowState::Decoded(Vec::new());
                self.shed_duration += window.new_audio.end - window.new_audio.start;
            }
        }
        self.merge_decoded_windows();
    }

    /// Returns the total duration of speech that was dropped under overload with `is_live`.
    pub fn get_shed_duration(&self) -> Duration {
        self.shed_duration
    }

    /// Whether [`take_requests`](Self::take_requests) would return a request.
    pub fn is_ready(&self) -> bool {
        self.pending_windows.iter().any(|pending| matches!(pending.state, WindowState::Queued))
    }

    /// Returns the number of windows that are not merged yet. Each holds its samples in memory.
    pub fn count_pending_windows(&self) -> usize {
        self.pending_windows.len()
    }

    /// Returns requests for up to `max_count` queued windows, oldest first.
    pub fn take_requests(&mut self, max_count: usize) -> Vec<AudioRequest> {
        let queued = self.pending_windows.iter_mut().filter(|pending| matches!(pending.state, WindowState::Queued));
        let create_request = |pending: &mut PendingWindow| {
            pending.state = WindowState::Running;
            let mut config = self.settings.biasing.clone();
            Arc::make_mut(&mut config).hotword_bonus *= HOTWORD_SCALE;
            let scorer = BiasingScorer { config, token_texts: self.model.vocabulary.token_texts.clone() };
            let options = SearchOptions {
                scorer,
                script: pending.script,
                skips_verification: self.settings.min_confidence == 0.0,
                grammar: self.grammar.clone(),
            };
            AudioRequest { model: self.model.clone(), window: pending.window.clone(), options }
        };
        queued.take(max_count).map(create_request).collect()
    }

    /// Accepts `results` in any order, and ignores those of other streams.
    pub fn submit_results(&mut self, results: &[AudioResult]) {
        for result in results {
            if let Some(pending) =
                self.pending_windows.iter_mut().find(|pending| Arc::ptr_eq(&pending.window, &result.window))
            {
                pending.state = WindowState::Decoded(result.words.clone());
            }
        }
        self.merge_decoded_windows();
    }

    /// Decodes every queued window of `streams`.
    pub fn decode_streams(streams: &mut [&mut Self]) -> Result<()> {
        while streams.iter().any(|stream| stream.is_ready()) {
            let results =
                decode_requests(streams.iter_mut().flat_map(|stream| stream.take_requests(usize::MAX)).collect())?;
            streams.iter_mut().for_each(|stream| stream.submit_results(&results));
        }
        Ok(())
    }

    fn merge_decoded_windows(&mut self) {
        while let Some(pending) = self.pending_windows.front_mut()
            && let WindowState::Decoded(words) = &mut pending.state
        {
            if pending.script.is_none()
                && let Some(script) = self.scripts.find_violated_script(words)
            {
                pending.unconstrained = Some(std::mem::take(words));
                (pending.script, pending.state) = (Some(script), WindowState::Queued);
                return;
            }
            let mut words =
                pending.unconstrained.take().into_iter().fold(std::mem::take(words), |constrained, unconstrained| {
                    choose_hypothesis(unconstrained, constrained)
                });
            let window = pending.window.clone();
            let start = self.merger.as_ref().map_or(window.new_audio.start, HypothesisMerger::get_committed_until);
            words = self.merge_window(&window, words);
            words.retain(|word| word.confidence >= self.settings.min_confidence);
            words.iter_mut().for_each(|word| self.finalise_word(word));
            self.unrecognised_duration = if words.is_empty() {
                self.unrecognised_duration + window.measure_clear_speech()
            } else {
                Duration::ZERO
            };
            self.outputs.push_back(WindowOutput { words, start, planned_at: window.planned_at });
            self.pending_windows.pop_front();
        }
    }

    /// Returns the `words` of `window` that are new, and that no later window could change.
    fn merge_window(&mut self, window: &Window, mut words: Vec<Word>) -> Vec<Word> {
        // The model may delete a phrase's last word when the window includes the next speaker.
        for word in std::mem::take(&mut self.tentative_words) {
            let margin = (word.end - word.start) / 4;
            if words.iter().all(|other| other.end <= word.start + margin || other.start + margin >= word.end) {
                insert_words(&mut words, vec![word]);
            }
        }
        let merger = self.merger.get_or_insert(HypothesisMerger::new(window.new_audio.start));
        let merged =
            merger.merge_hypothesis(&words, if window.is_last { Duration::MAX / 2 } else { window.new_audio.end });
        let is_tentative = |word: &Word| {
            word.start >= merger.get_committed_until()
                && word.end + MIN_TENTATIVE_CONTEXT <= window.get_end()
                && word.confidence >= MIN_TENTATIVE_CONFIDENCE
        };
        words.retain(|word| !window.is_last && is_tentative(word));
        self.tentative_words = words;
        self.merger.take_if(|_| window.is_last);
        merged
    }

    /// Whether 8 s of clear speech have passed since the latest word.
    pub fn has_unrecognised_speech(&self) -> bool {
        self.unrecognised_duration >= UNRECOGNISED_LIMIT
    }

    fn finalise_word(&mut self, word: &mut Word) {
        self.scripts.observe_word(word);
        let bare_text = text::trim_punctuation(&word.text);
        if let Some(spelling) = self.settings.biasing.get_hotword_spelling(&text::fold_case(bare_text)) {
            word.text = word.text.replacen(bare_text, spelling, 1);
        }
        // Consecutive hypotheses may differ in their sentence boundaries.
        if self.is_sentence_start {
            word.text = text::to_sentence_case(&word.text, true);
        }
        word.ends_sentence = text::ends_sentence(&word.text);
        self.is_sentence_start = word.ends_sentence;
    }

    /// Returns the words that became final since the last call.
    pub fn take_words(&mut self) -> Vec<Word> {
        self.take_words_until(Duration::MAX)
    }

    /// Returns the words of the windows that were complete when the input reached `position`. Once
    /// [`has_decoded_until`](Self::has_decoded_until) holds, they do not depend on how far the input is ahead.
    pub fn take_words_until(&mut self, position: Duration) -> Vec<Word> {
        let due = std::iter::from_fn(|| self.outputs.pop_front_if(|output| output.planned_at <= position));
        due.flat_map(|output| output.words).collect()
    }

    /// Returns a lower bound on the start time of every word that is not taken yet, given that the input has
    /// reached `position`.
    pub fn get_watermark(&self, position: Duration) -> Duration {
        let next_window = self
            .pending_windows
            .front()
            .map(|pending| pending.window.new_audio.start)
            .or(self.segmenter.get_watermark());
        let unmerged = self.merger.as_ref().map(HypothesisMerger::get_committed_until).or(next_window);
        let silence_watermark = position.saturating_sub(Segmenter::SILENCE_DELAY);
        self.outputs
            .front()
            .map(|output| output.start)
            .or(unmerged)
            .map_or(silence_watermark, |start| start.min(silence_watermark))
    }

    /// Whether every window that was complete at `position` has been decoded.
    pub fn has_decoded_until(&self, position: Duration) -> bool {
        self.pending_windows.front().is_none_or(|pending| pending.window.planned_at > position)
    }
}
