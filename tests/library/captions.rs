use std::time::Duration;

use lipread::caption::{
    CUE_SEPARATION, Cues, LINE_COLUMNS, MAX_CUE_DURATION, MAX_LINES, MIN_CUE_DURATION, TextItem, TextMode, TextTrack,
    format_cue, wrap_words,
};
use lipread::reader::Word;
use rand::RngExt;
use rand_pcg::Pcg64;

use crate::create_seeded_generators;

const FRAME: Duration = Duration::from_millis(40);
/// How long after its end a word is recognised.
const DELAY: Duration = Duration::from_millis(600);

/// A minute of speech by each speaker, in recognition order.
fn generate_speech(speakers: u32, rng: &mut Pcg64) -> Vec<Word> {
    let mut words = Vec::new();
    for speaker in 0..speakers {
        let mut time = Duration::ZERO;
        while time < Duration::from_secs(60) {
            let start = time + FRAME * if rng.random_bool(0.15) { rng.random_range(0..80) } else { 0 };
            time = start + FRAME * rng.random_range(2..14);
            let text = ["x", "é", "<"][rng.random_range(0..3)].repeat(rng.random_range(1..12));
            words.push(Word { text, start, end: time, confidence: 1.0, speaker: Some(speaker), ..Default::default() });
        }
    }
    words.sort_by_key(|word| word.end);
    words
}

/// The text items, after checking that they and the gaps cover the time exactly and lose no word.
/// With a `latency`, the track is flushed to meet it.
fn schedule_words(words: &[Word], mode: TextMode, latency: Option<Duration>) -> Vec<(Duration, Duration, Vec<Word>)> {
    let (mut cues, mut track, mut remaining) = (Cues::default(), TextTrack::new(mode, Duration::ZERO), words);
    for now in (0..2500).map(|frame| FRAME * frame) {
        let recognised;
        (recognised, remaining) = remaining.split_at(remaining.partition_point(|word| word.end + DELAY <= now));
        let watermark = remaining.iter().map(|word| word.start).fold(now, Duration::min);
        cues.committed_until = track.get_committed_until();
        let mut changes: Vec<_> = recognised.iter().flat_map(|word| cues.push(word.clone())).collect();
        changes.extend(cues.advance_watermark(watermark));
        changes.iter().for_each(|change| track.apply_change(change));
        track.advance_watermark(watermark);
        if let Some(deadline) = latency.map(|latency| now.saturating_sub(latency)) {
            track.flush_until(deadline);
            assert!(track.get_position() >= deadline);
        }
    }
    let (mut position, mut texts) = (Duration::ZERO, Vec::new());
    for item in track.take_items() {
        if let TextItem::Text { start, end, .. } | TextItem::Gap { start, end } = item {
            assert_eq!(std::mem::replace(&mut position, end), start);
        }
        if let TextItem::Text { start, end, words } = item {
            assert!(
                start < end && start >= words[0].start && words.iter().all(|word| word.speaker == words[0].speaker)
            );
            texts.push((start, end, words));
        }
    }
    let mut sent: Vec<_> = texts.iter().flat_map(|(.., words)| words.clone()).collect();
    sent.sort_by_key(|word| (word.end, word.speaker));
    assert_eq!(sent, words);
    texts
}

#[test]
fn cues_meet_the_limits_of_length_and_time() {
    for (mut rng, latency) in create_seeded_generators(30).zip([None, Some(Duration::from_secs(1))].into_iter().cycle())
    {
        let texts = schedule_words(&generate_speech(1, &mut rng), TextMode::Cue, latency);
        for (start, end, words) in &texts {
            let text = wrap_words(words);
            assert!(
                text.lines().count() <= MAX_LINES && text.lines().all(|line| line.chars().count() <= LINE_COLUMNS),
                "{text}"
            );
            assert!((MIN_CUE_DURATION..=MAX_CUE_DURATION).contains(&(*end - *start)), "{start:?} to {end:?}");
            assert!(*start < words[0].start + Duration::from_millis(1500), "{start:?}");
        }
        assert!(texts.windows(2).all(|pair| pair[0].1 + CUE_SEPARATION <= pair[1].0));
    }
}

#[test]
fn one_speakers_words_keep_their_times() {
    for mut rng in create_seeded_generators(10) {
        for (start, end, words) in schedule_words(&generate_speech(1, &mut rng), TextMode::Word, None) {
            assert_eq!((start, end, words.len()), (words[0].start, words[0].end, 1));
        }
    }
}

#[test]
fn overlapping_speakers_are_merged_without_overlap_or_growing_delay() {
    for mut rng in create_seeded_generators(24) {
        let mode = if rng.random() { TextMode::Cue } else { TextMode::Word };
        let latency = rng.random::<bool>().then_some(Duration::from_secs(1));
        for (start, _, words) in schedule_words(&generate_speech(rng.random_range(2..=4), &mut rng), mode, latency) {
            assert!(
                start < words[0].start + MAX_CUE_DURATION + Duration::from_secs(2),
                "{mode:?} {latency:?}: {start:?} for {:?}",
                words[0]
            );
        }
    }
}

/// Punctuated words from audio, each 280 ms long.
fn create_audio_words(text: &str) -> Vec<Word> {
    let create_word = |(text, index): (&str, u32)| Word {
        text: text.into(),
        start: FRAME * 7 * index,
        end: FRAME * 7 * (index + 1),
        ends_sentence: lipread::tokenizer::text::ends_sentence(text),
        modality: lipread::Modality::Audio,
        ..Default::default()
    };
    text.split_whitespace().zip(0..).map(create_word).collect()
}

#[test]
fn speech_is_broken_at_punctuation_and_clauses() {
    let words = create_audio_words(
        "Mr. Smith of the U.S. Navy said no. The harbour stayed closed throughout the night, so nobody could reach the \
         island. We build many kinds of telescope because the universe shines in light that we cannot see.",
    );
    let cues: Vec<_> =
        schedule_words(&words, TextMode::Cue, None).iter().map(|(.., words)| format_cue(words)).collect();
    let expected = [
        "Mr. Smith of the U.S. Navy said no.",
        "The harbour stayed closed\nthroughout the night,",
        "so nobody could reach the island.",
        "We build many kinds of telescope\nbecause the universe shines",
        "in light that we cannot see.",
    ];
    assert_eq!(cues, expected);
}

#[test]
fn speech_leaves_no_orphan_word_in_a_cue_or_on_a_line_even_under_a_deadline() {
    const VOCABULARY: [&str; 8] = ["the", "and", "of", "harbour", "closed", "night,", "telescopes", "we"];
    for (mut rng, latency) in create_seeded_generators(40).zip([None, Some(Duration::from_secs(2))].into_iter().cycle())
    {
        let create_sentence = |_| {
            (0..rng.random_range(2..30)).map(|_| VOCABULARY[rng.random_range(0..8)]).collect::<Vec<_>>().join(" ")
                + " end. "
        };
        let words = create_audio_words(&(0..10).map(create_sentence).collect::<String>());
        for (_, _, words) in schedule_words(&words, TextMode::Cue, latency) {
            let text = format_cue(&words);
            assert!(text.lines().count() <= MAX_LINES, "{text}");
            assert!(text.lines().all(|line| line.contains(' ') && line.len() <= LINE_COLUMNS), "{latency:?}: {text}");
        }
        assert!(schedule_words(&words, TextMode::Word, latency).iter().all(|(.., words)| words.len() == 1));
    }
}
