//! The crop cache: each video is tracked once, and its crops are stored on disk.
//!
//! An entry's file name is a hash of the video's content, the crop spec and the frame duration. Its trailer holds a
//! fingerprint of the code and weights that computed it. An entry with another fingerprint is recomputed under the
//! same name, so stale entries are neither used nor accumulated.

mod clip_crops;
mod entry;
mod subtitle_lag;
#[cfg(feature = "video")]
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ParallelProgressIterator;
use rayon::prelude::*;

use super::corpus::Clip;
use super::skipped::SkippedClips;
use crate::model::Description;
use crate::runtime::Compute;
use crate::train::recipe::Recipe;
use crate::types::{CropSpec, Region};
use crate::{files, progress_bar};
pub use clip_crops::{CachedRange, ClipCrops, CropSequence, SpeakerTimeline};
use entry::Entry;

/// Part of every entry's file name. It must never change: checkpoints identify their training data by these names.
const FILE_NAME_SALT: u32 = 3;
const MAX_VIDEO_DURATION: Duration = Duration::from_secs(24 * 3600);
/// The margin that a clip keeps on each side of its cue, limited to half the gap to the adjacent cue.
const CUE_MARGIN_SECONDS: f32 = 0.8;

/// A clip whose crops are cached. Its cue is corrected for the estimated subtitle lag.
#[derive(Clone)]
pub struct CachedClip {
    pub clip: Clip,
    pub crops: CachedRange,
}

/// A cache directory, with the crop specs and frame rate of one model.
pub struct CropCache {
    directory: PathBuf,
    crops: Vec<CropSpec>,
    frame_duration: Duration,
    max_duration: Duration,
    compute: Compute,
}

impl CropCache {
    /// Creates a cache of the crops that `metadata` requires. `directory` defaults to `lipread` in the user's cache
    /// directory.
    pub fn new(directory: Option<PathBuf>, metadata: &Description, compute: Compute) -> Result<Self> {
        let directory = directory
            .or_else(|| Some(dirs::cache_dir()?.join("lipread")))
            .context("cannot determine the user's cache directory: specify --cache")?;
        // Greyscale crops get a margin for geometric augmentation. Colour crops are large enough without one.
        let add_margin =
            |crop: CropSpec| if crop.get_channel_count() == 1 { crop.with_margin(crop.size / 6) } else { crop };
        let crops = metadata.get_required_crops().into_iter().map(add_margin).collect();
        Ok(Self {
            directory,
            crops,
            frame_duration: metadata.get_frame_duration(),
            max_duration: MAX_VIDEO_DURATION,
            compute,
        })
    }

    /// Like [`new`](Self::new), with a colour mouth crop appended if `recipe` uses tint augmentation.
    pub fn for_training(directory: Option<PathBuf>, recipe: &Recipe, compute: Compute) -> Result<Self> {
        let mut cache = Self::new(directory, &recipe.describe_model([]), compute)?;
        if recipe.has_tint_augmentation() {
            cache.crops.push(CropSpec { region: Region::ColourMouth, ..cache.crops[0] });
        }
        Ok(cache)
    }

    /// Rejects videos longer than `max_duration`.
    pub fn with_max_duration(self, max_duration: Duration) -> Self {
        Self { max_duration, ..self }
    }

    /// The directory that holds the entries.
    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Tracks the videos without a valid entry, and adds those that fail to `skipped`. The cues of one video must
    /// be consecutive in `clips`.
    pub fn prepare_clips(&self, clips: &[Clip], skipped: &mut SkippedClips) -> Result<Vec<CachedClip>> {
        let videos: Vec<_> = clips.chunk_by(Clip::is_same_programme).collect();
        let bar = progress_bar("Cropping", videos.len());
        // Keep a strong reference, so that all videos share one copy of the weights.
        let _networks = crate::face::FaceNetworks::shared(self.compute)?;
        let prepare_video = |clips: &&[Clip]| {
            Ok(self
                .ensure_entries(&clips[0].video)?
                .and_then(|entry_paths| self.assign_frame_ranges(clips, entry_paths)))
        };
        let results: Result<Vec<_>> =
            videos.par_iter().with_max_len(1).progress_with(bar.clone()).map(prepare_video).collect();
        bar.finish_and_clear();
        let mut cached = Vec::new();
        for clip in results?.into_iter().flat_map(|video| video.unwrap_or_else(|error| vec![Err(error)])) {
            match clip {
                Ok(clip) => cached.push(clip),
                Err(error) => skipped.add_error(error),
            }
        }
        Ok(cached)
    }

