//! A TSV or CSV list of clips.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Transcripts;
use super::clip::{Clip, find_sidecar};
use super::transcript::load_alignment;

/// The number of rows searched for the header, which may follow titles and empty rows.
const MAX_HEADER_ROW: usize = 20;

/// Loads the rows in `text`, the contents of `list_path`.
pub fn load_list(list_path: &Path, text: &str, transcripts: Transcripts) -> Result<Vec<Clip>> {
    let find_column = |header: &csv::StringRecord, name| header.iter().position(|cell| cell.eq_ignore_ascii_case(name));
    let parse_header = |delimiter| {
        // In TSV, an unbalanced quote is a literal character, and must not start a field that spans the following
        // rows.
        let quoting = delimiter != b'\t' || text.lines().all(|line| line.matches('"').count() % 2 == 0);
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).quoting(quoting).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = builder.from_reader(text.as_bytes()).into_records();
        let (columns, header) = rows.by_ref().take(MAX_HEADER_ROW).flatten().find_map(|row| {
            let text_column = find_column(&row, "text");
            let is_header = text_column.is_some() || transcripts != Transcripts::Required;
            Some(((find_column(&row, "video").filter(|_| is_header)?, text_column), row))
        })?;
        Some((columns, header, rows))
    };
    let Some(((video_column, text_column), header, rows)) = b"\t,;|".iter().copied().find_map(parse_header) else {
        let columns =
            if transcripts == Transcripts::Required { "columns \"video\" and \"text\"" } else { "column \"video\"" };
        bail!("{} has no header row with the {columns}", list_path.display());
    };
    let speaker_column = find_column(&header, "speaker");
    let mut clips = Vec::new();
    for row in rows {
        let row = row.with_context(|| format!("cannot read {}", list_path.display()))?;
        if row.iter().all(str::is_empty) {
            continue;
        }
        let parse_clip = || {
            // Editors remove the separator before an empty last cell.
            let last_column =
                video_column.max(text_column.filter(|_| transcripts == Transcripts::Required).unwrap_or(0));
            let has_valid_length = row.len() > last_column && row.iter().skip(header.len()).all(str::is_empty);
            ensure!(has_valid_length, "the row has {} columns, and the header has {}", row.len(), header.len());
            let text = text_column.and_then(|column| row.get(column)).unwrap_or_default();
            ensure!(!text.contains('\n'), "the text field spans several lines: check for an unclosed quote");
            let path = list_path.with_file_name(row[video_column].replace('\\', "/"));
            ensure!(path.is_file(), "the video \"{}\" does not exist", path.display());
            let speaker = speaker_column.and_then(|column| row.get(column)).unwrap_or_default();
            if transcripts == Transcripts::Ignored {
                return Clip::new(path, speaker, None, None);
            }
            let timings = find_sidecar(&path, "align").map(|path| load_alignment(&path)).transpose()?;
            let has_text = !text.is_empty() || transcripts == Transcripts::Required;
            Clip::new(path, speaker, has_text.then_some(text), timings)
        };
        let line = row.position().map_or(0, csv::Position::line);
        clips.push(parse_clip().with_context(|| format!("{}, line {line}", list_path.display()))?);
    }
    Ok(clips)
}
