//! Segments a sample stream into windows of speech. The boundaries depend only on the audio, so windows can
//! be decoded in any order, and the result does not depend on how the samples were chunked.

use std::time::Duration;

use super::window::{VAD_FRAME_DURATION, Window, count_frames};
use crate::audio::{VAD_FRAME_SAMPLES, VoiceActivityDetector};
use crate::types::{duration_to_samples, samples_to_duration};

/// A timestamp within this distance of the position by sample count is treated as contiguous.
const MAX_JITTER: Duration = Duration::from_millis(60);
/// A shorter gap is filled with silence, and a shorter overlap is dropped. Longer ones restart the stream.
const MAX_TIMESTAMP_ERROR: Duration = Duration::from_millis(500);

/// A frame with at least this score starts or continues a run of speech.
const ACTIVE_SCORE: f32 = 0.5;
/// A run with fewer active frames is a click, and is not decoded.
const MIN_ACTIVE_FRAMES: usize = 6;
/// A pause this long ends a run.
const END_PAUSE_FRAMES: usize = count_frames(900);
/// The padding before and after a run, since the detector misses weak consonants.
const PRE_ROLL_FRAMES: usize = count_frames(320);
const POST_ROLL_FRAMES: usize = count_frames(400);

/// The maximum duration of a window's `new_audio`. With its context, it must fit the encoder's limit of 24 s.
const MAX_HOP_FRAMES: usize = count_frames(19_000);
/// The first hop is short, to reduce the time to the first word.
const FIRST_HOP_FRAMES: usize = count_frames(5000);
const MIN_HOP_FRAMES: usize = count_frames(400);
/// Context on each side of a cut inside a run.
const LEFT_CONTEXT_FRAMES: usize = count_frames(1500);
const RIGHT_CONTEXT_FRAMES: usize = count_frames(900);
/// A shorter window is extended with earlier speech, from which the model identifies the language. With
/// `max_latency` every hop is short, and needs more of that context.
const MIN_WINDOW_FRAMES: usize = count_frames(3000);
const MIN_LOW_LATENCY_WINDOW_FRAMES: usize = count_frames(5000);
/// The part of `max_latency` that is reserved for inference.
const INFERENCE_FRAMES: usize = count_frames(1000);
/// A cut is placed at the centre of the least active span of this length.
const CUT_SEARCH_FRAMES: usize = count_frames(240);

/// Speech without a long pause. Indices count frames from `origin`.
struct SpeechRun {
    start: usize,
    /// The first frame of the next window's `new_audio`.
    cut: usize,
    last_active: usize,
    active_count: usize,
}

#[derive(Default)]
pub struct Segmenter {
    detector: VoiceActivityDetector,
    /// The time of frame 0, while the audio is contiguous.
    origin: Option<Duration>,
    /// The samples, and the scores of the complete frames, from `first_frame` on.
    samples: Vec<f32>,
    scores: Vec<f32>,
    first_frame: usize,
    run: Option<SpeechRun>,
    /// The samples at the end of the previous run.
    previous_speech: Vec<f32>,
    has_emitted_window: bool,
    /// The maximum delay from the end of a word to its emission, or `None` for no limit.
    pub max_latency: Option<Duration>,
    /// Whether to postpone cuts, because the decoder is behind a live source.
    pub is_backlogged: bool,
}

impl Segmenter {
    fn get_time(&self, frame: usize) -> Duration {
        self.origin.unwrap_or_default() + samples_to_duration(frame * VAD_FRAME_SAMPLES)
    }

    /// The time after the last sample, while the audio is contiguous.
    fn get_position(&self) -> Option<Duration> {
        self.origin.map(|_| self.get_time(self.first_frame) + samples_to_duration(self.samples.len()))
    }

    /// Returns a lower bound on the `new_audio` of every future window, or `None` while there is no audio.
    pub fn get_watermark(&self) -> Option<Duration> {
        self.origin.map(|_| self.get_time(self.run.as_ref().map_or(self.first_frame, |run| run.cut)))
    }

    /// The lag of the watermark behind the position during silence.
    pub const SILENCE_DELAY: Duration = samples_to_duration((PRE_ROLL_FRAMES + 2) * VAD_FRAME_SAMPLES);

    /// Accepts `samples`, whose first has timestamp `time`, and appends the completed windows to `windows`.
    pub fn accept(&mut self, time: Duration, mut samples: &[f32], windows: &mut Vec<Window>) {
        match self.get_position() {
            Some(position) if position.abs_diff(time) <= MAX_JITTER => {}
            Some(position) if position.abs_diff(time) <= MAX_TIMESTAMP_ERROR => {
                self.samples.resize(self.samples.len() + duration_to_samples(time.saturating_sub(position)), 0.0);
                samples = samples.get(duration_to_samples(position.saturating_sub(time))..).unwrap_or_default();
            }
            _ => {
                windows.extend(self.end_input());
                self.origin = Some(time);
            }
        }
        self.samples
            .extend(samples.iter().map(|sample| if sample.is_finite() { sample.clamp(-1.0, 1.0) } else { 0.0 }));
        while let Some(frame) = self.samples[self.scores.len() * VAD_FRAME_SAMPLES..].first_chunk() {
            self.scores.push(self.detector.score_frame(frame));
            windows.extend(self.plan_window());
        }
        let first_retained_frame = match &self.run {
            Some(run) => run.cut.saturating_sub(MIN_LOW_LATENCY_WINDOW_FRAMES).max(run.start),
            None => self.get_frame_count().saturating_sub(PRE_ROLL_FRAMES),
        };
        let dropped_count = first_retained_frame.saturating_sub(self.first_frame);
        self.samples.drain(..dropped_count * VAD_FRAME_SAMPLES);
        self.scores.drain(..dropped_count);
        self.first_frame += dropped_count;
    }

