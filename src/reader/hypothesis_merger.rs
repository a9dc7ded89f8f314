//! Merges the hypotheses of overlapping windows, so that each word is committed once.

use std::time::Duration;

use crate::tokenizer::text::normalise_word;
use crate::types::Word;

/// The maximum shift of a word's midpoint between two hypotheses.
const MAX_DRIFT: Duration = Duration::from_millis(300);
/// A word that started this long before `stable_until` is committed even if it ends later.
const MAX_WORD_DURATION: Duration = Duration::from_millis(1200);
const MIN_WORD_DURATION: Duration = Duration::from_millis(20);

pub struct HypothesisMerger {
    /// A lower bound on the start time of every word that is not committed yet.
    committed_until: Duration,
    /// The last committed word, with the timestamps of its hypothesis.
    last_committed: Option<Word>,
}

fn get_midpoint(word: &Word) -> Duration {
    (word.start + word.end) / 2
}

impl HypothesisMerger {
    pub fn new(start: Duration) -> Self {
        Self { committed_until: start, last_committed: None }
    }

    pub fn get_committed_until(&self) -> Duration {
        self.committed_until
    }

    /// Commits and returns the new `words` of a window that end by `stable_until`. The next window must cover
    /// the remaining ones.
    pub fn merge_hypothesis(&mut self, words: &[Word], stable_until: Duration) -> Vec<Word> {
        // Timestamps shift between hypotheses, so `last_committed` is a more reliable anchor than
        // `committed_until`.
        let anchor = self.last_committed.as_ref().and_then(|last| {
            let last_text = normalise_word(&last.text);
            let get_drift = |index: &usize| get_midpoint(&words[*index]).abs_diff(get_midpoint(last));
            (0..words.len())
                .filter(|index| normalise_word(&words[*index].text) == last_text && get_drift(index) <= MAX_DRIFT)
                .min_by_key(get_drift)
        });
        let first_new = match anchor {
            Some(anchor) => (anchor + 1).max(words.partition_point(|word| word.end + MAX_DRIFT < self.committed_until)),
            None => words.partition_point(|word| get_midpoint(word) < self.committed_until),
        };
        let mut committed = Vec::new();
        for word in &words[first_new..] {
            if word.end > stable_until && word.start + MAX_WORD_DURATION > stable_until {
                self.committed_until = self.committed_until.max(word.start.min(stable_until));
                return committed;
            }
            let start = word.start.max(self.committed_until);
            self.committed_until = word.end.max(start + MIN_WORD_DURATION);
            committed.push(Word { start, end: self.committed_until, ..word.clone() });
            self.last_committed = Some(word.clone());
        }
        self.committed_until = self.committed_until.max(stable_until);
        committed
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use rand_pcg::Pcg64;

    use super::*;

    /// Each hypothesis has shifted timestamps, and substitutions at the window's edges.
    #[test]
    fn every_word_is_committed_exactly_once_at_any_hop() {
        let milliseconds = Duration::from_millis;
        for (seed, hop) in (0..60).zip([240, 480, 2400].into_iter().cycle()) {
            let mut rng = Pcg64::new(seed, 0);
            let mut time = 100;
            let mut sample_word = |_| {
                let start = time + if rng.random_bool(0.15) { rng.random_range(0..900) } else { 0 };
                time = start + rng.random_range(160..500);
                (["no", "yes", "maybe"][rng.random_range(0..3)], start, time)
            };
            let reference: Vec<_> = (0..80).map(&mut sample_word).collect();
            let (mut merger, mut committed) = (HypothesisMerger::new(Duration::ZERO), Vec::new());
            for end in (1..).map(|index| 400 + index * hop).take_while(|end| *end < time + 1000 + hop) {
                let (window_start, shift) =
                    ((merger.get_committed_until().as_millis() as u64).saturating_sub(1000), rng.random_range(0..=60));
                let recognise_word = |&(text, start, word_end): &(&str, u64, u64)| Word {
                    text: if start < window_start || word_end > end { "garbled" } else { text }.into(),
                    start: milliseconds(start.max(window_start) + shift),
                    end: milliseconds(word_end.min(end) + shift),
                    ..Default::default()
                };
                let words: Vec<_> =
                    reference.iter().filter(|word| word.2 > window_start && word.1 < end).map(recognise_word).collect();
                committed.extend(merger.merge_hypothesis(&words, milliseconds(end - 400)));
            }
            assert_eq!(
                committed.iter().map(|word| &*word.text).collect::<Vec<_>>(),
                reference.iter().map(|word| word.0).collect::<Vec<_>>()
            );
            assert!(committed.is_sorted_by(|a, b| a.end <= b.start));
        }
    }
}
