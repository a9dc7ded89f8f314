//! N-gram language models in the ARPA text format. Letter case is ignored.

use std::collections::HashMap;
use std::f32::consts::LN_10;

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const MAX_ORDER: usize = 6;
/// The log-probability of an out-of-vocabulary word if the model has no `<unk>` entry.
const DEFAULT_UNKNOWN_LOG_PROB: f32 = -16.0;

/// The n-gram history: hashes of the last word, the last two words, and so on up to `order - 1` words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NgramState([u64; MAX_ORDER - 1]);

/// A back-off n-gram language model. All log-probabilities are natural logarithms.
pub struct LanguageModel {
    order: usize,
    /// Maps the hash of an n-gram to its log-probability and back-off weight.
    ngrams: HashMap<u64, (f32, f32)>,
    /// Maps the hash of a word prefix to the highest unigram log-probability of a word with that prefix.
    prefix_log_probs: HashMap<u64, f32>,
    unknown_log_prob: f32,
    /// The unigram entropy, in nats.
    pub(super) entropy: f32,
}

fn extend_hash(hash: u64, word: &str) -> u64 {
    xxh3_64_with_seed(word.as_bytes(), hash)
}

impl LanguageModel {
    /// Parses the contents of an ARPA file.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut model = Self {
            order: 0,
            ngrams: HashMap::new(),
            prefix_log_probs: HashMap::new(),
            unknown_log_prob: DEFAULT_UNKNOWN_LOG_PROB,
            entropy: 0.0,
        };
        let mut lines = text.split(['\n', '\r']).map(|line| line.trim().to_lowercase()).filter(|line| !line.is_empty());
        ensure!(lines.any(|line| line == "\\data\\"), "not an ARPA file: the \\data\\ line is missing");
        for line in lines {
            if line == "\\end\\" {
                ensure!(!model.prefix_log_probs.is_empty(), "the \\1-grams: section has no words");
                model.unknown_log_prob =
                    model.ngrams.get(&extend_hash(0, "<unk>")).map_or(DEFAULT_UNKNOWN_LOG_PROB, |entry| entry.0);
                return Ok(model);
            } else if let Some(order) = line.strip_prefix('\\').and_then(|rest| rest.strip_suffix("-grams:")) {
                model.order += 1;
                ensure!(
                    order.parse() == Ok(model.order),
                    "expected the \\{}-grams: section, got \\{order}-grams:",
                    model.order
                );
                ensure!(model.order <= MAX_ORDER, "the n-gram order must be in 1..={MAX_ORDER}, got {order}");
            } else if model.order > 0 {
                model.add_ngram(&line).with_context(|| format!("invalid line \"{line}\""))?;
            }
        }
        bail!("the file is truncated: the \\end\\ line is missing")
    }

    fn add_ngram(&mut self, line: &str) -> Result<()> {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let describe_syntax =
            || format!("expected a log-probability, {} words and an optional back-off weight", self.order);
        ensure!((self.order + 1..=self.order + 2).contains(&fields.len()), describe_syntax());
        // Toolkits write -99 or -inf for a probability of zero.
        let parse_log10 = |field: &&str| {
            field.parse::<f32>().ok().filter(|number| *number <= 99.0).map(|number| number.max(-99.0) * LN_10)
        };
        let log_prob = parse_log10(&fields[0]).filter(|&value| value <= 0.0).with_context(describe_syntax)?;
        let back_off = fields.get(self.order + 1).map_or(Some(0.0), parse_log10).with_context(describe_syntax)?;
        let key = fields[1..=self.order].iter().fold(0, |hash, word| extend_hash(hash, word));
        let entry = self.ngrams.entry(key).or_insert((log_prob, back_off));
        *entry = if entry.0 < log_prob { (log_prob, back_off) } else { *entry };
        if self.order == 1 && !fields[1].starts_with('<') {
            self.entropy -= log_prob.exp() * log_prob;
            for (offset, character) in fields[1].char_indices() {
                let best = self
                    .prefix_log_probs
                    .entry(extend_hash(0, &fields[1][..offset + character.len_utf8()]))
                    .or_insert(log_prob);
                *best = best.max(log_prob);
            }
        }
        Ok(())
    }

    /// Returns the log-probability of `word` given `history`, and appends `word` to `history`. An empty
    /// `history` is the start of a sentence.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn score_word(&self, history: &mut NgramState, word: &str) -> f32 {
        if *history == NgramState::default() {
            history.0[0] = extend_hash(0, "<s>");
        }
        let word = if self.ngrams.contains_key(&extend_hash(0, word)) { word } else { "<unk>" };
        let previous = *history;
        let iter_contexts =
            || std::iter::once(0).chain(previous.0.into_iter().take(self.order - 1).take_while(|&hash| hash != 0));
        // From the empty context to the longest: an explicit n-gram overrides the backed-off estimate.
        let log_prob = iter_contexts().fold(self.unknown_log_prob, |lower_order, context| {
            match self.ngrams.get(&extend_hash(context, word)) {
                Some(entry) => entry.0,
                None => lower_order + self.ngrams.get(&context).map_or(0.0, |entry| entry.1),
            }
        });
        *history = NgramState::default();
        history
            .0
            .iter_mut()
            .zip(iter_contexts())
            .take(self.order - 1)
            .for_each(|(hash, context)| *hash = extend_hash(context, word));
        log_prob
    }

    /// Returns the highest unigram log-probability of a word that begins with `prefix`.
    pub(super) fn get_lookahead_log_prob(&self, prefix: &str) -> f32 {
        self.prefix_log_probs.get(&extend_hash(0, prefix)).copied().unwrap_or(self.unknown_log_prob)
    }
}
