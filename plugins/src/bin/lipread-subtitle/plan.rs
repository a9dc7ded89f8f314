//! Finds the videos, and assigns each its output paths.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lipread::files;
use lipread::subtitles::record::Provenance;

use crate::arguments::Arguments;

const BURN_IN_SUFFIX: &str = "captioned.mp4";
/// A fingerprint covers the file size, and this many bytes at each of several offsets.
const FINGERPRINT_SAMPLE_BYTES: u64 = 64 << 10;
const FINGERPRINT_INTERVAL_COUNT: u64 = 8;

pub struct Job {
    pub video: PathBuf,
    pub byte_count: u64,
    pub subtitles: PathBuf,
    pub burn_in: Option<PathBuf>,
}

/// Identifies the video's content from samples, so that resuming does not read a whole archive.
pub fn compute_fingerprint(video: &Path) -> Result<String> {
    let mut file = files::open_regular_file(video, u64::MAX)?;
    let length = file.metadata()?.len();
    let mut samples = length.to_le_bytes().to_vec();
    for index in 0..=FINGERPRINT_INTERVAL_COUNT {
        file.seek(SeekFrom::Start(
            length.saturating_sub(FINGERPRINT_SAMPLE_BYTES) * index / FINGERPRINT_INTERVAL_COUNT,
        ))?;
        file.by_ref().take(FINGERPRINT_SAMPLE_BYTES).read_to_end(&mut samples)?;
    }
    Ok(format!("{:032x}", files::hash_contents(&samples[..])?))
}

/// The path of `video` relative to the directory of `output`, so that both can be moved together.
pub fn get_relative_video_path(output: &Path, video: &Path) -> String {
    let resolve_parent = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let ancestor = path.ancestors().skip(1).find(|directory| directory.exists())?;
        Some(ancestor.canonicalize().ok()?.join(path.parent()?.strip_prefix(ancestor).ok()?))
    };
    let relative =
        resolve_parent(video).zip(resolve_parent(output)).and_then(|(to, from)| pathdiff::diff_paths(to, from));
    relative.unwrap_or_default().join(video.file_name().unwrap_or_default()).to_string_lossy().into_owned()
}

fn fold_case(path: impl AsRef<std::ffi::OsStr>) -> String {
    path.as_ref().to_string_lossy().to_lowercase()
}

pub struct Planner<'a> {
    arguments: &'a Arguments,
    /// For each directory, how many of its videos have each file stem.
    stem_counts: HashMap<PathBuf, HashMap<String, usize>>,
    /// Each output's video. Some file systems ignore letter case.
    claimed_outputs: HashMap<String, String>,
}

impl<'a> Planner<'a> {
    /// Every job, and every error that names a file.
    pub fn plan_jobs(arguments: &'a Arguments) -> Vec<Result<Job>> {
        let mut planner = Self { arguments, stem_counts: HashMap::new(), claimed_outputs: HashMap::new() };
        let (mut jobs, mut outputs) = (Vec::new(), HashSet::new());
        for input in &arguments.inputs {
            let (videos, input_root) = match input.is_dir() {
                true => (list_videos(input), input.as_path()),
                false => (vec![Ok(input.clone())], input.parent().unwrap_or(input)),
            };
            jobs.extend(videos.into_iter().map(|video| planner.create_job(video?, input_root)));
        }
        // A video that is named twice is processed once.
        let absolute = |job: &Job| std::path::absolute(&job.subtitles).unwrap_or_default();
        jobs.retain(|job| job.as_ref().map_or(true, |job| outputs.insert(absolute(job))));
        jobs
    }

    fn create_job(&mut self, video: PathBuf, input_root: &Path) -> Result<Job> {
        let byte_count = files::open_regular_file(&video, u64::MAX)?.metadata()?.len();
        let mirrored = self
            .arguments
            .out_dir
            .as_ref()
            .map(|output_directory| video.strip_prefix(input_root).map(|relative| output_directory.join(relative)));
        let base = mirrored.transpose()?.unwrap_or(video.clone());
        let name = if self.shares_stem(&video) { base } else { base.with_extension("") };
        let subtitles = self.claim_output(&video, &name, self.arguments.format.get_extension())?;
        let burn_in = self.arguments.burn.then(|| self.claim_output(&video, &name, BURN_IN_SUFFIX)).transpose()?;
        Ok(Job { video, byte_count, subtitles, burn_in })
    }

    /// Whether another video in the directory has the same stem, as `a.mp4` and `a.mkv` do, even if it is not an input.
    fn shares_stem(&mut self, video: &Path) -> bool {
        let get_stem = |path: &Path| fold_case(path.file_stem().unwrap_or_default());
        let counts = self.stem_counts.entry(video.with_file_name(".")).or_insert_with_key(|directory| {
            let mut counts = HashMap::new();
            let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            paths
                .filter(|path| files::is_video(path))
                .for_each(|path| *counts.entry(get_stem(&path)).or_default() += 1);
            counts
        });
        counts.get(&get_stem(video)).is_some_and(|&count| count > usize::from(files::is_video(video)))
    }

    /// `NAME.srt`, or the first of `NAME.2.srt` and so on that is not another video's.
    fn claim_output(&mut self, video: &Path, name: &Path, extension: &str) -> Result<PathBuf> {
        let video_path = get_relative_video_path(name, video);
        for number in 1.. {
            let mut output = OsString::from(name);
            output.push(if number == 1 { format!(".{extension}") } else { format!(".{number}.{extension}") });
            let output = PathBuf::from(output);
            let is_own = |record: &Provenance| {
                let has_moved = || !output.with_file_name(&record.video).exists();
                record.video == video_path
                    || (has_moved()
                        && compute_fingerprint(video).is_ok_and(|fingerprint| fingerprint == record.video_mark))
            };
            let records = if output.exists() { Provenance::load_all(&output) } else { Ok(Vec::new()) };
            let records = if self.arguments.overwrite { records.unwrap_or_default() } else { records? };
            if records.first().is_none_or(is_own)
                && *self.claimed_outputs.entry(fold_case(std::path::absolute(&output)?)).or_insert(video_path.clone())
                    == video_path
            {
                return Ok(output);
            }
        }
        unreachable!("the range is unbounded")
    }
}

fn list_videos(directory: &Path) -> Vec<Result<PathBuf>> {
    // A file with a provenance record, even an invalid one, is an output.
    let is_source =
        |path: &PathBuf| files::is_video(path) && Provenance::load_all(path).is_ok_and(|records| records.is_empty());
    let mut videos: Vec<_> = files::walk_directory(directory)
        .filter(|path| path.as_ref().map_or(true, is_source))
        .map(|path| Ok(path?))
        .collect();
    if videos.is_empty() {
        videos.push(Err(anyhow::anyhow!("{} contains no videos", directory.display())));
    }
    videos
}
