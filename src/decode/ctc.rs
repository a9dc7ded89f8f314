//! Non-streaming CTC: greedy search, prefix beam search and forced alignment.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};

use super::BLANK;
use super::biasing::{BiasingScorer, BiasingState};
use super::math::{find_argmax, log_add, top_k_indices};

/// A token this many nats below its frame's maximum extends no prefix at that frame.
const TOKEN_THRESHOLD: f32 = 10.0;

/// CTC log-probabilities of one window.
pub struct Emissions {
    /// `[frames, token_count]`, row-major.
    pub values: Vec<f32>,
    /// The number of token ids, including the blank.
    pub token_count: usize,
}

/// A prefix tree node: the index of the parent prefix, and the last token. The empty prefix has index 0.
type PrefixKey = (usize, usize);

/// The scores of all CTC paths that collapse to one token sequence.
struct Prefix {
    key: PrefixKey,
    /// The total of the paths that end in a blank.
    blank_log_prob: f32,
    /// The total of the paths that end in the last token.
    non_blank_log_prob: f32,
    biasing_state: BiasingState,
    biasing_score: f32,
}

impl Prefix {
    fn get_total_log_prob(&self) -> f32 {
        log_add(self.blank_log_prob, self.non_blank_log_prob)
    }
}

impl Emissions {
    /// Iterates over each frame's log-probabilities.
    pub fn iter_frames(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.token_count)
    }

    /// Returns the argmax path, without repeats and blanks.
    pub fn search_greedy(&self) -> Vec<usize> {
        let mut path: Vec<_> = self.iter_frames().map(find_argmax).collect();
        path.dedup();
        path.retain(|&token| token != BLANK);
        path
    }

    /// Returns the token sequence with the highest sum of total path log-probability and biasing score.
    pub fn search_prefix_beam(&self, beam_width: usize, scorer: &BiasingScorer) -> Vec<usize> {
        let mut prefix_tree = IndexSet::from([(0, BLANK)]);
        let mut beam = vec![Prefix {
            key: (0, BLANK),
            blank_log_prob: 0.0,
            non_blank_log_prob: f32::NEG_INFINITY,
            biasing_state: BiasingState::default(),
            biasing_score: 0.0,
        }];
        for frame in self.iter_frames() {
            let mut tokens = top_k_indices(frame, beam_width);
            let best = tokens.iter().map(|&token| frame[token]).fold(f32::MIN, f32::max);
            tokens.retain(|&token| token != BLANK && frame[token] > best - TOKEN_THRESHOLD);
            let advance_without_token = |prefix: &Prefix| Prefix {
                blank_log_prob: prefix.get_total_log_prob() + frame[BLANK],
                non_blank_log_prob: prefix.non_blank_log_prob + frame[prefix.key.1],
                biasing_state: prefix.biasing_state.clone(),
                ..*prefix
            };
            let mut next: IndexMap<_, _> =
                beam.iter().map(|prefix| (prefix.key, advance_without_token(prefix))).collect();
            for prefix in &beam {
                let (prefix_index, total_log_prob) =
                    (prefix_tree.insert_full(prefix.key).0, prefix.get_total_log_prob());
                for &token in &tokens {
                    let extended = next.entry((prefix_index, token)).or_insert_with(|| {
                        let (biasing_state, bias) = scorer.score_token(&prefix.biasing_state, token);
                        Prefix {
                            key: (prefix_index, token),
                            blank_log_prob: f32::NEG_INFINITY,
                            non_blank_log_prob: f32::NEG_INFINITY,
                            biasing_state,
                            biasing_score: prefix.biasing_score + bias,
                        }
                    });
                    let predecessor_log_prob =
                        if prefix.key.1 == token { prefix.blank_log_prob } else { total_log_prob };
                    extended.non_blank_log_prob =
                        log_add(extended.non_blank_log_prob, predecessor_log_prob + frame[token]);
                }
            }
            let scores: Vec<_> =
                next.values().map(|prefix| prefix.get_total_log_prob() + prefix.biasing_score).collect();
            let mut next: Vec<_> = next.into_values().map(Some).collect();
            beam = top_k_indices(&scores, beam_width).into_iter().filter_map(|index| next[index].take()).collect();
        }
        let get_final_score = |prefix: &Prefix| {
            prefix.get_total_log_prob() + prefix.biasing_score + scorer.score_end(&prefix.biasing_state)
        };
        let best = beam.iter().max_by(|a, b| get_final_score(a).total_cmp(&get_final_score(b))).map(|best| best.key);
        let ancestors = std::iter::successors(best, |&(parent_index, _)| Some(prefix_tree[parent_index]));
        let mut tokens: Vec<_> = ancestors.map(|(_, token)| token).take_while(|&token| token != BLANK).collect();
        tokens.reverse();
        tokens
    }

    /// Forced alignment: returns each token's frames on the best path that collapses to `tokens`, or
    /// `None` if there is no such path.
    pub fn align_tokens(&self, tokens: &[usize]) -> Option<Vec<Range<usize>>> {
        // Odd states are the tokens, and even states the blanks around them.
        let state_count = 2 * tokens.len() + 1;
        let get_token = |state: usize| if state % 2 == 1 { tokens[state / 2] } else { BLANK };
        let mut scores = vec![f32::NEG_INFINITY; state_count];
        scores[0] = 0.0;
        let mut backpointers = Vec::new();
        for frame in self.iter_frames() {
            let find_best_transition = |state: usize| {
                let can_skip_blank = state >= 3 && get_token(state) != get_token(state - 2);
                let steps = 0..=if can_skip_blank { 2 } else { state.min(1) };
                let step = steps.max_by(|a, b| scores[state - a].total_cmp(&scores[state - b])).unwrap_or(0);
                (scores[state - step] + frame[get_token(state)], step as u8)
            };
            let (next, steps): (Vec<_>, Vec<_>) = (0..state_count).map(find_best_transition).unzip();
            scores = next;
            backpointers.push(steps);
        }
        let final_states = (state_count.saturating_sub(2)..state_count).filter(|&state| scores[state].is_finite());
        let mut state = final_states.max_by(|&a, &b| scores[a].total_cmp(&scores[b]))?;
        let mut spans = vec![0..0; tokens.len()];
        for (frame, steps) in backpointers.iter().enumerate().rev() {
            if state % 2 == 1 {
                spans[state / 2] = frame..spans[state / 2].end.max(frame + 1);
            }
            state -= usize::from(steps[state]);
        }
        Some(spans)
    }
}
