//! Transcribes the audio of videos, and caches the words beside the crops.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::endpoints::LevelEnvelope;
use crate::decode::TokenAutomaton;
use crate::files;
use crate::model::{AudioModel, hub};
use crate::reader::audio::{AudioSettings, AudioStream};
use crate::runtime::Compute;

/// A word as the recogniser wrote it, with capitals and punctuation.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecognisedWord {
    pub text: String,
    pub seconds: Range<f32>,
    pub confidence: f32,
}

pub struct AudioTranscriber<'a> {
    model: Arc<AudioModel>,
    grammar: &'a [String],
    automaton: Option<Arc<TokenAutomaton>>,
    cache_directory: PathBuf,
}

impl<'a> AudioTranscriber<'a> {
    /// Loads the audio model `id_or_directory`, after downloading it if necessary. The search prefers the sentences
    /// of `grammar`.
    pub fn new(id_or_directory: &str, grammar: &'a [String], cache_directory: &Path, compute: Compute) -> Result<Self> {
        hub::download_model(id_or_directory)?;
        let model = AudioModel::shared(id_or_directory, compute)?;
        let automaton = (!grammar.is_empty()).then(|| Arc::new(TokenAutomaton::new(grammar, &model.vocabulary)));
        Ok(Self { model, grammar, automaton, cache_directory: cache_directory.into() })
    }

    /// Returns the words in the audio of `video`, or `None` if it has no audio stream. The inner error is an invalid
    /// `video`; the outer error is a failure of the cache.
    pub fn transcribe_video(&self, video: &Path) -> Result<Result<Option<Vec<RecognisedWord>>>> {
        let hash_video = || anyhow::Ok(files::hash_contents(files::open_regular_file(video, u64::MAX)?)?);
        let key = match hash_video() {
            Ok(content_hash) => serde_json::to_vec(&(content_hash, self.model.fingerprint, self.grammar))?,
            Err(error) => return Ok(Err(error)),
        };
        let path = self.cache_directory.join(format!("{:032x}.words", files::hash_contents(&key[..])?));
        if let Some(words) = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(Ok(words));
        }
        let words = self.recognise_audio(video);
        if let Ok(words) = &words {
            files::write_atomically(&path, &serde_json::to_vec(words)?)?;
        }
        Ok(words)
    }

    fn recognise_audio(&self, video: &Path) -> Result<Option<Vec<RecognisedWord>>> {
        crate::runtime::default_to_one_thread();
        let mut stream = AudioStream::new(self.model.clone(), AudioSettings::default());
        stream.grammar.clone_from(&self.automaton);
        let mut envelope = LevelEnvelope::default();
        let has_audio = crate::media::read_audio(video, |samples, time| {
            stream.accept(time, samples);
            envelope.accept(time, samples);
            if stream.count_pending_windows() >= self.model.get_batch_size() {
                AudioStream::decode_streams(&mut [&mut stream])?;
            }
            Ok(())
        })?;
        stream.end_input();
        AudioStream::decode_streams(&mut [&mut stream])?;
        let words = stream.take_words().into_iter().map(|word| RecognisedWord {
            text: word.text,
            seconds: word.start.as_secs_f32()..word.end.as_secs_f32(),
            confidence: word.confidence,
        });
        let mut words: Vec<_> = words.collect();
        envelope.correct_times(&mut words);
        Ok(has_audio.then_some(words))
    }
}
