//! Tokenising, joining and scoring text in scripts with and without spaces.

use lipread::tokenizer::TokenType;
use lipread::tokenizer::text::join_words;
use lipread::train::evaluate::ErrorCounts;

#[test]
fn character_tokens_mark_word_starts_only_in_spaced_scripts() {
    for (word, expected_tokens) in [
        ("née", &["▁n", "é", "e"][..]),
        ("e\u{301}t", &["▁e\u{301}", "t"]),
        ("한국", &["▁한", "국"]),
        ("你好", &["你", "好"]),
        ("コーヒー", &["コ", "ー", "ヒ", "ー"]),
        ("用5g网", &["用", "▁5", "g", "网"]),
        ("ที่นี่", &["ที่", "นี่"]),
    ] {
        assert_eq!(TokenType::Characters.split_word(word), expected_tokens);
        assert_eq!(TokenType::Words.split_word(word), [word]);
    }
}

#[test]
fn joining_omits_spaces_within_unspaced_scripts() {
    assert_eq!(join_words(["你", "好", "bbc", "news", "新闻", "联播"]), "你好 bbc news 新闻联播");
}

#[test]
fn error_counts_are_independent_of_mandarin_word_segmentation() {
    let split_words = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
    let errors = ErrorCounts::from_transcripts(&split_words("今天 天气很好"), &split_words("今 天 天 汽 好"));
    assert_eq!([errors.character_errors, errors.character_count, errors.word_errors, errors.word_count], [2, 6, 2, 6]);
}
