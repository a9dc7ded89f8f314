//! Groups each speaker's words into cues.

use std::collections::VecDeque;
use std::time::Duration;

use super::breaks::{choose_cue_break, format_cue, wrap_words};
use super::limits::{
    MAX_CUE_DURATION, MAX_LINES, MAX_SENTENCE_PAUSE, MIN_CUE_DURATION, TIME_PER_CHARACTER, TIME_PER_WORD,
};
use crate::types::{MAX_PAUSE, Modality, SpeakerId, Word, compute_mean_confidence};

/// A change of face after a pause this long is a change of turn.
const TURN_PAUSE: Duration = Duration::from_millis(300);

/// A caption of up to two lines.
#[derive(Clone, Debug, PartialEq)]
pub struct Cue {
    /// Increases with each cue.
    pub id: u64,
    /// The words of one speaker. Never empty.
    pub words: Vec<Word>,
    /// Whether the cue is complete.
    pub is_closed: bool,
}

impl Cue {
    /// The speaker of the first word that has one.
    pub fn get_speaker(&self) -> Option<SpeakerId> {
        self.words.iter().find_map(|word| word.speaker)
    }

    /// The start of the first word.
    pub fn get_start(&self) -> Duration {
        self.words[0].start
    }

    /// The end of the last word.
    pub fn get_end(&self) -> Duration {
        self.words[self.words.len() - 1].end
    }

    /// The duration that covers the speech and meets the reading speed limits.
    pub fn get_display_duration(&self) -> Duration {
        let reading_time =
            (TIME_PER_WORD * self.words.len() as u32).max(TIME_PER_CHARACTER * self.get_text().chars().count() as u32);
        reading_time.max(self.get_end() - self.get_start()).clamp(MIN_CUE_DURATION, MAX_CUE_DURATION)
    }

    /// The mean confidence of the words.
    pub fn get_confidence(&self) -> f32 {
        compute_mean_confidence(&self.words)
    }

    /// The lines, joined by newlines.
    pub fn get_text(&self) -> String {
        format_cue(&self.words)
    }

    /// The text of the words that have begun by `time`.
    pub fn get_text_until(&self, time: Duration) -> String {
        wrap_words(self.words.iter().filter(|word| word.start <= time))
    }

    /// Whether `word` belongs to the same sequence of cues. Each face's lips have their own, and
    /// the audio has one, whichever faces its words go to.
    fn shares_sequence(&self, word: &Word) -> bool {
        let first = &self.words[0];
        first.modality == word.modality && (word.modality == Modality::Audio || first.speaker == word.speaker)
    }

    /// A word that starts after this time cannot join.
    fn get_deadline(&self) -> Duration {
        self.get_end() + if self.words[0].modality == Modality::Audio { MAX_SENTENCE_PAUSE } else { MAX_PAUSE }
    }

    fn is_continued_by(&self, word: &Word) -> bool {
        let is_other_face = self.get_speaker().zip(word.speaker).is_some_and(|(own, other)| own != other);
        word.start <= self.get_deadline() && !(is_other_face && word.start >= self.get_end() + TURN_PAUSE)
    }
}

fn fits_in_cue(words: &[Word]) -> bool {
    words[words.len() - 1].end <= words[0].start + MAX_CUE_DURATION && wrap_words(words).lines().count() <= MAX_LINES
}

/// What a new word or watermark did to the cues.
#[derive(Clone, Debug, PartialEq)]
pub enum CueChange {
    /// The cue, with its new word last.
    Extended(Cue),
    /// The cue is complete.
    Closed(Cue),
    /// An open cue was closed at a better break, and its last words have moved to a new one.
    Split {
        /// The words before the break.
        closed: Cue,
        /// The words after the break.
        opened: Cue,
    },
}

/// Groups words into cues, and tracks which cues are visible.
#[derive(Default)]
pub struct Cues {
    recent_cues: VecDeque<(Cue, Option<DisplayState>)>,
    next_id: u64,
    /// Words that start before this time have been output, and cannot move to another cue.
    pub committed_until: Duration,
}

/// When a cue was first drawn, and when it last gained a word on screen.
#[derive(Clone, Copy)]
struct DisplayState {
    shown_at: Duration,
    word_count: usize,
    extended_at: Duration,
}

/// How long a cue stays visible after its last word has appeared.
const LINGER_DURATION: Duration = Duration::from_millis(1200);
/// Exceeds the number of visible and pending cues, even with many speakers and a long latency.
const MAX_RECENT_CUES: usize = 256;

