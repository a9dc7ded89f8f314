//! The layouts of LRS2 and LRS3: `SPLIT/PROGRAMME/00001.mp4`, with a `.txt` sidecar file per clip.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::split::Split;
use super::transcript::{Timings, split_words};
use crate::files;

/// How a corpus's root directory assigns clips to splits.
pub enum SplitLayout {
    /// The directory is not the root of LRS2 or LRS3.
    None,
    /// LRS3 has `pretrain`, `trainval` and `test`.
    Directories,
    /// LRS2 has `pretrain` and `main`, and lists of the latter's clips.
    Lists(HashMap<PathBuf, Split>),
}

impl SplitLayout {
    pub fn detect(directory: &Path) -> Result<Self> {
        if directory.join("trainval").is_dir() {
            return Ok(Self::Directories);
        }
        let mut clips = HashMap::new();
        for (list, split) in [("train.txt", Split::Train), ("val.txt", Split::Val), ("test.txt", Split::Test)] {
            // The archive unpacks to mvlrs_v1, and the lists are published beside it.
            let Some(root) = ["", "mvlrs_v1"].into_iter().find(|root| directory.join(root).join("main").is_dir())
            else {
                break;
            };
            let Some(list) = [root, "", ".."]
                .map(|parent| directory.join(parent).join(list))
                .into_iter()
                .find(|list| list.is_file())
            else {
                continue;
            };
            let rows = files::read_text(&list)?;
            let names = rows.split(['\n', '\r']).filter_map(|row| row.split_whitespace().next());
            clips.extend(names.map(|name| (Path::new(root).join("main").join(name), split)));
        }
        Ok(if clips.is_empty() { Self::None } else { Self::Lists(clips) })
    }

    /// Whether `video`, a path relative to the root directory, belongs to `split`.
    pub fn is_in_split(&self, split: Split, video: &Path) -> bool {
        let video_split = match self {
            Self::None => Some(split),
            Self::Directories if video.starts_with("test") => Some(Split::Test),
            Self::Directories => Some(Split::Train),
            Self::Lists(_) if video.iter().any(|name| name == "pretrain") => Some(Split::Train),
            Self::Lists(clips) => clips.get(&video.with_extension("")).copied(),
        };
        video_split == Some(split)
    }
}

/// Parses the sentence and any word timings. Returns `None` unless `text` has the LRS format: a `Text:` line, other
/// fields, and an optional `WORD START END ASDSCORE` table.
pub fn parse_transcript(video: &Path, text: &str) -> Result<Option<(String, Option<Timings>)>> {
    let text = text.to_lowercase();
    let mut lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let Some(sentence) = lines.next().and_then(|line| line.strip_prefix("text:")) else { return Ok(None) };
    // Braces mark non-speech events, such as {LG} for laughter.
    let is_speech = |word: &&str| !word.starts_with('{');
    let (mut words, mut spans) = (Vec::new(), Vec::new());
    for row in lines.skip_while(|line| !line.starts_with("word")).skip(1) {
        let mut fields = row.split_whitespace();
        let word = fields.next().filter(is_speech).map(|word| split_words(word).concat()).unwrap_or_default();
        let mut parse_seconds = || fields.next()?.parse::<f32>().ok().filter(|seconds| seconds.is_finite());
        let span = parse_seconds().zip(parse_seconds()).map(|(start, end)| start..end);
        let span = span
            .filter(|span| {
                span.start <= span.end
                    && spans.last().is_none_or(|last: &std::ops::Range<f32>| last.start <= span.start)
            })
            .with_context(|| format!("the .txt file of {} has an invalid timing: \"{row}\"", video.display()))?;
        if !word.is_empty() {
            words.push(word);
            spans.push(span);
        }
    }
    let sentence: Vec<_> = sentence.split_whitespace().filter(is_speech).collect();
    Ok(Some((sentence.join(" "), (!words.is_empty()).then_some((words, spans)))))
}
