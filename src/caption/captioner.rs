//! Turns one stream's words into text tracks, per-frame captions and events.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::cues::{Cue, CueChange, Cues};
use super::settings::{CaptionSettings, StreamConditions};
use super::track::{TextItem, TextTrack};
use super::track_set::{TrackFormat, TrackId, TrackSet};
use crate::decode::BiasingConfig;
use crate::face::FrameFaces;
use crate::reader::SpeakerAttributor;
use crate::types::Word;

/// The first gap of a track whose words may start right after it. A sink needs one to preroll.
const INITIAL_GAP: Duration = Duration::from_millis(1);

/// Something that the application should report.
#[derive(Clone, Debug, PartialEq)]
pub enum CaptionEvent {
    /// A cue is complete. It holds no muted or blocked word.
    Cue(Cue),
    /// A problem that does not stop the stream.
    Warning(String),
}

/// What must be known before a frame's captions are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CaptionRequirement {
    /// The words that have started by the frame's time, as for roll-up captions.
    WordsSoFar,
    /// Every word of the visible cues, as for pop-on captions.
    WholeCues,
}

/// Counters since the start of the stream.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CaptionStats {
    /// Frames given to [`Captioner::begin_frame`].
    pub frame_count: u64,
    /// Crops on which the lip model ran.
    pub inference_frame_count: u64,
    /// Faces in the latest frame.
    pub face_count: u32,
    /// Words that were neither muted nor blocked.
    pub word_count: u64,
    /// Time in which a mouth moved and no word was recognised.
    pub unrecognised_duration: Duration,
    /// Audio given to [`Captioner::accept_audio`].
    pub audio_duration: Duration,
    /// Speech that was dropped under overload.
    pub shed_audio_duration: Duration,
    /// Stream time from the end of the latest word until it was recognised.
    pub delay: Duration,
    /// The maximum of `delay`.
    pub max_delay: Duration,
}

/// Applies mute, the blocklist and the latency policy to one stream's words, and assembles its cues.
/// It runs no inference, so a lock around it is only ever held briefly.
///
/// `examples/caption-file.rs` shows the calls for a file.
#[derive(Default)]
pub struct Captioner {
    /// May change at any time.
    pub settings: CaptionSettings,
    /// May change at any time.
    pub conditions: StreamConditions,
    /// The stream time at which the segment starts. Audio may start there, before the first frame.
    pub segment_start: Duration,
    pub(super) stats: CaptionStats,
    pub(super) events: Vec<CaptionEvent>,
    /// The hotwords that were last checked against a vocabulary, and that model's hash.
    pub(super) checked_biasing: Option<(Arc<BiasingConfig>, u128)>,
    pub(super) attributor: SpeakerAttributor,
    warned_topics: HashSet<String>,
    tracks: TrackSet,
    /// No future word starts before this time. `None` until a recogniser has reported it.
    watermark: Option<Duration>,
    /// The cues of the tracks and the events.
    cues: Cues,
    /// The cues of the frames. They differ where a word is drawn before its cue's break is known.
    frame_cues: Cues,
    latest_frame: Option<Range<Duration>>,
    /// Words that start before this time were spoken while muted.
    muted_until: Duration,
}

fn is_word_allowed(settings: &CaptionSettings, muted_until: Duration, word: &Word) -> bool {
    !settings.mute && word.start >= muted_until && !settings.blocklist.contains(&word.text)
}

impl Captioner {
    /// Starts a new stream with the same settings, conditions and tracks.
    pub fn reset(&mut self) {
        self.end_segment();
        let Self { settings, conditions, tracks, .. } = std::mem::take(self);
        *self = Self { settings, conditions, tracks, ..Self::default() };
    }

    /// Adds a track, which starts with the next frame or audio.
    pub fn add_track(&mut self, format: TrackFormat) -> TrackId {
        self.tracks.add_track(format)
    }

    /// Removes `track` with its pending items.
    pub fn remove_track(&mut self, track: TrackId) {
        self.tracks.tracks.remove(&track);
    }

    /// Declares that a consumer, such as a muxer, blocks the video until `track` is `lead` ahead of it.
    pub fn set_track_lead(&mut self, track: TrackId, lead: Option<Duration>) {
        self.tracks.tracks.get_mut(&track).into_iter().for_each(|track| track.lead = lead);
    }