    /// Returns the last window of the current run. Later samples may have any timestamp.
    pub fn end_input(&mut self) -> Option<Window> {
        let window = self.end_run();
        (self.origin, self.first_frame) = (None, 0);
        self.samples.clear();
        self.scores.clear();
        window
    }

    fn get_frame_count(&self) -> usize {
        self.first_frame + self.scores.len()
    }

    /// Updates the run with the last scored frame, and returns the window that the frame completes.
    fn plan_window(&mut self) -> Option<Window> {
        let end = self.get_frame_count();
        if self.scores[self.scores.len() - 1] >= ACTIVE_SCORE {
            let start = (end - 1).saturating_sub(PRE_ROLL_FRAMES);
            let run = self.run.get_or_insert(SpeechRun { start, cut: start, last_active: 0, active_count: 0 });
            (run.last_active, run.active_count) = (end, run.active_count + 1);
        }
        let run = self.run.as_ref()?;
        if end >= run.last_active + END_PAUSE_FRAMES {
            return self.end_run();
        }
        let max_hop = if self.has_emitted_window { MAX_HOP_FRAMES } else { FIRST_HOP_FRAMES };
        let latency_frames = self.max_latency.map(|latency| latency.div_duration_f32(VAD_FRAME_DURATION) as usize);
        let hop = match latency_frames.filter(|_| !self.is_backlogged) {
            Some(frames) => {
                frames.saturating_sub(RIGHT_CONTEXT_FRAMES + INFERENCE_FRAMES).clamp(MIN_HOP_FRAMES, max_hop)
            }
            None => max_hop,
        };
        let latest_cut = end.checked_sub(RIGHT_CONTEXT_FRAMES).filter(|&cut| cut >= run.cut + hop)?;
        let cut = if latency_frames.is_some() { latest_cut } else { self.find_pause(run.cut + hop / 2, latest_cut) };
        let window = self.create_window(Some(cut), cut + RIGHT_CONTEXT_FRAMES);
        self.run.as_mut()?.cut = cut;
        window
    }

    /// Returns the centre of the least active span between the frames `earliest` and `latest`.
    fn find_pause(&self, earliest: usize, latest: usize) -> usize {
        let spans = self.scores[earliest - self.first_frame..latest - self.first_frame].windows(CUT_SEARCH_FRAMES);
        let activities = spans.map(|scores| scores.iter().sum::<f32>()).zip(earliest + CUT_SEARCH_FRAMES / 2..);
        activities.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(latest, |(_, frame)| frame)
    }

    fn end_run(&mut self) -> Option<Window> {
        let run = self.run.as_ref()?;
        let end = (run.last_active + POST_ROLL_FRAMES).max(run.cut + 1).min(self.get_frame_count());
        let window = self.create_window(None, end)?;
        if !window.samples.is_empty() {
            let tail_start = window.samples.len().saturating_sub(MIN_LOW_LATENCY_WINDOW_FRAMES * VAD_FRAME_SAMPLES);
            self.previous_speech = window.samples[tail_start..].to_vec();
        }
        self.run = None;
        Some(window)
    }

    /// Creates the current run's window up to frame `end`. If `cut` is `None`, it is the run's last.
    fn create_window(&mut self, cut: Option<usize>, end: usize) -> Option<Window> {
        let run = self.run.as_ref()?;
        let min_frames = if self.max_latency.is_some() { MIN_LOW_LATENCY_WINDOW_FRAMES } else { MIN_WINDOW_FRAMES };
        let start = run.cut.saturating_sub(LEFT_CONTEXT_FRAMES).min(end.saturating_sub(min_frames)).max(run.start);
        let mut window = Window {
            start: self.get_time(start),
            new_audio: self.get_time(run.cut)..self.get_time(cut.unwrap_or(end)),
            is_last: cut.is_none(),
            planned_at: self.get_time(self.get_frame_count()),
            ..Window::default()
        };
        if run.active_count >= MIN_ACTIVE_FRAMES {
            let padding_length = min_frames.saturating_sub(end - start) * VAD_FRAME_SAMPLES;
            let prefix = &self.previous_speech[self.previous_speech.len().saturating_sub(padding_length)..];
            let [start, end] = [start, end].map(|frame| frame - self.first_frame);
            window.prefix_length = prefix.len();
            window.samples = [prefix, &self.samples[start * VAD_FRAME_SAMPLES..end * VAD_FRAME_SAMPLES]].concat();
            window.scores = self.scores[start..end].to_vec();
            self.has_emitted_window = true;
        }
        Some(window)
    }
}
