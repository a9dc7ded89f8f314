//! Lateness and load shedding with a live source.

use std::time::{Duration, Instant};

use gst::prelude::*;

/// Load shedding starts when frames are later than the first limit, and stops below the second.
const SHED_START_LATENESS: Duration = Duration::from_millis(500);
const SHED_STOP_LATENESS: Duration = Duration::from_millis(100);
/// Shedding also needs the element's utilisation to exceed the first limit, and stops below the second.
const SHED_START_UTILISATION: f32 = 0.2;
const SHED_STOP_UTILISATION: f32 = 0.02;
const UTILISATION_DECAY_SECONDS: f32 = 1.0;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The latency upstream of `sinkpad`, if its source is live.
pub fn query_live_latency(sinkpad: &gst::Pad) -> Option<Duration> {
    let mut query = gst::query::Latency::new();
    let (live, min, _) = sinkpad.peer_query(&mut query).then(|| query.result())?;
    live.then(|| min.into())
}

/// How long ago a frame of this running time was due at the element, by the pipeline's clock.
/// Negative if it is early.
pub fn compute_lateness_seconds(
    element: &gst::Element,
    running_time: gst::ClockTime,
    upstream: Duration,
) -> Option<f64> {
    let now = element.current_running_time().filter(|_| element.current_state() == gst::State::Playing)?;
    Some(now.seconds_f64() - running_time.seconds_f64() - upstream.as_secs_f64())
}

#[derive(Default)]
pub struct LoadShedder {
    /// The fraction of recent time spent in inference.
    utilisation: f32,
    last_frame: Option<Instant>,
    is_shedding: bool,
    warned_at: Option<Instant>,
    needs_recovery_message: bool,
}

impl LoadShedder {
    /// Whether to skip the work on a frame that is `late` by so many seconds; `None` when not live.
    /// Posts a message when shedding starts and stops.
    pub fn should_shed(&mut self, element: &gst::Element, late: Option<f64>) -> bool {
        let elapsed = self.last_frame.replace(Instant::now()).map_or(0.0, |last| last.elapsed().as_secs_f32());
        self.utilisation *= (-elapsed / UTILISATION_DECAY_SECONDS).exp();
        let (limit, min_utilisation) = if self.is_shedding {
            (SHED_STOP_LATENESS, SHED_STOP_UTILISATION)
        } else {
            (SHED_START_LATENESS, SHED_START_UTILISATION)
        };
        self.is_shedding = late.is_some_and(|late| late > limit.as_secs_f64()) && self.utilisation > min_utilisation;
        if self.is_shedding && self.warned_at.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
            (self.warned_at, self.needs_recovery_message) = (Some(Instant::now()), true);
            gst::element_warning!(
                element,
                gst::CoreError::Clock,
                ("Overloaded: skipping inference to keep the video in real time, so some words will be missed")
            );
        } else if !self.is_shedding && std::mem::take(&mut self.needs_recovery_message) {
            gst::element_info!(element, gst::CoreError::Clock, ("Caught up: inference has resumed"));
        }
        self.is_shedding
    }

    pub fn record_work(&mut self, work: Duration) {
        self.utilisation += work.as_secs_f32() / UTILISATION_DECAY_SECONDS;
    }
}