impl Cues {
    /// Adds `word` to its speaker's open cue, or starts a new one.
    pub fn push(&mut self, word: Word) -> Vec<CueChange> {
        let mut changes = self.close_where(|cue| cue.shares_sequence(&word) && !cue.is_continued_by(&word));
        changes.extend(self.close_on_overflow(&word));
        let sentence_end = word.ends_sentence.then(|| word.clone());
        match self.recent_cues.iter_mut().find(|(cue, _)| !cue.is_closed && cue.shares_sequence(&word)) {
            Some((cue, _)) => {
                cue.words.push(word);
                changes.push(CueChange::Extended(cue.clone()));
            }
            None => changes.push(CueChange::Extended(self.open_cue(vec![word]))),
        }
        changes.extend(self.close_where(|cue| sentence_end.as_ref().is_some_and(|word| cue.shares_sequence(word))));
        while self.recent_cues.len() > MAX_RECENT_CUES && self.recent_cues[0].0.is_closed {
            self.recent_cues.pop_front();
        }
        changes
    }

    fn open_cue(&mut self, words: Vec<Word>) -> Cue {
        let cue = Cue { id: self.next_id, words, is_closed: false };
        self.next_id += 1;
        self.recent_cues.push_back((cue.clone(), None));
        cue
    }

    /// Closes the open cue that `word` would overflow.
    fn close_on_overflow(&mut self, word: &Word) -> Option<CueChange> {
        let (cue, _) = self.recent_cues.iter_mut().find(|(cue, _)| !cue.is_closed && cue.shares_sequence(word))?;
        let words = Some([&cue.words[..], std::slice::from_ref(word)].concat()).filter(|words| !fits_in_cue(words))?;
        let count = match word.modality {
            Modality::Audio => choose_cue_break(
                &words,
                cue.words.partition_point(|word| word.start < self.committed_until),
                fits_in_cue,
            ),
            Modality::Video => cue.words.len(),
        };
        let moved = cue.words.split_off(count);
        cue.is_closed = true;
        let closed = cue.clone();
        Some(if moved.is_empty() {
            CueChange::Closed(closed)
        } else {
            CueChange::Split { closed, opened: self.open_cue(moved) }
        })
    }

    /// Closes the cues that no word starting at or after `time` could join.
    pub fn advance_watermark(&mut self, time: Duration) -> Vec<CueChange> {
        self.close_where(|cue| time > cue.get_deadline())
    }

    fn close_where(&mut self, should_close: impl Fn(&Cue) -> bool) -> Vec<CueChange> {
        let closing = self.recent_cues.iter_mut().map(|(cue, _)| cue).filter(|cue| !cue.is_closed && should_close(cue));
        closing
            .map(|cue| {
                cue.is_closed = true;
                CueChange::Closed(cue.clone())
            })
            .collect()
    }

    /// When the earliest cue that is still open starts.
    pub fn get_earliest_open_start(&self) -> Option<Duration> {
        self.recent_cues.iter().filter(|(cue, _)| !cue.is_closed).map(|(cue, _)| cue.get_start()).min()
    }

    /// Removes every cue. None may be open.
    pub fn clear(&mut self) {
        self.recent_cues.clear();
        self.committed_until = Duration::ZERO;
    }

    /// The cues to draw on the frame at `time`: each speaker's latest. `time` must not decrease.
    /// A cue that was recognised too late for its own frames is visible on the following ones.
    pub fn get_visible_cues(&mut self, time: Duration) -> Vec<Cue> {
        self.committed_until = time + Duration::from_nanos(1);
        for (cue, display) in self.recent_cues.iter_mut().filter(|(cue, _)| cue.get_start() <= time) {
            let display = display.get_or_insert(DisplayState { shown_at: time, word_count: 0, extended_at: time });
            if std::mem::replace(&mut display.word_count, cue.words.len()) != cue.words.len() {
                display.extended_at = time;
            }
        }
        self.recent_cues.retain(|(cue, display)| {
            let until = |display: DisplayState| {
                (display.shown_at + cue.get_display_duration())
                    .max(display.extended_at.max(cue.get_end()) + LINGER_DURATION)
            };
            !cue.is_closed || display.is_none_or(|display| time < until(display))
        });
        let mut visible: Vec<Cue> = Vec::new();
        for (cue, _) in self.recent_cues.iter().filter(|(_, display)| display.is_some()) {
            visible.retain(|earlier| !earlier.shares_sequence(&cue.words[0]));
            visible.push(cue.clone());
        }
        visible
    }
}
