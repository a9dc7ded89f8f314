//! Joint CTC/attention beam search (Watanabe et al., 2017): the attention decoder proposes the next
//! tokens, and the CTC prefix score rescores them.

use super::biasing::{BiasingScorer, BiasingState};
use super::math::{log_add, top_k_indices};
use super::{BLANK, DecodingConfig, Emissions};

/// An autoregressive decoder that holds the state of a batch of sequences.
pub trait AttentionDecoder {
    /// Appends one token to each sequence, and returns `[sequences, tokens]` log-probabilities of the next.
    fn score_next_tokens(&mut self, last_tokens: &[i64]) -> Vec<f32>;
    /// Continues with the sequences at `indices`, in that order. An index may repeat.
    fn select_sequences(&mut self, indices: &[i64]);
}

/// CTC rescores the attention decoder's top `beam_width * PRE_BEAM_RATIO` tokens.
const PRE_BEAM_RATIO: f32 = 1.5;
/// Terms this many nats below the largest are left out of a prefix score.
const PREFIX_TERM_THRESHOLD: f32 = 20.0;

/// A token sequence, without the start and end tokens, and its joint score.
#[derive(Clone)]
pub struct Hypothesis {
    pub tokens: Vec<usize>,
    /// The attention decoder's probability for each token.
    pub confidences: Vec<f32>,
    pub score: f32,
    biasing_state: BiasingState,
    ctc: CtcPrefixState,
}

/// The CTC forward variables of a token sequence, indexed by the number of frames consumed.
#[derive(Clone)]
struct CtcPrefixState {
    blank_log_probs: Vec<f32>,
    total_log_probs: Vec<f32>,
    /// The total log-probability of all sequences with this prefix.
    prefix_log_prob: f32,
}

impl Hypothesis {
    /// Returns the forward variables that `token` can follow: a repeated token requires a blank between.
    fn get_predecessor_log_probs(&self, token: usize) -> &[f32] {
        if self.tokens.last() == Some(&token) { &self.ctc.blank_log_probs } else { &self.ctc.total_log_probs }
    }
}

/// CTC log-probabilities, transposed to `[tokens, frame_count]`.
struct CtcPrefixScorer {
    values: Vec<f32>,
    frame_count: usize,
}

impl CtcPrefixScorer {
    fn get_token_log_probs(&self, token: usize) -> &[f32] {
        &self.values[token * self.frame_count..][..self.frame_count]
    }

    fn score_prefix(&self, predecessor_log_probs: &[f32], token: usize) -> f32 {
        let iter_terms = || {
            predecessor_log_probs
                .iter()
                .zip(self.get_token_log_probs(token))
                .map(|(predecessor, emission)| predecessor + emission)
        };
        let best = iter_terms().fold(f32::NEG_INFINITY, f32::max);
        best + iter_terms()
            .filter(|&term| term > best - PREFIX_TERM_THRESHOLD)
            .map(|term| (term - best).exp())
            .sum::<f32>()
            .ln()
    }

    fn extend_prefix(&self, predecessor_log_probs: &[f32], token: usize) -> CtcPrefixState {
        let create_log_zeros = || vec![f32::NEG_INFINITY; self.frame_count + 1];
        let (mut blank_log_probs, mut total_log_probs, mut non_blank_log_prob) =
            (create_log_zeros(), create_log_zeros(), f32::NEG_INFINITY);
        for (frame, (emission, blank)) in
            self.get_token_log_probs(token).iter().zip(self.get_token_log_probs(BLANK)).enumerate()
        {
            non_blank_log_prob = log_add(non_blank_log_prob, predecessor_log_probs[frame]) + emission;
            blank_log_probs[frame + 1] = total_log_probs[frame] + blank;
            total_log_probs[frame + 1] = log_add(non_blank_log_prob, blank_log_probs[frame + 1]);
        }
        CtcPrefixState {
            blank_log_probs,
            total_log_probs,
            prefix_log_prob: self.score_prefix(predecessor_log_probs, token),
        }
    }
}

