//! A cache entry: the crops of every face in a video for one `CropSpec`, in a memory-mapped file.
//!
//! The layout is a black crop, the face crops, the observations sorted by frame, a JSON trailer, and the trailer's
//! length, so an entry can be written in one pass.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use crate::types::CropSpec;

/// The hash of the sources and weights that compute an entry, from `build.rs`. It also covers the default
/// `TrackerSettings` and the entry layout.
pub const SOURCE_FINGERPRINT: &str = env!("LIPREAD_CROP_SOURCE_FINGERPRINT");

/// One face in one frame, at the model's frame rate.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct FaceObservation {
    pub frame_index: u32,
    pub face_id: u32,
    /// The index of the face's crop in the entry.
    pub crop_index: u32,
    /// See [`MouthActivityDetector`](crate::reader::MouthActivityDetector).
    pub activity: f32,
    /// The face width as a fraction of the frame width.
    pub width: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Trailer {
    /// The [`SOURCE_FINGERPRINT`] of the build that wrote the entry.
    pub fingerprint: String,
    pub spec: CropSpec,
    /// The first frame's stream time.
    pub start: Duration,
    pub frame_count: usize,
    pub observation_count: usize,
}

pub struct Entry {
    pub trailer: Trailer,
    mapping: Mmap,
}

impl Entry {
    /// Fails if the entry is missing, corrupt, or was written by a different crop pipeline.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            // SAFETY: entries are replaced by an atomic rename, and never modified in place.
            let mapping = unsafe { Mmap::map(&std::fs::File::open(path)?) }?;
            let parse = || {
                let (rest, json_length) = mapping.split_last_chunk()?;
                let (data, json) = rest.split_at(rest.len().checked_sub(usize::from_le_bytes(*json_length))?);
                let trailer: Trailer = serde_json::from_slice(json).ok()?;
                let bytes_per_observation = trailer.spec.get_byte_count() + size_of::<FaceObservation>();
                let observation_bytes = trailer.observation_count.checked_mul(bytes_per_observation)?;
                (data.len() == trailer.spec.get_byte_count() + observation_bytes).then_some(trailer)
            };
            let trailer = parse().context("the cache entry is corrupt")?;
            ensure!(
                trailer.fingerprint == SOURCE_FINGERPRINT,
                "the entry has fingerprint {}, but this build requires {SOURCE_FINGERPRINT}",
                trailer.fingerprint
            );
            anyhow::Ok(Self { trailer, mapping })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn get_crop(&self, index: u32) -> &[u8] {
        let byte_count = self.trailer.spec.get_byte_count();
        &self.mapping[(index as usize).min(self.trailer.observation_count) * byte_count..][..byte_count]
    }

    pub fn get_observations(&self, frames: Range<usize>) -> &[FaceObservation] {
        let table = &self.mapping[(self.trailer.observation_count + 1) * self.trailer.spec.get_byte_count()..];
        let observations: &[FaceObservation] =
            bytemuck::cast_slice(&table[..self.trailer.observation_count * size_of::<FaceObservation>()]);
        let [first, end] = [frames.start, frames.end]
            .map(|frame| observations.partition_point(|observation| (observation.frame_index as usize) < frame));
        &observations[first..end.max(first)]
    }
}
