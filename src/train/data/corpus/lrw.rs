//! The layout of Lip Reading in the Wild: `WORD/{train,val,test}/WORD_00001.mp4`, with a `.txt` sidecar file per
//! clip that contains the word's duration.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::split::Split;

/// Every clip has 29 frames at 25 fps, centred on the word.
const CLIP_SECONDS: f32 = 29.0 / 25.0;

/// Returns the split of `video`, or `None` if its path does not follow the LRW layout.
pub(super) fn parse_split(video: &Path) -> Option<Split> {
    let directory = video.parent()?;
    let is_in_word_directory = directory.parent()?.file_name()?.to_str()?.eq_ignore_ascii_case(parse_word(video)?);
    is_in_word_directory.then(|| clap::ValueEnum::from_str(directory.file_name()?.to_str()?, true).ok())?
}

fn parse_word(video: &Path) -> Option<&str> {
    let (word, number) = video.file_stem()?.to_str()?.rsplit_once('_')?;
    number.parse::<u32>().is_ok().then_some(word)
}

/// Returns the clip's word and its time range in seconds, or `None` if `text` is not an LRW metadata file.
pub(super) fn parse_timed_word(video: &Path, text: &str) -> Result<Option<(String, Range<f32>)>> {
    let text = text.to_lowercase();
    let duration = text.split(['\n', '\r']).find_map(|line| line.trim().strip_prefix("duration:"));
    let Some((word, duration)) = parse_word(video).zip(duration) else {
        let is_truncated = text.contains("clip start:") || (parse_split(video).is_some() && text.trim().is_empty());
        ensure!(!is_truncated, "the .txt file of {} has no Duration line", video.display());
        return Ok(None);
    };
    let seconds = duration.split_whitespace().next().and_then(|number| number.parse::<f32>().ok());
    let seconds = seconds
        .filter(|seconds| *seconds > 0.0)
        .with_context(|| {
            format!("the duration of {} is not a number of seconds: \"{}\"", video.display(), duration.trim())
        })?
        .min(CLIP_SECONDS);
    Ok(Some((word.to_lowercase(), (CLIP_SECONDS - seconds) / 2.0..(CLIP_SECONDS + seconds) / 2.0)))
}
