//! The token lists of Auto-AVSR and of the corpora that use its tools.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::tokens::WORD_START;

/// Reads lines of `token id`, and returns the tokens after `<unk>`, which have the ids from 2 on.
pub fn read_token_list(path: &Path) -> Result<Vec<String>> {
    let parse = || {
        let (text, mut tokens) = (crate::files::read_text(path)?, Vec::new());
        for line in text.split(['\n', '\r']).map(str::trim_ascii).filter(|line| !line.is_empty()) {
            let (token, id) = line
                .rsplit_once([' ', '\t'])
                .with_context(|| format!("expected a token, a space and its id, got \"{line}\""))?;
            tokens.push(token.trim_ascii_end());
            ensure!(id.parse() == Ok(tokens.len()), "expected id {}, got \"{line}\"", tokens.len());
        }
        let has_unknown = tokens.first().is_some_and(|first| first.eq_ignore_ascii_case("<unk>"));
        ensure!(has_unknown, "the list does not begin with \"<unk> 1\"");
        Ok(normalise_tokens(&tokens[1..]))
    };
    parse().with_context(|| format!("invalid token list {}", path.display()))
}

/// Converts published `tokens` to distinct, printable vocabulary entries with the same ids. A token is in lower case
/// unless the list also has that form. An unprintable one becomes a word boundary without text.
pub fn normalise_tokens(tokens: &[&str]) -> Vec<String> {
    let mut taken: HashSet<_> = tokens.iter().map(|&token| token.to_owned()).collect();
    let normalise_token = |&token: &&str| {
        if token == "<space>" || token.contains(|character: char| character.is_control() || character.is_whitespace()) {
            let mut boundary = WORD_START.to_string();
            while !taken.insert(boundary.clone()) {
                boundary.push(WORD_START);
            }
            return boundary;
        }
        Some(token.to_lowercase()).filter(|lower_case| taken.insert(lower_case.clone())).unwrap_or(token.to_owned())
    };
    // `<space>` has priority for the single marker, because the tokenizer encodes word starts with it.
    let mut order: Vec<_> = (0..tokens.len()).collect();
    order.sort_by_key(|&index| tokens[index] != "<space>");
    let mut entries: Vec<_> =
        order.iter().zip(order.iter().map(|&index| &tokens[index]).map(normalise_token)).collect();
    entries.sort();
    entries.into_iter().map(|(_, entry)| entry).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn entries_are_distinct_and_printable() {
        assert_eq!(
            super::normalise_tokens(&["\u{13}", "A", "a", "Ñ", "<space>", "\u{3000}", "好"]),
            ["▁▁", "A", "a", "ñ", "▁", "▁▁▁", "好"]
        );
    }
}
