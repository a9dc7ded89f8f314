//! The streaming Viterbi decoder, grammars and utterance verification.

use std::sync::Arc;

use lipread::decode::{
    BLANK, DecodedToken, DecodingConfig, FIRST_TEXT_TOKEN, Grammar, PeakScores, UNKNOWN, UtteranceVerifier,
    VerificationMode, ViterbiDecoder,
};
use rand::RngExt;

use crate::{assert_contains, create_seeded_generators};

const WORDS: [&str; 5] = ["go", "stop", "left", "right", "now"];
const TOKEN_COUNT: usize = FIRST_TEXT_TOKEN + WORDS.len();

fn create_grammar(patterns: &[&str]) -> anyhow::Result<Arc<Grammar>> {
    let to_strings = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
    Grammar::new(&to_strings(patterns), &to_strings(&WORDS)).map(Arc::new)
}

fn create_decoder() -> ViterbiDecoder {
    ViterbiDecoder::new(create_grammar(&["go|stop left|right now"]).unwrap(), &DecodingConfig::default())
}

/// Decodes five frames for each item of `script`. In `a/b`, a is more probable than b. `_` is the blank
/// and `?` the unknown token.
fn decode_script(mut decoder: ViterbiDecoder, script: &str) -> Vec<DecodedToken> {
    let get_token_id = |word| match word {
        "_" => BLANK,
        "?" => UNKNOWN,
        word => FIRST_TEXT_TOKEN + WORDS.iter().position(|entry| *entry == word).unwrap(),
    };
    let mut words = Vec::new();
    for item in script.split(' ') {
        let mut frame = [1e-4_f32.ln(); TOKEN_COUNT];
        item.split('/')
            .zip([0.6_f32, 0.39])
            .for_each(|(word, probability)| frame[get_token_id(word)] = probability.ln());
        (0..5).for_each(|_| words.extend(decoder.push(&frame)));
    }
    words.extend(decoder.finish());
    words
}

fn format_words(words: &[DecodedToken]) -> String {
    words.iter().map(|word| WORDS[word.token - FIRST_TEXT_TOKEN]).collect::<Vec<_>>().join(" ")
}

#[test]
fn grammar_excludes_a_more_probable_word_that_greedy_search_selects() {
    let script = "_ go stop/left now _";
    assert_eq!(format_words(&decode_script(create_decoder(), script)), "go left now");
    assert_eq!(format_words(&decode_script(ViterbiDecoder::new_greedy(WORDS.len()), script)), "go stop now");
}

#[test]
fn decoded_words_have_frame_ranges_confidences_and_sentence_ends() {
    let words = decode_script(create_decoder(), "_ go stop/left now _ _ stop right now");
    assert_eq!(
        words.iter().map(|word| word.frames.clone()).collect::<Vec<_>>(),
        [5..10, 10..15, 15..20, 30..35, 35..40, 40..45]
    );
    assert!((words[0].confidence - 0.6).abs() < 1e-3 && (words[1].confidence - 0.39).abs() < 1e-3);
    assert_eq!(words.iter().map(DecodedToken::ends_sentence).collect::<Vec<_>>(), [false, false, true].repeat(2));
}

#[test]
fn truncated_sentence_causes_no_insertions() {
    assert_eq!(format_words(&decode_script(create_decoder(), "_ _ _ _ _ go left _ _ _ _ _ _ _ _ _ _")), "go left");
    assert_eq!(format_words(&decode_script(create_decoder(), "left now _ _")), "left now");
    assert_eq!(format_words(&decode_script(create_decoder(), "_ _ _ _")), "");
}

#[test]
fn word_loop_allows_any_order_and_repetition() {
    let decoder = ViterbiDecoder::new(create_grammar(&[]).unwrap(), &DecodingConfig::default());
    assert_eq!(format_words(&decode_script(decoder, "now go _ go ? left")), "now go go left");
}

/// Returns the number of words that the verifier releases at each of `words`, and the peak scores.
fn verify_words(words: Vec<DecodedToken>, config: &DecodingConfig, mode: VerificationMode) -> (Vec<usize>, PeakScores) {
    let (mut verifier, mut peaks) = (UtteranceVerifier::default(), PeakScores::default());
    (words.iter().map(|word| verifier.push((), word.into(), config, mode, &mut peaks).len()).collect(), peaks)
}

#[test]
fn verifier_releases_pending_words_when_the_threshold_is_reached() {
    let count_accepted = |script, patient_words| {
        let config = DecodingConfig { patient_evidence: 0.9, patient_words, ..Default::default() };
        verify_words(decode_script(create_decoder(), script), &config, VerificationMode::Sentence).0
    };
    assert_eq!(count_accepted("go left now", 1), [0, 2, 1]);
    assert_eq!(count_accepted("?/go ?/left ?/now ?/go ?/left ?/now", 1), [0; 6]);
    assert_eq!(
        [count_accepted("go left now", 3), count_accepted("go left", 3), count_accepted("left now", 3)],
        [&[0, 0, 3][..], &[0, 0], &[0, 2]]
    );
}

#[test]
fn a_short_phrase_is_verified_by_its_mean_posterior() {
    let config = DecodingConfig { prompt_evidence: 2.0, patient_evidence: 2.1, patient_words: 3, ..Default::default() };
    let create_phrase = |slot_posterior| {
        let (frames, pattern_length) = (0..5, Some(1));
        vec![DecodedToken {
            token: 2,
            frames,
            confidence: 1.0,
            slot_posterior,
            continues_sentence: false,
            pattern_length,
        }]
    };
    for mode in [VerificationMode::Sentence, VerificationMode::LowLatency] {
        assert_eq!(verify_words(create_phrase(0.85), &config, mode).0, [1]);
        let (counts, peaks) = verify_words(create_phrase(0.6), &config, mode);
        assert!(counts == [0] && (peaks.low_latency - 0.5).abs() < 1e-6 && (peaks.sentence - 1.374).abs() < 1e-3);
    }
}

#[test]
fn random_input_gives_ordered_words_with_bounded_commit_latency() {
    for mut rng in create_seeded_generators(40) {
        let (mut decoder, mut previous_end) = (create_decoder(), 0);
        let mut frame = [0.0; TOKEN_COUNT];
        for index in 0..600 {
            frame
                .iter_mut()
                .for_each(|value| *value = if rng.random_bool(0.3) { rng.random_range(-12.0..0.0) } else { *value });
            let watermark = decoder.get_watermark();
            for word in decoder.push(&frame) {
                assert!(
                    word.frames.start >= watermark.max(previous_end)
                        && !word.frames.is_empty()
                        && word.frames.end <= index + 1
                );
                assert!((0.0..=1.0).contains(&word.confidence));
                previous_end = word.frames.end;
            }
            assert!(decoder.get_watermark() + 100 > index);
        }
    }
}

#[test]
fn invalid_grammar_is_rejected() {
    assert_contains(
        create_grammar(&["go back"]).unwrap_err(),
        "decoding.grammar[0]: \"back\" is not in the vocabulary",
    );
    assert_contains(create_grammar(&["go | stop"]).unwrap_err(), "empty word");
    assert_contains(create_grammar(&[" "]).unwrap_err(), "empty sentence");
}
