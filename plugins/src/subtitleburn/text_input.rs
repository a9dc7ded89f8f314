//! The `text_sink` pad: timed text, matched to frames by running time.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gst::{ClockTime, EventView};
use lipread::caption::{LINE_COLUMNS, MAX_CUE_DURATION, MIN_CUE_DURATION};
use lipread::types::MAX_PAUSE;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::lines::SpeakerCue;

const MAX_TEXT_BYTES: usize = 4096;
const MAX_QUEUED_CAPTIONS: usize = 256;
/// How long video waits for a text source that sends neither buffers nor gaps.
const TEXT_TIMEOUT: Duration = Duration::from_secs(5);

struct TimedText {
    cue: SpeakerCue,
    start: Duration,
    end: Duration,
    /// Shorter than the minimum cue duration, like a word or two from a transcriber.
    is_fragment: bool,
    starts_line: bool,
    /// Characters in the cue's last line.
    column_count: usize,
}

#[derive(Default)]
struct State {
    segment: gst::FormattedSegment<ClockTime>,
    is_markup: bool,
    queue: VecDeque<TimedText>,
    visible_text: Option<TimedText>,
    /// The running time up to which all text has arrived.
    position: Option<Duration>,
    video_time: Duration,
    last_cue_id: u64,
    starts_line: bool,
    is_text_eos: bool,
    is_text_flushing: bool,
    is_video_eos: bool,
    is_video_flushing: bool,
    is_video_waiting: bool,
    has_timed_out: bool,
}

#[derive(Default)]
pub struct TextInput {
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    fn to_running_time(&self, timestamp: ClockTime) -> Duration {
        self.segment.to_running_time_full(timestamp).and_then(|time| time.positive()).unwrap_or_default().into()
    }

    fn advance_position(&mut self, position: Duration) {
        self.position = self.position.max(Some(position));
        self.has_timed_out = false;
    }

    fn show_text(&mut self, mut text: TimedText, now: Duration) {
        // Live text that arrives late is still displayed.
        if text.start < self.video_time {
            text.end = now + text.end.saturating_sub(text.start);
        }
        if let Some(last) = self.visible_text.take().filter(|last| last.is_fragment) {
            let should_append = !text.starts_line
                && text.start <= last.end + MAX_PAUSE
                && last.column_count + 1 + text.column_count <= LINE_COLUMNS;
            if should_append {
                text.cue = SpeakerCue { markup: format!("{} {}", last.cue.markup, text.cue.markup), ..last.cue };
                text.column_count += last.column_count + 1;
            }
        }
        self.visible_text = Some(text);
    }
}

