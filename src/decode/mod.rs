//! The settings of the searches that turn a network's per-frame log-probabilities into token sequences.

// A lip model's token ids are `BLANK`, `UNKNOWN`, then the vocabulary. Training aligns a word's
// token with all frames of the word, so the best CTC path also gives the word's timestamps.

mod arpa;
mod biasing;
mod config;
mod ctc;
mod grammar;
mod guided;
mod joint;
mod math;
mod transducer;
mod verification;
mod viterbi;

pub use arpa::LanguageModel;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use arpa::NgramState;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use biasing::BiasingScorer;
pub use biasing::{BiasingConfig, DEFAULT_HOTWORD_BONUS, DEFAULT_LANGUAGE_WEIGHT};
pub use config::{DecodingConfig, SearchMethod};
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use ctc::Emissions;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use grammar::Grammar;
pub(crate) use grammar::{list_grammar_words, matches_grammar};
pub(crate) use guided::TokenAutomaton;
pub(crate) use joint::AttentionDecoder;
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use joint::search_joint;
pub(crate) use transducer::{TimedToken, Transducer, get_biased_probability, search_transducer};
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use verification::{PeakScores, UtteranceVerifier, VerificationMode, WordEvidence};
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) use viterbi::{DecodedToken, ViterbiDecoder};

/// The id of the blank token, in every model.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) const BLANK: usize = 0;
/// A lip model's token id for out-of-vocabulary speech.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) const UNKNOWN: usize = 1;
/// The token id of a lip model's first vocabulary entry.
#[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
pub(crate) const FIRST_TEXT_TOKEN: usize = 2;
