//! Vocabularies, and conversion between words and tokens.

mod subword;
pub mod text;
#[cfg(feature = "train")]
pub(crate) mod token_list;
mod tokens;

pub use subword::{SubwordVocabulary, detect_script};
pub use tokens::{MAX_TOKEN_BYTES, TokenText, TokenType, Tokenizer, WORD_START};
