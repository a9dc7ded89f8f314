//! Words as JSON.

use serde::Serialize;

use crate::types::{Modality, SpeakerId, Word};

#[derive(Serialize)]
struct WordObject<'a> {
    word: &'a str,
    start: f64,
    end: f64,
    confidence: f64,
    speaker: Option<SpeakerId>,
    r#box: Option<[f64; 4]>,
    modality: Modality,
}

fn format_json_object(word: &Word) -> String {
    let round = |value: f64| (value * 1000.0).round() / 1000.0;
    let object = WordObject {
        word: &word.text,
        start: round(word.start.as_secs_f64()),
        end: round(word.end.as_secs_f64()),
        confidence: round(word.confidence.into()),
        speaker: word.speaker,
        r#box: word.face.map(|face| face.to_array().map(|value| round(value.into()))),
        modality: word.modality,
    };
    serde_json::to_string(&object).expect("numbers and text are valid JSON")
}

/// One object and a newline for each word.
pub(super) fn format_json_lines(words: &[Word]) -> String {
    words.iter().map(|word| format_json_object(word) + "\n").collect()
}

/// A JSON array with one word on each line.
pub fn format_json_array<'a>(words: impl IntoIterator<Item = &'a Word>) -> String {
    format!("[{}]\n", words.into_iter().map(format_json_object).collect::<Vec<_>>().join(",\n"))
}
