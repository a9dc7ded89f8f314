//! A `text` or `json` pad: converts its track's items to buffers and events.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use gst::prelude::*;
use lipread::caption::{TextItem, TrackFormat, TrackId};
use lipread::{SpeakerId, Word};

use super::src_pad_queue::{Item, SrcPadQueue};
use crate::meta::Words;
use crate::to_clock_time;

/// The name and format of each pad template.
pub const TEXT_PADS: [(&str, TrackFormat); 2] = [("text", TrackFormat::Text), ("json", TrackFormat::Json)];

pub fn create_text_caps(format: TrackFormat) -> gst::Caps {
    match format {
        TrackFormat::Text => gst::Caps::builder("text/x-raw").field("format", "utf8").build(),
        TrackFormat::Json => gst::Caps::new_empty_simple("application/x-json"),
    }
}

pub fn create_gap_event(interval: Range<Duration>) -> gst::Event {
    gst::event::Gap::new(to_clock_time(interval.start), to_clock_time(interval.end - interval.start))
}

/// The content of the sticky events that precede a text pad's data.
#[derive(Clone, Default)]
pub struct StreamHeaders {
    pub stream_id: String,
    pub group_id: Option<gst::GroupId>,
    pub segment: Option<gst::Event>,
    pub language_code: Option<String>,
}

pub struct TextOutput {
    pub pad: gst::Pad,
    pub queue: Arc<SrcPadQueue>,
    pub track: TrackId,
    format: TrackFormat,
    pub needs_stream_start: bool,
    pub needs_segment: bool,
    /// The speaker of the latest text, once there has been any.
    speaker: Option<Option<SpeakerId>>,
    /// Whether text has been sent since the latest end of a cue.
    has_open_cue: bool,
}

impl TextOutput {
    pub fn new(pad: gst::Pad, queue: Arc<SrcPadQueue>, track: TrackId, format: TrackFormat) -> Self {
        Self {
            pad,
            queue,
            track,
            format,
            needs_stream_start: true,
            needs_segment: true,
            speaker: None,
            has_open_cue: false,
        }
    }

    /// Returns to the state after a flush or a restart.
    pub fn reset(&mut self) {
        (self.needs_stream_start, self.needs_segment) = (!self.pad.has_current_caps(), true);
        (self.speaker, self.has_open_cue) = (None, false);
    }

    pub fn send_event(&mut self, headers: &StreamHeaders, event: gst::Event) {
        self.send_headers(headers);
        self.queue.push(Item::Event(event));
    }

    pub fn send_item(&mut self, headers: &StreamHeaders, item: TextItem) {
        match item {
            TextItem::Text { start, end, words } => self.send_words(headers, start..end, words),
            TextItem::Gap { start, end } => self.send_event(headers, create_gap_event(start..end)),
            TextItem::EndOfCue if std::mem::take(&mut self.has_open_cue) => {
                let fields = gst::Structure::new_empty("rstranscribe/final-transcript");
                self.send_event(headers, gst::event::CustomDownstream::new(fields));
            }
            TextItem::EndOfCue => {}
        }
    }

    fn send_headers(&mut self, headers: &StreamHeaders) {
        if std::mem::take(&mut self.needs_stream_start) {
            let id = format!("{}/{}", headers.stream_id, self.pad.name());
            let start = gst::event::StreamStart::builder(&id)
                .flags(gst::StreamFlags::SPARSE)
                .group_id_if_some(headers.group_id);
            self.queue.push(Item::Event(start.build()));
            self.queue.push(Item::Event(gst::event::Caps::new(&create_text_caps(self.format))));
        }
        if std::mem::take(&mut self.needs_segment) {
            let from_zero = || gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new());
            // A copy, since a pad does not send the event that it already holds.
            self.queue.push(Item::Event(headers.segment.as_ref().map_or_else(from_zero, |segment| segment.copy())));
            if let Some(code) = &headers.language_code {
                let mut tags = gst::TagList::new();
                tags.make_mut().add::<gst::tags::LanguageCode>(&code.as_str(), gst::TagMergeMode::Replace);
                self.queue.push(Item::Event(gst::event::Tag::new(tags)));
            }
        }
    }

    fn send_words(&mut self, headers: &StreamHeaders, interval: Range<Duration>, words: Vec<Word>) {
        let speaker = words.iter().find_map(|word| word.speaker);
        if self.speaker.replace(speaker).is_some_and(|previous| previous != speaker) {
            let fields = gst::Structure::builder("rstranscribe/speaker-change")
                .field_if_some("speaker", speaker.map(|speaker| speaker.to_string()));
            self.send_event(headers, gst::event::CustomDownstream::new(fields.build()));
        }
        let mut buffer = gst::Buffer::from_mut_slice(self.format.format_words(&words).into_bytes());
        buffer.make_mut().set_pts(to_clock_time(interval.start));
        buffer.make_mut().set_duration(to_clock_time(interval.end - interval.start));
        Words(words).attach(buffer.make_mut());
        self.send_headers(headers);
        self.queue.push(Item::Buffer(buffer));
        self.has_open_cue = true;
    }
}
