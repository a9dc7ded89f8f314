//! A lip model that is loaded on a device.

use std::sync::Arc;

use super::batch::{Request, Response, run_batches};
use super::model_hash::parse_and_hash;
use super::settings::ReaderSettings;
use crate::decode::{BiasingScorer, Grammar, SearchMethod, ViterbiDecoder};
use crate::error::{Error, Result};
use crate::face::FrameFaces;
use crate::model::{Description, Model, ModelIdentity};
use crate::nets::{Network, Parameters};
use crate::runtime::batcher::Batcher;
use crate::runtime::{Compute, WeakCache, catch_torch_panic, default_to_one_thread};
use crate::tokenizer::TokenText;
use crate::types::CropSpec;

/// A lip model that is loaded on a device. It is immutable, so any number of streams and threads can share
/// it.
pub struct Engine {
    /// The metadata from the model file.
    pub metadata: Description,
    /// The crops that the model needs of each face, for
    /// [`TrackerSettings::crops`](crate::face::TrackerSettings::crops).
    pub crops: Vec<CropSpec>,
    /// The 128-bit XXH3 hash of the model file.
    pub content_hash: u128,
    pub(crate) network: Network,
    pub(crate) compute: Compute,
    pub(super) tokens: Arc<[TokenText]>,
    batcher: Batcher<Vec<Request>, Vec<Response>>,
    grammar: Arc<Grammar>,
}

impl Engine {
    /// Loads `model` on the device of `compute`, without using the cache of [`shared`](Self::shared).
    /// Its `content_hash` is 0.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn new(model: &Model, compute: Compute) -> Result<Self> {
        let tensors = model.tensors.iter().map(|(name, tensor)| (name.clone(), tensor.detach())).collect();
        catch_torch_panic(|| Self::build(Model { metadata: model.metadata.clone(), tensors }, compute))
            .map_err(|cause| Error::from_model_cause(&model.metadata.name, cause))
    }

    fn build(Model { metadata, tensors }: Model, compute: Compute) -> anyhow::Result<Self> {
        let compute = metadata.architecture.as_config().select_precision(compute);
        let mut parameters = Parameters::for_inference(&tensors, compute);
        drop(tensors);
        let network = metadata.build_network(&mut parameters)?;
        Ok(Self {
            grammar: Arc::new(metadata.build_grammar()?),
            tokens: (0..metadata.output_count()).map(|output| metadata.get_token_text(output)).collect(),
            crops: metadata.get_required_crops(),
            content_hash: 0,
            batcher: Batcher::default(),
            metadata,
            network,
            compute,
        })
    }

    /// Returns the engine for a bundled model's name or a model file's path. Callers share one engine per
    /// model and `compute` while it is in use. A file that was rewritten or replaced is loaded again.
    pub fn shared(name_or_path: &str, compute: Compute) -> Result<Arc<Self>> {
        static ENGINES: WeakCache<(ModelIdentity, Compute), Engine> = WeakCache::new();
        default_to_one_thread();
        let load = || {
            let (identity, file) = Model::open_file(name_or_path)?;
            ENGINES.get_or_load((identity, compute), || {
                let (model, content_hash) = parse_and_hash(file)?;
                Ok(Self { content_hash, ..Self::build(model, compute)? })
            })
        };
        catch_torch_panic(load).map_err(|cause| Error::from_model_cause(name_or_path, cause))
    }

    /// Fails if the model cannot transcribe a stream with `search`.
    pub fn check_streaming_support(&self, search: SearchMethod) -> Result<()> {
        let Description { name, architecture, .. } = &self.metadata;
        let reason = if architecture.as_config().get_input_window().is_some_and(|window| window.needs_word_boundaries) {
            "the model takes word boundaries as input (known_boundaries = true), so it does not support streaming"
        } else if search == SearchMethod::Joint && self.network.back_end.get_attention_decoder().is_none() {
            "the model has no attention decoder for the joint search"
        } else {
            return Ok(());
        };
        Err(Error::InvalidSetting { name: "model", value: name.clone(), reason: reason.into() })
    }

    /// Returns a warning that lists the hotwords in `settings` that the model's vocabulary cannot encode, if
    /// there are any.
    pub fn describe_unencodable_hotwords(&self, settings: &ReaderSettings) -> Option<String> {
        let tokenizer = self.metadata.create_tokenizer();
        let unencodable = settings.biasing.find_unencodable_hotwords(|word| tokenizer.encode(word).is_some());
        (!unencodable.is_empty()).then(|| {
            format!("The model \"{}\" cannot encode these hotwords: {}", self.metadata.name, unencodable.join(", "))
        })
    }

    /// Returns a scorer without hotwords or language model if `settings.search` is `Greedy`.
    pub(super) fn create_biasing_scorer(&self, settings: &ReaderSettings) -> BiasingScorer {
        let config = settings.biasing.select_for_search(settings.search);
        BiasingScorer { config, token_texts: self.tokens.clone() }
    }

    /// Whether `frame` was tracked with all of [`crops`](Self::crops).
    pub fn has_required_crops(&self, frame: &FrameFaces) -> bool {
        self.find_missing_crop(frame).is_none()
    }

    pub(super) fn find_missing_crop(&self, frame: &FrameFaces) -> Option<&CropSpec> {
        self.crops.iter().find(|crop| !frame.specs.contains(crop))
    }

    /// Executes `requests` on the calling thread or, on a GPU, batched with those of other threads.
    pub(super) fn execute_requests(&self, requests: Vec<Request>) -> Vec<Response> {
        if !self.compute.uses_batching || requests.is_empty() {
            return run_batches(&self.network, self.compute, &requests.iter().collect::<Vec<_>>());
        }
        self.batcher.submit_many(requests, |requests| run_batches(&self.network, self.compute, requests))
    }

    pub(super) fn create_decoder(&self, search: SearchMethod) -> ViterbiDecoder {
        match search {
            SearchMethod::Greedy => ViterbiDecoder::new_greedy(self.metadata.vocabulary.len()),
            _ => ViterbiDecoder::new(self.grammar.clone(), &self.metadata.decoding),
        }
    }
}
