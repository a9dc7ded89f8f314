//! The text tracks of one stream, each with the items that its consumer has not taken yet.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::breaks::format_cue;
use super::json::format_json_lines;
use super::track::{TextItem, TextMode, TextTrack};
use crate::types::Word;

/// Identifies a track of one [`Captioner`](super::Captioner).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TrackId(u64);

/// How a track represents words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrackFormat {
    /// Plain text, with a cue or a word in each item.
    Text,
    /// JSON Lines, with a word in each item.
    Json,
}

impl TrackFormat {
    /// Formats the `words` of a [`TextItem::Text`].
    pub fn format_words(self, words: &[Word]) -> String {
        match self {
            Self::Text => format_cue(words),
            Self::Json => format_json_lines(words),
        }
    }
}

pub(super) struct Track {
    format: TrackFormat,
    /// Present from the first frame of a segment.
    pub timeline: Option<TextTrack>,
    /// How far ahead of the video a consumer needs this track, if the video waits for it.
    pub lead: Option<Duration>,
    pub output: Vec<TextItem>,
}

#[derive(Default)]
pub(super) struct TrackSet {
    pub tracks: BTreeMap<TrackId, Track>,
    last_id: TrackId,
}

impl TrackSet {
    pub fn add_track(&mut self, format: TrackFormat) -> TrackId {
        self.last_id.0 += 1;
        self.tracks.insert(self.last_id, Track { format, timeline: None, lead: None, output: Vec::new() });
        self.last_id
    }

    /// Starts the missing timelines with a gap over `interval`, and sets the mode of all.
    pub fn start_timelines(&mut self, interval: Range<Duration>, text_mode: TextMode) {
        for track in self.tracks.values_mut() {
            let mode = if track.format == TrackFormat::Text { text_mode } else { TextMode::Word };
            let create_timeline = || {
                let mut timeline = TextTrack::new(mode, interval.start);
                timeline.flush_until(interval.end);
                timeline
            };
            track.timeline.get_or_insert_with(create_timeline).mode = mode;
        }
    }

    pub fn iter_timelines(&mut self) -> impl Iterator<Item = &mut TextTrack> {
        self.tracks.values_mut().filter_map(|track| track.timeline.as_mut())
    }

    /// Calls `update` with each timeline and its lead, and outputs the resulting items without the
    /// words for which `is_allowed` is false.
    pub fn update_timelines(
        &mut self,
        is_allowed: impl Fn(&Word) -> bool,
        mut update: impl FnMut(&mut TextTrack, Option<Duration>),
    ) {
        for Track { timeline, lead, output, .. } in self.tracks.values_mut() {
            let Some(timeline) = timeline else { continue };
            update(timeline, *lead);
            output.extend(timeline.take_items().into_iter().map(|item| match item {
                TextItem::Text { start, end, mut words } => {
                    words.retain(&is_allowed);
                    if words.is_empty() { TextItem::Gap { start, end } } else { TextItem::Text { start, end, words } }
                }
                item => item,
            }));
        }
    }
}
