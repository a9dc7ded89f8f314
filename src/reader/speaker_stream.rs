//! The state of one face: resamples its crops, and feeds a transcriber while its mouth is active.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::crop_resampler::CropResampler;
use super::engine::Engine;
use super::mouth_activity::{ACTIVITY_THRESHOLD, MouthActivityDetector};
use super::settings::ReaderSettings;
use super::streaming_transcriber::StreamingTranscriber;
use super::transcriber::Transcriber;
use super::windowed_transcriber::WindowedTranscriber;
use crate::nets::StreamingMode;
use crate::types::{Rect, SpeakerId};

/// The frames before the onset of activity that the network gets as context.
const PRE_ROLL_FRAMES: usize = 12;
/// This many consecutive inactive frames end the transcriber's input.
const HANGOVER_FRAMES: usize = 25;

pub struct SpeakerStream {
    id: SpeakerId,
    engine: Arc<Engine>,
    resampler: CropResampler,
    detector: MouthActivityDetector,
    last_seen: Duration,
    inactive_frame_count: usize,
    /// The latest crops, while `transcriber` is `None`.
    pre_roll: VecDeque<(Duration, Vec<u8>)>,
    pub transcriber: Option<Box<dyn Transcriber>>,
}

impl SpeakerStream {
    pub fn new(id: SpeakerId, engine: Arc<Engine>) -> Self {
        Self {
            id,
            resampler: CropResampler::new(engine.metadata.get_frame_duration()),
            engine,
            detector: MouthActivityDetector::default(),
            last_seen: Duration::ZERO,
            inactive_frame_count: HANGOVER_FRAMES,
            pre_roll: VecDeque::new(),
            transcriber: None,
        }
    }

    pub fn get_last_seen(&self) -> Duration {
        self.last_seen
    }

    pub fn get_watermark(&self) -> Duration {
        let get_idle_watermark = || self.pre_roll.front().map_or(self.last_seen, |(time, _)| *time);
        self.transcriber.as_ref().map_or_else(get_idle_watermark, |transcriber| transcriber.get_watermark())
    }

    /// Accepts one frame's `crops`, and returns the number of resampled frames that were queued for
    /// inference. A transcriber whose input ends moves to `ended_transcribers`.
    pub fn accept(
        &mut self,
        time: Duration,
        face: Rect,
        crops: &[u8],
        settings: &ReaderSettings,
        ended_transcribers: &mut Vec<Box<dyn Transcriber>>,
    ) -> u64 {
        let mut frame_count = 0;
        self.last_seen = self.last_seen.max(time);
        for (time, crops) in self.resampler.push(time, crops) {
            let is_active = self.detector.measure_activity(&crops) > ACTIVITY_THRESHOLD;
            self.inactive_frame_count = if is_active { 0 } else { self.inactive_frame_count + 1 };
            self.pre_roll.push_back((time, crops));
            if self.inactive_frame_count < HANGOVER_FRAMES {
                for (time, crops) in self.pre_roll.drain(..) {
                    let create_transcriber = || -> Box<dyn Transcriber> {
                        match self.engine.metadata.architecture.as_config().get_streaming_mode() {
                            StreamingMode::Segmented => {
                                Box::new(WindowedTranscriber::new(self.id, self.engine.clone(), time))
                            }
                            StreamingMode::Incremental { .. } => {
                                Box::new(StreamingTranscriber::new(self.id, self.engine.clone(), time, settings))
                            }
                        }
                    };
                    frame_count += 1;
                    self.transcriber.get_or_insert_with(create_transcriber).accept(&crops, face, is_active);
                }
            } else if let Some(transcriber) = self.transcriber.take() {
                ended_transcribers.push(transcriber);
            } else if self.pre_roll.len() > PRE_ROLL_FRAMES {
                self.pre_roll.pop_front();
            }
        }
        frame_count
    }
}
