//! Per-speaker token priors: the ratio of a speaker's token frequency to the corpus-wide frequency.
//!
//! The loss adds the log ratios to the logits (logit adjustment), which explains away speaker identity. Otherwise
//! the network learns to predict a speaker's frequent words from appearance.

use std::collections::HashMap;

use crate::decode::FIRST_TEXT_TOKEN;

/// The pseudo-count of tokens added to each speaker, distributed by the corpus-wide frequencies.
const SMOOTHING: f32 = 30.0;

pub struct SpeakerTokenPrior {
    speaker_counts: Vec<HashMap<usize, f32>>,
    global_counts: HashMap<usize, f32>,
}

impl SpeakerTokenPrior {
    /// `speakers` yields each speaker's token ids.
    pub fn new(speakers: impl Iterator<Item = impl Iterator<Item = usize>>) -> Self {
        let mut global_counts = HashMap::new();
        let count_tokens = |tokens: _| {
            let mut token_counts = HashMap::new();
            for token in Iterator::filter(tokens, |&token| token >= FIRST_TEXT_TOKEN) {
                [&mut token_counts, &mut global_counts]
                    .into_iter()
                    .for_each(|counts| *counts.entry(token).or_default() += 1.0);
            }
            token_counts
        };
        Self { speaker_counts: speakers.map(count_tokens).collect(), global_counts }
    }

    /// Returns the log frequency ratio of `speaker` for each token id below `output_count`.
    pub fn compute_log_ratios(&self, speaker: usize, output_count: usize) -> Vec<f32> {
        let token_counts = &self.speaker_counts[speaker];
        let [speaker_total, global_total] = [token_counts, &self.global_counts]
            .map(|counts| counts.values().map(|&count| f64::from(count)).sum::<f64>() as f32);
        let compute_ratio = |token| {
            let global_frequency = self.global_counts.get(&token)? / global_total;
            Some(
                (token_counts.get(&token).unwrap_or(&0.0) / global_frequency + SMOOTHING) / (speaker_total + SMOOTHING),
            )
        };
        (0..output_count).map(|token| compute_ratio(token).map_or(0.0, f32::ln)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_ratios_are_nonzero_only_for_speaker_specific_frequencies() {
        let create_prior =
            |speakers: &[Vec<usize>]| SpeakerTokenPrior::new(speakers.iter().map(|tokens| tokens.iter().copied()));
        let [blank, unknown, frequent, unused_by_speaker, unused_globally] =
            create_prior(&[vec![2; 60], [1, 2, 3].repeat(600)]).compute_log_ratios(0, 5)[..]
        else {
            unreachable!()
        };
        assert!(
            frequent > 0.4
                && (unused_by_speaker - (1f32 / 3.0).ln()).abs() < 1e-6
                && [blank, unknown, unused_globally] == [0.0; 3]
        );
        assert!(create_prior(&[vec![2, 2, 2, 3]]).compute_log_ratios(0, 4).iter().all(|bias| bias.abs() < 1e-6));
    }
}
