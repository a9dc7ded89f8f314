//! NVIDIA's Parakeet speech recognisers, loaded from the files that transformers publishes.

mod config;
mod int8_cache;
mod layout;
mod weights;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use memmap2::Mmap;
use tch::{Device, Kind, Tensor};
use unicode_script::Script;

use crate::decode::{BiasingScorer, Emissions, TimedToken, TokenAutomaton, get_biased_probability, search_transducer};
use crate::files;
use crate::nets::{AudioCtcHead, FastConformer, MAX_ENCODER_FRAMES, Parameters, SUBSAMPLING_FACTOR, TransducerHead};
use crate::runtime::batcher::Batcher;
use crate::runtime::kernels::Isa;
use crate::runtime::{Compute, WeakCache, catch_torch_panic, default_to_one_thread};
use crate::tokenizer::SubwordVocabulary;
use crate::types::{HOP_SAMPLES, samples_to_duration};
use config::Config;
pub(super) use config::{CONFIG_FILE, FEATURE_FILES};
use weights::PublishedWeights;
pub(super) use weights::WEIGHTS_FILE;

/// The hub id of the audio model that is used unless another is set.
pub const DEFAULT_AUDIO_MODEL: &str = "nvidia/parakeet-tdt-0.6b-v3";
pub(super) const TOKENIZER_FILE: &str = "tokenizer.json";
/// The duration of one encoder frame.
pub const ENCODER_FRAME_DURATION: Duration = samples_to_duration(HOP_SAMPLES * SUBSAMPLING_FACTOR);
const CTC_BEAM_WIDTH: usize = 8;
/// CTC emits a token on about one frame. Its span is extended by this many frames, up to the next token.
const CTC_TRAILING_FRAMES: usize = 2;
/// Bounds the memory of one call of the encoder.
const MAX_BATCH_SIZE: usize = 32;

#[doc(hidden)]
pub struct EncoderInput {
    /// `[frames, mel bins]`
    pub features: Tensor,
    /// The attention context on each side, in encoder frames. `None` is full attention, as published.
    pub attention_radius: Option<i64>,
}

enum Head {
    Ctc(AudioCtcHead),
    Transducer(Box<TransducerHead>),
}

/// A speech recogniser's weights, shared by every stream that names the same model and device.
pub struct AudioModel {
    /// A hash that identifies the weights.
    pub fingerprint: u128,
    /// The model's tokens.
    pub(crate) vocabulary: SubwordVocabulary,
    /// The number of log-mel bins in the encoder input.
    pub mel_bin_count: usize,
    encoder: FastConformer,
    head: Head,
    compute: Compute,
    batcher: Batcher<Vec<EncoderInput>, Vec<Tensor>>,
    /// Backs the int8 weights, so it is dropped after them.
    _mapping: Option<Mmap>,
}

// SAFETY: the weights are never written, and libtorch allows concurrent reads.
unsafe impl Sync for AudioModel {}

/// Fails if `directory` has a `config.json` that [`AudioModel`] does not support.
pub(super) fn validate_config(directory: &Path) -> anyhow::Result<()> {
    Config::load(directory).map(drop)
}

/// The name and shape of every tensor that transformers saves for the `config.json` in `directory`.
#[doc(hidden)]
pub fn list_published_tensors(directory: &Path) -> anyhow::Result<Vec<(String, Vec<i64>)>> {
    let specs = layout::list_tensors(&Config::load(directory)?);
    Ok(specs.into_iter().map(|spec| (spec.published_name, spec.published_shape)).collect())
}

impl AudioModel {
    /// Loads the model in `directory`, unless another stream holds it.
    pub(super) fn get_or_load(directory: &Path, compute: Compute) -> anyhow::Result<Arc<Self>> {
        static LOADED: WeakCache<(PathBuf, u128, Compute), AudioModel> = WeakCache::new();
        default_to_one_thread();
        let load = || {
            let config = Config::load(directory)?;
            let weights = PublishedWeights::open(directory, &config)?;
            let fingerprint = weights.compute_fingerprint()?;
            LOADED.get_or_load((directory.canonicalize()?, fingerprint, compute), || {
                Self::load(directory, &config, &weights, fingerprint, compute)
            })
        };
        catch_torch_panic(load)
    }

    fn load(
        directory: &Path,
        config: &Config,
        weights: &PublishedWeights,
        fingerprint: u128,
        compute: Compute,
    ) -> anyhow::Result<Self> {
        let path = directory.join(TOKENIZER_FILE);
        let vocabulary = SubwordVocabulary::parse(&files::read_text(&path)?, config.token_count as usize)
            .with_context(|| path.display().to_string())?;
        let is_head = |name: &str| name.starts_with("head.");
        let head_isa = Isa::list_supported().next().filter(|_| compute.uses_kernels || compute.device.is_cuda());
        let (mut tensors, mapping) = match compute.get_isa() {
            Some(isa) => int8_cache::load_or_convert(weights, fingerprint, isa)?,
            None => (weights.convert(|name| head_isa.filter(|_| is_head(name)))?, None),
        };
        // Unlike `Compute::with_inference_dtype`, this keeps bf16 on a GPU.
        let kind = if compute.get_isa().is_some() { Kind::Float } else { compute.kind };
        let compute = Compute { kind, uses_kernels: false, ..compute };

        let head_tensors = tensors.extract_if(.., |name, _| is_head(name)).collect();
        let parameters = &mut Parameters::for_inference(&head_tensors, Compute::EXACT);
        let (width, token_count) = (config.encoder.width, config.token_count);
        let head = match &config.transducer {
            Some(config) => Head::Transducer(TransducerHead::load(config, width, token_count, parameters)?.into()),
            None => Head::Ctc(AudioCtcHead::load(width, token_count, parameters)?),
        };
        let parameters = &mut Parameters::for_inference(&std::mem::take(&mut tensors), compute);
        Ok(Self {
            fingerprint,
            vocabulary,
            mel_bin_count: config.encoder.mel_bins as usize,
            encoder: FastConformer::load(&config.encoder, parameters)?,
            head,
            compute,
            batcher: Batcher::default(),
            _mapping: mapping,
        })
    }

