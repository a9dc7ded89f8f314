//! Schedules cues on one timeline: in order, never overlapping, with gaps over all other time.

use std::time::Duration;

use super::breaks::choose_partial_cue_break;
use super::cues::{Cue, CueChange};
use super::limits::{CUE_SEPARATION, MIN_CUE_DURATION};
use crate::types::{Modality, Word};

const MIN_ITEM_DURATION: Duration = Duration::from_millis(40);
/// Cues of overlapping speakers are queued, and shortened as their delay approaches this limit.
const MAX_QUEUE_DELAY: Duration = Duration::from_secs(3);
/// How long a partial cue may be delayed, so that it has several words.
const MAX_PARTIAL_CUE_DELAY: Duration = Duration::from_millis(1500);

/// What one text item holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TextMode {
    /// A cue of up to two lines.
    #[default]
    Cue,
    /// One word, as soon as it is recognised.
    Word,
}

/// An interval of a text track, or a marker between intervals.
#[derive(Clone, Debug, PartialEq)]
pub enum TextItem {
    /// Words to display.
    Text {
        /// When they appear.
        start: Duration,
        /// When they disappear.
        end: Duration,
        /// Never empty.
        words: Vec<Word>,
    },
    /// An interval without text. It may be empty.
    Gap {
        /// The end of the previous item.
        start: Duration,
        /// The start of the next item.
        end: Duration,
    },
    /// The preceding text completed a cue.
    EndOfCue,
}

/// A cue, and how many of its words have been emitted.
struct PendingCue {
    cue: Cue,
    sent_count: usize,
}

impl PendingCue {
    fn get_unsent_start(&self) -> Option<Duration> {
        self.cue.words.get(self.sent_count).map(|word| word.start)
    }
}

/// One timeline of text and gaps.
pub struct TextTrack {
    /// May change at any time.
    pub mode: TextMode,
    /// Everything before this time has been emitted.
    position: Duration,
    pending: Vec<PendingCue>,
    items: Vec<TextItem>,
}

impl TextTrack {
    /// Creates a track whose first item begins at `start`.
    pub fn new(mode: TextMode, start: Duration) -> Self {
        Self { mode, position: start, pending: Vec::new(), items: Vec::new() }
    }

    /// Returns the time up to which items have been emitted.
    pub fn get_position(&self) -> Duration {
        self.position
    }

    /// Returns the items emitted since the last call.
    pub fn take_items(&mut self) -> Vec<TextItem> {
        std::mem::take(&mut self.items)
    }

    /// Updates the pending cues. It emits nothing.
    pub fn apply_change(&mut self, change: &CueChange) {
        let cue = match change {
            CueChange::Extended(cue) | CueChange::Closed(cue) => cue,
            CueChange::Split { closed, opened } => return self.split_cue(closed, opened),
        };
        match self.pending.iter_mut().find(|pending| pending.cue.id == cue.id) {
            Some(pending) => pending.cue = cue.clone(),
            // A track that joins in mid-cue starts with its next word.
            None if !cue.is_closed => {
                self.pending.push(PendingCue { cue: cue.clone(), sent_count: cue.words.len() - 1 })
            }
            None => {}
        }
    }

    fn split_cue(&mut self, closed: &Cue, opened: &Cue) {
        if let Some(pending) = self.pending.iter_mut().find(|pending| pending.cue.id == closed.id) {
            let moved =
                PendingCue { cue: opened.clone(), sent_count: pending.sent_count.saturating_sub(closed.words.len()) };
            *pending = PendingCue { cue: closed.clone(), sent_count: pending.sent_count.min(closed.words.len()) };
            self.pending.push(moved);
        }
    }

    /// The words of open cues that start before this time have been emitted in partial cues.
    pub fn get_committed_until(&self) -> Duration {
        let cues = self.pending.iter().filter(|_| self.mode == TextMode::Cue);
        let last_words = cues.filter_map(|pending| pending.cue.words[..pending.sent_count].last());
        last_words.map(|word| word.start + Duration::from_nanos(1)).max().unwrap_or_default()
    }

    /// Emits a gap of zero duration at the current position.
    pub fn emit_empty_gap(&mut self) {
        self.items.push(TextItem::Gap { start: self.position, end: self.position });
    }

    /// Emits the items that are final, given that no new word starts before `watermark`.
    pub fn advance_watermark(&mut self, watermark: Duration) {
        self.emit_ready(watermark, Duration::MAX);
        self.emit_gap_until(self.find_next_word().map_or(watermark, |(start, _)| start.min(watermark)));
    }

