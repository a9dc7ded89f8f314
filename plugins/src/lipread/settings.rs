//! `lipread`'s properties.

use std::sync::Arc;
use std::time::Duration;

use gst::prelude::*;
use lipread::caption::{self, Blocklist, CaptionSettings, Captioner, DEFAULT_LIP_LATENCY};
use lipread::decode::SearchMethod;
use lipread::model::{DEFAULT_AUDIO_MODEL, DEFAULT_MODEL};

use crate::{get_typed_value, to_clock_time};

const MAX_LATENCY_MS: u32 = 30_000;

#[derive(Clone, Copy, Default, PartialEq, glib::Enum)]
#[enum_type(name = "GstLipReadTextMode")]
pub enum TextMode {
    #[default]
    #[enum_value(name = "A buffer for each cue of up to two lines", nick = "cue")]
    Cue,
    #[enum_value(name = "A buffer for each word, as soon as it is recognised", nick = "word")]
    Word,
}

#[derive(Clone, Copy, Default, PartialEq, glib::Enum)]
#[enum_type(name = "GstLipReadDecoder")]
pub enum Decoder {
    #[enum_value(
        name = "Beam search constrained to the model's grammar or word list; for a conformer, CTC prefix beam search",
        nick = "beam"
    )]
    Beam,
    #[enum_value(name = "The most probable token of each frame", nick = "greedy")]
    Greedy,
    #[enum_value(name = "CTC with a conformer's attention decoder: the most accurate, and the slowest", nick = "joint")]
    Joint,
    #[default]
    #[enum_value(name = "joint if the model has a decoder and the video is not live; otherwise beam", nick = "auto")]
    Auto,
}

#[derive(Clone, Copy, Default, PartialEq, glib::Enum)]
#[enum_type(name = "GstLipReadHoldVideo")]
pub enum HoldVideo {
    #[default]
    #[enum_value(name = "Where subtitleburn or a muxer needs it", nick = "auto")]
    Auto,
    #[enum_value(name = "Always, for an application that reads the metas", nick = "always")]
    Always,
    #[enum_value(name = "Never: captions follow the speech by about a second", nick = "never")]
    Never,
}

/// The properties that [`CaptionSettings`] lacks, or holds only in parsed form.
#[derive(Clone)]
pub struct Settings {
    pub model: String,
    pub audio_model: String,
    pub language_code: String,
    /// A path, or empty.
    pub language_model: String,
    pub device: String,
    pub thread_count: u32,
    pub hold_video: HoldVideo,
    text_mode: TextMode,
    decoder: Decoder,
    blocklist: String,
    hotwords: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: DEFAULT_MODEL.into(),
            audio_model: DEFAULT_AUDIO_MODEL.into(),
            language_code: String::new(),
            language_model: String::new(),
            device: "auto".into(),
            thread_count: 1,
            hold_video: HoldVideo::default(),
            text_mode: TextMode::default(),
            decoder: Decoder::default(),
            blocklist: String::new(),
            hotwords: String::new(),
        }
    }
}

/// The value of the `stats` property.
pub fn create_stats_structure(captioner: &Captioner, shed_frame_count: u64) -> gst::Structure {
    let stats = captioner.get_stats();
    gst::Structure::builder("lipread-stats")
        .field("frames", stats.frame_count)
        .field("faces", stats.face_count)
        .field("words", stats.word_count)
        .field("unread", to_clock_time(stats.unrecognised_duration))
        .field("delay", to_clock_time(stats.delay))
        .field("max-delay", to_clock_time(stats.max_delay))
        .field("shed-frames", shed_frame_count)
        .field("network-frames", stats.inference_frame_count)
        .field("audio-duration", to_clock_time(stats.audio_duration))
        .field("shed-audio", to_clock_time(stats.shed_audio_duration))
        .build()
}

