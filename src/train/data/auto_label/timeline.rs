//! A video's speech as a sequence of timed words, each with a trusted label or none.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::endpoints::MIN_PAUSE_SECONDS;
use super::transcriber::RecognisedWord;
use crate::tokenizer::text::ends_sentence;
use crate::train::data::corpus::{Clip, split_words};

/// A recognised word with a lower confidence is not used as a label.
const MIN_CONFIDENCE: f32 = 0.8;
/// A longer pause ends a clip.
const MAX_PAUSE_SECONDS: f32 = 0.7;
const MAX_CLIP_WORDS: usize = 30;
/// Up to this many consecutive transcript words that the recogniser wrote differently take the time of its words.
const MAX_SUBSTITUTED_WORDS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct TimedWord {
    pub text: String,
    pub seconds: Range<f32>,
    /// Whether `text` may be used as a label. Otherwise the word is only excluded from its neighbours' clips.
    pub is_trusted: bool,
    pub ends_sentence: bool,
}

/// Divides `seconds` equally among `texts`.
fn divide_span(texts: &[String], seconds: Range<f32>) -> impl Iterator<Item = (String, Range<f32>)> {
    let get_time =
        move |index: usize| seconds.start + (seconds.end - seconds.start) * index as f32 / texts.len() as f32;
    texts.iter().enumerate().map(move |(index, text)| (text.clone(), get_time(index)..get_time(index + 1)))
}

/// Normalises the recogniser's `words`. A numeral is not trusted, since it may be spoken in several ways.
pub fn normalise_words(words: &[RecognisedWord]) -> Vec<TimedWord> {
    let mut timeline = Vec::new();
    for (index, word) in words.iter().enumerate() {
        // The recogniser's times are in frames of 80 ms, so a short gap is not a pause.
        let next_start = words.get(index + 1).map(|next| next.seconds.start);
        let end = next_start.filter(|start| start - word.seconds.end < MIN_PAUSE_SECONDS).unwrap_or(word.seconds.end);
        timeline.extend(divide_span(&split_words(&word.text), word.seconds.start..end).map(|(text, seconds)| {
            TimedWord {
                is_trusted: word.confidence >= MIN_CONFIDENCE
                    && !text.contains(|character: char| character.is_ascii_digit()),
                ends_sentence: false,
                text,
                seconds,
            }
        }));
        timeline.last_mut().into_iter().for_each(|last| last.ends_sentence |= ends_sentence(&word.text));
    }
    timeline
}

/// Returns the words of `cues` at the times of the matching `recognised` words, or `None` if fewer than half match.
/// Only their order is compared, so the cues may lag by any amount.
pub fn time_transcript(cues: &[Clip], recognised: &[TimedWord]) -> Option<Vec<TimedWord>> {
    let texts: Vec<_> = cues.iter().flat_map(|cue| cue.words.iter().cloned()).collect();
    let ends_cue: Vec<_> =
        cues.iter().flat_map(|cue| (1..=cue.words.len()).map(|count| count == cue.words.len())).collect();
    let recognised_texts: Vec<_> = recognised.iter().map(|word| word.text.clone()).collect();
    let (mut timeline, mut match_count) = (Vec::new(), 0);
    for operation in capture_diff_slices(Algorithm::Patience, &texts, &recognised_texts) {
        let (tag, indices, recognised_indices) = operation.as_tag_tuple();
        let words = &recognised[recognised_indices];
        let spans: Vec<_> = match tag {
            DiffTag::Equal => words.iter().map(|word| (word.text.clone(), word.seconds.clone())).collect(),
            DiffTag::Replace
                if indices.len().max(words.len()) <= MAX_SUBSTITUTED_WORDS
                    && words.array_windows().all(|[first, second]| !has_pause(first, second)) =>
            {
                divide_span(&texts[indices.clone()], words[0].seconds.start..words[words.len() - 1].seconds.end)
                    .collect()
            }
            _ => {
                timeline.extend(words.iter().map(|word| TimedWord { is_trusted: false, ..word.clone() }));
                continue;
            }
        };
        match_count += if tag == DiffTag::Equal { spans.len() } else { 0 };
        let create_word =
            |((text, seconds), index)| TimedWord { text, seconds, is_trusted: true, ends_sentence: ends_cue[index] };
        timeline.extend(spans.into_iter().zip(indices).map(create_word));
    }
    (2 * match_count >= texts.len()).then_some(timeline)
}

fn has_pause(first: &TimedWord, second: &TimedWord) -> bool {
    second.seconds.start > first.seconds.end + MAX_PAUSE_SECONDS
}

/// Splits `timeline` into sentences, and into runs of words that are not trusted.
pub fn split_sentences(timeline: &[TimedWord]) -> impl Iterator<Item = &[TimedWord]> {
    let is_same_run = |first: &TimedWord, second: &TimedWord| {
        first.is_trusted == second.is_trusted && !first.ends_sentence && !has_pause(first, second)
    };
    timeline.chunk_by(is_same_run).flat_map(|run| run.chunks(MAX_CLIP_WORDS))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Word `n` of `text` lasts from `n` to `n + 0.9` seconds. A word in brackets has a low confidence.
    fn create_timeline(text: &str) -> Vec<TimedWord> {
        let create_word = |(text, start): (&str, u8)| RecognisedWord {
            text: text.into(),
            seconds: f32::from(start)..f32::from(start) + 0.9,
            confidence: if text.starts_with('(') { 0.5 } else { 0.9 },
        };
        normalise_words(&text.split(' ').zip(0..).map(create_word).collect::<Vec<_>>())
    }

    fn format_labels(timeline: &[TimedWord]) -> Vec<String> {
        let format_sentence = |words: &[TimedWord]| {
            words.iter().map(|word| format!("{}@{}", word.text, word.seconds.start)).collect::<Vec<_>>().join(" ")
        };
        split_sentences(timeline).filter(|words| words[0].is_trusted).map(format_sentence).collect()
    }

    #[test]
    fn uncertain_words_and_numerals_split_a_sentence() {
        let timeline = create_timeline("Good evening. Rain (fell) on 21 towns");
        assert_eq!(format_labels(&timeline), ["good@0 evening@1", "rain@2", "on@4", "towns@6"]);
    }

    #[test]
    fn subtitles_give_the_text_and_the_audio_gives_the_times() {
        let cues = ["good evening", "twenty one towns near keswick flooded"]
            .map(|text| Clip { words: split_words(text), ..Default::default() });
        let timeline =
            time_transcript(&cues, &create_timeline("Well, good evening. 21 towns um near (Kesick) flooded"));
        assert_eq!(
            format_labels(&timeline.unwrap()),
            ["good@1 evening@2", "twenty@3 one@3.5 towns@4", "near@6 keswick@7 flooded@8"]
        );
        assert_eq!(time_transcript(&cues, &create_timeline("Guten Abend, meine Damen")), None);
    }
}
