//! Splitting, joining and normalising words in any script.

use unicode_script::{Script, UnicodeScript};
use unicode_segmentation::UnicodeSegmentation;

/// Whether `text` begins in a script that is written without spaces.
pub fn is_unspaced(text: &str) -> bool {
    use Script::{Han, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai, Tibetan};
    // Script_Extensions also covers characters that scripts share, such as the kana prolonged sound mark.
    let scripts = text.chars().next().map(|character| character.script_extension());
    scripts.filter(|scripts| !scripts.is_common() && !scripts.is_inherited()).is_some_and(|scripts| {
        scripts
            .iter()
            .all(|script| matches!(script, Han | Hiragana | Katakana | Thai | Lao | Khmer | Myanmar | Tibetan))
    })
}

/// Splits `word` so that each grapheme cluster of an unspaced script is a separate part.
pub fn split_unspaced(word: &str) -> Vec<&str> {
    let (mut parts, mut start, mut is_separate) = (Vec::new(), 0, false);
    for (offset, grapheme) in word.grapheme_indices(true) {
        let was_separate = std::mem::replace(&mut is_separate, is_unspaced(grapheme));
        if offset > 0 && (is_separate || was_separate) {
            parts.push(&word[std::mem::replace(&mut start, offset)..offset]);
        }
    }
    parts.extend((!word.is_empty()).then(|| &word[start..]));
    parts
}

/// Joins `words` with spaces, except between two words in unspaced scripts.
pub fn join_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for word in words {
        let last = text.graphemes(true).next_back();
        if last.is_some_and(|last| !(is_unspaced(last) && is_unspaced(word))) {
            text.push(' ');
        }
        text.push_str(word);
    }
    text
}

/// Splits a user-supplied list at white space, separators, quotes and byte order marks.
pub fn split_word_list(list: &str) -> impl Iterator<Item = &str> + Clone {
    list.split(|character: char| character.is_whitespace() || ",;，、；|<>\"\u{feff}".contains(character))
        .filter(|word| !word.is_empty())
}

/// Capitalises `word` if `begins_sentence` is true, or if it is the English "I".
pub fn to_sentence_case(word: &str, begins_sentence: bool) -> String {
    let mut characters = word.chars();
    let first = characters.next().filter(|_| begins_sentence || word == "i" || word.starts_with("i'"));
    first.map_or(word.to_owned(), |first| first.to_uppercase().chain(characters).collect())
}

/// Whether `character` is a letter, a digit, an apostrophe or a hyphen.
pub fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "'’-".contains(character)
}

/// Removes leading and trailing punctuation from `word`.
pub fn trim_punctuation(word: &str) -> &str {
    word.trim_matches(|character: char| !character.is_alphanumeric())
}

/// Returns a comparison key for `word`: case-folded, without leading and trailing punctuation.
pub fn normalise_word(word: &str) -> String {
    fold_case(trim_punctuation(word))
}

/// Whether the punctuation of `word` ends a sentence. The full stop of a title, an initial or a
/// dotted abbreviation does not.
pub fn ends_sentence(word: &str) -> bool {
    const TITLES: [&str; 16] =
        ["Mr", "Mrs", "Ms", "Dr", "Dra", "Prof", "St", "Sr", "Sra", "Mme", "Gen", "Gov", "Sen", "Rep", "Lt", "vs"];
    let word = word.trim_end_matches(['\'', '"']);
    let is_abbreviation = |stem: &str| {
        let is_initial = |part: &str| part.chars().count() == 1 && part.starts_with(char::is_alphabetic);
        let is_dotted = stem.contains('.') && stem.split('.').all(is_initial);
        TITLES.contains(&stem) || is_dotted || (is_initial(stem) && stem.starts_with(char::is_uppercase) && stem != "I")
    };
    word.ends_with(['?', '!']) || word.strip_suffix('.').is_some_and(|stem| !is_abbreviation(stem))
}

/// Converts `text` to lower case and Unicode normalisation form C.
pub fn fold_case(text: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfc(text.to_lowercase().as_str()).collect()
}
