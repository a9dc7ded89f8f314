//! An in-process pipeline that records its bus messages and the data on its pads.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use parking_lot::Mutex;

use crate::words::{Word, parse_json_lines};

/// The timeout that detects a hung pipeline.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "timed out after {WAIT_TIMEOUT:?} waiting for {description}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The description of the elements that decode `video` at the start of a pipeline.
pub fn describe_decoder(video: &Path) -> String {
    format!("filesrc location=\"{}\" ! decodebin ! videoconvert", video.display())
}

pub struct Pipeline {
    pub bin: gst::Pipeline,
    messages: Arc<Mutex<Vec<gst::Message>>>,
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.bin.set_state(gst::State::Null);
    }
}

impl Pipeline {
    pub fn new(description: &str) -> Self {
        let bin: gst::Pipeline = gst::parse::launch(description).unwrap().downcast().unwrap();
        let messages = Arc::new(Mutex::new(Vec::new()));
        let (sink, weak_bin) = (messages.clone(), bin.downgrade());
        bin.bus().unwrap().set_sync_handler(move |_, message| {
            use gst::MessageType::{Element, Eos, Error, Info, Latency, Warning};
            match (message.type_(), weak_bin.upgrade()) {
                (Latency, Some(bin)) => bin.call_async(|bin| drop(bin.recalculate_latency())),
                (Element | Eos | Error | Info | Warning, _) => sink.lock().push(message.clone()),
                _ => {}
            }
            gst::BusSyncReply::Drop
        });
        Self { bin, messages }
    }

    pub fn get_element(&self, name: &str) -> gst::Element {
        self.bin.by_name(name).unwrap()
    }

    /// Looks up a static pad by a `name` of the form `element.pad`.
    pub fn get_pad(&self, name: &str) -> gst::Pad {
        let (element, pad) = name.split_once('.').unwrap();
        self.get_element(element).static_pad(pad).unwrap()
    }

    pub fn play(&self) {
        // A failed state change also posts an error with its cause on the bus.
        let _ = self.bin.set_state(gst::State::Playing);
    }

    /// Sets `state`, and waits until the state change completes.
    pub fn set_state_and_wait(&self, state: gst::State) {
        self.bin.set_state(state).unwrap();
        let (result, ..) = self.bin.state(gst::ClockTime::try_from(WAIT_TIMEOUT).unwrap());
        assert!(
            result.is_ok_and(|result| result != gst::StateChangeSuccess::Async),
            "{state:?}: {:?}",
            self.get_errors()
        );
    }

    /// Plays until EOS or an error, and returns the error messages.
    pub fn try_run(&self) -> Vec<String> {
        self.play();
        let is_final =
            |message: &gst::Message| matches!(message.type_(), gst::MessageType::Eos | gst::MessageType::Error);
        wait_until("EOS or an error", || self.messages.lock().iter().any(is_final));
        self.clear_eos();
        self.get_errors()
    }

    /// Discards the recorded EOS messages, so that the next run waits for a new one.
    pub fn clear_eos(&self) {
        self.messages.lock().retain(|message| message.type_() != gst::MessageType::Eos);
    }

    pub fn run(&self) {
        assert_eq!(self.try_run(), [""; 0]);
    }

    fn format_messages(&self, format: impl Fn(gst::MessageView) -> Option<String>) -> Vec<String> {
        self.messages.lock().iter().filter_map(|message| format(message.view())).collect()
    }

    pub fn get_errors(&self) -> Vec<String> {
        self.format_messages(|view| {
            if let gst::MessageView::Error(error) = view {
                Some(format!("{} {:?}", error.error(), error.debug()))
            } else {
                None
            }
        })
    }

    /// The texts of the warning and info messages.
    pub fn get_warnings(&self) -> Vec<String> {
        self.format_messages(|view| match view {
            gst::MessageView::Warning(warning) => Some(warning.error().to_string()),
            gst::MessageView::Info(info) => Some(info.error().to_string()),
            _ => None,
        })
    }

    /// `lipread`'s element messages.
    pub fn get_cue_messages(&self) -> Vec<gst::Structure> {
        let messages = self.messages.lock();
        messages
            .iter()
            .filter_map(|message| message.structure())
            .filter(|structure| structure.has_name("lipread"))
            .map(ToOwned::to_owned)
            .collect()
    }

    /// Calls `callback` with every buffer on `pad`, before the buffer goes downstream.
    pub fn add_buffer_probe(&self, pad: &str, callback: impl Fn(&mut gst::Buffer) + Send + Sync + 'static) {
        self.get_pad(pad).add_probe(gst::PadProbeType::BUFFER, move |_, info| {
            callback(info.buffer_mut().unwrap());
            gst::PadProbeReturn::Ok
        });
    }

