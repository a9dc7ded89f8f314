//! The GObject side of `lipread`: properties, pads and state changes.

use std::sync::Arc;

use anyhow::Result;
use gst::prelude::*;
use gst::subclass::ElementMetadata;
use gst::subclass::prelude::*;
use lipread::compute::Compute;
use lipread::decode::LanguageModel;
use lipread::reader::Engine;
use lipread::reader::audio::Language;
use once_cell::sync::Lazy;

use super::audio_pad::create_audio_caps;
use super::element::{AUDIO_SINK, LipRead};
use super::settings::{Settings, create_stats_structure};
use super::src_pad_queue::SrcPadQueue;
use super::state::State;
use super::text_output::{TEXT_PADS, TextOutput, create_text_caps};
use crate::logging::CAT;

impl LipRead {
    fn load_engine(&self, settings: &Settings) -> Result<Arc<Engine>> {
        let compute = Compute::named(&settings.device)?;
        let engine = Engine::shared(&settings.model, compute)?;
        engine.check_streaming_support(self.with_state(|state| state.captioner.settings.search))?;
        gst::info!(CAT, imp = self, "Loaded the model {}; device={} is {compute}", settings.model, settings.device);
        Ok(engine)
    }

    fn start(&self) -> Result<()> {
        let settings = self.with_state(|state| state.settings.clone());
        let engine = self.load_engine(&settings)?;
        let path = Some(&settings.language_model).filter(|path| !path.is_empty());
        let language_model = path.map(|path| LanguageModel::shared(path.as_ref())).transpose()?;
        let code = Some(&settings.language_code).filter(|code| !code.is_empty());
        let language: Option<Language> = code.map(|code| code.parse()).transpose()?;
        let has_audio = self.with_state(|state| {
            state.reset();
            state.captioner.reset();
            state.shed_frame_count = 0;
            state.headers.language_code = language.as_ref().map(|language| language.code.clone());
            state.captioner.settings.language = language;
            Arc::make_mut(&mut state.captioner.settings.biasing).language_model = language_model;
            state.model.set_engine(engine);
            state.has_audio()
        });
        self.request_reconfigure();
        if has_audio {
            self.load_audio_model()?;
        }
        Ok(self.start_timer()?)
    }

    /// Aborts inference and every wait, so that the pads can be deactivated.
    fn interrupt_threads(&self) {
        self.update_and_notify(|state| {
            (state.is_stopping, state.audio.flow_error) = (true, Some(gst::FlowError::Flushing));
            state.video.interrupt.trigger();
            state.audio.interrupt.trigger();
        });
    }

    fn stop(&self) {
        self.join_timer();
        let decoders = std::mem::take(&mut *self.audio_decoders.lock());
        decoders.into_iter().for_each(|decoder| _ = decoder.join());
        *self.video_flow.lock() = Ok(gst::FlowSuccess::Ok);
        *self.load_shedder.lock() = Default::default();
        *self.lip_reader.lock() = None;
        self.gap_converters.lock().clear();
        self.with_state(State::reset);
        gst::info!(CAT, imp = self, "Stopped");
    }

    /// In PAUSED or PLAYING, a model that cannot be loaded posts a warning, and the previous one stays.
    fn change_model(&self, value: &glib::Value) {
        let mut settings = self.with_state(|state| state.settings.clone());
        settings.set_property(&mut Default::default(), "model", value);
        match self.load_engine(&settings) {
            Ok(engine) => {
                self.with_state(|state| {
                    state.settings.model = settings.model;
                    state.model.set_engine(engine);
                });
                // This makes lipcrop query the crops again.
                self.sinkpad.push_event(gst::event::Reconfigure::new());
            }
            Err(error) => {
                gst::element_imp_warning!(self, gst::ResourceError::Settings, ("Keeping the current model: {error:#}"))
            }
        }
    }
}

fn build_source_pad(template: &gst::PadTemplate) -> gst::PadBuilder<gst::Pad> {
    gst::Pad::builder_from_template(template)
        .event_function(|pad, parent, event| {
            LipRead::catch_panic_pad_function(parent, || false, |imp| imp.handle_src_event(pad, event))
        })
        .query_function(|pad, parent, query| {
            LipRead::catch_panic_pad_function(parent, || false, |imp| imp.handle_src_query(pad, query))
        })
}

#[glib::object_subclass]
impl ObjectSubclass for LipRead {
    const NAME: &'static str = "GstLipRead";
    type Type = super::LipRead;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let template = |name| class.pad_template(name).expect("the class has the template");
        let sinkpad = gst::Pad::builder_from_template(&template("sink"))
            .chain_function(|_, parent, buffer| {
                Self::catch_panic_pad_function(parent, || Err(gst::FlowError::Error), |imp| imp.chain_video(buffer))
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.handle_sink_event(event))
            })
            .query_function(|_, parent, query| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.handle_sink_query(query))
            })
            .build();
        Self::from_pads(sinkpad, build_source_pad(&template("src")).build())
    }
}

