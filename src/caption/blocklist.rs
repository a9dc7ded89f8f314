//! Matches words against the blocklist.

use std::collections::HashSet;

use crate::tokenizer::text::{fold_case, is_unspaced, split_unspaced, split_word_list, trim_punctuation};

/// Words that are removed from every output.
#[derive(Clone, Default)]
pub struct Blocklist(HashSet<String>);

/// `word` in lower case, with one kind of apostrophe, and without the punctuation around it.
fn normalise_entry(word: &str) -> String {
    let letters = Some(trim_punctuation(word)).filter(|letters| !letters.is_empty());
    fold_case(letters.unwrap_or(word)).replace('’', "'")
}

impl Blocklist {
    /// Parses words separated by commas or spaces.
    pub fn parse(list: &str) -> Self {
        let words = split_word_list(list);
        // Without spaces a word may be recognised a character at a time, so each character is blocked too.
        let characters = words.clone().flat_map(split_unspaced).filter(|token| is_unspaced(token));
        Self(words.chain(characters).map(normalise_entry).collect())
    }

    /// Whether `word` is on the list, whatever its capitals and punctuation, or has such a word as a
    /// part: "damn" blocks "Damn,", "damn's" and "god-damn", but "don" does not block "don't".
    pub fn contains(&self, word: &str) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let word = normalise_entry(word);
        let joined = word.replace("n't", "nt");
        let mut parts = joined.split(|character: char| !character.is_alphanumeric());
        self.0.contains(&word)
            || word.strip_suffix("'s").is_some_and(|stem| self.0.contains(stem))
            || parts.any(|part| self.0.contains(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capitals_punctuation_and_compounds_do_not_hide_a_word() {
        let blocklist = Blocklist::parse("Damn!, don imbécile O’Neil");
        for word in ["damn", "DAMN.", "¡Damn!", "damn's", "god-damn,", "l'imbe\u{301}cile?", "O'Neil's", "well...damn"]
        {
            assert!(blocklist.contains(word), "{word}");
        }
        for word in ["damnation", "don't", "Neil", "."] {
            assert!(!blocklist.contains(word), "{word}");
        }
    }
}
