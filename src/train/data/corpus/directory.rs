//! Loads a directory of videos, each with a transcript in any supported format.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use once_cell::sync::Lazy;
use regex::Regex;

use super::clip::{Clip, get_speaker_name};
use super::split::Split;
use super::transcript::split_words;
use super::{Transcripts, lrs, lrw};
use crate::files;
use crate::subtitles::record::Provenance;
use crate::subtitles::{Subtitle, read_speech_cues};
use crate::train::data::skipped::SkippedClips;

pub fn load_directory(
    directory: &Path,
    split: Split,
    transcripts: Transcripts,
    skipped: &mut SkippedClips,
) -> Result<Vec<Clip>> {
    let (videos, other_files): (Vec<_>, Vec<_>) = files::walk_directory(directory)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .partition(|path| files::is_video(path));
    let (index, layout) = (TranscriptIndex::new(other_files), lrs::SplitLayout::detect(directory)?);
    let mut clips = Vec::new();
    for video in videos {
        let video_split = lrw::parse_split(&video).filter(|_| video.parent() != Some(directory));
        if video_split.is_some_and(|video_split| video_split != split)
            || !layout.is_in_split(split, video.strip_prefix(directory)?)
        {
            continue;
        }
        match index.load_clips(&video, transcripts, skipped) {
            Ok(video_clips) => clips.extend(video_clips),
            Err(error) => skipped.add_error(error),
        }
    }
    Ok(clips)
}

fn to_lowercase_string(path: impl AsRef<std::ffi::OsStr>) -> String {
    path.as_ref().to_string_lossy().to_lowercase()
}

/// Extracts the GRID speaker id from a path such as `s1/video/clip.mpg` or `s1_processed/clip.mpg`.
fn parse_grid_speaker(path: &Path) -> Option<String> {
    static SPEAKER: Lazy<Regex> =
        Lazy::new(|| Regex::new(r"^s\d{1,2}(?:$|[._]\D)").expect("the regular expression is valid"));
    let name = path.parent()?.iter().rev().take(3).map(to_lowercase_string).find(|name| SPEAKER.is_match(name))?;
    name.split(['.', '_']).next().map(str::to_owned)
}

struct TranscriptIndex {
    /// Keyed by lower-case path.
    files: BTreeMap<String, PathBuf>,
    /// Keyed by lower-case file stem. GRID distributes its alignments in separate directories.
    alignments: HashMap<String, Vec<PathBuf>>,
}

impl TranscriptIndex {
    fn new(files: Vec<PathBuf>) -> Self {
        let mut alignments = HashMap::<_, Vec<_>>::new();
        let is_in_alignment_directory =
            |path: &&PathBuf| path.iter().rev().skip(1).take(3).any(|name| to_lowercase_string(name).contains("align"));
        for path in
            files.iter().filter(|path| to_lowercase_string(path).ends_with(".align")).filter(is_in_alignment_directory)
        {
            alignments.entry(to_lowercase_string(path.file_stem().unwrap_or_default())).or_default().push(path.clone());
        }
        Self { files: files.into_iter().map(|path| (to_lowercase_string(&path), path)).collect(), alignments }
    }

    fn find_sidecar(&self, video: &Path, extension: &str) -> Option<&Path> {
        self.files.get(&to_lowercase_string(video.with_extension(extension))).map(PathBuf::as_path)
    }

    fn find_alignment(&self, video: &Path) -> Option<&Path> {
        let find_in_alignment_directories =
            || match self.alignments.get(&to_lowercase_string(video.file_stem()?))?.as_slice() {
                [only] => Some(only),
                candidates => candidates.iter().find(|path| {
                    parse_grid_speaker(path).is_some_and(|speaker| Some(speaker) == parse_grid_speaker(video))
                }),
            };
        self.find_sidecar(video, "align").or_else(|| find_in_alignment_directories().map(PathBuf::as_path))
    }

    /// Returns the untagged subtitle files (`NAME.mp4.srt`, `NAME.srt`) and the language-tagged ones
    /// (`NAME.en-GB.srt`), including their `.vtt` equivalents.
    fn find_subtitles(&self, video: &Path) -> [Vec<&Path>; 2] {
        static LANGUAGE: Lazy<Regex> = Lazy::new(|| {
            Regex::new(r"^[a-z]{2,3}(?:[-_]\w+)?(?:\.(?:cc|sdh))?\.(?:srt|vtt)$")
                .expect("the regular expression is valid")
        });
        let names =
            ["srt", "vtt"].map(|extension| [video.with_added_extension(extension), video.with_extension(extension)]);
        let untagged = names.iter().flatten().filter_map(|name| self.files.get(&to_lowercase_string(name)));
        let stem = to_lowercase_string(video.with_extension("")) + ".";
        let candidates =
            self.files.range(stem.clone()..).map_while(|(name, path)| Some((name.strip_prefix(&stem)?, path)));
        // NAME.mkv.srt belongs to another video.
        let tagged =
            candidates.filter(|(suffix, path)| LANGUAGE.is_match(suffix) && !files::is_video(&path.with_extension("")));
        [untagged.map(PathBuf::as_path).collect(), tagged.map(|(_, path)| path.as_path()).collect()]
    }

    fn load_clips(&self, video: &Path, transcripts: Transcripts, skipped: &mut SkippedClips) -> Result<Vec<Clip>> {
        let speaker = parse_grid_speaker(video).unwrap_or_else(|| get_speaker_name(video));
        let untranscribed = vec![Clip { video: video.into(), speaker: speaker.clone(), ..Default::default() }];
        if transcripts == Transcripts::Ignored {
            return Ok(untranscribed);
        }
        let (text, alignment) = (self.find_sidecar(video, "txt"), self.find_alignment(video));
        let [mut untagged, mut tagged] = self.find_subtitles(video);
        let subtitle_count = untagged.len() + tagged.len();
        for paths in [&mut untagged, &mut tagged] {
            for path in std::mem::take(paths) {
                if Provenance::find_matching(path)?.is_none() {
                    paths.push(path);
                }
            }
        }
        if let Some(subtitles) = untagged.first().or(tagged.first()).filter(|_| alignment.is_none()) {
            ensure!(
                !untagged.is_empty() || tagged.iter().all(|path| path.file_stem() == subtitles.file_stem()),
                "{} has subtitles in several languages: remove the language tag from the spoken language's file",
                video.display()
            );
            let create_clip = |Subtitle { time, text }| Clip {
                video: video.into(),
                speaker: speaker.clone(),
                words: split_words(&text),
                cue: Some(time.start.as_secs_f32()..time.end.as_secs_f32()),
                ..Default::default()
            };
            let clips: Vec<_> = read_speech_cues(subtitles)?.into_iter().map(create_clip).collect();
            if clips.is_empty() {
                skipped.add_clip(video.display(), "the subtitles contain no speech");
            }
            return Ok(clips);
        }
        if text.is_some() || alignment.is_some() {
            return Ok(vec![Clip::from_files(video.into(), &speaker, text, alignment)?]);
        }
        if transcripts == Transcripts::Optional {
            return Ok(untranscribed);
        }
        let reason = match subtitle_count {
            0 => "the video has no .srt, .vtt, .txt or .align file (fit --auto-label needs none)",
            _ => "the subtitles were made by lipread-subtitle and have not been edited",
        };
        skipped.add_clip(video.display(), reason);
        Ok(Vec::new())
    }
}