impl TextInput {
    fn update_state(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn reset(&self) {
        self.update_state(|state| *state = State::default());
    }

    /// Makes both streaming threads stop waiting.
    pub fn unblock(&self) {
        self.update_state(|state| (state.is_text_flushing, state.is_video_flushing) = (true, true));
    }

    /// Drops the text when its pad is released.
    pub fn close(&self) {
        self.update_state(|state| {
            *state = State { is_text_flushing: true, is_video_flushing: state.is_video_flushing, ..State::default() }
        });
    }

    pub fn handle_video_event(&self, event: &gst::Event) {
        self.update_state(|state| match event.view() {
            EventView::FlushStart(_) => state.is_video_flushing = true,
            EventView::FlushStop(_) | EventView::StreamStart(_) => {
                (state.is_video_flushing, state.is_video_eos, state.video_time) = (false, false, Duration::ZERO)
            }
            EventView::Eos(_) => state.is_video_eos = true,
            _ => {}
        });
    }

    pub fn handle_text_event(&self, event: &gst::Event) {
        self.update_state(|state| match event.view() {
            EventView::Caps(caps) => {
                state.is_markup = caps.caps().structure(0).is_some_and(|caps| caps.get("format") == Ok("pango-markup"))
            }
            EventView::Segment(segment) => state.segment = segment.segment().clone().downcast().unwrap_or_default(),
            EventView::Gap(gap) => state
                .advance_position(state.to_running_time(gap.get().0.saturating_add(gap.get().1.unwrap_or_default()))),
            EventView::StreamStart(_) => (state.is_text_eos, state.is_text_flushing) = (false, false),
            EventView::Eos(_) => state.is_text_eos = true,
            EventView::FlushStart(_) => state.is_text_flushing = true,
            EventView::FlushStop(_) => {
                *state = State {
                    is_markup: state.is_markup,
                    is_video_flushing: state.is_video_flushing,
                    is_video_eos: state.is_video_eos,
                    ..State::default()
                };
            }
            _ => {
                state.starts_line |= event.structure().is_some_and(|fields| fields.name().starts_with("rstranscribe/"))
            }
        });
    }

    /// Queues a buffer of text, waiting while the video is far behind.
    pub fn push(&self, buffer: &gst::Buffer) -> Result<Result<gst::FlowSuccess, gst::FlowError>> {
        ensure!(
            buffer.size() <= MAX_TEXT_BYTES,
            "a caption has {} bytes, and the limit is {MAX_TEXT_BYTES}",
            buffer.size()
        );
        let bytes = buffer.map_readable()?;
        let text = std::str::from_utf8(&bytes).context("a caption is not UTF-8")?.replace(['\0', '\r'], "");

        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| {
            state.queue.len() >= MAX_QUEUED_CAPTIONS && !state.is_text_flushing && !state.is_video_eos
        });
        if state.is_text_flushing {
            return Ok(Err(gst::FlowError::Flushing));
        }
        // Text without a timestamp starts at the current frame. Without a duration, it lasts until the next text.
        let start = buffer.pts().map_or(state.video_time, |pts| state.to_running_time(pts));
        let end = buffer
            .pts()
            .zip(buffer.duration())
            .map(|(pts, duration)| state.to_running_time(pts.saturating_add(duration)));
        let text = text.trim();
        // Markup that does not parse is drawn literally.
        let parsed = pango::parse_markup(text, '\0').ok().filter(|_| state.is_markup && !text.contains("<markup"));
        let (markup, plain) = parsed
            .map_or((glib::markup_escape_text(text).into(), text.into()), |(_, plain, _)| (text.to_owned(), plain));
        state.advance_position(end.unwrap_or(start));
        state.last_cue_id += 1;
        let text = TimedText {
            cue: SpeakerCue { cue_id: state.last_cue_id, speaker: 0, markup },
            start,
            end: end.unwrap_or(start + MAX_CUE_DURATION),
            is_fragment: end.is_some_and(|end| end < start + MIN_CUE_DURATION) && !plain.contains('\n'),
            starts_line: std::mem::take(&mut state.starts_line),
            column_count: plain.chars().count(),
        };
        if !state.is_video_eos && end != Some(Duration::ZERO) {
            state.queue.push_back(text);
        }
        self.changed.notify_all();
        Ok(Ok(gst::FlowSuccess::Ok))
    }

    /// Whether the video thread is in [`wait_for_text`](Self::wait_for_text).
    pub fn is_video_waiting(&self) -> bool {
        self.state.lock().is_video_waiting
    }

    /// Waits until the text up to running time `now` has arrived. After each [`TEXT_TIMEOUT`] it stops
    /// waiting, until more text arrives, unless `is_text_expected` returns true.
    pub fn wait_for_text(&self, now: Duration, is_text_expected: impl Fn() -> bool) {
        let is_text_behind = |state: &mut State| {
            let has_ended =
                state.is_text_eos || state.is_text_flushing || state.is_video_flushing || state.has_timed_out;
            state.position <= Some(now) && !has_ended && state.queue.len() < MAX_QUEUED_CAPTIONS
        };
        let mut state = self.state.lock();
        state.is_video_waiting = true;
        while self.changed.wait_while_for(&mut state, is_text_behind, TEXT_TIMEOUT).timed_out() {
            state.has_timed_out = !MutexGuard::unlocked(&mut state, &is_text_expected) && is_text_behind(&mut state);
        }
        state.is_video_waiting = false;
    }

    /// Returns the cue for the frame at running time `now`.
    pub fn get_cue(&self, now: Duration, is_roll_up: bool) -> Result<Option<SpeakerCue>, gst::FlowError> {
        let mut state = self.state.lock();
        if state.is_video_flushing {
            return Err(gst::FlowError::Flushing);
        }
        while state.queue.front().is_some_and(|text| text.start <= now)
            && let Some(mut text) = state.queue.pop_front()
        {
            text.is_fragment &= is_roll_up;
            state.show_text(text, now);
        }
        self.changed.notify_all();
        state.video_time = now;
        // A fragment stays visible, so that the next can be appended to it.
        state
            .visible_text
            .take_if(|text| now >= text.end + if text.is_fragment { MIN_CUE_DURATION } else { Duration::ZERO });
        Ok(state.visible_text.as_ref().map(|text| text.cue.clone()).filter(|cue| !cue.markup.is_empty()))
    }
}
