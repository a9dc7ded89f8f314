//! Records what the streaming threads wait for, and confirms a deadlock over consecutive samples.

use std::time::{Duration, Instant};

/// Consecutive samples that confirm the first deadlock of a stream, and each later one.
const FIRST_CONFIRMATION_SAMPLES: u32 = 15;
const REPEAT_CONFIRMATION_SAMPLES: u32 = 4;
/// A blockage whose cause the pads do not show, such as one through an application, is broken after this time.
const UNEXPLAINED_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What one sample of the surrounding pads shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Diagnosis {
    /// The wait does not depend on this element.
    Independent,
    /// A thread is blocked, but no cycle back to this element is visible.
    Unexplained,
    /// The awaited thread is blocked until this element takes more video on its own input.
    BlockedByInput,
    /// The awaited thread is blocked until this element outputs more video or text.
    BlockedByOutput,
}

#[derive(Default)]
pub struct StallDetector {
    pub is_awaiting_video: bool,
    pub is_awaiting_audio: bool,
    pub is_pushing: bool,
    /// Changes with any progress, which invalidates a sample that was taken meanwhile.
    generation: u64,
    cycle_sample_count: u32,
    blocked_since: Option<Instant>,
    has_confirmed_deadlock: bool,
}

impl StallDetector {
    pub fn get_generation(&self) -> u64 {
        self.generation
    }

    /// Discards the samples so far, and returns `self` so that the caller can set a wait flag.
    pub fn record_progress(&mut self) -> &mut Self {
        self.generation += 1;
        (self.cycle_sample_count, self.blocked_since) = (0, None);
        self
    }

    /// Adds a sample that began at `generation`, and returns whether the deadlock is confirmed.
    pub fn add_sample(&mut self, generation: u64, diagnosis: Diagnosis) -> bool {
        if generation != self.generation || diagnosis == Diagnosis::Independent {
            self.record_progress();
            return false;
        }
        self.cycle_sample_count = if diagnosis == Diagnosis::Unexplained { 0 } else { self.cycle_sample_count + 1 };
        let required =
            if self.has_confirmed_deadlock { REPEAT_CONFIRMATION_SAMPLES } else { FIRST_CONFIRMATION_SAMPLES };
        let is_confirmed = self.cycle_sample_count >= required
            || self.blocked_since.get_or_insert_with(Instant::now).elapsed() >= UNEXPLAINED_STALL_TIMEOUT;
        if is_confirmed {
            (self.cycle_sample_count, self.has_confirmed_deadlock) = (0, true);
        }
        is_confirmed
    }
}
