//! Active speaker detection: assigns each word from audio to the face with the highest mouth activity.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::crop_resampler::{CropResampler, MAX_TRACK_GAP};
use super::mouth_activity::{ACTIVITY_THRESHOLD, MouthActivityDetector};
use crate::face::FrameFaces;
use crate::types::{ACTIVITY_CROP, Rect, SpeakerId, Word};

/// [`ACTIVITY_THRESHOLD`] is calibrated for this frame period.
const FRAME_PERIOD: Duration = Duration::from_millis(40);
/// A longer pause starts a new phrase, which may have another speaker.
const PHRASE_PAUSE: Duration = Duration::from_millis(400);
/// Extends each interval backwards, since mouth motion precedes the audio and word timestamps are coarse.
const VISUAL_LEAD: Duration = Duration::from_millis(200);
/// The minimum duration of video over which a phrase's activity is averaged. Words are emitted with a longer
/// delay than this.
const MIN_ANALYSIS_WINDOW: Duration = Duration::from_millis(720);
/// Multiplies the activity of `current_speaker`.
const HYSTERESIS: f32 = 1.5;
/// Bounds memory while no audio arrives: one hour of four faces.
const MAX_OBSERVATIONS: usize = 360_000;

struct Observation {
    /// The time of the video frame.
    time: Duration,
    speaker: SpeakerId,
    face: Rect,
    activity: f32,
}

struct TrackedMouth {
    resampler: CropResampler,
    detector: MouthActivityDetector,
    last_seen: Duration,
}

/// Assigns words from audio to the face with the highest mouth activity during their phrase.
#[derive(Default)]
pub struct SpeakerAttributor {
    mouths: BTreeMap<SpeakerId, TrackedMouth>,
    observations: VecDeque<Observation>,
    /// The speaker of the sentence in progress.
    current_speaker: Option<SpeakerId>,
}

impl SpeakerAttributor {
    /// Measures the mouth activity of each face in `frame` that has an [`ACTIVITY_CROP`]. `time` must
    /// increase.
    pub fn accept(&mut self, time: Duration, frame: &FrameFaces) {
        self.mouths.retain(|_, mouth| time <= mouth.last_seen + MAX_TRACK_GAP);
        for face in &frame.faces {
            let Some(crop) = frame.concat_crops(face, &[ACTIVITY_CROP]) else { continue };
            let create_mouth = || TrackedMouth {
                resampler: CropResampler::new(FRAME_PERIOD),
                detector: MouthActivityDetector::default(),
                last_seen: time,
            };
            let mouth = self.mouths.entry(face.id).or_insert_with(create_mouth);
            mouth.last_seen = time;
            for (_, crop) in mouth.resampler.push(time, &crop) {
                let activity = mouth.detector.measure_activity(&crop);
                self.observations.push_back(Observation { time, speaker: face.id, face: face.bounds, activity });
            }
        }
        self.observations.drain(..self.observations.len().saturating_sub(MAX_OBSERVATIONS));
    }

    fn get_observations(&self, start: Duration, end: Duration) -> impl Iterator<Item = &Observation> {
        let [first, last] = [start.saturating_sub(VISUAL_LEAD), end]
            .map(|time| self.observations.partition_point(|other| other.time < time));
        self.observations.range(first..last.max(first))
    }

    /// Sets the `speaker` and `face` of consecutive `words`, and discards the observations that only words
    /// before `watermark` need.
    pub fn attribute_words(&mut self, words: &mut [Word], watermark: Duration) {
        for phrase in words.chunk_by_mut(|a, b| !a.ends_sentence && b.start < a.end + PHRASE_PAUSE) {
            let mut totals = BTreeMap::<_, (f32, f32)>::new();
            let end = phrase[phrase.len() - 1].end.max(phrase[0].start + MIN_ANALYSIS_WINDOW);
            for observation in self.get_observations(phrase[0].start, end) {
                let (sum, count) = totals.entry(observation.speaker).or_default();
                (*sum, *count) = (*sum + observation.activity, *count + 1.0);
            }
            for word in phrase {
                let get_activity = |observation: &&Observation| {
                    let (sum, count) = totals.get(&observation.speaker).copied().unwrap_or((0.0, 1.0));
                    sum / count * if self.current_speaker == Some(observation.speaker) { HYSTERESIS } else { 1.0 }
                };
                let active = self
                    .get_observations(word.start, word.end)
                    .filter(|observation| get_activity(observation) > ACTIVITY_THRESHOLD);
                let best = active.max_by(|a, b| get_activity(a).total_cmp(&get_activity(b)));
                (word.speaker, word.face) = best.map(|best| (best.speaker, best.face)).unzip();
                self.current_speaker = word.speaker.or(self.current_speaker).filter(|_| !word.ends_sentence);
            }
        }
        let expired = self.observations.partition_point(|observation| observation.time + VISUAL_LEAD < watermark);
        self.observations.drain(..expired);
    }
}
