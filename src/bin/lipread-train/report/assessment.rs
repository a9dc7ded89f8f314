//! The scores that `fit` prints at the end of a run.

use lipread::decode::DecodingConfig;
use lipread::train::evaluate::RateEstimate;
use lipread::train::optimize::{Assessment, Change};

/// Formats like `12.0% before, 3.0% after (95% intervals: 8.0 to 17.0, 1.0 to 6.0)`.
fn format_change(change: &Change, scale: f64, unit: &str) -> String {
    let format_value = |rate: &RateEstimate| format!("{:.1}{unit}", rate.value * scale);
    let format_interval = |rate: &RateEstimate| rate.interval.map(|bound| format!("{:.1}", bound * scale)).join(" to ");
    let (after, after_interval) = (format_value(&change.after), format_interval(&change.after));
    match &change.before {
        Some(before) => format!(
            "{} before, {after} after (95% intervals: {}, {after_interval})",
            format_value(before),
            format_interval(before)
        ),
        None => format!("{after} (95% interval: {after_interval})"),
    }
}

/// Formats one line for each score, each after a newline.
pub fn format_assessment(assessment: &Assessment, decoding: &DecodingConfig) -> String {
    let mut text = String::new();
    for (split, clip_count, change) in &assessment.error_rates {
        text += &format!("\nError on {split} clips ({clip_count}): {}", format_change(change, 100.0, "%"));
    }
    if let Some((minutes, change)) = &assessment.false_words {
        text += &format!(
            "\nFalse words a minute on held-out negatives ({minutes:.1} minutes): {}\
             \nThe same negatives calibrated prompt_evidence = {} and patient_evidence = {}, so measure other people \
             with eval --negatives",
            format_change(change, 1.0, ""),
            decoding.prompt_evidence,
            decoding.patient_evidence
        );
    }
    text
}
