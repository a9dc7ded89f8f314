//! Extends a grammar until it accepts the sentences of a corpus.

use indexmap::IndexSet;

/// A corpus that needs more additional patterns than this is treated as unconstrained speech.
const MAX_PATTERNS: usize = 40;

struct Pattern<'a> {
    slots: Vec<IndexSet<&'a str>>,
    is_used: bool,
}

impl Pattern<'_> {
    /// Counts the `words` that match their slots, starting at `first_slot`. Slots wrap around, because a subtitle
    /// cue may continue into the next sentence.
    fn count_matches(&self, words: &[String], first_slot: usize) -> usize {
        let slots = self.slots.iter().cycle().skip(first_slot);
        words.iter().zip(slots).filter(|(word, slot)| slot.contains(word.as_str())).count()
    }
}

/// Returns the extended grammar, or an empty one for unconstrained speech. Patterns that match no sentence are
/// removed, unless `keeps_unused` is set because a pretrained network has learned them.
pub fn extend_grammar<'a, 'b: 'a>(
    grammar: &'a [String],
    sentences: impl Iterator<Item = &'b [String]>,
    keeps_unused: bool,
) -> Vec<String> {
    let parse_slots = |pattern: &'a String| pattern.split_whitespace().map(|slot| slot.split('|').collect()).collect();
    let mut patterns: Vec<_> =
        grammar.iter().map(|pattern| Pattern { slots: parse_slots(pattern), is_used: keeps_unused }).collect();
    for words in sentences.filter(|words| !words.is_empty()) {
        let accepts_sentence = |pattern: &Pattern| {
            (0..pattern.slots.len()).any(|first_slot| pattern.count_matches(words, first_slot) == words.len())
        };
        if let Some(pattern) = patterns.iter_mut().find(|pattern| accepts_sentence(pattern)) {
            pattern.is_used = true;
            continue;
        }
        let same_length = patterns.iter_mut().filter(|pattern| pattern.slots.len() == words.len());
        match same_length
            .max_by_key(|pattern| pattern.count_matches(words, 0))
            .filter(|best| 2 * best.count_matches(words, 0) >= words.len())
        {
            Some(pattern) => {
                pattern.is_used = true;
                pattern.slots.iter_mut().zip(words).for_each(|(slot, word)| _ = slot.insert(word));
            }
            None => patterns
                .push(Pattern { slots: words.iter().map(|word| [word.as_str()].into()).collect(), is_used: true }),
        }
        if patterns.len() > grammar.len() + MAX_PATTERNS || words.iter().any(|word| word.contains('|')) {
            return Vec::new();
        }
    }
    let format_slot = |slot: &IndexSet<&str>| slot.iter().copied().collect::<Vec<_>>().join("|");
    let used_patterns = patterns.iter().filter(|pattern| pattern.is_used);
    used_patterns.map(|pattern| pattern.slots.iter().map(format_slot).collect::<Vec<_>>().join(" ")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extend_test_grammar(sentences: &[String], keeps_unused: bool) -> Vec<String> {
        let sentences: Vec<Vec<_>> = sentences.iter().map(|text| text.split(' ').map(String::from).collect()).collect();
        extend_grammar(&["bin|set red now".into()], sentences.iter().map(Vec::as_slice), keeps_unused)
    }

    #[test]
    fn similar_sentences_extend_slots_and_others_add_patterns() {
        let sentences = ["red now bin", "set pink now", "good evening"].map(String::from);
        assert_eq!(extend_test_grammar(&sentences, false), ["bin|set red|pink now", "good evening"]);
        assert_eq!(extend_test_grammar(&sentences[2..], true), ["bin|set red now", "good evening"]);
        assert_eq!(extend_test_grammar(&sentences[2..], false), ["good evening"]);
        assert!(extend_test_grammar(&(0..50).map(|n| format!("a{n} b{n}")).collect::<Vec<_>>(), true).is_empty());
    }
}