    /// Covers the time up to `deadline`, emitting partial cues if necessary. Words recognised afterwards
    /// are delayed, never dropped. Returns whether a partial cue was emitted.
    pub fn flush_until(&mut self, deadline: Duration) -> bool {
        let mut is_partial = false;
        while self.position < deadline
            && let Some((start, index)) = self.find_next_word()
            && start < deadline
        {
            let PendingCue { cue, sent_count: sent } = &self.pending[index];
            let unsent = &cue.words[*sent..];
            let is_partial_speech =
                self.mode == TextMode::Cue && !cue.is_closed && unsent[0].modality == Modality::Audio;
            let count = match choose_partial_cue_break(unsent).filter(|_| is_partial_speech) {
                None if is_partial_speech && deadline < start + MAX_PARTIAL_CUE_DELAY => break,
                count => count.unwrap_or(unsent.len()),
            };
            is_partial |= !cue.is_closed;
            // A partial cue lasts long enough to be read, and meanwhile the next one accumulates words.
            let minimum = if self.mode == TextMode::Cue { start.max(self.position) + MIN_CUE_DURATION } else { start };
            self.emit_words(index, count, unsent[count - 1].end.max(minimum), Duration::MAX);
        }
        self.emit_gap_until(deadline);
        is_partial
    }

    /// Emits every pending word, for a stream that stops at `end`. Every cue must be closed.
    pub fn drain(&mut self, end: Duration) {
        self.emit_ready(Duration::MAX, end);
        self.emit_gap_until(end);
    }

    /// The start of the earliest unsent word, and the index of its cue.
    fn find_next_word(&self) -> Option<(Duration, usize)> {
        self.pending.iter().enumerate().filter_map(|(index, pending)| Some((pending.get_unsent_start()?, index))).min()
    }

    fn emit_ready(&mut self, watermark: Duration, limit: Duration) {
        self.end_sent_cues();
        while let Some((_, index)) = self.find_next_word() {
            let PendingCue { cue, sent_count: sent } = &self.pending[index];
            if self.mode == TextMode::Word {
                self.emit_words(index, 1, cue.words[*sent].end, limit);
            } else if let Some(end) = self.compute_cue_end(index, watermark) {
                self.emit_words(index, usize::MAX, end, limit);
            } else {
                break;
            }
        }
    }

    /// The end time of a complete cue, or `None` while it depends on later words.
    fn compute_cue_end(&self, index: usize, watermark: Duration) -> Option<Duration> {
        let pending = &self.pending[index];
        let (cue, speech_start) = (&pending.cue, pending.get_unsent_start()?);
        if !cue.is_closed || watermark < speech_start {
            return None;
        }
        let start = speech_start.max(self.position);
        let preferred_end = (if pending.sent_count == 0 { start } else { cue.get_start() }
            + cue.get_display_duration())
        .max(start + MIN_CUE_DURATION);
        let others = self.pending.iter().filter(|other| other.cue.id != cue.id);
        let Some(next) = others.filter_map(PendingCue::get_unsent_start).min() else {
            return (watermark >= preferred_end + CUE_SEPARATION).then_some(preferred_end);
        };
        let headroom = 1.0 - (start - speech_start).div_duration_f32(MAX_QUEUE_DELAY).min(1.0);
        let overlap_duration =
            if next < cue.get_end() { (preferred_end - start).mul_f32(headroom) } else { Duration::ZERO };
        let minimum = overlap_duration.max(if headroom > 0.5 {
            MIN_CUE_DURATION
        } else {
            MIN_CUE_DURATION.mul_f32(2.0 * headroom)
        });
        Some(next.saturating_sub(CUE_SEPARATION).min(preferred_end).max(start + minimum))
    }

    /// Emits at most `count` more words of a cue, to be displayed until `end` or the stream's `limit`.
    fn emit_words(&mut self, index: usize, count: usize, end: Duration, limit: Duration) {
        let pending = &mut self.pending[index];
        let words: Vec<_> = pending.cue.words[pending.sent_count..].iter().take(count).cloned().collect();
        pending.sent_count += words.len();
        self.emit_gap_until(words[0].start);
        let start = self.position;
        // Words that were delayed past the end of the stream still need time to be read.
        let limit = if start + MIN_ITEM_DURATION > limit { Duration::MAX } else { limit };
        let end = end.min(limit).max(start + MIN_ITEM_DURATION);
        let separation = if self.mode == TextMode::Cue { CUE_SEPARATION } else { Duration::ZERO };
        self.position = (end + separation).min(limit).max(end);
        // A muxer learns of the text's end only from a gap, so one follows even if it is empty.
        self.items.extend([TextItem::Text { start, end, words }, TextItem::Gap { start: end, end: self.position }]);
        self.end_sent_cues();
    }

    fn end_sent_cues(&mut self) {
        let completed =
            self.pending.extract_if(.., |pending| pending.cue.is_closed && pending.get_unsent_start().is_none());
        self.items.extend(completed.map(|_| TextItem::EndOfCue));
    }

    fn emit_gap_until(&mut self, end: Duration) {
        if end > self.position {
            self.items.push(TextItem::Gap { start: self.position, end });
            self.position = end;
        }
    }
}
