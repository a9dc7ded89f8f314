//! Estimates the delay of a programme's subtitles relative to its speech. Live subtitles lag by several seconds.

use std::ops::Range;

use super::entry::Entry;
use crate::reader::ACTIVITY_THRESHOLD;

/// The search range.
const LAG_RANGE_SECONDS: Range<f32> = -2.0..15.0;
/// Lip motion starts before the audio and ends after it, so a smaller lag is indistinguishable from zero.
const MIN_LAG_SECONDS: f32 = 0.4;
const MIN_CUE_COUNT: usize = 8;
/// The minimum mean gain in covered activity over zero lag, in standard errors.
const MIN_Z_SCORE: f64 = 3.0;

/// Returns the lag in seconds that maximises the mouth activity covered by `cues`, or 0 if it is not significant.
pub fn estimate_subtitle_lag(entry: &Entry, cues: &[Range<f32>], frame_rate: f32) -> f32 {
    if cues.len() < MIN_CUE_COUNT {
        return 0.0;
    }
    let mut cumulative = vec![0f64; entry.trailer.frame_count + 1];
    for observation in entry.get_observations(0..entry.trailer.frame_count) {
        // Clamp the activity, so that a scene cut does not outweigh speech.
        let activity = &mut cumulative[observation.frame_index as usize + 1];
        *activity = activity.max(observation.activity.min(2.0 * ACTIVITY_THRESHOLD).into());
    }
    (1..cumulative.len()).for_each(|frame| cumulative[frame] += cumulative[frame - 1]);
    let get_cumulative_at = |seconds: f32| {
        cumulative
            [(((seconds - entry.trailer.start.as_secs_f32()) * frame_rate) as usize).min(entry.trailer.frame_count)]
    };
    let compute_coverage =
        |lag: f32| cues.iter().map(move |cue| get_cumulative_at(cue.end - lag) - get_cumulative_at(cue.start - lag));
    let lags = ((LAG_RANGE_SECONDS.start * frame_rate) as i32..(LAG_RANGE_SECONDS.end * frame_rate) as i32)
        .map(|lag| lag as f32 / frame_rate);
    let candidates = lags.map(|lag| (compute_coverage(lag).sum::<f64>(), lag));
    let best_lag = candidates.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |(_, lag)| lag);

    let gains: Vec<_> =
        compute_coverage(best_lag).zip(compute_coverage(0.0)).map(|(shifted, unshifted)| shifted - unshifted).collect();
    let cue_count = gains.len() as f64;
    let mean = gains.iter().sum::<f64>() / cue_count;
    let standard_error = gains.iter().map(|gain| (gain - mean).powi(2)).sum::<f64>().sqrt() / cue_count;
    if best_lag.abs() >= MIN_LAG_SECONDS && mean > MIN_Z_SCORE * standard_error { best_lag } else { 0.0 }
}