/// Returns the `n_best` hypotheses, best first. The highest token id is the start and end token.
#[tracing::instrument(name = "joint_beam", level = "debug", skip_all)]
pub fn search_joint(
    mut decoder: impl AttentionDecoder,
    emissions: &Emissions,
    config: &DecodingConfig,
    scorer: &BiasingScorer,
    n_best: usize,
) -> Vec<Hypothesis> {
    let (frame_count, end_token) = (emissions.iter_frames().len(), emissions.token_count - 1);
    let prefix_scorer = CtcPrefixScorer {
        values: (0..emissions.token_count)
            .flat_map(|token| emissions.iter_frames().map(move |frame| frame[token]))
            .collect(),
        frame_count,
    };
    let blank_sums = prefix_scorer
        .get_token_log_probs(BLANK)
        .iter()
        .scan(0.0, |sum, blank| Some(*sum + blank).inspect(|&next| *sum = next));
    let blank_sums: Vec<_> = std::iter::once(0.0).chain(blank_sums).collect();
    let initial_state =
        CtcPrefixState { blank_log_probs: blank_sums.clone(), total_log_probs: blank_sums, prefix_log_prob: 0.0 };
    let mut active = vec![Hypothesis {
        tokens: vec![],
        confidences: vec![],
        score: 0.0,
        biasing_state: BiasingState::default(),
        ctc: initial_state,
    }];
    let mut finished: Vec<Hypothesis> = Vec::new();

    for length in 1..=frame_count {
        let last_tokens: Vec<_> =
            active.iter().map(|hypothesis| hypothesis.tokens.last().copied().unwrap_or(end_token) as i64).collect();
        let decoder_log_probs = decoder.score_next_tokens(&last_tokens);
        let mut candidates = Vec::new();
        for (parent, (hypothesis, log_probs)) in
            active.iter().zip(decoder_log_probs.chunks_exact(emissions.token_count)).enumerate()
        {
            let proposals = top_k_indices(log_probs, (config.beam_width as f32 * PRE_BEAM_RATIO) as usize);
            for token in proposals.into_iter().filter(|&token| token != BLANK && token != end_token).chain([end_token])
            {
                let prefix_log_prob = if token == end_token {
                    hypothesis.ctc.total_log_probs[frame_count]
                } else {
                    prefix_scorer.score_prefix(hypothesis.get_predecessor_log_probs(token), token)
                };
                let (biasing_state, bias) = scorer.score_token(&hypothesis.biasing_state, token);
                let step_score = (1.0 - config.ctc_weight) * log_probs[token]
                    + config.ctc_weight * (prefix_log_prob - hypothesis.ctc.prefix_log_prob);
                candidates.extend(
                    step_score.is_finite().then(|| {
                        (hypothesis.score + step_score + bias, parent, token, log_probs[token], biasing_state)
                    }),
                );
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut next, mut parents) = (Vec::new(), Vec::new());
        for (score, parent, token, log_prob, biasing_state) in candidates.into_iter().take(config.beam_width) {
            let mut hypothesis = Hypothesis { score, biasing_state, ..active[parent].clone() };
            if token != end_token {
                hypothesis.ctc = prefix_scorer.extend_prefix(hypothesis.get_predecessor_log_probs(token), token);
                hypothesis.tokens.push(token);
                hypothesis.confidences.push(log_prob.exp());
            }
            if token == end_token || length == frame_count {
                finished.push(hypothesis);
            } else {
                next.push(hypothesis);
                parents.push(parent as i64);
            }
        }
        finished.sort_by(|a, b| b.score.total_cmp(&a.score));
        finished.truncate(n_best);
        // Apart from small biasing bonuses, scores only decrease, so hypotheses below `min_score` are pruned.
        let min_score = finished.get(n_best - 1).map_or(f32::NEG_INFINITY, |hypothesis| hypothesis.score);
        let survivor_count = next.partition_point(|hypothesis| hypothesis.score > min_score);
        if survivor_count == 0 {
            break;
        }
        next.truncate(survivor_count);
        decoder.select_sequences(&parents[..survivor_count]);
        active = next;
    }
    finished
}
