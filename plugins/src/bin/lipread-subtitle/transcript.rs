//! The words of one video, and their output formats.

use std::ops::Range;
use std::time::Duration;

use lipread::Word;
use lipread::caption::{format_cue, format_json_array};
use lipread::subtitles::{Subtitle, to_srt, to_webvtt};

use crate::arguments::Format;

pub struct Transcript {
    /// The display interval and the words of each text buffer.
    pub cues: Vec<(Range<Duration>, Vec<Word>)>,
    pub unrecognised_duration: Duration,
    /// From this plugin's elements.
    pub warnings: Vec<String>,
}

impl Transcript {
    pub fn iter_words(&self) -> impl Iterator<Item = &Word> {
        self.cues.iter().flat_map(|(_, words)| words)
    }

    /// Returns the content of the output file.
    pub fn format(&self, format: Format) -> String {
        let subtitles = self.cues.iter().map(|(time, words)| Subtitle { time: time.clone(), text: format_cue(words) });
        match format {
            Format::Srt => to_srt(&subtitles.collect::<Vec<_>>()),
            Format::Vtt => to_webvtt(&subtitles.collect::<Vec<_>>()),
            Format::Json => format_json_array(self.iter_words()),
        }
    }
}
