//! Chooses cue breaks and line breaks in continuous speech.

use std::time::Duration;

use super::limits::{LINE_COLUMNS, MAX_LINES};
use crate::tokenizer::text::{join_words, normalise_word};
use crate::types::{Modality, Word};

/// A pause this long has the same break cost as a conjunction.
const PHRASE_PAUSE: Duration = Duration::from_millis(300);
/// Exceeds the cost of any break that leaves no orphan word.
const ORPHAN_COST: f32 = 20.0;
/// English only. Other languages are broken at punctuation and pauses, and not after a short word.
#[rustfmt::skip]
const CONJUNCTIONS: [&str; 21] = [
    "and", "but", "or", "so", "because", "if", "when", "while", "where", "which", "who", "that", "although", "though",
    "unless", "until", "since", "as", "than", "how", "what",
];
#[rustfmt::skip]
const PREPOSITIONS: [&str; 17] = [
    "to", "of", "in", "on", "at", "for", "with", "from", "by", "about", "into", "through", "after", "before", "between",
    "without", "during",
];
const DETERMINERS: [&str; 12] =
    ["a", "an", "the", "my", "our", "your", "their", "his", "its", "these", "those", "very"];

/// Joins `words` into lines separated by newlines. Wrapping is greedy, so later words never change earlier lines.
pub fn wrap_words<'a>(words: impl IntoIterator<Item = &'a Word>) -> String {
    textwrap::fill(&join_words(words.into_iter().map(|word| word.text.as_str())), LINE_COLUMNS)
}

fn ends_clause(word: &Word) -> bool {
    word.ends_sentence || word.text.ends_with([',', ';', ':'])
}

fn count_columns(words: &[Word]) -> usize {
    textwrap::core::display_width(&join_words(words.iter().map(|word| word.text.as_str())))
}

/// The cost of a break between two words, from 0 after punctuation to 6.
fn get_break_cost(before: &Word, after: &Word) -> f32 {
    let [last, next] = [before, after].map(|word| normalise_word(&word.text));
    let is_in = |list: &[&str], word: &String| list.contains(&word.as_str());
    if ends_clause(before) {
        0.0
    } else if [&DETERMINERS[..], &PREPOSITIONS, &CONJUNCTIONS].iter().any(|list| is_in(list, &last))
        || before.text.ends_with('.')
    {
        6.0
    } else if is_in(&CONJUNCTIONS, &next) || after.start >= before.end + PHRASE_PAUSE {
        1.5
    } else if is_in(&PREPOSITIONS, &next) {
        2.5
    } else if last.chars().count() <= 2 {
        5.0
    } else {
        4.0
    }
}

fn find_min_cost_index(indices: impl Iterator<Item = usize>, get_cost: impl Fn(usize) -> f32) -> Option<usize> {
    indices.map(|index| (index, get_cost(index))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
}

/// Returns how many of `words`, whose last overflows a cue, stay in that cue. At least `committed_count`
/// stay, and the remainder must satisfy `fits`.
pub(super) fn choose_cue_break(words: &[Word], committed_count: usize, fits: impl Fn(&[Word]) -> bool) -> usize {
    let get_cost = |count: usize| {
        let (kept, moved) = words.split_at(count);
        let unused = 1.0 - count_columns(kept) as f32 / (LINE_COLUMNS * MAX_LINES) as f32;
        // The sentence may end after any word, so a cue does not start with only one.
        let is_orphan = count == committed_count + 1 || moved.len() == 1 && !ends_clause(&kept[count - 1]);
        let is_last_orphan = moved.len() == 1 && moved[0].ends_sentence;
        let is_short_tail = moved[moved.len() - 1].ends_sentence && count_columns(moved) < LINE_COLUMNS / 2;
        get_break_cost(&kept[count - 1], &moved[0])
            + 7.0 * unused * unused
            + if is_orphan || is_last_orphan {
                ORPHAN_COST
            } else if is_short_tail {
                2.0
            } else {
                0.0
            }
    };
    let counts = (committed_count.max(1)..words.len()).filter(|&count| fits(&words[count..]));
    find_min_cost_index(counts, get_cost).unwrap_or(words.len() - 1)
}

/// Returns how many of an open cue's unsent `words` to emit at a deadline, or `None` if every choice
/// might leave an orphan word.
pub(super) fn choose_partial_cue_break(words: &[Word]) -> Option<usize> {
    let get_cost = |count: usize| get_break_cost(&words[count - 1], &words[count]) + (words.len() - count) as f32;
    find_min_cost_index(3..words.len(), get_cost)
}

/// A whole cue's lines, joined by newlines. Speech from audio is broken at a clause, into lines of
/// similar length.
pub fn format_cue(words: &[Word]) -> String {
    let is_two_lines =
        words.first().is_some_and(|word| word.modality == Modality::Audio) && count_columns(words) > LINE_COLUMNS;
    let get_columns = |count| <[_; 2]>::from(words.split_at(count)).map(count_columns);
    let get_cost = |count: usize| {
        let [first, second] = get_columns(count);
        let is_orphan = count == 1 || count + 1 == words.len();
        get_break_cost(&words[count - 1], &words[count])
            + 0.12 * first.abs_diff(second) as f32
            + if is_orphan { ORPHAN_COST } else { 0.0 }
    };
    let counts = (1..words.len())
        .filter(|&count| is_two_lines && get_columns(count).iter().all(|&columns| columns <= LINE_COLUMNS));
    find_min_cost_index(counts, get_cost).map_or_else(
        || wrap_words(words),
        |count| format!("{}\n{}", wrap_words(&words[..count]), wrap_words(&words[count..])),
    )
}
