//! Loads a corpus's clips and transcripts from a list file or a directory.

mod clip;
mod cn_cvs;
mod directory;
mod list;
mod lrs;
mod lrw;
mod split;
mod transcript;

use std::path::Path;

use anyhow::{Result, bail};

use super::skipped::SkippedClips;
pub use clip::Clip;
pub use split::Split;
pub(super) use transcript::split_words;

/// How a corpus's transcripts are used.
#[derive(Clone, Copy, PartialEq)]
pub enum Transcripts {
    /// A video without a transcript is skipped.
    Required,
    /// A video without a transcript becomes a clip with no words, to be labelled from its audio.
    Optional,
    /// Every video becomes a clip with no words.
    Ignored,
}

/// Loads `path`, which is a list, a directory of videos or, unless `transcripts` are required, one video. `split`
/// applies only to LRW, LRS2, LRS3 and CN-CVS directories.
pub fn load_corpus(
    path: &Path,
    split: Split,
    transcripts: Transcripts,
    skipped: &mut SkippedClips,
) -> Result<Vec<Clip>> {
    let path = &cn_cvs::find_split_list(path, split).unwrap_or(path.into());
    let clips = if path.is_dir() {
        directory::load_directory(path, split, transcripts, skipped)?
    } else if transcripts != Transcripts::Required && crate::files::is_video(path) {
        vec![Clip { video: path.into(), ..Default::default() }]
    } else {
        match crate::files::read_text(path)? {
            text if cn_cvs::is_list(&text) => cn_cvs::load_list(path, &text, skipped)?,
            text => list::load_list(path, &text, transcripts)?,
        }
    };
    if clips.is_empty() {
        let suffix = if transcripts == Transcripts::Required { " with transcripts" } else { "" };
        bail!("{} has no videos{suffix}{}", path.display(), skipped.format_causes());
    }
    Ok(clips)
}