impl ObjectImpl for LipRead {
    fn constructed(&self) {
        self.parent_constructed();
        for pad in [&self.sinkpad, &self.srcpad] {
            self.obj().add_pad(pad).expect("the pad is new");
        }
    }

    fn properties() -> &'static [glib::ParamSpec] {
        static PROPERTIES: Lazy<Vec<glib::ParamSpec>> = Lazy::new(Settings::create_properties);
        &PROPERTIES
    }

    fn set_property(&self, _id: usize, value: &glib::Value, pspec: &glib::ParamSpec) {
        gst::debug!(CAT, imp = self, "Setting {} to {value:?}", pspec.name());
        let is_running = self.with_state(|state| state.is_running());
        if is_running && pspec.name() == "model" {
            return self.change_model(value);
        }
        self.with_state(|state| state.settings.set_property(&mut state.captioner.settings, pspec.name(), value));
        if is_running && pspec.name() == "latency" {
            self.post_latency_message();
        }
    }

    fn property(&self, _id: usize, pspec: &glib::ParamSpec) -> glib::Value {
        let state = self.state.lock();
        match pspec.name() {
            "stats" => create_stats_structure(&state.captioner, state.shed_frame_count).to_value(),
            name => state.settings.get_property(&state.captioner, name),
        }
    }
}

impl GstObjectImpl for LipRead {}

impl ElementImpl for LipRead {
    fn metadata() -> Option<&'static ElementMetadata> {
        static METADATA: Lazy<ElementMetadata> = Lazy::new(|| {
            ElementMetadata::new(
                "Lip reader",
                "Filter/Analyzer/Video",
                "Recognises timed text from audio, or from the lips that lipcrop tracks",
                crate::AUTHOR,
            )
        });
        Some(&METADATA)
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: Lazy<Vec<gst::PadTemplate>> = Lazy::new(|| {
            let text = TEXT_PADS.map(|(name, format)| {
                crate::create_pad_template(
                    name,
                    gst::PadDirection::Src,
                    gst::PadPresence::Request,
                    &create_text_caps(format),
                )
            });
            let audio = crate::create_pad_template(
                AUDIO_SINK,
                gst::PadDirection::Sink,
                gst::PadPresence::Request,
                &create_audio_caps(),
            );
            [crate::create_video_templates(&lipread::video::build_video_caps()), text.into(), vec![audio]].concat()
        });
        &TEMPLATES
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        _name: Option<&str>,
        _caps: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        if self.obj().static_pad(template.name_template()).is_some() {
            return None;
        }
        if template.name_template() == AUDIO_SINK {
            let pad = self.create_audio_pad(template);
            return self.obj().add_pad(&pad).ok().and(Some(pad));
        }
        let (_, format) = TEXT_PADS.into_iter().find(|(name, _)| *name == template.name_template())?;
        let queue = Arc::new(SrcPadQueue::default());
        let task_queue = queue.clone();
        let pad = build_source_pad(template)
            .flags(gst::PadFlags::FIXED_CAPS)
            .activatemode_function(move |pad, _, _, active| {
                task_queue.close();
                Ok(if active { task_queue.start(pad) } else { pad.stop_task() }?)
            })
            .build();
        self.obj().add_pad(&pad).ok()?;
        self.with_state(|state| {
            state.outputs.push(TextOutput::new(pad.clone(), queue, state.captioner.add_track(format), format))
        });
        self.request_reconfigure();
        Some(pad)
    }

    fn release_pad(&self, pad: &gst::Pad) {
        self.with_state(|state| {
            state
                .outputs
                .extract_if(.., |output| output.pad == *pad)
                .for_each(|output| state.captioner.remove_track(output.track));
        });
        self.gap_converters.lock().remove(pad);
        if pad.name() == AUDIO_SINK {
            self.set_audio_linked(false);
        }
        let _ = pad.set_active(false);
        let _ = self.obj().remove_pad(pad);
        self.request_reconfigure();
    }

    fn change_state(&self, transition: gst::StateChange) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        match transition {
            gst::StateChange::ReadyToPaused => self.start().map_err(|error| {
                self.stop();
                self.post_error_message(crate::create_settings_error(error));
                gst::StateChangeError
            })?,
            gst::StateChange::PlayingToPaused => self.with_state(|state| state.captioner.emit_empty_gaps()),
            gst::StateChange::PausedToReady => self.interrupt_threads(),
            _ => {}
        }
        let result = self.parent_change_state(transition);
        if transition == gst::StateChange::PausedToReady
            || (transition == gst::StateChange::ReadyToPaused && result.is_err())
        {
            self.interrupt_threads();
            self.stop();
        }
        result
    }
}
