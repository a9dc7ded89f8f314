//! The recognition networks. One `forward` serves training, files and live streams.
//!
//! Each input has a front end, which computes a feature vector per frame. The features are
//! concatenated, and a back end maps them to token log-probabilities. Each kind of lip network
//! implements [`NetworkConfig`]; callers query its capabilities, never its kind.

mod attention;
mod audio_head;
mod back_end;
mod compact;
mod conformer;
mod conformer_block;
mod ctc_head;
mod fast_conformer;
mod feature_extractor;
mod forward_context;
mod front_end;
mod layer;
mod lfs;
mod network_config;
mod optical_flow;
mod output;
mod parameters;
mod resnet;
mod transformer;
mod word_head;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tch::Tensor;

pub use audio_head::{AudioCtcHead, TransducerConfig, TransducerHead};
pub use back_end::{BackEnd, InputWindow, WindowClassifier};
pub use compact::CompactConfig;
pub use conformer::ConformerConfig;
pub use fast_conformer::{FastConformer, FastConformerConfig, MAX_ENCODER_FRAMES, SUBSAMPLING_FACTOR};
pub use feature_extractor::{CompactInput, FeatureExtractor};
pub use forward_context::{ForwardContext, Frames, StreamingState};
pub(crate) use layer::Layer;
pub use lfs::LfsConfig;
pub use network_config::{NetworkConfig, StreamingMode};
pub use output::NetworkOutput;
pub(crate) use parameters::pack_linear;
pub use parameters::{Parameters, TRAINING_ONLY_PREFIX, TensorMap, is_in_layer};
pub use resnet::{Convolution, ResNetConfig};
pub use transformer::{DecoderState, TransformerDecoder};
pub use word_head::{BOUNDARY_ATTENTION_THRESHOLD, Consensus, WordsConfig, compute_boundary_mask};

use crate::types::CropSpec;
use front_end::FrontEnd;

/// A network's kind and hyperparameters: `architecture` in recipes and model metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Architecture {
    Compact(CompactConfig),
    Lfs(LfsConfig),
    Words(WordsConfig),
    Conformer(ConformerConfig),
}

impl Architecture {
    /// Returns the kind's implementation. This is the only dispatch on the kind.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn as_config(&self) -> &dyn NetworkConfig {
        match self {
            Self::Compact(config) => config,
            Self::Lfs(config) => config,
            Self::Words(config) => config,
            Self::Conformer(config) => config,
        }
    }

    /// Checks that the hyperparameters are in range and compatible with `crops`.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn validate(&self, crops: &[CropSpec]) -> Result<()> {
        ensure!(!crops.is_empty(), "crops must contain at least one crop");
        crops.iter().try_for_each(CropSpec::validate_ranges)?;
        ensure!(
            self.as_config().supports_any_crops() || (crops.len() == 1 && crops[0].get_channel_count() == 1),
            "the {self} architecture requires exactly one mouth crop, got crops [{}]",
            crops.iter().map(|crop| crop.region.to_string()).collect::<Vec<_>>().join(", ")
        );
        self.as_config().validate(crops)
    }

    /// Whether training can be initialised with the weights of `source`.
    pub(crate) fn can_initialize_from(&self, source: &Self) -> bool {
        self == source || self.as_config().is_extension_of(source.as_config())
    }

    /// Creates the extractor that converts one stream of `crop` into front-end input.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn create_feature_extractor(&self, crop: CropSpec) -> FeatureExtractor {
        FeatureExtractor::new(self.as_config().get_feature_kind(), crop)
    }

    /// Builds the network from `parameters`, with one front end per crop and `token_count` outputs.
    #[cfg_attr(feature = "train", visibility::make(pub), doc(hidden))]
    pub(crate) fn build_network(
        &self,
        crops: &[CropSpec],
        token_count: usize,
        parameters: &mut Parameters,
    ) -> Result<Network> {
        // Seeded initialisation depends on the order in which the parameters are created.
        let config = self.as_config();
        let front_ends = crops.iter().map(|crop| config.load_front_end(crop, parameters)).collect::<Result<_>>()?;
        let back_end = config.load_back_end(crops.len(), token_count, parameters)?;
        let mut branch_outputs = Vec::new();
        for crop in crops {
            branch_outputs.extend(config.load_branch_output(crop, token_count, parameters)?);
        }
        Ok(Network { front_ends, back_end, branch_outputs })
    }
}

/// The front ends and back end of a model. Weights are shared; per-stream state is in [`ForwardContext`].
pub struct Network {
    front_ends: Vec<Box<dyn FrontEnd>>,
    pub back_end: Box<dyn BackEnd>,
    /// Auxiliary output layers, one per branch. Present only while Lip-Face-Surrounding is trained.
    branch_outputs: Vec<Layer>,
}

// SAFETY: only the trainer writes the weights, on its own thread; libtorch allows concurrent reads.
unsafe impl Sync for Network {}

impl Network {
    /// Takes the next `[streams, frames, H, W, C]` of each input, and returns `[streams, frames, ...]`
    /// for the frames whose look-ahead is complete.
    #[tracing::instrument(name = "network", level = "debug", skip_all)]
    pub fn forward(&self, inputs: Vec<Frames>, context: &mut ForwardContext) -> Option<NetworkOutput> {
        let features: Vec<_> =
            inputs.into_iter().enumerate().map(|(index, x)| self.forward_front_end(index, x, context)).collect();
        self.forward_back_end(features, context)
    }

    /// Runs the front end of input `index`: `[streams, frames, H, W, C]` to `[streams, frames, features]`.
    pub fn forward_front_end(&self, index: usize, x: Frames, context: &mut ForwardContext) -> Frames {
        self.front_ends[index].forward(x, context)
    }

    /// Runs the back end on each input's `[streams, frames, features]`.
    pub fn forward_back_end(&self, features: Vec<Frames>, context: &mut ForwardContext) -> Option<NetworkOutput> {
        Some(self.back_end.compute_output(&self.encode_features(features, context)?))
    }

    /// Like [`forward_back_end`](Self::forward_back_end), without the output layer.
    pub fn encode_features(&self, features: Vec<Frames>, context: &mut ForwardContext) -> Frames {
        let features: Option<Vec<_>> = features.into_iter().collect();
        self.back_end.encode(features.map(|features| Tensor::cat(&features, 2)), context)
    }

    /// `[streams, frames, tokens]` log-probabilities from each branch's auxiliary output layer, if any.
    pub fn compute_branch_log_probs(&self, features: &[Frames]) -> Vec<Tensor> {
        let branches = self.branch_outputs.iter().zip(features.iter().flatten());
        branches.map(|(layer, features)| layer.apply_linear(features).log_softmax(2, tch::Kind::Float)).collect()
    }
}