    /// Returns the items of `track` since the last call. Together they cover the stream without overlap.
    pub fn take_items(&mut self, track: TrackId) -> Vec<TextItem> {
        self.tracks.tracks.get_mut(&track).map_or_default(|track| std::mem::take(&mut track.output))
    }

    /// Returns the events since the last call.
    pub fn take_events(&mut self) -> Vec<CaptionEvent> {
        std::mem::take(&mut self.events)
    }

    /// Queues a [`CaptionEvent::Warning`], unless this stream has had one for `topic`.
    pub fn warn_once(&mut self, topic: &str, format_text: impl FnOnce() -> String) {
        if !self.warned_topics.contains(topic) {
            self.warned_topics.insert(topic.into());
            self.events.push(CaptionEvent::Warning(format_text()));
        }
    }

    /// Returns the counters since the last [`reset`](Self::reset).
    pub fn get_stats(&self) -> &CaptionStats {
        &self.stats
    }

    /// Returns the latency in force.
    pub fn get_latency(&self) -> Duration {
        self.settings.get_latency(self.conditions.has_audio)
    }

    /// Returns the interval of the segment's latest frame.
    pub fn get_latest_frame(&self) -> Option<Range<Duration>> {
        self.latest_frame.clone()
    }

    /// Registers the next frame. Returns false, and ignores it, unless it starts after the previous frame.
    pub fn begin_frame(&mut self, interval: Range<Duration>, faces: &FrameFaces) -> bool {
        self.stats.frame_count += 1;
        self.stats.face_count = faces.faces.len() as u32;
        if self.latest_frame.as_ref().is_some_and(|latest| interval.start <= latest.start) {
            return false;
        }
        self.start_tracks(interval.clone());
        if self.settings.mute {
            self.muted_until = self.muted_until.max(interval.end);
        }
        if self.conditions.has_audio {
            self.attributor.accept(interval.start, faces);
        }
        self.latest_frame = Some(interval);
        true
    }

    /// Starts the tracks that are still empty in this segment, with a gap over `interval`.
    pub fn start_tracks(&mut self, mut interval: Range<Duration>) {
        if self.conditions.has_audio && !self.conditions.is_live && self.watermark.is_none() {
            interval = self.segment_start..self.segment_start + INITIAL_GAP;
        }
        self.tracks.start_timelines(interval, self.settings.text_mode);
    }

    /// Like [`begin_frame`](Self::begin_frame), for audio that has reached `position` without
    /// video. No word starts before `start`.
    pub fn advance_without_video(&mut self, start: Duration, position: Duration) {
        self.start_tracks(start..start + INITIAL_GAP);
        if self.settings.mute {
            self.muted_until = self.muted_until.max(position);
        }
    }

    /// Adds `words`, which were recognised when the input reached `position`.
    pub(super) fn add_words(&mut self, words: Vec<Word>, position: Duration) {
        let committed = self.tracks.iter_timelines().map(|timeline| timeline.get_committed_until());
        self.cues.committed_until = committed.max().unwrap_or_default();
        for word in words {
            if is_word_allowed(&self.settings, self.muted_until, &word) {
                self.count_word(position.saturating_sub(word.end));
            }
            self.frame_cues.push(word.clone());
            let changes = self.cues.push(word);
            self.apply_changes(changes);
        }
    }

    /// Outputs what is final, given that no future word starts before `watermark`.
    pub fn advance_watermark(&mut self, watermark: Duration) {
        self.watermark = Some(watermark);
        let watermark = self.get_watermark();
        self.close_cues(watermark);
        self.update_timelines(|timeline, _| timeline.advance_watermark(watermark));
    }

    /// Outputs every word so far, and covers the tracks up to `end` or the end of the latest frame.
    pub fn drain(&mut self, end: Option<Duration>) {
        self.close_cues(Duration::MAX);
        if let Some(end) = end.max(self.latest_frame.as_ref().map(|frame| frame.end)) {
            self.update_timelines(|timeline, _| timeline.drain(end));
        }
    }

    /// Discards the segment's pending words, so that times may start again. Call [`drain`](Self::drain) first to keep them.
    pub fn end_segment(&mut self) {
        (self.watermark, self.latest_frame, self.muted_until) = Default::default();
        self.cues.clear();
        self.frame_cues.clear();
        self.attributor = SpeakerAttributor::default();
        self.tracks.tracks.values_mut().for_each(|track| track.timeline = None);
    }

