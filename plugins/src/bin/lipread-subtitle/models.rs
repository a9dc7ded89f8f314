//! Chooses each file's modality, and loads the models that it needs, once for all files.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use lipread::compute::Compute;
use lipread::decode::{LanguageModel, SearchMethod};
use lipread::face::FaceNetworks;
use lipread::files;
use lipread::model::hub::download_model;
use lipread::model::{AudioModel, DEFAULT_MODEL};
use lipread::reader::Engine;
use lipread::reader::audio::Language;
use lipread::subtitles::record::Provenance;
use lipread::video::probe_streams;

use crate::arguments::{Arguments, Modality};

/// Keeps the weights in memory, so that the elements of every file share them.
pub struct Models<'a> {
    arguments: &'a Arguments,
    compute: Compute,
    engine: Arc<Engine>,
    /// Loaded, and downloaded, only if a file needs it.
    audio: OnceLock<lipread::Result<Arc<AudioModel>>>,
    /// The options that a provenance record lists for every modality.
    options: Vec<String>,
    _faces: Arc<FaceNetworks>,
    _language_model: Option<Arc<LanguageModel>>,
}

impl<'a> Models<'a> {
    pub fn load(arguments: &'a Arguments) -> Result<Self> {
        let compute = Compute::named(&arguments.device)?;
        let engine = Engine::shared(arguments.model.as_deref().unwrap_or(DEFAULT_MODEL), compute)?;
        engine.check_streaming_support(SearchMethod::Auto)?;
        let mut options = vec![format!("min-confidence={}", arguments.min_confidence)];
        options.extend((!arguments.hotwords.is_empty()).then(|| format!("hotwords={}", arguments.hotwords)));
        if let Some(path) = &arguments.language_model {
            options.push(format!(
                "language-model={:032x}",
                files::hash_contents(files::open_regular_file(path.as_ref(), u64::MAX)?)?
            ));
        }
        Ok(Self {
            arguments,
            compute,
            engine,
            audio: OnceLock::new(),
            options,
            _faces: FaceNetworks::shared(compute)?,
            _language_model: arguments
                .language_model
                .as_ref()
                .map(|path| LanguageModel::shared(path.as_ref()))
                .transpose()?,
        })
    }

    /// Returns the modality for `video`, which is never `Auto`.
    pub fn choose_modality(&self, video: &Path) -> Result<Modality> {
        let Arguments { modality, model, burn, .. } = self.arguments;
        if *modality == Modality::Video || (*modality == Modality::Auto && model.is_some()) {
            return Ok(Modality::Video);
        }
        let streams = probe_streams(video)?;
        let hint = if streams.has_audio && !burn { ": give --modality audio to subtitle its audio" } else { "" };
        ensure!(streams.has_video || (*modality == Modality::Audio && !burn), "the file has no video stream{hint}");
        ensure!(
            streams.has_audio || *modality == Modality::Auto,
            "the file has no audio stream: give --modality video to read lips"
        );
        Ok(match modality {
            Modality::Auto if streams.has_audio => Modality::AudioVisual,
            Modality::Auto => Modality::Video,
            chosen => *chosen,
        })
    }

    fn get_audio_model(&self) -> lipread::Result<Arc<AudioModel>> {
        let load = || {
            download_model(&self.arguments.audio_model)?;
            let model = AudioModel::shared(&self.arguments.audio_model, self.compute)?;
            self.arguments.language_code.iter().try_for_each(|language: &Language| model.check_language(language))?;
            Ok(model)
        };
        self.audio.get_or_init(load).clone()
    }

    /// The model and option fields of the provenance record for a file of this `modality`.
    pub fn create_provenance(&self, modality: Modality) -> Result<Provenance> {
        let mut options = self.options.clone();
        let (model, hash) = if modality == Modality::Video {
            (self.engine.metadata.name.clone(), self.engine.content_hash)
        } else {
            options.push(format!("modality={}", if modality == Modality::Audio { "audio" } else { "audio-visual" }));
            options
                .extend(self.arguments.language_code.iter().map(|language| format!("language-code={}", language.code)));
            (self.arguments.audio_model.clone(), self.get_audio_model()?.fingerprint)
        };
        Ok(Provenance { model, model_hash: format!("{hash:032x}"), options, ..Default::default() })
    }
}
