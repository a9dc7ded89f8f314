//! Conversions between timestamps, stream time and running time.

use std::time::Duration;

use crate::to_clock_time;

pub type TimeSegment = gst::FormattedSegment<gst::ClockTime>;

/// Timestamps that decrease by more than this start a new segment.
pub const MAX_BACKWARD_STEP: Duration = Duration::from_millis(500);

/// Demuxers repeat a segment, or move its stop, without changing any buffer's time.
pub fn has_same_timing(a: &TimeSegment, b: &TimeSegment) -> bool {
    let get_timing =
        |segment: &TimeSegment| (segment.start(), segment.time(), segment.base(), segment.offset(), segment.rate());
    get_timing(a) == get_timing(b)
}

/// The text's segment. Its timestamps are stream times, since `srtenc` writes them as they are;
/// its running times are the video's, plus `lateness`.
pub fn create_text_segment(video: &TimeSegment, lateness: Duration) -> TimeSegment {
    let time = video.time().unwrap_or_default();
    let length = video.stop().and_then(|stop| stop.checked_sub(video.start().unwrap_or_default()));
    let mut text = video.clone();
    text.set_applied_rate(1.0);
    text.set_start(time);
    text.set_position(time);
    // Going forwards there is no stop, so that a last word that was delayed is not clipped.
    text.set_stop(length.filter(|_| video.rate() < 0.0).map(|length| time + length));
    text.set_base(video.base().unwrap_or_default() + to_clock_time(lateness));
    text
}

/// The stream time of `timestamp`. The applied rate is ignored, since lips move at the displayed speed.
pub fn to_stream_time(segment: &TimeSegment, timestamp: gst::ClockTime) -> Option<Duration> {
    let offset = timestamp.checked_sub(segment.start().unwrap_or_default())?;
    Some(Duration::from(offset) + Duration::from(segment.time().unwrap_or_default()))
}

/// The running time of `segment.start`, in media seconds, so that both inputs agree at any rate.
pub fn get_scaled_base(segment: &TimeSegment) -> Duration {
    Duration::from(segment.base().unwrap_or_default()).mul_f64(segment.rate().abs())
}

/// The stream time at `get_scaled_base`.
pub fn get_stream_origin(segment: &TimeSegment) -> Duration {
    (segment.time().unwrap_or_default() + segment.offset().unwrap_or_default()).into()
}

pub fn to_scaled_running_time(segment: &TimeSegment, timestamp: gst::ClockTime) -> Duration {
    let start = segment.start().unwrap_or_default() + segment.offset().unwrap_or_default();
    Duration::from(timestamp.saturating_sub(start)) + get_scaled_base(segment)
}
