//! Streaming Viterbi beam search over CTC paths, constrained by a grammar.
//!
//! The grammar loops, and a sentence may be entered or left at any slot for `fragment_penalty`, so a
//! cut or a seek inserts no words. A word is committed `decision_frames` after its end, which bounds
//! both latency and memory.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::biasing::{BiasingScorer, BiasingState};
use super::{BLANK, DecodingConfig, Grammar, UNKNOWN};

/// Hypotheses this many nats below the best are pruned.
const BEAM_THRESHOLD: f32 = 30.0;
const MAX_WORD_FRAMES: usize = 75;
/// The penalty for each blank frame inside a sentence, so that a long pause ends the sentence.
const PAUSE_PENALTY: f32 = 0.4;
/// Scales biasing scores, which count once per word, to match network scores, which count per frame.
const BIASING_SCALE: f32 = 3.0;
/// With biasing enabled, tokens this many nats below their frame's maximum start no word.
const BIASING_TOKEN_THRESHOLD: f32 = 12.0;

/// A token on the best path, with its frames and scores.
#[derive(Clone, Debug, PartialEq)]
pub struct DecodedToken {
    /// The token id.
    pub token: usize,
    /// The frames that are aligned with the token.
    pub frames: Range<usize>,
    /// The token's mean probability over `frames`.
    pub confidence: f32,
    /// The mean total probability of all tokens in the grammar slot. It is high for in-grammar speech,
    /// even if `confidence` is low.
    pub slot_posterior: f32,
    /// Whether the token directly follows the previous token in the same sentence.
    pub continues_sentence: bool,
    /// If the token fills the last slot of a sentence pattern: that pattern's slot count.
    pub pattern_length: Option<usize>,
}