    /// Returns the preferred number of windows of one stream for each call of the encoder.
    pub fn get_batch_size(&self) -> usize {
        if self.compute.uses_batching { MAX_BATCH_SIZE / 2 } else { 1 }
    }

    /// Encodes each window's features to a `[frames, width]` tensor in main memory. On a GPU, the
    /// windows of concurrent callers share a batch.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn encode_windows(&self, inputs: Vec<EncoderInput>) -> Vec<Tensor> {
        match self.compute.uses_batching {
            true => self.batcher.submit_many(inputs, |inputs| self.encode_sorted(inputs)),
            false => inputs.iter().flat_map(|input| self.encode_batch(&[input])).collect(),
        }
    }

    /// Batches windows of similar length, to keep the padding small.
    fn encode_sorted(&self, inputs: &[&EncoderInput]) -> Vec<Tensor> {
        let mut sorted: Vec<_> = inputs.iter().copied().enumerate().collect();
        sorted.sort_by_key(|(_, input)| (input.attention_radius, input.features.size()[0]));
        let (indices, sorted): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        let groups = sorted.chunk_by(|a, b| a.attention_radius == b.attention_radius);
        let encoded = groups.flat_map(|group| group.chunks(MAX_BATCH_SIZE)).flat_map(|batch| self.encode_batch(batch));
        indices.into_iter().zip(encoded).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    fn encode_batch(&self, inputs: &[&EncoderInput]) -> Vec<Tensor> {
        let features: Vec<_> = inputs.iter().map(|input| &input.features).collect();
        let radius = inputs[0].attention_radius.unwrap_or(MAX_ENCODER_FRAMES);
        // cuDNN builds a plan for every new shape, so shapes are rounded up on a GPU.
        let (frame_multiple, batch_size) = match self.compute.device.is_cuda() {
            true => (50 * SUBSAMPLING_FACTOR, features.len().next_power_of_two()),
            false => (1, features.len()),
        };
        let rows: Vec<_> = features.iter().cycle().take(batch_size).collect();
        let lengths: Vec<_> = rows.iter().map(|features| features.size()[0]).collect();
        let frame_count = (lengths.iter().copied().fold(0, i64::max) as usize).next_multiple_of(frame_multiple) as i64;
        let pad = |features: &&&Tensor| features.constant_pad_nd([0, 0, 0, frame_count - features.size()[0]]);
        let batch = Tensor::stack(&rows.iter().map(pad).collect::<Vec<_>>(), 0);
        let encoded =
            self.encoder.encode(&batch, &lengths, radius).narrow(0, 0, features.len() as i64).to_device(Device::Cpu);
        let trim = |(encoded, length): (Tensor, i64)| {
            encoded.narrow(0, 0, (length as usize).div_ceil(SUBSAMPLING_FACTOR) as i64)
        };
        encoded.unbind(0).into_iter().zip(lengths).map(trim).collect()
    }

    /// Decodes one window's encoder output with a preference for `grammar`. Returns `None` for a CTC model,
    /// and if the search fails.
    pub(crate) fn search_with_grammar(&self, encoded: &Tensor, grammar: &TokenAutomaton) -> Option<Vec<TimedToken>> {
        let Head::Transducer(head) = &self.head else { return None };
        grammar.search(&head.bind_encoder_output(encoded), encoded.size()[0] as usize)
    }

    /// Decodes one window's encoder output. If `script` is set, tokens in other scripts are suppressed.
    #[tracing::instrument(name = "search", level = "debug", skip_all)]
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn search_tokens(
        &self,
        encoded: &Tensor,
        scorer: &BiasingScorer,
        script: Option<Script>,
    ) -> Vec<TimedToken> {
        let suppressed = script.map_or(Vec::new(), |script| self.vocabulary.find_foreign_tokens(script));
        match &self.head {
            Head::Transducer(head) => {
                search_transducer(&head.bind_encoder_output(encoded), encoded.size()[0] as usize, scorer, &suppressed)
            }
            Head::Ctc(head) => search_ctc(head.compute_emissions(encoded), scorer, &suppressed),
        }
    }
}

fn search_ctc(mut emissions: Emissions, scorer: &BiasingScorer, suppressed: &[usize]) -> Vec<TimedToken> {
    for frame in emissions.values.chunks_exact_mut(emissions.token_count) {
        suppressed.iter().for_each(|&token| frame[token] = f32::NEG_INFINITY);
    }
    let mut tokens = emissions.search_greedy();
    // Biasing must not insert words when the greedy result is empty.
    if !scorer.is_disabled() && !tokens.is_empty() {
        tokens = emissions.search_prefix_beam(CTC_BEAM_WIDTH, scorer);
    }
    let spans = emissions.align_tokens(&tokens).unwrap_or_default();
    let create_timed_token = |(index, (&token, span)): (usize, (&usize, &std::ops::Range<usize>))| {
        let next_start = spans.get(index + 1).map_or(emissions.iter_frames().len(), |next| next.start);
        let frames = emissions.iter_frames().take(span.end).skip(span.start);
        let probability = frames.map(|frame| get_biased_probability(frame, token, scorer)).fold(0.0, f32::max);
        TimedToken { token, frames: span.start..next_start.min(span.end + CTC_TRAILING_FRAMES), probability }
    };
    tokens.iter().zip(&spans).enumerate().map(create_timed_token).collect()
}