    /// Collects the result of `extract` for every buffer on `pad`.
    pub fn collect_buffers<T: Send + 'static>(
        &self,
        pad: &str,
        extract: impl Fn(&gst::Buffer) -> T + Send + Sync + 'static,
    ) -> Arc<Mutex<Vec<T>>> {
        let results = Arc::new(Mutex::new(Vec::new()));
        let sink = results.clone();
        self.add_buffer_probe(pad, move |buffer| sink.lock().push(extract(buffer)));
        results
    }

    /// Runs `action` once, when the first buffer with a PTS of at least `seconds` reaches `pad`.
    pub fn schedule_action(&self, pad: &str, seconds: f64, action: impl FnOnce() + Send + 'static) {
        let action = Mutex::new(Some(action));
        self.add_buffer_probe(pad, move |buffer| {
            action
                .lock()
                .take_if(|_| buffer.pts().unwrap().seconds_f64() >= seconds)
                .into_iter()
                .for_each(|action| action());
        });
    }

    /// Records the buffers and events on the text pad `pad`.
    pub fn record_pad(&self, pad: &str) -> PadRecording {
        let recording = PadRecording::default();
        let items = recording.0.clone();
        self.get_pad(pad).add_probe(
            gst::PadProbeType::DATA_DOWNSTREAM | gst::PadProbeType::EVENT_FLUSH,
            move |pad, info| {
                let to_range = |start: gst::ClockTime, duration: Option<_>| start..start + duration.unwrap();
                let item = match (info.buffer(), info.event().map(|event| (event, event.view()))) {
                    (Some(buffer), _) => PadItem::Text {
                        span: to_range(buffer.pts().unwrap(), buffer.duration()),
                        text: String::from_utf8(buffer.map_readable().unwrap().to_vec()).unwrap(),
                        sent_at: pad.parent_element().and_then(|element| element.current_running_time()),
                    },
                    (_, Some((_, gst::EventView::Gap(gap)))) => PadItem::Gap(to_range(gap.get().0, gap.get().1)),
                    (_, event) => PadItem::Event(event.unwrap().0.clone()),
                };
                items.lock().push(item);
                gst::PadProbeReturn::Ok
            },
        );
        recording
    }
}

type TimeRange = std::ops::Range<gst::ClockTime>;

#[derive(Clone, Debug)]
pub enum PadItem {
    Text { span: TimeRange, text: String, sent_at: Option<gst::ClockTime> },
    Gap(TimeRange),
    Event(gst::Event),
}

#[derive(Default)]
pub struct PadRecording(Arc<Mutex<Vec<PadItem>>>);

impl PadRecording {
    pub fn get_items(&self) -> Vec<PadItem> {
        self.0.lock().clone()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn get_buffers(&self) -> Vec<(TimeRange, String)> {
        let get_buffer = |item| if let PadItem::Text { span, text, .. } = item { Some((span, text)) } else { None };
        self.get_items().into_iter().filter_map(get_buffer).collect()
    }

    /// Every word, with single spaces between them.
    pub fn get_text(&self) -> String {
        self.get_buffers().iter().flat_map(|(_, text)| text.split_whitespace()).collect::<Vec<_>>().join(" ")
    }

    /// The words of a `json` pad.
    pub fn get_words(&self) -> Vec<Word> {
        parse_json_lines(&self.get_buffers().into_iter().map(|(_, line)| line).collect::<String>())
    }

    /// For each word on a `json` pad, the seconds from its end until the element pushed it.
    pub fn get_word_delays(&self) -> Vec<f64> {
        let get_delay = |item| match item {
            PadItem::Text { text, sent_at, .. } => Some(sent_at?.seconds_f64() - parse_json_lines(&text)[0].end),
            _ => None,
        };
        self.get_items().into_iter().filter_map(get_delay).collect()
    }

    /// The structures of the custom events called `name`.
    pub fn get_events(&self, name: &str) -> Vec<gst::Structure> {
        let get_structure =
            |item| if let PadItem::Event(event) = item { event.structure().map(ToOwned::to_owned) } else { None };
        self.get_items().into_iter().filter_map(get_structure).filter(|structure| structure.has_name(name)).collect()
    }

    /// Asserts a text pad's invariants: a segment comes first, text buffers and gap events are contiguous, and a
    /// gap follows each text buffer. Returns the time range that they cover in the last segment, in seconds.
    pub fn validate_timeline(&self) -> std::ops::Range<f64> {
        let (mut covered, mut has_segment, mut needs_gap) = (None::<TimeRange>, false, false);
        for item in self.get_items() {
            match &item {
                PadItem::Event(event) => match event.type_() {
                    gst::EventType::Segment => (covered, has_segment, needs_gap) = (None, true, false),
                    gst::EventType::Eos => assert!(!needs_gap, "no gap after the last text"),
                    _ => {}
                },
                PadItem::Text { span, .. } | PadItem::Gap(span) => {
                    assert!(has_segment, "{item:?} comes before a segment");
                    let covered = covered.get_or_insert(span.start..span.start);
                    assert_eq!(std::mem::replace(&mut covered.end, span.end), span.start, "{item:?}");
                    if let PadItem::Text { text, .. } = &item {
                        assert!(!needs_gap && !text.trim().is_empty() && !span.is_empty(), "{item:?}");
                    }
                    needs_gap = matches!(item, PadItem::Text { .. });
                }
            }
        }
        covered.map_or(0.0..0.0, |span| span.start.seconds_f64()..span.end.seconds_f64())
    }
}
