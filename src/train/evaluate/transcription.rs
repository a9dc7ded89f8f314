//! Runs the element's `Reader` on cached crops.

use std::sync::Arc;

use anyhow::Result;

use crate::decode::PeakScores;
use crate::face::{Face, FrameFaces};
use crate::reader::{Engine, Reader, ReaderSettings};
use crate::train::data::{ClipCrops, CropSequence};
use crate::types::{CropSpec, Word};

/// A transformation of a clip that yields another trial of the same speech.
#[derive(Clone, Copy)]
pub struct Playback {
    pub speed: f32,
    pub is_mirrored: bool,
}

impl Playback {
    pub const ORIGINAL: Self = Self { speed: 1.0, is_mirrored: false };

    fn render_crop(self, sequence: &CropSequence, spec: &CropSpec, position: f32) -> Vec<u8> {
        let (mut crop, channel_count) =
            (sequence.interpolate_centre_crop(position, spec.size), spec.get_channel_count());
        for row in crop.chunks_exact_mut(spec.size * channel_count).filter(|_| self.is_mirrored) {
            row.reverse();
            row.chunks_exact_mut(channel_count).for_each(<[u8]>::reverse);
        }
        crop
    }
}

/// Returns the words recognised in `crops`, sorted by start time.
pub fn transcribe_clip(engine: &Arc<Engine>, settings: &ReaderSettings, crops: &ClipCrops) -> Result<Vec<Word>> {
    Ok(transcribe_playback(engine, settings, crops, Playback::ORIGINAL)?.0)
}

/// Like [`transcribe_clip`], and also returns the highest verification scores.
pub fn transcribe_playback(
    engine: &Arc<Engine>,
    settings: &ReaderSettings,
    crops: &ClipCrops,
    playback: Playback,
) -> Result<(Vec<Word>, PeakScores)> {
    engine.check_streaming_support(settings.search)?;
    let mut reader = Reader::new(engine.clone(), ReaderSettings { chunk_frames: 100, ..settings.clone() });
    let mut words = Vec::new();
    for index in 0.. {
        let position = index as f32 * playback.speed;
        let Some(face_id) = crops.timeline.face_ids.get(position as usize) else { break };
        let sequences = crops.sequences.iter().zip(&engine.crops);
        let rendered = sequences.map(|(sequence, spec)| playback.render_crop(sequence, spec, position));
        let face = face_id.map(|id| Face { id, crops: rendered.collect(), ..Default::default() });
        let frame = FrameFaces { specs: engine.crops.as_slice().into(), faces: face.into_iter().collect() };
        words.extend(reader.push(crops.timeline.start + engine.metadata.get_frame_duration() * index, &frame)?);
    }
    words.extend(reader.finish()?);
    words.sort_by_key(|word| word.start);
    Ok((words, reader.get_peak_scores()))
}
