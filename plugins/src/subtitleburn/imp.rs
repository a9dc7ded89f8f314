use anyhow::Result;
use gst::prelude::*;
use gst::subclass::ElementMetadata;
use gst::subclass::prelude::*;
use gst_video::VideoOverlayCompositionMeta;
use lipread::caption::CaptionRequirement;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::lines::{DisplayState, Mode, SpeakerCue};
use super::negotiation;
use super::render::{Position, RenderParams, RenderedCaption};
use super::text_input::TextInput;
use crate::meta::{Caption, Faces};
use crate::overlay::{Canvas, CanvasState};
use crate::{backpressure, get_typed_value, live, queries, topology};

static CAT: Lazy<gst::DebugCategory> =
    Lazy::new(|| gst::DebugCategory::new("subtitleburn", gst::DebugColorFlags::empty(), Some("Caption overlay")));

const DEFAULT_FONT: &str = "Sans";
const TEXT_SINK: &str = "text_sink";

#[derive(Clone, Default)]
struct Settings {
    mode: Mode,
    font: Option<String>,
    position: Position,
}

#[derive(Default)]
struct State {
    canvas_tracker: CanvasState,
    segment: gst::FormattedSegment<gst::ClockTime>,
    /// Queried at the first frame that needs it.
    is_live: Option<bool>,
    attaches_overlay: bool,
    display: DisplayState,
    rendered: Option<RenderedCaption>,
}

pub struct SubtitleBurn {
    sinkpad: gst::Pad,
    srcpad: gst::Pad,
    settings: Mutex<Settings>,
    state: Mutex<State>,
    text_input: TextInput,
}

impl SubtitleBurn {
    fn chain(&self, mut buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        if self.srcpad.check_reconfigure()
            && let Some(caps) = self.sinkpad.current_caps()
        {
            self.negotiate_src_caps(&caps);
        }
        let settings = self.settings.lock().clone();
        let cues = self.get_frame_cues(&buffer, settings.mode)?;
        let mut state = self.state.lock();
        gst::trace!(CAT, imp = self, "Drawing {} cues at {}", cues.len(), buffer.pts().display());
        let canvas = state.canvas_tracker.get_canvas()?;
        let result = state.draw_cues(cues, canvas, &settings, &mut buffer);
        drop(state);
        result.map_err(|error| self.post_draw_error(error))?;
        self.srcpad.push(buffer)
    }

    /// The frame's captions: from `text_sink` if that is linked, or else from its metas.
    fn get_frame_cues(&self, buffer: &gst::Buffer, mode: Mode) -> Result<Vec<SpeakerCue>, gst::FlowError> {
        let Some(text_pad) = self.obj().static_pad(TEXT_SINK).filter(|pad| pad.is_linked()) else {
            let create_cue = |caption: Caption| {
                let text = if mode == Mode::RollUp { caption.text } else { caption.whole_text };
                SpeakerCue {
                    cue_id: caption.cue,
                    speaker: caption.speaker,
                    markup: glib::markup_escape_text(&text).into(),
                }
            };
            return Ok(Caption::read(buffer).into_iter().map(create_cue).collect());
        };
        let mut state = self.state.lock();
        let is_live = *state.is_live.get_or_insert_with(|| live::query_live_latency(&self.sinkpad).is_some());
        let Some(now) = state.segment.to_running_time(buffer.pts()) else { return Ok(Vec::new()) };
        drop(state);
        if !is_live {
            self.text_input.wait_for_text(now.into(), || self.is_text_expected(&text_pad));
        }
        Ok(self.text_input.get_cue(now.into(), mode == Mode::RollUp)?.into_iter().collect())
    }

    /// Whether the text is only delayed. It is if it shares the video's source, which then has paused
    /// unless the video blocks it, or if an element upstream is still processing it.
    fn is_text_expected(&self, text_pad: &gst::Pad) -> bool {
        let is_expected = backpressure::find_blocked_branches(text_pad).is_empty()
            && (topology::are_pads_connected(text_pad, &self.sinkpad) || !backpressure::is_path_idle(text_pad));
        if !is_expected {
            gst::warning!(CAT, imp = self, "Timed out waiting for text or a gap: continuing without captions");
        }
        is_expected
    }

