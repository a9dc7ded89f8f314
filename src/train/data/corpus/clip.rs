//! A clip and its transcript.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::transcript::{self, Timings, split_words};
use super::{lrs, lrw};
use crate::tokenizer::text::join_words;

/// A whole video, or the range of one that a subtitle cue covers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clip {
    pub video: PathBuf,
    pub speaker: String,
    /// Empty for a clip without speech.
    pub words: Vec<String>,
    /// Each word's time range in seconds, if the corpus has word timings.
    pub spans: Option<Vec<Range<f32>>>,
    /// The subtitle cue's time range in seconds.
    pub cue: Option<Range<f32>>,
    /// Whether `spans` and `cue` are from a speech recogniser.
    pub has_audio_timings: bool,
}

/// Returns the speaker of `video` in a directory tree: its directory's name or, for `SPEAKER/video/clip.mp4` as in
/// CN-CVS, the name above that.
pub(super) fn get_speaker_name(video: &Path) -> String {
    let mut names = video.iter().rev().skip(1).map(|name| name.to_string_lossy().to_lowercase());
    let name = names.next().unwrap_or_default();
    names.next().filter(|_| name == "video").unwrap_or(name)
}

/// The file with the stem of `video` and `extension`, in lower or upper case.
pub(super) fn find_sidecar(video: &Path, extension: &str) -> Option<PathBuf> {
    [extension, &extension.to_uppercase()]
        .into_iter()
        .map(|extension| video.with_extension(extension))
        .find(|path| path.is_file())
}

impl Clip {
    /// Creates a clip of the whole `video`, with its `.txt` and `.align` sidecar files if they exist.
    pub fn with_transcript(video: PathBuf) -> Result<Self> {
        let [text, alignment] = ["txt", "align"].map(|extension| find_sidecar(&video, extension));
        Self::from_files(video, "", text.as_deref(), alignment.as_deref())
    }

    pub(super) fn from_files(
        video: PathBuf,
        speaker: &str,
        text: Option<&Path>,
        alignment: Option<&Path>,
    ) -> Result<Self> {
        let text = text.map(crate::files::read_text).transpose()?;
        if let Some((word, span)) = lrw::parse_timed_word(&video, text.as_deref().unwrap_or_default())? {
            return Self::new(video, "", None, Some((vec![word], vec![span])));
        }
        if let Some((text, timings)) = lrs::parse_transcript(&video, text.as_deref().unwrap_or_default())? {
            return Self::new(video, speaker, timings.is_none().then_some(&text), timings);
        }
        Self::new(video, speaker, text.as_deref(), alignment.map(transcript::load_alignment).transpose()?)
    }

    pub(super) fn new(video: PathBuf, speaker: &str, text: Option<&str>, timings: Option<Timings>) -> Result<Self> {
        let (aligned_words, spans) = timings.unzip();
        let words = text.map(split_words).or(aligned_words.clone()).unwrap_or_default();
        // In a script without spaces, only the .align file may have word boundaries, so compare the joined text.
        let to_text = |words: &[String]| join_words(words.iter().map(String::as_str));
        if let Some(aligned_words) =
            aligned_words.as_ref().filter(|aligned_words| to_text(aligned_words) != to_text(&words))
        {
            bail!(
                "the transcript of {} is \"{}\", but its .align file contains \"{}\"",
                video.display(),
                words.join(" "),
                aligned_words.join(" ")
            );
        }
        Ok(Self {
            video,
            speaker: speaker.to_lowercase(),
            words: aligned_words.unwrap_or(words),
            spans,
            ..Default::default()
        })
    }

    /// Whether `self` and `other` are cues of the same video.
    pub fn is_same_programme(&self, other: &Self) -> bool {
        self.video == other.video && self.cue.is_some() && other.cue.is_some()
    }

    /// Whether a speech recogniser found speech in the clip, but no label for it.
    pub fn is_unlabelled_speech(&self) -> bool {
        self.has_audio_timings && self.words.is_empty()
    }

    /// Formats the video's path and the cue's start time, for messages.
    pub fn format_location(&self) -> String {
        let suffix = self.cue.as_ref().map_or(String::new(), |cue| format!(" at {:.1} s", cue.start));
        format!("{}{suffix}", self.video.display())
    }
}
