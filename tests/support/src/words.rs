//! Recognised words, and their word error rate and timing errors against a reference.

use std::path::Path;

use serde::Deserialize;

use crate::commands::{create_launch_command, run_successfully};

/// The limit on the 95th percentile of word timing errors, in seconds. It is about the duration of one word.
const MAX_P95_TIMING_ERROR: f64 = 0.25;

/// A line of the `json` pad.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Word {
    pub word: String,
    pub start: f64,
    pub end: f64,
    pub confidence: f64,
    pub speaker: Option<u32>,
    pub r#box: Option<[f64; 4]>,
    pub modality: String,
}

impl Word {
    pub fn shift_time(self, seconds: f64) -> Self {
        Self { start: self.start + seconds, end: self.end + seconds, ..self }
    }
}

pub fn parse_json_lines(lines: &str) -> Vec<Word> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// Runs `video` through `gst-launch-1.0`, with `filter` before `lipcrop` and `properties` set on `lipread`.
pub fn recognize_words(video: &Path, filter: &str, properties: &str) -> Vec<Word> {
    let downstream = format!(
        "{filter} ! lipcrop ! lipread name=r {properties} ! fakevideosink sync=false r.json ! queue ! fdsink sync=false"
    );
    parse_json_lines(&run_successfully(&mut create_launch_command(video, &downstream)))
}

pub fn get_texts(words: &[Word]) -> Vec<&str> {
    words.iter().map(|word| word.word.as_str()).collect()
}

/// The words of an SRT file.
pub fn parse_srt_words(srt: &str) -> Vec<&str> {
    let cues = srt.split("\n\n").map(|cue| cue.lines().skip_while(|line| !line.contains("-->")).skip(1));
    cues.flatten().flat_map(str::split_whitespace).collect()
}

/// The word error rate in percent, with words compared exactly. Panics if `reference` is empty.
#[track_caller]
pub fn compute_token_wer<T: PartialEq>(reference: &[T], hypothesis: &[T]) -> f64 {
    assert!(!reference.is_empty(), "the WER of an empty reference is undefined");
    let [reference, hypothesis] = [reference, hypothesis].map(Vec::from_iter);
    100.0 * strsim::generic_levenshtein(&reference, &hypothesis) as f64 / reference.len() as f64
}

/// Absolute errors of word times in seconds, each as `[start, end]`.
#[derive(Debug)]
pub struct TimingErrors {
    pub median: [f64; 2],
    pub p95: [f64; 2],
}

impl TimingErrors {
    /// Whether both medians are at most `max_median`, and both 95th percentiles at most `MAX_P95_TIMING_ERROR`.
    pub fn is_within(&self, max_median: f64) -> bool {
        self.median.iter().all(|error| *error <= max_median)
            && self.p95.iter().all(|error| *error <= MAX_P95_TIMING_ERROR)
    }
}

/// Matches each `reference` word with the `hypothesis` word of the same text whose start is nearest, if that is
/// within 1 s. Panics on NaN, and unless more than half of the reference words have a match.
#[track_caller]
pub fn compute_timing_errors(reference: &[Word], hypothesis: &[Word]) -> TimingErrors {
    for word in reference.iter().chain(hypothesis) {
        assert!(!word.start.is_nan() && !word.end.is_nan(), "a word time is NaN: {word:?}");
    }
    let match_word = |expected: &Word| {
        let candidates = hypothesis.iter().filter(|actual| actual.word == expected.word);
        let errors =
            candidates.map(|actual| [(actual.start - expected.start).abs(), (actual.end - expected.end).abs()]);
        errors.min_by(|a, b| a[0].total_cmp(&b[0])).filter(|errors| errors[0] < 1.0)
    };
    let errors: Vec<_> = reference.iter().filter_map(match_word).collect();
    assert!(errors.len() * 2 > reference.len(), "only {} of {} words match within 1 s", errors.len(), reference.len());
    let [median, p95] = [0.5, 0.95]
        .map(|level| [0, 1].map(|index| compute_quantile(errors.iter().map(|errors| errors[index]).collect(), level)));
    TimingErrors { median, p95 }
}

/// Asserts [`TimingErrors::is_within`], and prints the measured errors on failure.
#[track_caller]
pub fn assert_word_times(reference: &[Word], hypothesis: &[Word], max_median: f64) {
    let errors = compute_timing_errors(reference, hypothesis);
    assert!(errors.is_within(max_median), "{errors:.3?} exceeds median {max_median} or p95 {MAX_P95_TIMING_ERROR}");
}

/// The quantile at `level` in 0..=1, rounded up to the next sample. Panics on NaN and on empty input.
#[track_caller]
pub fn compute_quantile(mut values: Vec<f64>, level: f64) -> f64 {
    assert!((0.0..=1.0).contains(&level), "level must be in 0..=1, got {level}");
    assert!(!values.is_empty(), "the quantile of no values is undefined");
    assert!(!values.iter().any(|value| value.is_nan()), "values contain NaN: {values:?}");
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * level).ceil() as usize]
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn metrics_panic_on_nan_and_empty_input() {
        assert!(catch_unwind(|| compute_quantile(vec![0.0, 1.0, f64::NAN], 0.5)).is_err());
        assert!(catch_unwind(|| compute_quantile(Vec::new(), 0.5)).is_err());
        assert!(catch_unwind(|| compute_token_wer(&[], &["a"])).is_err());
        assert_eq!(compute_token_wer(&["a"], &[]), 100.0);
    }

    #[test]
    fn timing_outliers_fail_despite_a_zero_median() {
        let create_word = |index: i32| Word { word: index.to_string(), ..Default::default() };
        let reference: Vec<_> = (0..10).map(create_word).collect();
        let mut hypothesis = reference.clone();
        assert_word_times(&reference, &hypothesis, 0.0);
        hypothesis[3].end += 0.5;
        let errors = compute_timing_errors(&reference, &hypothesis);
        assert!(errors.median == [0.0; 2] && !errors.is_within(0.08), "{errors:?}");
    }
}