    fn post_draw_error(&self, error: anyhow::Error) -> gst::FlowError {
        gst::element_imp_error!(self, gst::StreamError::Format, ("Cannot draw the caption: {error:#}"));
        gst::FlowError::Error
    }

    fn negotiate_src_caps(&self, caps: &gst::Caps) -> bool {
        let attaches = negotiation::negotiate_caps(&self.srcpad, caps);
        gst::info!(CAT, imp = self, "Negotiated {caps}; attaching overlays instead of blending: {attaches:?}");
        self.state.lock().attaches_overlay = attaches == Some(true);
        if attaches.is_none() {
            self.srcpad.mark_reconfigure();
        }
        attaches.is_some()
    }

    fn handle_sink_event(&self, event: gst::Event) -> bool {
        self.text_input.handle_video_event(&event);
        if event.is_serialized() {
            let mut state = self.state.lock();
            state.canvas_tracker.handle_event(&self.sinkpad, &event);
            if let gst::EventView::Segment(segment) = event.view() {
                state.segment = segment.segment().clone().downcast().unwrap_or_default();
                state.display = DisplayState::default();
            }
        }
        if let gst::EventView::Caps(caps) = event.view() {
            self.srcpad.check_reconfigure();
            return self.negotiate_src_caps(&caps.caps_owned());
        }
        gst::Pad::event_default(&self.sinkpad, Some(&*self.obj()), event)
    }

    fn handle_sink_query(&self, query: &mut gst::QueryRef) -> bool {
        if let gst::QueryViewMut::Caps(caps) = query.view_mut() {
            caps.set_result(&negotiation::query_sink_caps(&self.srcpad, caps.filter()));
            return true;
        }
        let requirement = if self.settings.lock().mode == Mode::PopOn {
            CaptionRequirement::WholeCues
        } else {
            CaptionRequirement::WordsSoFar
        };
        queries::answer_caption_query(query, requirement)
            || gst::Pad::query_default(&self.sinkpad, Some(&*self.obj()), query)
    }
}

impl State {
    fn draw_cues(
        &mut self,
        cues: Vec<SpeakerCue>,
        canvas: Canvas,
        settings: &Settings,
        buffer: &mut gst::Buffer,
    ) -> Result<()> {
        let markup = self.display.update_markup(cues, settings.mode);
        if markup.is_empty() {
            self.rendered = None;
            return Ok(());
        }
        let _span = tracing::trace_span!("burn").entered();
        let font = settings.font.clone().unwrap_or(DEFAULT_FONT.into());
        let params = RenderParams { markup, font, mode: settings.mode, canvas };
        let mut rendered = match self.rendered.take() {
            Some(rendered) if rendered.params == params => rendered,
            previous => RenderedCaption::new(
                params,
                previous.map_or(settings.position == Position::Top, |previous| previous.is_at_top),
            )?,
        };
        let mouths: Vec<_> =
            Faces::read(buffer).map_or(Vec::new(), |faces| faces.frame.faces.iter().map(|face| face.mouth).collect());
        if rendered.should_be_at_top(settings.position, &mouths) != rendered.is_at_top {
            rendered = RenderedCaption::new(rendered.params, !rendered.is_at_top)?;
        }
        if self.attaches_overlay {
            VideoOverlayCompositionMeta::add(buffer.make_mut(), &rendered.composition);
        } else {
            rendered.blend_into(buffer.make_mut())?;
        }
        self.rendered = Some(rendered);
        Ok(())
    }
}

#[glib::object_subclass]
impl ObjectSubclass for SubtitleBurn {
    const NAME: &'static str = "GstSubtitleBurn";
    type Type = super::SubtitleBurn;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let pad =
            |name| gst::Pad::builder_from_template(&class.pad_template(name).expect("the class has the template"));
        let sinkpad = pad("sink")
            .chain_function(|_, parent, buffer| {
                Self::catch_panic_pad_function(parent, || Err(gst::FlowError::Error), |imp| imp.chain(buffer))
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.handle_sink_event(event))
            })
            .query_function(|_, parent, query| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.handle_sink_query(query))
            })
            .flags(gst::PadFlags::PROXY_ALLOCATION)
            .build();
        Self {
            sinkpad,
            srcpad: pad("src").build(),
            settings: Mutex::default(),
            state: Mutex::default(),
            text_input: TextInput::default(),
        }
    }
}

