//! Negative examples: real speech for which a model must output no words.

use std::ops::Range;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use super::cache::CachedClip;
use super::examples::Example;
use super::label::Label;
use crate::decode::UNKNOWN;
use crate::reader::ACTIVITY_THRESHOLD;

const MAX_SEGMENT_FRAMES: usize = 250;
/// A shorter face track cannot hold a sentence.
const MIN_SEGMENT_FRAMES: usize = 25;
/// One in this many speakers is held out.
const HOLD_OUT_INTERVAL: usize = 3;
/// The other segments of the held-out speakers are unused.
const MAX_HELD_OUT_SEGMENTS: usize = 200;
/// This many consecutive inactive frames are a pause.
const MIN_PAUSE_FRAMES: usize = 6;
/// Mouth activity locates speech less exactly than a word's timing does.
const TOLERANCE_FRAMES: f32 = 4.0;

/// Cuts every face track of `videos` into segments.
pub fn cut_negative_segments(videos: &[CachedClip]) -> Result<Vec<CachedClip>> {
    let mut segments = Vec::new();
    for CachedClip { clip, crops } in videos {
        for track in crops.split_by_track()?.iter().filter(|track| track.frames.len() >= MIN_SEGMENT_FRAMES) {
            let (frame_count, count) = (track.frames.len(), track.frames.len().div_ceil(MAX_SEGMENT_FRAMES));
            let get_range = |index| frame_count * index / count..frame_count * (index + 1) / count;
            segments.extend(
                (0..count).map(|index| CachedClip { clip: clip.clone(), crops: track.slice(get_range(index)) }),
            );
        }
    }
    ensure!(
        segments.len() >= HOLD_OUT_INTERVAL,
        "--negatives has too few frames with a visible mouth ({}): give at least 30 seconds of speech",
        segments.iter().map(|segment| segment.crops.frames.len()).sum::<usize>()
    );
    Ok(segments)
}

/// Segments of the face tracks in `--negatives`.
#[derive(Default)]
pub struct Negatives {
    pub train: Vec<CachedClip>,
    /// The segments that calibrate the verification thresholds.
    pub held_out: Vec<CachedClip>,
}

impl Negatives {
    /// Holds out a third of the speakers of `videos`. With fewer than three
    /// speakers it holds out videos, and with fewer than three videos, segments.
    pub fn from_videos(videos: &[CachedClip]) -> Result<Self> {
        let segments = cut_negative_segments(videos)?;
        let is_held_out = select_held_out(segments.iter().map(|segment| &segment.clip.speaker))
            .or_else(|| select_held_out(segments.iter().map(|segment| &segment.clip.video)))
            .or_else(|| select_held_out(0..segments.len()))
            .unwrap_or_default();
        let interval = is_held_out.iter().filter(|&&is_held_out| is_held_out).count().div_ceil(MAX_HELD_OUT_SEGMENTS);
        let mut is_held_out = is_held_out.into_iter();
        let (held_out, train): (Vec<_>, _) = segments.into_iter().partition(|_| is_held_out.next() == Some(true));
        Ok(Self { train, held_out: held_out.into_iter().step_by(interval).collect() })
    }

    /// Labels the training segments: mouth activity is unknown speech, and the rest is silence.
    pub(in crate::train) fn create_examples(&self) -> Result<Vec<Example>> {
        let create_example = |CachedClip { clip, crops }: &CachedClip| {
            let create_label = |frames: Range<usize>| Label {
                tolerance: TOLERANCE_FRAMES,
                ..Label::new(vec![UNKNOWN], frames.start as f32..frames.end as f32)
            };
            Ok(Example {
                speaker: clip.speaker.clone(),
                crops: crops.clone(),
                frame_count: crops.frames.len() as f32,
                labels: find_active_ranges(&crops.open()?.timeline.activity).into_iter().map(create_label).collect(),
                needs_alignment: false,
                video: clip.video.as_path().into(),
                soundtrack: None,
            })
        };
        self.train.iter().map(create_example).collect()
    }
}

/// Returns whether each of `keys` is held out, or `None` if there are too few distinct keys. The selection depends
/// on the order of the keys, not on their values, so it is the same after the data is moved.
fn select_held_out<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) -> Option<Vec<bool>> {
    let mut groups = IndexSet::new();
    let is_held_out = keys.map(|key| groups.insert_full(key).0 % HOLD_OUT_INTERVAL == HOLD_OUT_INTERVAL - 1).collect();
    (groups.len() >= HOLD_OUT_INTERVAL).then_some(is_held_out)
}

fn find_active_ranges(activity: &[f32]) -> Vec<Range<usize>> {
    let mut ranges = Vec::<Range<usize>>::new();
    for frame in (0..activity.len()).filter(|&frame| activity[frame] > ACTIVITY_THRESHOLD) {
        match ranges.last_mut() {
            Some(last) if frame < last.end + MIN_PAUSE_FRAMES => last.end = frame + 1,
            // Activity is measured over the last three frames.
            _ => ranges.push(frame.saturating_sub(2)..frame + 1),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speaker_is_never_on_both_sides_of_the_split() {
        let is_held_out = select_held_out("aabcdceffb".chars()).unwrap();
        let held_out: String = "aabcdceffb".chars().zip(is_held_out).filter(|pair| pair.1).map(|pair| pair.0).collect();
        assert_eq!(held_out, "ccff");
        assert_eq!(select_held_out("abab".chars()), None);
    }

    #[test]
    fn only_a_long_inactive_run_is_a_pause() {
        let activity: Vec<_> = "....##..#........##".chars().map(|frame| f32::from(frame == '#')).collect();
        assert_eq!(find_active_ranges(&activity), [2..9, 15..19]);
    }
}