impl Settings {
    pub fn create_properties() -> Vec<glib::ParamSpec> {
        let default = CaptionSettings::default();
        let create_weight = |name, blurb, default| {
            glib::ParamSpecFloat::builder(name)
                .blurb(blurb)
                .minimum(0.0)
                .maximum(100.0)
                .default_value(default)
                .mutable_playing()
                .build()
        };
        vec![
            glib::ParamSpecString::builder("model")
                .nick("Model")
                .blurb("A bundled model's name, or the path of a model file")
                .default_value(DEFAULT_MODEL)
                .mutable_playing()
                .build(),
            glib::ParamSpecString::builder("audio-model")
                .nick("Audio model")
                .blurb("The speech recogniser for audio_sink: a downloaded Hugging Face id, or a directory")
                .default_value(DEFAULT_AUDIO_MODEL)
                .mutable_ready()
                .build(),
            glib::ParamSpecString::builder("language-code")
                .nick("Language code")
                .blurb("The language tag of the text pads, such as en; words from audio are restricted to its script")
                .default_value("")
                .mutable_ready()
                .build(),
            crate::create_device_property(),
            glib::ParamSpecUInt::builder("threads")
                .nick("Threads")
                .blurb("CPU threads for the audio model, or for a conformer such as Auto-AVSR; the other networks use one")
                .minimum(1)
                .maximum(256)
                .default_value(Self::default().thread_count)
                .mutable_playing()
                .build(),
            glib::ParamSpecUInt::builder("latency")
                .nick("Latency")
                .blurb("Milliseconds for which video may be held and, when live, within which text follows the video; 3000 by default with audio_sink linked")
                .maximum(MAX_LATENCY_MS)
                .default_value(DEFAULT_LIP_LATENCY.as_millis() as u32)
                .mutable_playing()
                .build(),
            glib::ParamSpecUInt::builder("lateness")
                .nick("Lateness")
                .blurb("Milliseconds by which the text pads play later than the video; their timestamps stay")
                .maximum(MAX_LATENCY_MS)
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder::<TextMode>("text-mode")
                .nick("Text mode")
                .blurb("What one buffer of the text pad holds")
                .mutable_playing()
                .build(),
            glib::ParamSpecEnum::builder::<Decoder>("decoder")
                .nick("Decoder")
                .blurb("The decoding algorithm")
                .mutable_ready()
                .build(),
            glib::ParamSpecEnum::builder::<HoldVideo>("hold-video")
                .nick("Hold video")
                .blurb("When to delay video, so that captions are attached to the frames in which they are spoken")
                .mutable_ready()
                .build(),
            glib::ParamSpecFloat::builder("min-confidence")
                .nick("Minimum confidence")
                .blurb("Words with a lower confidence are dropped; 0 outputs every hypothesis, even for out-of-vocabulary speech")
                .minimum(0.0)
                .maximum(1.0)
                .default_value(default.min_confidence)
                .mutable_playing()
                .build(),
            glib::ParamSpecBoolean::builder("mute")
                .nick("Mute")
                .blurb("Output no words: the text pads carry only gaps")
                .mutable_playing()
                .build(),
            glib::ParamSpecString::builder("blocklist")
                .nick("Blocklist")
                .blurb("Words that are never output, in any letter case, separated by commas or spaces")
                .default_value("")
                .mutable_playing()
                .build(),
            glib::ParamSpecString::builder("hotwords")
                .nick("Hotwords")
                .blurb("Names to bias the decoder towards, and to spell as given here, separated by commas, spaces or new lines")
                .default_value("")
                .mutable_playing()
                .build(),
            create_weight("hotword-bonus", "The score bonus of a hotword, in nats", default.biasing.hotword_bonus),
            glib::ParamSpecString::builder("language-model")
                .nick("Language model")
                .blurb("The path of an n-gram model in the ARPA format")
                .default_value("")
                .mutable_ready()
                .build(),
            create_weight("language-weight", "The weight of the language model score", default.biasing.language_weight),
            glib::ParamSpecBoxed::builder::<gst::Structure>("stats")
                .nick("Statistics")
                .blurb("Counts of frames, faces, words and shed frames, the duration of unrecognised speech, and the word delay")
                .read_only()
                .build(),
        ]
    }

    pub fn set_property(&mut self, caption: &mut CaptionSettings, name: &str, value: &glib::Value) {
        let get_text = |default: &str| get_typed_value::<Option<String>>(value).unwrap_or(default.into());
        let get_duration = || Duration::from_millis(get_typed_value::<u32>(value).into());
        match name {
            "model" => self.model = get_text(DEFAULT_MODEL),
            "audio-model" => self.audio_model = get_text(DEFAULT_AUDIO_MODEL),
            "language-code" => self.language_code = get_text(""),
            "language-model" => self.language_model = get_text(""),
            "device" => self.device = get_text("auto"),
            "threads" => self.thread_count = get_typed_value(value),
            "hold-video" => self.hold_video = get_typed_value(value),
            "latency" => caption.latency = Some(get_duration()),
            "lateness" => caption.lateness = get_duration(),
            "min-confidence" => caption.min_confidence = get_typed_value(value),
            "mute" => caption.mute = get_typed_value(value),
            "hotword-bonus" => Arc::make_mut(&mut caption.biasing).hotword_bonus = get_typed_value(value),
            "language-weight" => Arc::make_mut(&mut caption.biasing).language_weight = get_typed_value(value),
            "text-mode" => {
                self.text_mode = get_typed_value(value);
                caption.text_mode = match self.text_mode {
                    TextMode::Cue => caption::TextMode::Cue,
                    TextMode::Word => caption::TextMode::Word,
                };
            }
            "decoder" => {
                self.decoder = get_typed_value(value);
                caption.search = match self.decoder {
                    Decoder::Beam => SearchMethod::Beam,
                    Decoder::Greedy => SearchMethod::Greedy,
                    Decoder::Joint => SearchMethod::Joint,
                    Decoder::Auto => SearchMethod::Auto,
                };
            }
            "hotwords" => {
                self.hotwords = get_text("");
                Arc::make_mut(&mut caption.biasing).set_hotwords(&self.hotwords);
            }
            "blocklist" => {
                self.blocklist = get_text("");
                caption.blocklist = Blocklist::parse(&self.blocklist);
            }
            _ => unreachable!("unknown property {name}"),
        }
    }

    pub fn get_property(&self, captioner: &Captioner, name: &str) -> glib::Value {
        let caption = &captioner.settings;
        match name {
            "model" => self.model.to_value(),
            "audio-model" => self.audio_model.to_value(),
            "language-code" => self.language_code.to_value(),
            "language-model" => self.language_model.to_value(),
            "device" => self.device.to_value(),
            "threads" => self.thread_count.to_value(),
            "hold-video" => self.hold_video.to_value(),
            "latency" => (captioner.get_latency().as_millis() as u32).to_value(),
            "lateness" => (caption.lateness.as_millis() as u32).to_value(),
            "min-confidence" => caption.min_confidence.to_value(),
            "mute" => caption.mute.to_value(),
            "hotword-bonus" => caption.biasing.hotword_bonus.to_value(),
            "language-weight" => caption.biasing.language_weight.to_value(),
            "text-mode" => self.text_mode.to_value(),
            "decoder" => self.decoder.to_value(),
            "hotwords" => self.hotwords.to_value(),
            "blocklist" => self.blocklist.to_value(),
            _ => unreachable!("unknown property {name}"),
        }
    }
}
