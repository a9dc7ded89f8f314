//! Formats the subcommands' output.

pub mod assessment;
pub mod false_words;
pub mod rates;
pub mod words;

use lipread::model::{Model, TrainingSummary};
use lipread::nets::StreamingMode;

/// Formats `rows` with the first column left-aligned and the others right-aligned.
pub fn format_table(rows: &[Vec<String>]) -> String {
    let get_width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(get_width).collect();
    let format_row = |row: &Vec<String>| {
        let other_cells = row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:<1$}", row[0], widths[0]) + &other_cells.collect::<String>()
    };
    rows.iter().map(format_row).collect::<Vec<_>>().join("\n")
}

pub fn format_training_summary(summary: &TrainingSummary) -> String {
    let TrainingSummary { clips, speakers, epoch, epochs, seed, .. } = summary;
    let validation_suffix = summary.format_validation_suffix();
    let label_suffix = summary.labelled_by.as_ref().map_or(String::new(), |name| format!(", model-labelled by {name}"));
    format!(
        "epoch {epoch} of {epochs} on {clips} clips of {speakers} speakers, seed {seed}{validation_suffix}{label_suffix}"
    )
}

pub fn format_model(model: &Model) -> String {
    let metadata = &model.metadata;
    let grammar = &metadata.decoding.grammar;
    let look_ahead = match metadata.architecture.as_config().get_streaming_mode() {
        StreamingMode::Incremental { look_ahead_frames } => look_ahead_frames.to_string(),
        StreamingMode::Segmented => format!("a segment of up to {}", metadata.decoding.segment_frames),
    };
    let rows = [
        ("name", metadata.name.clone()),
        ("format", metadata.format.to_string()),
        ("network", format!("{}, {} parameters", metadata.architecture, model.parameter_count())),
        ("look-ahead", format!("{look_ahead} frames at {} fps", metadata.frame_rate)),
        ("crops", metadata.crops.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")),
        ("vocabulary", format!("{} {}: {}", metadata.vocabulary.len(), metadata.units, metadata.vocabulary.join(" "))),
        (
            "grammar",
            if grammar.is_empty() { "none: words in any order".into() } else { grammar.join("\n            ") },
        ),
        (
            "training",
            if metadata.training.clips == 0 { "external".into() } else { format_training_summary(&metadata.training) },
        ),
        ("credit", metadata.training.credit.clone()),
    ];
    let parent =
        metadata.training.parent.as_ref().map(|parent| ("parent", format!("{} ({})", parent.name, parent.hash)));
    rows.into_iter().chain(parent).map(|(label, value)| format!("{label:<11} {value}")).collect::<Vec<_>>().join("\n")
}
