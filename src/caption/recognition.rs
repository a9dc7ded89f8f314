//! Connects a [`Captioner`] to the lip and audio recognisers. The caller runs their inference.

use std::sync::Arc;
use std::time::Duration;

use super::captioner::{CaptionEvent, Captioner};
use crate::reader::audio::AudioStream;
use crate::reader::{Engine, Reader};
use crate::tokenizer::TokenType;
use crate::types::samples_to_duration;

/// How many words of a vocabulary a warning lists.
const MAX_LISTED_WORDS: usize = 60;

impl Captioner {
    /// Applies the settings and the latency policy to `reader`. Call it before each frame is accepted.
    pub fn configure_reader(&mut self, reader: &mut Reader) {
        reader.settings = self.settings.to_reader_settings(self.conditions);
        if self.take_biasing_change(reader.get_engine().content_hash) {
            let warning = reader.get_engine().describe_unencodable_hotwords(&reader.settings);
            self.events.extend(warning.map(CaptionEvent::Warning));
        }
    }

    /// Takes the words that `reader` has decoded, and outputs what is now final.
    pub fn collect_lip_words(&mut self, reader: &mut Reader) {
        self.stats.inference_frame_count += reader.take_inference_frame_count();
        self.stats.unrecognised_duration = reader.get_unrecognised_duration();
        if reader.has_unrecognised_speech() {
            let engine = reader.get_engine();
            self.warn_once(&engine.content_hash.to_string(), || describe_unrecognised_speech(engine));
        }
        self.add_words(reader.take_words(), self.get_latest_frame().map_or_default(|frame| frame.start));
        if !self.conditions.has_audio {
            self.advance_watermark(reader.get_watermark());
        }
    }

    /// Applies the settings and the latency policy to `stream`, and queues mono `samples` that start at `time`.
    pub fn accept_audio(&mut self, stream: &mut AudioStream, time: Duration, samples: &[f32]) {
        stream.settings = self.settings.to_audio_settings(self.conditions);
        stream.accept(time, samples);
        self.stats.audio_duration += samples_to_duration(samples.len());
        let model = stream.get_model();
        if self.take_biasing_change(model.fingerprint) {
            let hotwords = self.settings.biasing.find_unencodable_hotwords(|word| model.vocabulary.can_encode(word));
            let warning = format!("The audio model cannot encode these hotwords: {}", hotwords.join(", "));
            self.events.extend((!hotwords.is_empty()).then_some(CaptionEvent::Warning(warning)));
        }
    }

    /// Takes the words of `stream` that are due at `position`, attributes them to faces, and outputs
    /// what is now final. A live stream's words are due as soon as they are decoded.
    ///
    /// `position` is on the clock of `stream`, which `to_stream_time` converts to that of the frames.
    /// `input_end` is the stream time that the input has reached.
    pub fn collect_audio_words(
        &mut self,
        stream: &mut AudioStream,
        position: Duration,
        input_end: Duration,
        to_stream_time: impl Fn(Duration) -> Duration,
    ) {
        let mut words = stream.take_words_until(if self.conditions.is_live { Duration::MAX } else { position });
        for time in words.iter_mut().flat_map(|word| [&mut word.start, &mut word.end]) {
            *time = to_stream_time(*time);
        }
        let watermark = to_stream_time(stream.get_watermark(position)).min(input_end);
        self.check_audio_stream(stream);
        self.attributor.attribute_words(&mut words, watermark);
        self.add_words(words, input_end);
        if self.conditions.has_audio {
            self.advance_watermark(watermark);
        }
    }

    fn check_audio_stream(&mut self, stream: &AudioStream) {
        self.stats.shed_audio_duration = stream.get_shed_duration();
        if !self.stats.shed_audio_duration.is_zero() {
            self.warn_once("audio-overload", || {
                "Overloaded: dropping audio to stay in real time, so some words will be missed".into()
            });
        }
        if stream.has_unrecognised_speech() {
            self.warn_once("unrecognised-audio", || {
                "Speech is detected but not recognised: the audio is too noisy, or in a language that the audio model lacks".into()
            });
        }
    }

    /// Whether the hotwords or the model have changed since the last call.
    fn take_biasing_change(&mut self, model_hash: u128) -> bool {
        let checked = self.checked_biasing.replace((self.settings.biasing.clone(), model_hash));
        checked.is_none_or(|(biasing, hash)| !Arc::ptr_eq(&biasing, &self.settings.biasing) || hash != model_hash)
    }
}

fn describe_unrecognised_speech(engine: &Engine) -> String {
    let (name, words) = (&engine.metadata.name, &engine.metadata.vocabulary);
    let summary = format!("A face is speaking, but the model \"{name}\" recognises no words");
    if engine.metadata.units != TokenType::Words {
        return summary;
    }
    let listed = words[..words.len().min(MAX_LISTED_WORDS)].join(" ");
    let ellipsis = if words.len() > MAX_LISTED_WORDS { " ..." } else { "" };
    format!("{summary}. Its vocabulary is only these {} words: {listed}{ellipsis}", words.len())
}
