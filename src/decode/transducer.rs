//! Search for a token-and-duration transducer (TDT).
//!
//! The search is greedy unless biasing is enabled. With biasing, a beam also expands other tokens at
//! steps where the greedy token is not blank. Blanks and durations stay greedy, because transducer beam
//! search otherwise favours deletions. Token scores are relative to the greedy token's, so hypotheses
//! at different frames are comparable.

use std::ops::Range;

use super::BLANK;
use super::biasing::{BiasingScorer, BiasingState};
use super::math::{find_argmax, top_k_indices};

const BEAM_WIDTH: usize = 4;
/// The number of most probable tokens that the biasing scorer scores at each step.
const CANDIDATE_COUNT: usize = 24;
/// Hypotheses more than this many nats plus `hotword_bonus` below the best are pruned.
const BEAM_THRESHOLD: f32 = 2.0;
/// Bounds the tokens emitted on one frame, so that the search always ends.
pub(super) const MAX_TOKENS_PER_FRAME: usize = 10;

/// The prediction and joint networks, bound to one window's encoder output.
pub trait Transducer {
    type State;

    /// Returns the prediction network's state after `token`. `state` is `None` at the start of the sequence.
    fn predict_state(&self, state: Option<&Self::State>, token: usize) -> Self::State;
    /// Returns the tokens' log-probabilities, and the most probable duration in frames.
    fn compute_joint(&self, frame: usize, state: &Self::State) -> (Vec<f32>, usize);
}

/// A token id with its range of encoder frames.
#[derive(Clone, Debug, PartialEq)]
pub struct TimedToken {
    pub token: usize,
    pub frames: Range<usize>,
    pub probability: f32,
}

struct Hypothesis<State> {
    tokens: Vec<TimedToken>,
    state: std::rc::Rc<State>,
    frame: usize,
    biasing_state: BiasingState,
    score: f32,
}

/// Returns the probability of `token`. With biasing it is raised by `hotword_bonus`, up to the maximum
/// of `log_probs`, so that the confidence threshold does not reject a token that biasing selected.
pub fn get_biased_probability(log_probs: &[f32], token: usize, scorer: &BiasingScorer) -> f32 {
    match scorer.is_disabled() {
        true => log_probs[token].exp(),
        false => (log_probs[token] + scorer.config.hotword_bonus).min(log_probs[find_argmax(log_probs)]).exp(),
    }
}

/// Decodes `frame_count` frames, and never emits a token of `suppressed`.
pub fn search_transducer<T: Transducer>(
    network: &T,
    frame_count: usize,
    scorer: &BiasingScorer,
    suppressed: &[usize],
) -> Vec<TimedToken> {
    let state = network.predict_state(None, BLANK).into();
    let mut beam =
        vec![Hypothesis { tokens: Vec::new(), state, frame: 0, biasing_state: BiasingState::default(), score: 0.0 }];
    let margin = BEAM_THRESHOLD + scorer.config.hotword_bonus;
    while let Some(index) =
        (0..beam.len()).filter(|&index| beam[index].frame < frame_count).min_by_key(|&index| beam[index].frame)
    {
        let mut parent = beam.remove(index);
        let (mut log_probs, duration) = network.compute_joint(parent.frame, &parent.state);
        let mut greedy = find_argmax(&log_probs);
        if !suppressed.is_empty() && greedy != BLANK {
            // The model emits a token at this step, so the most probable allowed token replaces it.
            suppressed.iter().chain([&BLANK]).for_each(|&token| log_probs[token] = f32::NEG_INFINITY);
            greedy = find_argmax(&log_probs);
        }
        let frame_token_count =
            parent.tokens.iter().rev().take_while(|token| token.frames.start == parent.frame).count();
        if greedy == BLANK || frame_token_count >= MAX_TOKENS_PER_FRAME {
            parent.frame += duration.max(1);
            beam.push(parent);
            continue;
        }

        let tokens = if scorer.is_disabled() { vec![greedy] } else { top_k_indices(&log_probs, CANDIDATE_COUNT) };
        let score_token = |token: usize| {
            let (biasing_state, bias) = scorer.score_token(&parent.biasing_state, token);
            (token, biasing_state, parent.score + log_probs[token] - log_probs[greedy] + bias)
        };
        let mut candidates: Vec<_> = tokens
            .into_iter()
            .filter(|&token| token != BLANK && log_probs[token].is_finite())
            .map(score_token)
            .collect();
        // A non-greedy token is expanded only if its bias is positive or exceeds that of the greedy token.
        let greedy_bias = score_token(greedy).2 - parent.score;
        candidates.retain(|&(token, _, score)| {
            token == greedy || score - parent.score - (log_probs[token] - log_probs[greedy]) > greedy_bias.min(0.0)
        });
        let mut scores: Vec<_> = beam.iter().map(|other| other.score).collect();
        scores.extend(candidates.iter().map(|candidate| candidate.2));
        scores.sort_by(|a, b| b.total_cmp(a));
        let threshold = scores[BEAM_WIDTH.min(scores.len()) - 1].max(scores[0] - margin);
        beam.retain(|other| other.score >= threshold);
        for (token, biasing_state, score) in candidates.into_iter().filter(|candidate| candidate.2 >= threshold) {
            let frame = parent.frame + duration;
            let probability = get_biased_probability(&log_probs, token, scorer);
            let mut tokens = parent.tokens.clone();
            tokens.push(TimedToken { token, frames: parent.frame..frame, probability });
            // Hypotheses that differ only before their last word recombine, so that the beam stays narrow.
            let is_equivalent = |other: &Hypothesis<_>| {
                (other.frame, other.tokens.last().map(|last| last.token), &other.biasing_state)
                    == (frame, Some(token), &biasing_state)
            };
            if beam.iter().any(|other| is_equivalent(other) && other.score >= score) {
                continue;
            }
            beam.retain(|other| !is_equivalent(other));
            let state = network.predict_state(Some(&parent.state), token).into();
            beam.push(Hypothesis { tokens, state, frame, biasing_state, score });
        }
        beam.sort_by(|a, b| b.score.total_cmp(&a.score));
        beam.truncate(BEAM_WIDTH);
    }
    let get_final_score = |hypothesis: &Hypothesis<_>| hypothesis.score + scorer.score_end(&hypothesis.biasing_state);
    beam.into_iter()
        .max_by(|a, b| get_final_score(a).total_cmp(&get_final_score(b)))
        .map_or(Vec::new(), |best| best.tokens)
}
