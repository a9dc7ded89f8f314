//! The lists of CN-CVS and CNVSRC: CSV rows of `dataset,path,frame count,token ids`, without a header.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::clip::{Clip, get_speaker_name};
use super::split::Split;
use super::transcript::split_words;
use crate::decode::{FIRST_TEXT_TOKEN, UNKNOWN};
use crate::files;
use crate::tokenizer::WORD_START;
use crate::tokenizer::text::split_unspaced;
use crate::tokenizer::token_list::read_token_list;
use crate::train::data::skipped::SkippedClips;

const LIST_NAMES: [(Split, &str); 3] =
    [(Split::Train, "train.csv"), (Split::Val, "valid.csv"), (Split::Test, "test.csv")];

fn iter_rows(text: &str) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    reader.into_records().filter(|row| !row.as_ref().is_ok_and(|row| row.iter().all(str::is_empty)))
}

/// Whether the first row of `text` has this format.
pub fn is_list(text: &str) -> bool {
    let is_valid =
        |row: csv::StringRecord| row.len() == 4 && files::is_video(Path::new(&row[1])) && row[2].parse::<u32>().is_ok();
    iter_rows(text).next().is_some_and(|row| row.is_ok_and(is_valid))
}

/// Returns the path of the list for `split`, if `directory` has a list of this format for any split.
pub fn find_split_list(directory: &Path, split: Split) -> Option<PathBuf> {
    let has_list =
        LIST_NAMES.iter().any(|(_, name)| files::read_text(&directory.join(name)).is_ok_and(|text| is_list(&text)));
    LIST_NAMES.iter().find(|(list_split, _)| has_list && *list_split == split).map(|(_, name)| directory.join(name))
}

/// Loads the rows in `text`, the contents of `list_path`. The corpus is published in parts, so a missing video is
/// added to `skipped`.
pub fn load_list(list_path: &Path, text: &str, skipped: &mut SkippedClips) -> Result<Vec<Clip>> {
    let (tokens, mut clips) = (read_token_list(&find_token_list(list_path)?)?, Vec::new());
    for row in iter_rows(text) {
        let row = row.with_context(|| format!("cannot read {}", list_path.display()))?;
        let decode_text = || {
            ensure!(row.len() == 4, "expected 4 columns, got {}", row.len());
            let get_token = |id: &str| match id.parse::<usize>() {
                Ok(UNKNOWN) => Ok(""),
                Ok(id) if let Some(token) = tokens.get(id.wrapping_sub(FIRST_TEXT_TOKEN)) => Ok(token.as_str()),
                _ => bail!("the token list has no id \"{id}\": use the list that the ids were made with"),
            };
            Ok(row[3].split_whitespace().map(get_token).collect::<Result<String>>()?.replace(WORD_START, " "))
        };
        let location = format!("{}, line {}", list_path.display(), row.position().map_or(0, csv::Position::line));
        let words = split_words(&decode_text().with_context(|| location.clone())?);
        let candidates =
            [row[1].to_owned(), format!("{}/{}", &row[0], &row[1])].map(|path| list_path.with_file_name(path));
        let Some(video) = candidates.into_iter().find(|path| path.is_file()) else {
            skipped.add_error(anyhow::anyhow!("{location}: the video \"{}\" does not exist", &row[1]));
            continue;
        };
        let words = words.iter().flat_map(|word| split_unspaced(word)).map(str::to_owned).collect();
        clips.push(Clip { speaker: get_speaker_name(&video), video, words, ..Default::default() });
    }
    Ok(clips)
}

/// Returns the only file beside `list_path` whose name ends with `units.txt`.
fn find_token_list(list_path: &Path) -> Result<PathBuf> {
    let entries = std::path::absolute(list_path)?.with_file_name("").read_dir()?.flatten().map(|entry| entry.path());
    let mut paths: Vec<_> =
        entries.filter(|path| path.to_string_lossy().to_lowercase().ends_with("units.txt")).collect();
    ensure!(
        paths.len() == 1,
        "{} holds token ids, so exactly one token list named *units.txt must be beside it, found {}: copy the \
         baseline's unigram5000_units.txt or char_units.txt there",
        list_path.display(),
        paths.len()
    );
    Ok(paths.remove(0))
}