    /// Like [`prepare_clips`](Self::prepare_clips), but fails if any clip does. For evaluation, where omitting a
    /// clip would change the score.
    pub fn prepare_all_clips(&self, clips: &[Clip]) -> Result<Vec<CachedClip>> {
        let mut skipped = SkippedClips::default();
        let cached = self.prepare_clips(clips, &mut skipped)?;
        skipped.ensure_no_errors().and(Ok(cached))
    }

    /// Returns the entry paths of `video`, writing the missing and stale entries. The inner error is an invalid
    /// `video`.
    fn ensure_entries(&self, video: &Path) -> Result<Result<Arc<[PathBuf]>>> {
        let hash_video = || anyhow::Ok(files::hash_contents(files::open_regular_file(video, u64::MAX)?)?);
        let content_hash = match hash_video() {
            Ok(content_hash) => content_hash,
            Err(error) => return Ok(Err(error)),
        };
        let get_path = |crop| {
            let key = serde_json::to_vec(&(FILE_NAME_SALT, content_hash, crop, self.frame_duration))?;
            Ok(self.directory.join(format!("{:032x}.crops", files::hash_contents(&key[..])?)))
        };
        let entry_paths: Arc<[_]> = self.crops.iter().map(get_path).collect::<Result<_>>()?;
        let get_duration = |entry: Entry| self.frame_duration * entry.trailer.frame_count.saturating_sub(1) as u32;
        let is_usable = |path| Entry::open(path).is_ok_and(|entry| get_duration(entry) <= self.max_duration);
        let missing: Vec<_> =
            entry_paths.iter().zip(self.crops.iter().copied()).filter(|(path, _)| !is_usable(path)).collect();
        if missing.is_empty() {
            return Ok(Ok(entry_paths));
        }
        #[cfg(feature = "video")]
        return Ok(writer::write_entries(video, &missing, self.frame_duration, self.max_duration, self.compute)?
            .and(Ok(entry_paths.clone())));
        #[cfg(not(feature = "video"))]
        Ok(Err(anyhow!("{} is not in the cache, and this build cannot decode video", video.display())))
    }

    /// Computes the frame range of each of `clips`, which all belong to one video.
    fn assign_frame_ranges(&self, clips: &[Clip], entry_paths: Arc<[PathBuf]>) -> Result<Vec<Result<CachedClip>>> {
        let (entry, frame_rate) = (Entry::open(&entry_paths[0])?, self.frame_duration.as_secs_f32().recip());
        let cues: Vec<_> = clips.iter().filter_map(|clip| clip.cue.clone()).collect();
        let has_word_timings = clips.iter().any(|clip| clip.spans.is_some());
        let lag = if has_word_timings { 0.0 } else { subtitle_lag::estimate_subtitle_lag(&entry, &cues, frame_rate) };
        if lag != 0.0 {
            tracing::info!(
                "the subtitles of {} lag by {lag:.1} s, and are shifted to compensate",
                clips[0].video.display()
            );
        }
        let to_frame_index = |seconds: f32| {
            (((seconds - lag - entry.trailer.start.as_secs_f32()) * frame_rate).round() as usize)
                .min(entry.trailer.frame_count)
        };
        let create_cached_clip = |(index, clip): (usize, &Clip)| {
            let frames = clip.cue.as_ref().map_or(0..entry.trailer.frame_count, |cue| {
                let get_margin =
                    |gap: Option<f32>| gap.map_or(CUE_MARGIN_SECONDS, |gap| (gap / 2.0).clamp(0.0, CUE_MARGIN_SECONDS));
                let leading_margin = get_margin(index.checked_sub(1).map(|previous| cue.start - cues[previous].end));
                to_frame_index(cue.start - leading_margin)
                    ..to_frame_index(cue.end + get_margin(cues.get(index + 1).map(|next| next.start - cue.end)))
            });
            if frames.is_empty() {
                return Err(anyhow!("the cue of {} is outside the video's time range", clip.format_location()));
            }
            let cue = clip.cue.as_ref().map(|cue| cue.start - lag..cue.end - lag);
            let crops = CachedRange {
                entry_paths: entry_paths.clone(),
                frames,
                frame_duration: self.frame_duration,
                face_id: None,
            };
            Ok(CachedClip { clip: Clip { cue, ..clip.clone() }, crops })
        };
        Ok(clips.iter().enumerate().map(create_cached_clip).collect())
    }
}