impl ObjectImpl for SubtitleBurn {
    fn constructed(&self) {
        self.parent_constructed();
        for pad in [&self.sinkpad, &self.srcpad] {
            self.obj().add_pad(pad).expect("the pad is new");
        }
    }

    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: Lazy<Vec<glib::ParamSpec>> = Lazy::new(|| {
            vec![
                glib::ParamSpecEnum::builder::<Mode>("mode").nick("Mode").blurb("How captions appear").mutable_playing().build(),
                glib::ParamSpecString::builder("font-desc")
                    .nick("Font")
                    .blurb("A Pango font description. A size is for a 480-line frame; without one, a line is 8% of the height")
                    .default_value(DEFAULT_FONT)
                    .mutable_playing()
                    .build(),
                glib::ParamSpecEnum::builder::<Position>("position").nick("Position").blurb("The vertical position of the captions").mutable_playing().build(),
            ]
        });
        &PROPERTIES
    }

    fn set_property(&self, _id: usize, value: &glib::Value, pspec: &glib::ParamSpec) {
        gst::debug!(CAT, imp = self, "Setting {} to {value:?}", pspec.name());
        let mut settings = self.settings.lock();
        match pspec.name() {
            "mode" => settings.mode = get_typed_value(value),
            "font-desc" => settings.font = get_typed_value(value),
            _ => settings.position = get_typed_value(value),
        }
        drop(settings);
        if pspec.name() == "mode" {
            // This makes lipread query the caption requirement again.
            self.sinkpad.push_event(gst::event::Reconfigure::new());
        }
    }

    fn property(&self, _id: usize, pspec: &glib::ParamSpec) -> glib::Value {
        let settings = self.settings.lock();
        match pspec.name() {
            "mode" => settings.mode.to_value(),
            "font-desc" => settings.font.as_deref().unwrap_or(DEFAULT_FONT).to_value(),
            _ => settings.position.to_value(),
        }
    }
}

impl GstObjectImpl for SubtitleBurn {}

impl ElementImpl for SubtitleBurn {
    fn metadata() -> Option<&'static ElementMetadata> {
        static METADATA: Lazy<ElementMetadata> = Lazy::new(|| {
            ElementMetadata::new(
                "Caption overlay",
                "Filter/Editor/Video",
                "Draws lipread's captions, or timed text, on video",
                crate::AUTHOR,
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<Vec<gst::PadTemplate>> = Lazy::new(|| {
            let video = negotiation::build_src_caps(lipread::video::build_video_caps());
            let text =
                gst::Caps::builder("text/x-raw").field("format", gst::List::new(["pango-markup", "utf8"])).build();
            let mut templates = crate::create_video_templates(&video);
            templates.push(crate::create_pad_template(
                TEXT_SINK,
                gst::PadDirection::Sink,
                gst::PadPresence::Request,
                &text,
            ));
            templates
        });
        &TEMPLATES
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        _name: Option<&str>,
        _caps: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        if self.obj().static_pad(TEXT_SINK).is_some() {
            return None;
        }
        let pad = gst::Pad::builder_from_template(template)
            .chain_function(|_, parent, buffer| {
                Self::catch_panic_pad_function(
                    parent,
                    || Err(gst::FlowError::Error),
                    |imp| imp.text_input.push(&buffer).map_err(|error| imp.post_draw_error(error))?,
                )
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(
                    parent,
                    || false,
                    |imp| {
                        imp.text_input.handle_text_event(&event);
                        true
                    },
                )
            })
            .build();
        self.obj().add_pad(&pad).ok()?;
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        self.text_input.close();
        let _ = pad.set_active(false);
        let _ = self.obj().remove_pad(pad);
    }

    fn query(&self, query: &mut gst::QueryRef) -> bool {
        queries::answer_text_wait_query(query, || self.text_input.is_video_waiting())
            || ElementImplExt::parent_query(self, query)
    }

    fn change_state(&self, transition: gst::StateChange) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        match transition {
            gst::StateChange::ReadyToPaused => self.text_input.reset(),
            gst::StateChange::PausedToReady => self.text_input.unblock(),
            _ => {}
        }
        let result = self.parent_change_state(transition);
        if transition == gst::StateChange::PausedToReady {
            *self.state.lock() = State::default();
        }
        result
    }
}