impl DecodedToken {
    /// Whether the token fills the last slot of a sentence with several slots.
    pub fn ends_sentence(&self) -> bool {
        self.pattern_length.is_some_and(|length| length > 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State {
    BetweenSentences,
    Word { slot: usize, token: usize },
    PauseAfter { slot: usize },
}

#[derive(Clone)]
struct TokenSpan {
    slot: usize,
    token: usize,
    frames: Range<usize>,
    continues_sentence: bool,
}

struct Hypothesis {
    state: State,
    score: f32,
    biasing_state: BiasingState,
    /// The uncommitted words, including the current one.
    pending_words: VecDeque<TokenSpan>,
}

struct Candidate {
    parent: usize,
    state: State,
    score: f32,
    continues_sentence: bool,
    biasing_state: BiasingState,
}

/// A transition into a slot, or out of a sentence.
#[derive(Clone)]
struct Transition {
    parent: usize,
    score: f32,
    continues_sentence: bool,
    biasing_state: BiasingState,
}

impl Transition {
    /// Adds `self` to `transitions`, keeping only the best transition for each biasing state.
    fn recombine_into(self, transitions: &mut Vec<Self>) {
        match transitions.iter_mut().find(|other| other.biasing_state == self.biasing_state) {
            Some(other) if other.score >= self.score => {}
            Some(other) => *other = self,
            None => transitions.push(self),
        }
    }
}

/// The search state of one stream of frames.
pub struct ViterbiDecoder {
    /// May be replaced between frames.
    pub scorer: BiasingScorer,
    grammar: Arc<Grammar>,
    beam_width: usize,
    word_penalty: f32,
    fragment_penalty: f32,
    unknown_penalty: f32,
    decision_frames: usize,
    /// Best first, and never empty.
    hypotheses: Vec<Hypothesis>,
    frame_count: usize,
    watermark: usize,
    /// The log-probabilities of frames `watermark..frame_count`.
    pending_log_probs: VecDeque<Vec<f32>>,
}

impl ViterbiDecoder {
    /// Creates a beam search that is constrained by `grammar`.
    pub fn new(grammar: Arc<Grammar>, config: &DecodingConfig) -> Self {
        Self {
            scorer: BiasingScorer::default(),
            grammar,
            beam_width: config.beam_width,
            word_penalty: config.word_penalty,
            fragment_penalty: config.fragment_penalty,
            unknown_penalty: config.unknown_penalty,
            decision_frames: config.decision_frames,
            hypotheses: vec![Hypothesis {
                state: State::BetweenSentences,
                score: 0.0,
                biasing_state: BiasingState::default(),
                pending_words: VecDeque::new(),
            }],
            frame_count: 0,
            watermark: 0,
            pending_log_probs: VecDeque::new(),
        }
    }

    /// Creates a greedy decoder: a beam width of 1, no penalties and a loop of `word_count` words.
    pub fn new_greedy(word_count: usize) -> Self {
        let config = DecodingConfig {
            beam_width: 1,
            word_penalty: 0.0,
            unknown_penalty: 0.0,
            decision_frames: 1,
            ..Default::default()
        };
        Self::new(Arc::new(Grammar::from_vocabulary_size(word_count)), &config)
    }

    /// Returns the frame before which no future word starts.
    pub fn get_watermark(&self) -> usize {
        self.watermark
    }

    /// Whether the sentence of the last committed word may still continue.
    pub fn is_in_sentence(&self) -> bool {
        let best = &self.hypotheses[0];
        best.pending_words.front().map_or(best.state != State::BetweenSentences, |next| next.continues_sentence)
    }

    /// Consumes one frame's `log_probs`, and returns the newly committed words.
    pub fn push(&mut self, log_probs: &[f32]) -> Vec<DecodedToken> {
        let mut committed = Vec::new();
        self.advance_frame(log_probs);
        self.pending_log_probs.push_back(log_probs.to_vec());
        self.frame_count += 1;
        let horizon = self.frame_count.saturating_sub(self.decision_frames.max(1));
        while self.hypotheses[0].pending_words.front().is_some_and(|word| word.frames.end <= horizon) {
            committed.extend(self.commit_first_word());
        }
        self.advance_watermark(
            self.hypotheses[0].pending_words.front().map_or(horizon, |word| word.frames.start.min(horizon)),
        );
        // Prunes alternatives whose first word ends by the watermark: their `pending_words` would grow without bound.
        let watermark = self.watermark;
        let alternatives = self.hypotheses.split_off(1).into_iter();
        self.hypotheses.extend(
            alternatives
                .filter(|hypothesis| hypothesis.pending_words.front().is_none_or(|word| word.frames.end > watermark)),
        );
        committed
    }

    /// Returns the uncommitted words of the best final hypothesis, for the end of the stream.
    pub fn finish(&self) -> Vec<DecodedToken> {
        let get_final_score = |hypothesis: &Hypothesis| {
            hypothesis.score - self.get_exit_penalty(hypothesis.state)
                + self.scorer.score_end(&hypothesis.biasing_state) * BIASING_SCALE
        };
        let best = self.hypotheses.iter().rev().max_by(|a, b| get_final_score(a).total_cmp(&get_final_score(b)));
        best.iter().flat_map(|hypothesis| &hypothesis.pending_words).filter_map(|word| self.score_span(word)).collect()
    }

    fn get_exit_penalty(&self, state: State) -> f32 {
        match state {
            State::Word { slot, .. } | State::PauseAfter { slot } if !self.grammar.slots[slot].is_last => {
                self.fragment_penalty
            }
            _ => 0.0,
        }
    }

    fn advance_frame(&mut self, log_probs: &[f32]) {
        let mut candidates = self.expand_hypotheses(log_probs);
        let best = candidates.iter().map(|candidate| candidate.score).fold(f32::NEG_INFINITY, f32::max);
        if !best.is_finite() {
            return;
        }
        candidates.retain(|candidate| candidate.score >= best - BEAM_THRESHOLD);
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut seen = HashSet::new();
        let survivors = candidates
            .into_iter()
            .filter(|candidate| seen.insert((candidate.state, candidate.biasing_state.clone())))
            .take(self.beam_width);
        let create_hypothesis = |Candidate { parent, state, score, continues_sentence, biasing_state }| {
            let parent: &Hypothesis = &self.hypotheses[parent];
            let mut pending_words = parent.pending_words.clone();
            match (state, pending_words.back_mut()) {
                (State::Word { .. }, Some(word)) if state == parent.state => word.frames.end = self.frame_count + 1,
                (State::Word { slot, token }, _) => {
                    let frames = self.frame_count..self.frame_count + 1;
                    pending_words.push_back(TokenSpan { slot, token, frames, continues_sentence });
                }
                _ => {}
            }
            // Scores are relative to the best, because absolute scores lose f32 precision over hours of video.
            Hypothesis { state, score: score - best, biasing_state, pending_words }
        };
        self.hypotheses = survivors.map(create_hypothesis).collect();
    }

    fn expand_hypotheses(&self, log_probs: &[f32]) -> Vec<Candidate> {
        let slots = &self.grammar.slots;
        let mut candidates = Vec::new();
        let mut add_candidate = |Transition { parent, score, continues_sentence, biasing_state },
                                 state,
                                 step_score: f32| {
            candidates.push(Candidate { parent, state, score: score + step_score, continues_sentence, biasing_state });
        };
        let (mut entries, mut exits) = (vec![Vec::new(); slots.len()], Vec::new());
        for (parent, hypothesis) in self.hypotheses.iter().enumerate() {
            let create_transition = || Transition {
                parent,
                score: hypothesis.score,
                continues_sentence: false,
                biasing_state: hypothesis.biasing_state.clone(),
            };
            if let State::Word { token, .. } = hypothesis.state
                && hypothesis.pending_words.back().is_some_and(|word| word.frames.len() < MAX_WORD_FRAMES)
            {
                add_candidate(create_transition(), hypothesis.state, log_probs[token]);
            }
            let mut exit =
                Transition { score: hypothesis.score - self.get_exit_penalty(hypothesis.state), ..create_transition() };
            if let State::Word { slot, .. } | State::PauseAfter { slot } = hypothesis.state {
                if !slots[slot].is_last {
                    add_candidate(create_transition(), State::PauseAfter { slot }, log_probs[BLANK] - PAUSE_PENALTY);
                    Transition { continues_sentence: true, ..create_transition() }
                        .recombine_into(&mut entries[slot + 1]);
                } else if slots[slot].position > 0 {
                    exit.biasing_state = BiasingState::default();
                }
            }
            exit.recombine_into(&mut exits);
        }
        for exit in &exits {
            add_candidate(
                exit.clone(),
                State::BetweenSentences,
                log_probs[BLANK].max(log_probs[UNKNOWN] - self.unknown_penalty),
            );
        }
        let min_log_prob = if self.scorer.is_disabled() {
            f32::MIN
        } else {
            log_probs.iter().copied().fold(f32::MIN, f32::max) - BIASING_TOKEN_THRESHOLD
        };
        for (index, (slot, mut entries)) in slots.iter().zip(entries).enumerate() {
            let penalty = if slot.position == 0 { 0.0 } else { self.fragment_penalty };
            exits.iter().for_each(|exit| {
                Transition { score: exit.score - penalty, ..exit.clone() }.recombine_into(&mut entries)
            });
            for &token in slot.tokens.iter().filter(|&&token| log_probs[token] >= min_log_prob) {
                // CTC requires a blank between repeated tokens.
                let is_repeat = |entry: &Transition| match self.hypotheses[entry.parent].state {
                    State::Word { token: previous, .. } => previous == token,
                    _ => false,
                };
                for entry in entries.iter().filter(|entry| !is_repeat(entry)) {
                    let (biasing_state, bias) = self.scorer.score_token(&entry.biasing_state, token);
                    let step_score = log_probs[token] - self.word_penalty + bias * BIASING_SCALE;
                    add_candidate(
                        Transition { biasing_state, ..*entry },
                        State::Word { slot: index, token },
                        step_score,
                    );
                }
            }
        }
        candidates
    }

    /// Commits the best hypothesis's first word, and prunes the hypotheses that are inconsistent with it.
    fn commit_first_word(&mut self) -> Option<DecodedToken> {
        let word = self.hypotheses[0].pending_words.front()?.clone();
        let frame_count = self.frame_count;
        self.hypotheses.retain_mut(|hypothesis| {
            hypothesis
                .pending_words
                .pop_front()
                .is_some_and(|first| first.slot == word.slot && first.frames.end < frame_count)
        });
        let decoded = self.score_span(&word);
        self.advance_watermark(word.frames.end);
        decoded
    }

    fn score_span(&self, word: &TokenSpan) -> Option<DecodedToken> {
        let frames = word.frames.start.max(self.watermark)..word.frames.end;
        let slot = &self.grammar.slots[word.slot];
        let compute_mean_probability = |tokens: &[usize]| {
            let rows = frames.clone().map(|frame| &self.pending_log_probs[frame - self.watermark]);
            let total: f32 = rows.flat_map(|row| tokens.iter().map(|&token| row[token].exp())).sum();
            (total / frames.len() as f32).min(1.0)
        };
        (!frames.is_empty()).then(|| DecodedToken {
            token: word.token,
            confidence: compute_mean_probability(&[word.token]),
            slot_posterior: compute_mean_probability(&slot.tokens),
            frames: frames.clone(),
            continues_sentence: word.continues_sentence,
            pattern_length: slot.is_last.then_some(slot.position + 1),
        })
    }

    fn advance_watermark(&mut self, frame: usize) {
        self.pending_log_probs.drain(..frame.saturating_sub(self.watermark));
        self.watermark = self.watermark.max(frame);
    }
}
