//! Tracks a video's faces and writes cache entries, buffering at most one video frame.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::entry::{FaceObservation, SOURCE_FINGERPRINT, Trailer};
use crate::face::{FaceNetworks, Tracker, TrackerSettings};
use crate::files::AtomicFile;
use crate::reader::{CropResampler, MAX_TRACK_GAP, MouthActivityDetector};
use crate::runtime::Compute;
use crate::types::{ACTIVITY_CROP, CropSpec};

/// Writes one entry per path and spec in `entries`. The inner error is an invalid or overlong `video`; the outer
/// error is a failure of the cache or the device.
pub fn write_entries(
    video: &Path,
    entries: &[(&PathBuf, CropSpec)],
    frame_duration: Duration,
    max_duration: Duration,
    compute: Compute,
) -> Result<Result<()>> {
    let mut files = Vec::new();
    for (path, spec) in entries {
        let mut file = AtomicFile::new(path)?;
        file.write_all(&vec![0; spec.get_byte_count()])?;
        files.push(file);
    }
    let crops = entries.iter().map(|(_, spec)| *spec).chain([ACTIVITY_CROP]).collect();
    let (mut tracker, settings) =
        (Tracker::new(FaceNetworks::shared(compute)?), TrackerSettings { crops, ..Default::default() });
    let (mut face_states, mut observations) = (HashMap::new(), Vec::new());
    let (mut time_range, mut write_result) = (None, Ok(()));
    let decode_result = crate::media::read_video(video, |image, time| {
        let (start, latest_time) = time_range.get_or_insert((time, time));
        if time < *latest_time {
            return Ok(());
        }
        ensure!(time - *start <= max_duration, "the video is longer than {} seconds: trim it", max_duration.as_secs());
        if time > std::mem::replace(latest_time, time) + MAX_TRACK_GAP {
            face_states.clear();
        }
        let mut previous_states = std::mem::take(&mut face_states);
        for face in tracker.track(image, time, &settings)?.faces.iter().filter(|face| !face.crops.is_empty()) {
            let create_state = || (CropResampler::new(frame_duration), MouthActivityDetector::default());
            let (resampler, detector) =
                face_states.entry(face.id).or_insert(previous_states.remove(&face.id).unwrap_or_else(create_state));
            for (output_time, crops) in resampler.push(time, &face.crops.concat()) {
                observations.push(FaceObservation {
                    frame_index: (output_time - *start).div_duration_f64(frame_duration).round() as u32,
                    face_id: face.id,
                    crop_index: observations.len() as u32 + 1,
                    activity: detector.measure_activity(&crops),
                    width: face.bounds.get_size().x,
                });
                let mut outputs = files.iter_mut().zip(CropSpec::split_crops(&settings.crops, &crops));
                write_result = outputs.try_for_each(|(file, crop)| file.write_all(crop));
                ensure!(write_result.is_ok());
            }
        }
        Ok(())
    });
    write_result?;
    let format_timestamp_error = || format!("the frames of {} have no timestamps", video.display());
    let (start, last_time) =
        match decode_result.map_err(anyhow::Error::from).and_then(|()| time_range.with_context(format_timestamp_error))
        {
            Ok(time_range) => time_range,
            Err(error) => return Ok(Err(error)),
        };
    observations.sort_by_key(|observation| observation.frame_index);
    let frame_count = (last_time - start + frame_duration / 16).div_duration_f64(frame_duration) as usize + 1;
    for (mut file, &(_, spec)) in files.into_iter().zip(entries) {
        let trailer = serde_json::to_vec(&Trailer {
            fingerprint: SOURCE_FINGERPRINT.into(),
            spec,
            start,
            frame_count,
            observation_count: observations.len(),
        })?;
        file.write_all(&[bytemuck::cast_slice(&observations), &trailer, &trailer.len().to_le_bytes()[..]].concat())?;
        file.commit()?;
    }
    Ok(Ok(()))
}
