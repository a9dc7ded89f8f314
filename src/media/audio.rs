//! Decodes a file's audio as mono samples at the recognisers' rate.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::file::{convert_error, pull_samples};
use super::{FileSource, probe_streams};
use crate::types::SAMPLE_RATE;

/// Calls `on_samples` with each buffer of the first audio stream of `path`, and its stream time. Returns whether the
/// file has an audio stream.
pub fn read_audio(path: &Path, mut on_samples: impl FnMut(&[f32], Duration) -> Result<()>) -> crate::Result<bool> {
    let mut decode = || {
        if !probe_streams(path)?.has_audio {
            return Ok(false);
        }
        let elements = format!(
            "decodebin name=decoder expose-all-streams=false caps=audio/x-raw ! audioconvert ! audioresample \
             ! audio/x-raw,format=F32LE,channels=1,rate={SAMPLE_RATE} ! appsink name=sink sync=false max-buffers=64"
        );
        pull_samples(FileSource::open(path, &elements, 1)?, |_, sample, time| {
            let Some(bytes) = sample.buffer().map(|buffer| buffer.map_readable()).transpose()? else { return Ok(()) };
            on_samples(&bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>(), time)
        })
        .and(Ok(true))
    };
    decode().map_err(|cause| convert_error(path, cause))
}