    /// Covers every track up to `deadline`, with partial cues if necessary.
    pub fn flush_tracks(&mut self, deadline: Duration) {
        self.update_timelines(|timeline, _| _ = timeline.flush_until(deadline));
    }

    /// Covers every track as far as the latency requires when a live source reaches `position`.
    /// The consumer gets the text `margin` before it is due.
    pub fn flush_overdue_text(&mut self, position: Duration, margin: Duration) {
        let max_delay = self.settings.get_max_word_delay(self.conditions);
        self.flush_tracks((position + margin).saturating_sub(max_delay).min(position));
    }

    /// Covers the tracks that have a [lead](Self::set_track_lead) far enough for the video up to
    /// `deadline`. Returns whether that took a partial cue.
    pub fn flush_awaited_tracks(&mut self, deadline: Duration) -> bool {
        let mut has_partial_cue = false;
        self.update_timelines(|timeline, lead| {
            has_partial_cue |= lead.is_some_and(|lead| timeline.flush_until(deadline + lead));
        });
        has_partial_cue
    }

    /// Returns the video time up to which the tracks that have a [lead](Self::set_track_lead) are covered.
    pub fn get_awaited_position(&self) -> Option<Duration> {
        let tracks = self.tracks.tracks.values();
        tracks.filter_map(|track| Some(track.timeline.as_ref()?.get_position().saturating_sub(track.lead?))).min()
    }

    /// Outputs a gap of zero duration on each track. A sink needs one to preroll when the pipeline pauses.
    pub fn emit_empty_gaps(&mut self) {
        self.update_timelines(|timeline, _| timeline.emit_empty_gap());
    }

    /// Whether the captions of the frame at `time` meet `requirement`.
    pub fn are_captions_ready(&self, time: Duration, requirement: CaptionRequirement) -> bool {
        let has_open_cue = self.frame_cues.get_earliest_open_start().is_some_and(|start| start <= time);
        time < self.get_watermark() && !(has_open_cue && requirement == CaptionRequirement::WholeCues)
    }

    /// Returns the cues to draw on the frame at `time`, which must not decrease within a segment.
    pub fn get_visible_cues(&mut self, time: Duration) -> Vec<Cue> {
        let cues = self.frame_cues.get_visible_cues(time).into_iter().filter_map(|cue| self.filter_cue(cue));
        cues.filter(|cue| cue.get_start() <= time).collect()
    }

    fn get_watermark(&self) -> Duration {
        let frame_start = self.latest_frame.as_ref().map_or(Duration::ZERO, |frame| frame.start);
        match self.conditions.has_audio {
            true => self.watermark.unwrap_or_default(),
            false => self.watermark.map_or(frame_start, |watermark| watermark.min(frame_start)),
        }
    }

    /// Removes muted and blocked words. This happens at output, so that a changed setting acts at once.
    fn filter_cue(&self, mut cue: Cue) -> Option<Cue> {
        cue.words.retain(|word| is_word_allowed(&self.settings, self.muted_until, word));
        (!cue.words.is_empty()).then_some(cue)
    }

    fn close_cues(&mut self, watermark: Duration) {
        self.frame_cues.advance_watermark(watermark);
        let changes = self.cues.advance_watermark(watermark);
        self.apply_changes(changes);
    }

    fn count_word(&mut self, delay: Duration) {
        self.stats.word_count += 1;
        (self.stats.delay, self.stats.max_delay) = (delay, self.stats.max_delay.max(delay));
        if self.conditions.is_live && delay > self.settings.get_max_word_delay(self.conditions) {
            let delay = delay.as_millis();
            self.warn_once("late-word", || {
                format!("A word missed the latency and was delayed: it was recognised {delay} ms after its end")
            });
        }
    }

    fn apply_changes(&mut self, changes: Vec<CueChange>) {
        for change in changes {
            self.tracks.iter_timelines().for_each(|timeline| timeline.apply_change(&change));
            if let CueChange::Closed(cue) | CueChange::Split { closed: cue, .. } = change {
                self.events.extend(self.filter_cue(cue).map(CaptionEvent::Cue));
            }
        }
    }

    fn update_timelines(&mut self, update: impl FnMut(&mut TextTrack, Option<Duration>)) {
        self.tracks.update_timelines(|word| is_word_allowed(&self.settings, self.muted_until, word), update);
    }
}
