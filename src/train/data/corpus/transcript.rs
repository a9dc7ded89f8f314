//! Transcript normalisation and `.align` file parsing.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::files;
use crate::tokenizer::text::{fold_case, is_unspaced, split_unspaced};

/// The time base of an `.align` file.
const ALIGN_TICKS_PER_SECOND: f32 = 25_000.0;
const SILENCE_LABELS: [&str; 2] = ["sil", "sp"];

/// Words, and their time ranges in seconds.
pub type Timings = (Vec<String>, Vec<Range<f32>>);

/// Splits `text` into case-folded words without leading or trailing punctuation.
pub fn split_words(text: &str) -> Vec<String> {
    let is_punctuation = |character: char| character.is_ascii_punctuation() || "‘“”«»„¿¡".contains(character);
    let text = text.replace('’', "'").replace(['…', '—', '–'], " ").replace("...", " ").replace("--", " ");
    // In scripts without spaces, punctuation also separates words.
    let parts = text.split(|character: char| {
        character.is_whitespace() || "。，、？！；：（）《》〈〉「」『』【】".contains(character)
    });
    let trimmed = parts.flat_map(|part| {
        let is_unspaced = split_unspaced(part).into_iter().any(is_unspaced);
        part.split(move |character| is_unspaced && is_punctuation(character))
            .map(|word| word.trim_matches(is_punctuation))
    });
    trimmed.filter(|word| !word.is_empty()).map(fold_case).collect()
}

/// Loads an `.align` file, omitting silence labels.
pub fn load_alignment(path: &Path) -> Result<Timings> {
    let (mut words, mut spans) = (Vec::new(), Vec::<Range<f32>>::new());
    let text = files::read_text(path)?;
    ensure!(!text.trim().is_empty(), "{} is empty: a clip without speech has one line with \"sil\"", path.display());
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let format_location = || format!("{}, line {}", path.display(), index + 1);
        let parse_seconds = |field: &str| field.parse::<u32>().map(|ticks| ticks as f32 / ALIGN_TICKS_PER_SECOND);
        let fields: Vec<_> = line.split_whitespace().collect();
        let (span, word) =
            match (&fields[..], fields.iter().take(2).map(|field| parse_seconds(field)).collect::<Vec<_>>().as_slice())
            {
                ([], _) => continue,
                (&[_, _, word], &[Ok(start), Ok(end)]) => (start..end, word),
                _ => bail!(
                    "{}: expected \"start end word\", with integer times in 1/25000 s, got \"{line}\"",
                    format_location()
                ),
            };
        if span.end < span.start || spans.last().is_some_and(|previous| span.start < previous.start) {
            bail!("{}: times must not decrease, got \"{line}\"", format_location());
        }
        let word = split_words(word).concat();
        if !word.is_empty() && !SILENCE_LABELS.contains(&word.as_str()) {
            words.push(word);
            spans.push(span);
        }
    }
    Ok((words, spans))
}

#[cfg(test)]
mod tests {
    #[test]
    fn composed_and_decomposed_accents_are_equivalent() {
        assert_eq!(super::split_words("U\u{308}ber, Über!"), ["über"; 2]);
    }
}
